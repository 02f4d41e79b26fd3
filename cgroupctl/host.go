// Package cgroupctl reads and writes one container's Linux control group (cgroup) and bandwidth limits, on cgroup v1,
// hybrid and v2, with or without systemd. It knows nothing of Docker and decides nothing, except to refuse a memory
// limit that would kill the container.
package cgroupctl

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// userTick is the unit of /proc/stat, which is fixed by the kernel's ABI.
const userTick = 10 * time.Millisecond

// Host is this machine's cgroup hierarchies. It is safe for concurrent use.
type Host struct {
	facts   model.Host
	v2      bool
	mounts  map[controller]mount
	network NamespaceID // this process's own, which is never shaped
	systemd systemd
	// systemdSlow is when a write last gave up waiting for systemd.
	systemdSlow atomic.Pointer[time.Time]

	mu                       sync.Mutex
	reader                   reader
	stat, meminfo, diskstats counter
}

// NewHost finds the cgroup mounts and probes which controls they offer. It
// does not need root.
func NewHost() (*Host, error) {
	h := &Host{systemd: privateSocket{}}
	h.facts = model.Host{MinShares: 2, DefaultShares: 1024, MaxShares: 262144}
	switch cgroups.Mode() {
	case cgroups.Legacy:
		h.facts.Cgroups = "v1"
	case cgroups.Hybrid:
		h.facts.Cgroups = "hybrid"
	case cgroups.Unified:
		h.v2 = true
		h.facts = model.Host{Cgroups: "v2", MinShares: 1, DefaultShares: 100, MaxShares: 10000}
	case cgroups.Unavailable:
		return nil, fmt.Errorf("find cgroups: %s does not exist; mount it", cgroupRoot)
	}
	if err := h.readFacts(); err != nil {
		h.Close()
		return nil, fmt.Errorf("survey this host: %w", err)
	}
	h.facts.Gaps = h.probe()
	return h, nil
}

func (h *Host) readFacts() error {
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	if h.mounts = parseMounts(string(mountinfo)); len(h.mounts) == 0 {
		return fmt.Errorf("no cgroup is mounted under %s; in a container, bind-mount the host's", cgroupRoot)
	}
	if h.network, err = IdentifyNamespace(unix.AT_FDCWD, "/proc/thread-self/ns/net"); err != nil {
		return fmt.Errorf("identify the network namespace: %w", err)
	}
	if h.facts.CPUs, err = systemCPUs("online"); err != nil {
		return err
	}
	proc, err := openDir("/proc")
	if err != nil {
		return err
	}
	defer proc.close()
	if h.stat, err = proc.counter("stat"); err != nil {
		return err
	}
	if h.meminfo, err = proc.counter("meminfo"); err != nil {
		return err
	}
	h.diskstats, _ = proc.counter("diskstats") // a kernel without block devices has none
	meminfo, err := h.reader.read(h.meminfo)
	h.facts.Memory = model.Bytes(field(meminfo, "MemTotal:")) * model.KiB
	return err
}

// systemCPUs returns the "online" or the "possible" CPUs.
func systemCPUs(which string) (model.CPUSet, error) {
	list, err := os.ReadFile("/sys/devices/system/cpu/" + which)
	if err != nil {
		return "", err
	}
	return model.ParseCPUSet(string(list))
}

// Facts describes the host, and each control that it lacks.
func (h *Host) Facts() model.Host {
	facts := h.facts
	facts.Gaps = slices.Clone(facts.Gaps)
	return facts
}

// Writable returns nil, or why this process cannot change limits.
func (h *Host) Writable() error {
	if os.Geteuid() != 0 {
		return errors.New("changing cgroup limits needs root; run with sudo")
	}
	for _, c := range []controller{cpu, memory} {
		if m, ok := h.mounts[h.hierarchy(c)]; ok {
			if err := unix.Access(m.point, unix.W_OK); err != nil {
				return fmt.Errorf("write to %s: %w; in a container, add the capability DAC_OVERRIDE and bind-mount %s read-write", m.point, err, cgroupRoot)
			}
		}
	}
	return nil
}

// hierarchy returns the key under which a controller's mount and paths are listed.
func (h *Host) hierarchy(c controller) controller {
	if h.v2 {
		return unified
	}
	return c
}

// Sample reads the machine's idle CPU time and available memory.
func (h *Host) Sample() (model.HostSample, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	stat, err := h.reader.read(h.stat)
	if err != nil {
		return model.HostSample{}, fmt.Errorf("sample the host: %w", err)
	}
	sample := model.HostSample{Time: time.Now(), Idle: parseIdle(stat)}
	meminfo, err := h.reader.read(h.meminfo)
	if err != nil {
		return model.HostSample{}, fmt.Errorf("sample the host: %w", err)
	}
	sample.Available = model.Bytes(field(meminfo, "MemAvailable:")) * model.KiB
	return sample, nil
}

// parseIdle reads /proc/stat, which leaves out CPUs that are offline.
func parseIdle(stat []byte) []time.Duration {
	var idle []time.Duration
	for line := range bytes.Lines(stat) {
		if !bytes.HasPrefix(line, []byte("cpu")) {
			break
		}
		if line[len("cpu")] == ' ' {
			continue // the sum over CPUs
		}
		for n := column(line, 0); int64(len(idle)) <= n; {
			idle = append(idle, 0)
		}
		idle[len(idle)-1] = time.Duration(column(line, 4)+column(line, 5)) * userTick
	}
	return idle
}

// Close releases the host's descriptors. Groups are closed separately.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stat.close()
	h.meminfo.close()
	h.diskstats.close()
	return nil
}
