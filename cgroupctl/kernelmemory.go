package cgroupctl

import (
	"bytes"
	"iter"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// What the kernel charges for each thing that a process holds, rounded up.
const (
	perContainer = model.MiB      // mounts, namespaces and the like
	perProcess   = 64 * model.KiB // its memory map and signal table
	perThread    = 32 * model.KiB // its stack and task
	perFile      = 2 * model.KiB  // the open file, and the dentry and inode that it pins
	perSocket    = 4 * model.KiB
	pagesPerPipe = 16        // its default capacity
	largestPipe  = model.MiB // what F_SETPIPE_SZ allows by default
)

// A count reads a sample of the processes and of their descriptors, and takes the
// rest to be alike. The first descriptors are unlike the rest, so it reads them all.
const (
	sampledProcesses = 16
	sampledFiles     = 64
	firstFiles       = 16
)

// kernelMemory estimates how much of a cgroup v1 group's kernel memory cannot be
// reclaimed. v1 gives only the total, which is mostly cached dentries and inodes
// in one group and pipe buffers or page tables in another. So the estimate counts
// what the group's processes hold, and takes the rest for cache. It is safe for
// concurrent use.
type kernelMemory struct {
	mu sync.Mutex
	// The latest count: when it was, the total then, its result and the files that it read.
	at          time.Time
	total, held model.Bytes
	reads       int
}

// unreclaimable returns the part of total that cannot be reclaimed. It calls count only when a new count is due.
func (k *kernelMemory) unreclaimable(now time.Time, total model.Bytes, count func(total model.Bytes) (held model.Bytes, reads int)) model.Bytes {
	if total <= perContainer {
		return total
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// A read takes some 5 µs, so counting costs at most 1% of a core, and far less while the total is steady.
	pause := time.Duration(k.reads) * 500 * time.Microsecond
	if max(total-k.total, k.total-total) < model.MiB {
		pause = max(2*time.Second, 4*pause)
	}
	if total != k.total && now.Sub(k.at) >= pause {
		k.held, k.reads = count(total)
		k.at, k.total = now, total
	}
	return min(total, k.held)
}

// countKernelMemory returns the most that the group's processes are likely to
// hold of a total, and how many files it read to find out.
func (g *Group) countKernelMemory(total model.Bytes) (held model.Bytes, reads int) {
	pids := processesIn(g.dir(memory).fdPath())
	var sum processScan
	held = perContainer
	for i, weight := range sample(len(pids), sampledProcesses) {
		held += weight * sum.process(pids[i])
	}
	if sum.sockets && held < total {
		queued, sockets := g.unixQueues()
		held, sum.reads = held+queued, sum.reads+sockets
	}
	// Whatever the count misses, the group has no more cache than the whole host.
	if meminfo, err := os.ReadFile("/proc/meminfo"); err == nil {
		held = max(held, total-model.Bytes(field(meminfo, "SReclaimable:"))*model.KiB)
	}
	return held, sum.reads + len(pids)/16
}

// processesIn lists the processes of a cgroup and of those below it.
func processesIn(cgroup string) []string {
	list, _ := os.ReadFile(cgroup + "/cgroup.procs") // a cgroup that is gone has none
	pids := strings.Fields(string(list))
	entries, _ := os.ReadDir(cgroup)
	for _, entry := range entries {
		if entry.IsDir() {
			pids = append(pids, processesIn(cgroup+"/"+entry.Name())...)
		}
	}
	return pids
}

// sample yields up to most of the numbers below n, each with the count of numbers that it represents. Its steps are
// uneven, so that it does not see only the even descriptors.
func sample(n, most int) iter.Seq2[int, model.Bytes] {
	return func(yield func(int, model.Bytes) bool) {
		samples := min(most, n)
		for i := range samples {
			from, to := i*n/samples, (i+1)*n/samples
			if !yield(from+i%(to-from), model.Bytes(to-from)) {
				return
			}
		}
	}
}

// processScan estimates the kernel memory that processes hold. It reads /proc, and never opens their files.
type processScan struct {
	sockets bool
	reads   int
}

// process returns the estimate for one process, or zero if it has ended.
func (h *processScan) process(pid string) model.Bytes {
	h.reads += 8
	status, err := os.ReadFile("/proc/" + pid + "/status")
	if err != nil {
		return 0
	}
	status = bytes.ReplaceAll(status, []byte("\t"), []byte(" "))
	held := perProcess + perThread*model.Bytes(field(status, "Threads:")) + model.Bytes(field(status, "VmPTE:"))*model.KiB
	var ownPipes model.Bytes // those that are no standard stream
	add := func(fd int, weight model.Bytes) {
		h.reads++
		switch target, err := os.Readlink("/proc/" + pid + "/fd/" + strconv.Itoa(fd)); {
		case err != nil: // it is not open
		case strings.HasPrefix(target, "pipe:"):
			// Asking how full it is could block, so it counts as full, at each end.
			held += weight * (perFile + pagesPerPipe*model.Bytes(os.Getpagesize()))
			if fd > unix.Stderr {
				ownPipes += weight
			}
		case strings.HasPrefix(target, "socket:"):
			held, h.sockets = held+weight*perSocket, true
		default:
			held += weight * perFile
		}
	}
	for fd := range firstFiles {
		add(fd, 1)
	}
	for i, weight := range sample(int(field(status, "FDSize:"))-firstFiles, sampledFiles) {
		add(firstFiles+i, weight)
	}
	if ownPipes > 0 {
		// It may have enlarged them, but cannot have queued more than it wrote.
		counts, _ := os.ReadFile("/proc/" + pid + "/io")
		held += min(ownPipes*largestPipe, model.Bytes(field(counts, "wchar:")))
	}
	return held
}

// unixQueues returns what is queued on the Unix sockets of the group's network
// namespace, and how many those are. v1 does not charge TCP's and UDP's queues.
func (g *Group) unixQueues() (queued model.Bytes, sockets int) {
	ns, err := g.proc.open("ns/net", unix.O_RDONLY)
	if err != nil {
		return 0, 0
	}
	defer unix.Close(ns)
	// Without root or the module unix_diag this finds nothing, and countKernelMemory relies on its bound from the host's cache.
	_ = inNamespace("net", func() error { return unix.Setns(ns, unix.CLONE_NEWNET) }, func() error {
		all, err := netlink.UnixSocketDiagInfo()
		for _, s := range all {
			if s.Queue != nil && s.DiagMsg.State != netlink.TCP_LISTEN {
				queued += model.Bytes(s.Queue.WQueue)
			}
		}
		sockets = len(all)
		return err
	})
	return queued, sockets
}
