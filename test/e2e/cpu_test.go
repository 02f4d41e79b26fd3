package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testenv"
)

var allCPUs = strconv.Itoa(runtime.NumCPU())

func TestThrottledContainerBorrowsIdleCPUAndGivesItBack(t *testing.T) {
	h := newHost(t)
	web := h.serve("web", "--cpus=0.1 enable=true cpu.max=0.5")
	twin := h.serve("twin", "--cpus=0.1")
	neighbour := h.serve("neighbour", "")
	d := h.up()
	web.get("/spin?threads=1")
	twin.get("/spin?threads=1")

	h.givenIdleCPU("web gets three times the CPU of its twin", func() error {
		got := cpuReceived(web, twin)
		if limit := web.limits().CPU; limit.Or(99) > 0.5 {
			t.Fatalf("the quota is %v, above trimtab.cpu.max", limit)
		}
		return unless(got[0] > 0.35 && got[0] > 3*got[1], got)
	})
	raise := d.decided(web, model.KnobCPU, model.RuleLend)
	h.must(mentions(raise.Summary, "cpu 0.10 → "))
	if why := report[api.Explanation](d, "explain", "web"); why.Service != "web" || why.Cause != model.CauseCPU || why.Reason == "" {
		t.Errorf("explain says %+v", why)
	}
	h.must(mentions(h.docker("inspect", "--format={{.State.Pid}} {{.HostConfig.NanoCpus}}", "web"), fmt.Sprint(web.PID, " 100000000")))

	twin.get("/spin?threads=0")
	neighbour.get("/spin?threads=" + allCPUs)
	web.reaches("is back at its declared limit", func(l model.Limits) bool { return l.CPU.Or(0) == 0.1 })
	d.decided(web, model.KnobCPU, model.RuleRecall)
	d.reports(web, "is short on a full host", has(model.ProblemHostCPU))
}

func TestStatsAPIDrivesSizing(t *testing.T) {
	h := newHost(t)
	web := h.serve("web", "--cpus=0.1 --memory=128m enable=true")
	d := h.up("--stats-source", "docker")
	d.reports(web, "is sampled", sampled)
	web.get("/hold?mib=105")
	web.reaches("has more memory", func(l model.Limits) bool { return l.Memory.Or(0) > 128*model.MiB })
	web.get("/spin?threads=1")
	h.givenIdleCPU("web gets more CPU", func() error { got := cpuReceived(web); return unless(got[0] > 0.2, got) })

	// With the engine goes the only source of samples. Were missing ones taken
	// for zero, the limits would fall.
	h.must(h.Stop(t.Context()))
	d.reports(web, "has no samples", func(s api.Container) bool { return !s.CPU.Used.Known() })
	before := web.limits()
	d.ticks()
	// A raised quota may still be lowered again, on the host's own counters.
	if l := web.limits(); l.Memory != before.Memory || before.CPU.Below(l.CPU) || l.CPU.Or(0) < 0.1 {
		t.Errorf("without samples the limits went from %+v to %+v", before, l)
	}
}

func TestClassesShareAContendedCPU(t *testing.T) {
	h := newHost(t)
	var all []*container
	for _, class := range []string{"gold", "silver", "bronze", "batch"} {
		all = append(all, h.serve(class, "--cpuset-cpus=0 enable=true class="+class))
	}
	batch := all[3]
	for _, c := range slices.Backward(all) {
		c.get("/spin?threads=1")
	}
	d := h.up()
	h.eventually("CPU is shared 2 : 1 : 0.73 : 0", func() error {
		got := cpuReceived(all...)
		gold, bronze := got[0]/got[1], got[2]/got[1]
		return unless(gold > 1.6 && gold < 2.5 && bronze > 0.6 && bronze < 0.87 && got[3] < got[2]/5, got)
	})
	if d.status().Nodes[0].Host.Has(model.ControlIdle) {
		h.must(mentions(d.decided(batch, model.KnobWeight, model.RuleGrow).Reason, "starved"))
		batch.reaches("is idle again after its lift", func(l model.Limits) bool { return l.Weight.Idle })
	}

	for _, c := range all[:3] {
		c.get("/spin?threads=0")
	}
	h.givenIdleCPU("batch has the CPU that nobody wants", func() error { got := cpuReceived(batch); return unless(got[0] > 0.3, got) })
}

func TestDockerAndNeighboursLiveBesideGold(t *testing.T) {
	h := newHost(t)
	gold := h.serve("gold", "--cpu-shares=4096 enable=true class=gold")
	neighbour := h.serve("neighbour", "")
	// Under systemd, dockerd competes with containers as their sibling.
	stat, err := gold.CgroupFile("cpu.stat")
	h.must(err)
	sibling := filepath.Join(stat, "../../dockerd")
	h.must(os.Mkdir(sibling, 0o755))
	h.must(os.WriteFile(filepath.Join(sibling, "cgroup.procs"), []byte(strconv.Itoa(h.PID())), 0))

	d := h.up()
	d.decided(gold, model.KnobWeight, model.RuleLabel)
	if got, usual := gold.limits().Weight.Shares, neighbour.limits().Weight.Shares; got < 3*usual || got > 8*usual {
		t.Errorf("gold's weight is %d, want twice the declared 4 × %d", got, usual)
	}
	neighbour.get("/spin?threads=" + allCPUs)
	gold.get("/spin?threads=" + strconv.Itoa(4*runtime.NumCPU()))
	h.eventually("gold leads, and its neighbour still runs", func() error {
		got := cpuReceived(gold, neighbour)
		// Across CPUs the kernel keeps to weights only as far as it has spread the
		// threads evenly. TestClassesShareAContendedCPU has the exact ratios, on one.
		return unless(got[0] > 1.5*got[1] && got[0] < 32*got[1], got)
	})

	var waits []time.Duration
	for range 9 {
		began := time.Now()
		h.docker("ps")
		waits = append(waits, time.Since(began))
	}
	slices.Sort(waits)
	t.Logf("docker ps took %v at the median, and %v at worst", waits[4], waits[8])
	if waits[4] > 5*time.Second {
		t.Errorf("docker ps took %v", waits)
	}
	h.docker("stop", "gold")
}

func needTwoCPUs(t *testing.T) {
	t.Helper()
	if runtime.NumCPU() < 2 {
		testenv.Skip(t, "needs two CPUs")
	}
}

// cpusAllowed asks the scheduler, not the cgroup.
func (c *container) cpusAllowed() int {
	var set unix.CPUSet
	c.h.must(unix.SchedGetaffinity(c.PID, &set))
	return set.Count()
}

func TestCPUSetConfines(t *testing.T) {
	needTwoCPUs(t)
	h := newHost(t)
	web := h.serve("web", "enable=true cpuset=1")
	h.up()
	web.reaches("is confined", func(l model.Limits) bool { return l.CPUSet == "1" })
	web.get("/spin?threads=4")
	if got := cpuReceived(web)[0]; got > 1.1 || web.cpusAllowed() != 1 {
		t.Errorf("four threads got %v cores on %d CPUs, want one of each", got, web.cpusAllowed())
	}
}
