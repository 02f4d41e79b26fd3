package cgroupctl

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/test/testenv"
)

// favoured makes a parent that wins against whatever else the machine runs.
// Its children must have quotas.
func favoured(t *testing.T) *cgroup {
	parent := newParent(t)
	parent.set(cpu, parent.host.sharesFile(), strconv.Itoa(parent.host.facts.MaxShares))
	return parent
}

func TestQuotaSetsCPUTime(t *testing.T) {
	c := favoured(t).run("quota")
	c.set(model.KnobCPU, quota(0.1, 0))
	c.do("spin 1")
	received := func() float64 { return cores(nil, c.tenant)[0] }
	settles(t, "cores under 0.1", 0.07, 0.15, received)
	if p := c.fastSample(); p.ThrottledPeriods == 0 || p.Periods < p.ThrottledPeriods || p.ThrottledTime < 100*time.Millisecond {
		t.Errorf("throttling is not counted: %+v", p)
	}

	rewriting := func(write func()) func() float64 {
		return func() float64 { return cores(write, c.tenant)[0] }
	}
	settles(t, "cores while the kernel refills at each write", 0.2, 4, rewriting(func() { c.cgroup.setQuota(10000, 100000) }))
	settles(t, "cores while Write repeats itself", 0.07, 0.15, rewriting(func() { check(t, c.Write(model.KnobCPU, quota(0.1, 0.05))) }))

	c.set(model.KnobCPU, quota(0.3, 0))
	settles(t, "cores under 0.3", 0.24, 0.38, received)
	c.set(model.KnobCPU, model.Limits{})
	settles(t, "cores with no limit", 0.45, 4, received)
}

func TestBurstAbsorbsASpike(t *testing.T) {
	c := favoured(t).run("burst")
	throttledSpikes := func() float64 {
		before := c.fastSample().ThrottledPeriods
		for range 4 {
			time.Sleep(330 * time.Millisecond) // banks the burst
			c.do("work 42")
		}
		return float64(c.fastSample().ThrottledPeriods - before)
	}
	c.set(model.KnobCPU, quota(0.3, 0))
	settles(t, "throttled spikes without burst", 2, 8, throttledSpikes)
	c.set(model.KnobCPU, quota(0.3, 0.3))
	settles(t, "throttled spikes with burst", 0, 0, throttledSpikes)
}

func TestQuotaAndBurstMoveInAnyDirection(t *testing.T) {
	c := newContainer(t)
	c.cgroup.setQuota(12345, 70000)
	found := c.get(model.KnobCPU)
	if err := c.cgroup.try(cpu, c.host.burstFile(), "12346"); !errors.Is(err, unix.EINVAL) {
		t.Errorf("a burst above the quota: got %v, want EINVAL", err)
	}
	c.set(model.KnobCPU, quota(1, 1))
	if err := c.writeQuota(bandwidth{quota: 35000, period: 70000}); !errors.Is(err, unix.EINVAL) {
		t.Errorf("a quota below the burst: got %v, want EINVAL", err)
	}
	settings := []model.Limits{quota(0.1, 0.1), quota(2, 2), quota(1, 0), quota(0.5, 0.2), {}, {Burst: 1}}
	for _, from := range settings {
		for _, to := range settings {
			check(t, c.Write(model.KnobCPU, from))
			check(t, c.Write(model.KnobCPU, to))
			if got := c.get(model.KnobCPU); got != to {
				t.Errorf("from %+v to %+v: got %+v", from, to, got)
			}
		}
	}
	c.set(model.KnobCPU, found)
	if b, err := c.host.readBandwidth(c.dir(cpu)); err != nil || b != (bandwidth{12345, 70000, 0}) {
		t.Errorf("restored %+v, %v", b, err)
	}

	check(t, c.Write(model.KnobCPU, quota(0.001, 1)))
	if got := c.get(model.KnobCPU); got != quota(1.0/70, 1.0/70) {
		t.Errorf("the least quota and its burst: got %+v", got)
	}
	for _, bad := range []model.Limits{quota(0, 0), quota(1, -1), quota(model.Cores(math.NaN()), 0)} {
		wantError(t, c.Write(model.KnobCPU, bad), "must be positive")
	}
}

func TestBandwidthSurvivesCores(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := bandwidth{period: rapid.Int64Range(1000, 1e6).Draw(t, "period"), quota: rapid.Int64Range(minQuota, 1e10).Draw(t, "quota")}
		b.burst = rapid.Int64Range(0, b.quota).Draw(t, "burst")
		if got := b.resized(b.limit(), b.cores(b.burst)); got != b {
			t.Fatalf("%+v came back as %+v", b, got)
		}
	})
}

