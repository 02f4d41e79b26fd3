package cgroupctl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// A controller names a v1 hierarchy, or the unified one.
type controller string

const (
	cpu     controller = "cpu"
	cpuacct controller = "cpuacct"
	cpuset  controller = "cpuset"
	memory  controller = "memory"
	netCls  controller = "net_cls"
	blkio   controller = "blkio"
	unified controller = "unified"
	// These two hold no knob, only settings that systemd resets.
	devices controller = "devices"
	pids    controller = "pids"
)

func controllers() []controller {
	return []controller{cpu, cpuacct, cpuset, memory, netCls, unified, blkio, devices, pids}
}

// mount is where a hierarchy is seen, and which of its cgroups is seen there.
type mount struct{ point, root string }

// parseMounts reads mountinfo. A later mount hides an earlier one.
func parseMounts(mountinfo string) map[controller]mount {
	mounts := map[controller]mount{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		place, filesystem := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(filesystem) < 3 || !strings.HasPrefix(place[4]+"/", cgroupRoot+"/") {
			continue
		}
		m := mount{point: place[4], root: place[3]}
		if outsideNamespace(m.root) {
			m.root = "/" // the host's mount, seen from a private cgroup namespace
		}
		switch filesystem[0] {
		case "cgroup2":
			mounts[unified] = m
		case "cgroup":
			for option := range strings.SplitSeq(filesystem[2], ",") {
				if slices.Contains(controllers(), controller(option)) {
					mounts[controller(option)] = m
				}
			}
		}
	}
	return mounts
}

// directory returns where a cgroup is seen, if it lies within the mount.
func (m mount) directory(cgroup string) (string, bool) {
	below, ok := strings.CutPrefix(cgroup+"/", strings.TrimSuffix(m.root, "/")+"/")
	return path.Join(m.point, below), ok
}

// outsideNamespace reports whether a cgroup lies outside the reader's cgroup namespace.
func outsideNamespace(cgroup string) bool { return strings.HasPrefix(cgroup+"/", "/../") }

// parseMembership reads /proc/PID/cgroup. It cuts each path after the first
// component that contains name, and drops those that have none: a container's
// limits are on that cgroup even if its processes have moved further down.
func parseMembership(text, name string) (map[controller]string, error) {
	paths, unifiedPath, err := cgroups.ParseCgroupFromReaderUnified(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	paths[string(unified)] = unifiedPath
	found := map[controller]string{}
	for _, c := range controllers() {
		parts := strings.Split(paths[string(c)], "/")
		i := slices.IndexFunc(parts, func(part string) bool { return strings.Contains(part, name) })
		if i >= 0 && !strings.HasSuffix(paths[string(c)], " (deleted)") {
			found[c] = strings.Join(parts[:i+1], "/")
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the process is in no cgroup of that name: %w", ErrGone)
	}
	return found, nil
}

// membership returns the named cgroups of a process, as the host sees them.
func membership(proc *dir, name string) (paths map[controller]string, err error) {
	read := func() error {
		text, err := proc.read("cgroup")
		if err == nil {
			paths, err = parseMembership(text, name)
		}
		return err
	}
	if err := read(); err != nil {
		return nil, err
	}
	anyOutside := func() bool {
		return slices.ContainsFunc(controllers(), func(c controller) bool { return outsideNamespace(paths[c]) })
	}
	if !anyOutside() {
		return paths, nil
	}

	const remedy = "give the agent's container the host's PID namespace, and the capabilities SYS_ADMIN and SYS_PTRACE"
	ns, err := unix.Open("/proc/1/ns/cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the host's cgroup namespace: %w; %s", err, remedy)
	}
	defer unix.Close(ns)
	if err := inNamespace("cgroup", func() error { return unix.Setns(ns, unix.CLONE_NEWCGROUP) }, read); err != nil {
		return nil, err
	}
	if anyOutside() {
		return nil, fmt.Errorf("the cgroup lies outside PID 1's cgroup namespace; %s", remedy)
	}
	return paths, nil
}

// CheckProcess returns nil if a process is in a cgroup whose name contains name. If it has
// ended, or its PID has been reused or is another machine's, the error wraps ErrGone.
func CheckProcess(pid int, name string) error {
	_, err := cgroupsOf(pid, name)
	return err
}

// Processes returns the PIDs of all the processes in the container that a process belongs to.
// Unlike a Group, it holds nothing open and needs only to read cgroups.
func Processes(pid int, name string) ([]string, error) {
	paths, err := cgroupsOf(pid, name)
	if err != nil {
		return nil, err
	}
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	mounts := parseMounts(string(mountinfo))
	for _, c := range controllers() {
		m, mounted := mounts[c]
		if dir, visible := m.directory(paths[c]); mounted && visible && paths[c] != "" {
			if pids := processesIn(dir); len(pids) > 0 {
				return pids, nil
			}
		}
	}
	return nil, cmp.Or(CheckProcess(pid, name), fmt.Errorf("its cgroup is not under %[1]s; in a container, bind-mount the host's %[1]s", cgroupRoot))
}

func openProcess(pid int) (*dir, error) {
	proc, err := openDir("/proc/" + strconv.Itoa(pid))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrGone
	}
	return proc, err
}

func cgroupsOf(pid int, name string) (map[controller]string, error) {
	proc, err := openProcess(pid)
	if err != nil {
		return nil, err
	}
	defer proc.close()
	return membership(proc, name)
}
