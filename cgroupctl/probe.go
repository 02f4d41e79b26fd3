package cgroupctl

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// probe lists the controls that the host lacks.
func (h *Host) probe() []model.Gap {
	limitFile, swapFile := h.memoryFiles()
	quotaFile := "cpu.cfs_quota_us"
	if h.v2 {
		quotaFile = "cpu.max"
	}
	egressErr, ingressErr := probeShaping(egress{}), probeShaping(ingress{})
	systemdErr := h.probeSystemd()
	_, hasNetCls := h.mounts[netCls]

	gaps := []model.Gap{}
	need := func(present bool, control model.Control, effect, remedy string) {
		if !present {
			gaps = append(gaps, model.Gap{Control: control, Effect: effect, Remedy: remedy})
		}
	}
	need(h.offers(cpu, quotaFile), model.ControlQuota,
		"no CPU quota: CPU limits cannot be sized",
		"enable the cpu controller, on a kernel with CONFIG_CFS_BANDWIDTH")
	need(h.offers(cpu, h.sharesFile()), model.ControlWeight,
		"no CPU weights: every class competes equally for a busy CPU",
		"enable the cpu controller")
	need(h.offers(cpu, "cpu.idle"), model.ControlIdle,
		"no idle scheduling: batch containers cannot be confined to spare CPU",
		"use Linux 5.15 or later")
	need(h.offers(cpuset, "cpuset.cpus"), model.ControlCPUSet,
		"no cpusets: containers cannot be pinned to CPUs",
		"enable the cpuset controller")
	need(h.offers(memory, limitFile), model.ControlMemory,
		"no memory controller: memory is neither measured nor limited",
		"boot with cgroup_enable=memory")
	need(h.offers(memory, swapFile), model.ControlSwap,
		"no swap accounting: a container's swap is not limited",
		"boot with swapaccount=1")
	need(h.offersDiskLimits(), model.ControlDisk,
		"no I/O limits: batch containers cannot be made to leave a disk to services",
		"enable the io controller (blkio on cgroup v1), on a kernel with CONFIG_BLK_DEV_THROTTLING")
	need(egressErr == nil, model.ControlEgress,
		fmt.Sprintf("outgoing bandwidth cannot be limited: %v", egressErr),
		"run as root (in a container, with SYS_ADMIN and NET_ADMIN), with the kernel module sch_htb")
	need(ingressErr == nil, model.ControlIngress,
		fmt.Sprintf("incoming bandwidth cannot be limited: %v", ingressErr),
		"run as root (in a container, with SYS_ADMIN and NET_ADMIN), with the kernel modules sch_htb, sch_ingress, ifb, cls_u32 and act_mirred")
	need(hasNetCls, model.ControlClassID,
		"no net_cls: containers get no class id, so your own tc rules must match on addresses; bandwidth limits do not need one", "")
	need(h.hasPressure(), model.ControlPressure,
		"no pressure files: memory and I/O pressure are unknown, and CPU pressure is estimated",
		"use cgroup v2, and boot with psi=1")
	need(systemdErr == nil, model.ControlSystemd,
		"systemd cannot be reached: under Docker's systemd cgroup driver memory is never changed, since a reload would undo growth and kill the container",
		systemdRemedy)
	return gaps
}

// offers reports whether containers' cgroups will have a controller's file.
func (h *Host) offers(c controller, file string) bool {
	m, mounted := h.mounts[h.hierarchy(c)]
	if !mounted || !h.v2 {
		return mounted && exists(m.point, file)
	}
	// The v2 root has no limit files, so ask a child that has the controller.
	entries, _ := os.ReadDir(m.point) // unreadable is as good as empty
	for _, entry := range entries {
		if child := filepath.Join(m.point, entry.Name()); entry.IsDir() {
			if present := exists(child, file); hasController(child, c) {
				return present
			}
		}
	}
	// Nothing uses the controller yet. Should the file be missing, Write says so.
	return hasController(m.point, c)
}

func (h *Host) offersDiskLimits() bool {
	if h.v2 {
		return h.offers("io", "io.max")
	}
	return h.offers(blkio, throttleFiles()[0])
}

func hasController(cgroup string, c controller) bool {
	list, err := os.ReadFile(filepath.Join(cgroup, "cgroup.controllers"))
	return err == nil && slices.Contains(strings.Fields(string(list)), string(c))
}

func exists(directory, name string) bool {
	return unix.Access(filepath.Join(directory, name), unix.F_OK) == nil
}

func (h *Host) hasPressure() bool {
	_, mounted := h.mounts[unified]
	_, err := os.ReadFile("/proc/pressure/cpu")
	return mounted && err == nil
}

// probeSystemd fails if systemd runs the host and cannot be reached. The cgroup init.scope shows that it runs, even from
// inside a container.
func (h *Host) probeSystemd() error {
	if !exists(cgroupRoot, "init.scope") && !exists(cgroupRoot, "systemd/init.scope") {
		return nil
	}
	return h.systemd.reachable()
}

// probeShaping shapes the loopback device of a namespace that ends with the call.
// If that loads the ifb module, the host gains ifb0 and ifb1, unless the module has numifbs=0, as it does under systemd.
func probeShaping(d direction) error {
	return inNamespace("net", func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return wrap("find the loopback device", err)
		}
		return d.shape(loopback, minRate)
	})
}