func TestCeilingIsTheTightestAncestor(t *testing.T) {
	outer := newParent(t)
	outer.setQuota(25000, 50000)
	limitFile, _ := outer.host.memoryFiles()
	check(t, outer.try(memory, limitFile, "268435456"))
	c := outer.child("middle").run("inner")
	if got := slices.Collect(maps.Values(c.host.MemoryPools(c.MemoryAncestors()))); len(got) != 1 || got[0].Limit != 256*model.MiB {
		t.Errorf("MemoryPools() = %v, want the outer group's 256 MiB", got)
	}
	if got := c.Ceiling(); got != model.LimitOf[model.Cores](0.5) {
		t.Errorf("Ceiling() = %s, want 0.50", got)
	}
	if err := c.Write(model.KnobCPU, quota(1, 0)); c.host.v2 {
		check(t, err)
	} else {
		wantError(t, err, "its parents' (0.50)")
	}
}

// rivals returns two busy containers that share one CPU.
func rivals(t *testing.T) (a, b *container) {
	parent := newParent(t)
	a, b = parent.run("first"), parent.run("second")
	for _, c := range []*container{a, b} {
		c.set(model.KnobCPUSet, model.Limits{CPUSet: model.NewCPUSet(c.host.facts.CPUs.CPUs()[0])})
		c.do("spin 1")
	}
	return a, b
}

func TestWeightDividesABusyCPU(t *testing.T) {
	a, b := rivals(t)
	share := func() float64 {
		used := cores(nil, a.tenant, b.tenant)
		return used[0] / (used[0] + used[1])
	}
	normal := a.host.facts.DefaultShares
	a.set(model.KnobWeight, weight(4*normal))
	settles(t, "share at four times the weight", 0.72, 0.88, share)
	a.set(model.KnobWeight, idle())
	settles(t, "share when idle", 0, 0.03, share)
	if err := a.cgroup.try(cpu, a.host.sharesFile(), "50"); !errors.Is(err, unix.EINVAL) {
		t.Errorf("shares while idle: got %v, want EINVAL", err)
	}
	wantError(t, a.Write(model.KnobWeight, weight(0)), "weights run from")
	a.set(model.KnobWeight, weight(normal/4))
	settles(t, "share at a quarter of the weight", 0.12, 0.28, share)
}

func TestCPUStallCountsWaiting(t *testing.T) {
	a, _ := rivals(t)
	stalled := func() float64 {
		start, before := time.Now(), a.detail().CPUStall.Or(0)
		time.Sleep(time.Second)
		return (a.detail().CPUStall.Or(0) - before).Seconds() / time.Since(start).Seconds()
	}
	settles(t, "stalled share", 0.3, 1.1, stalled)
	a.sampler.runQueue = newRunQueue(a.dir(cpuacct), a.host.v2)
	settles(t, "stalled share by schedstat", 0.3, 1.1, stalled)
}

func TestCPUSetConfinesAndReleases(t *testing.T) {
	c := newContainer(t)
	allowed := func() model.CPUSet {
		var mask unix.CPUSet
		check(t, unix.SchedGetaffinity(c.pid, &mask))
		var cpus []int
		for _, n := range c.host.facts.CPUs.CPUs() {
			if mask.IsSet(n) {
				cpus = append(cpus, n)
			}
		}
		return model.NewCPUSet(cpus...)
	}
	becomes := func(want model.CPUSet) {
		t.Helper()
		testenv.Eventually(t, "the affinity changes", func() error {
			if got := allowed(); got != want {
				return fmt.Errorf("runs on %s, want %s", got, want)
			}
			return nil
		})
	}
	all, found := allowed(), c.get(model.KnobCPUSet)
	if len(all.CPUs()) < 2 {
		testenv.Skip(t, "needs two CPUs")
	}
	one := model.Limits{CPUSet: model.NewCPUSet(all.CPUs()[1])}
	for _, release := range []model.Limits{found, {}} {
		c.set(model.KnobCPUSet, one)
		becomes(one.CPUSet)
		check(t, c.Write(model.KnobCPUSet, release))
		becomes(all)
		if got := c.get(model.KnobCPUSet); got != found {
			t.Errorf("released to %q, want %q", got.CPUSet, found.CPUSet)
		}
	}
	wantError(t, c.Write(model.KnobCPUSet, model.Limits{CPUSet: "8191"}), "choose CPUs")
}
