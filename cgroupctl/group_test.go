package cgroupctl

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testenv"
)

// everything sets each knob away from its default.
func everything(h *Host) model.Limits {
	l := mebibytes(64, 0).With(model.KnobCPU, quota(0.5, 0.25))
	l.Weight.Shares, l.CPUSet, l.ClassID = 50, model.NewCPUSet(h.facts.CPUs.CPUs()[0]), 0x10002
	l.Egress, l.Ingress = model.LimitOf[model.Bitrate](8e6), model.LimitOf[model.Bitrate](16e6)
	return l
}

func wantGone(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, ErrGone) {
		t.Errorf("%s: got %v, want ErrGone", what, err)
	}
}

func TestOpenRefusesAnotherProcess(t *testing.T) {
	c := newContainer(t)
	_, err := c.host.Open(os.Getpid(), c.name)
	wantGone(t, "a process outside the container", err)
	_, err = c.host.Open(c.pid, "")
	wantError(t, err, "no name")
	c.kill()
	_, err = c.host.Open(c.pid, c.name)
	wantGone(t, "a process that has ended", err)
}

func TestOpenFindsTheContainerAboveItsProcess(t *testing.T) {
	parent := newParent(t)
	outer := parent.child("docker-abc123")
	outer.setQuota(50000, 100000)
	inner := outer.child("init").run("abc123-again")
	if got, err := open(t, parent.host, inner.pid, "abc123").Read(model.KnobCPU); err != nil || got != quota(0.5, 0) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestLimitsBelowTheContainersAreNoticed(t *testing.T) {
	parent := newParent(t)
	limitFile, _ := parent.host.memoryFiles()
	for name, limit := range map[string]func(*cgroup){
		"cpu":    func(c *cgroup) { c.setQuota(50000, 100000) },
		"memory": func(c *cgroup) { c.set(memory, limitFile, "268435456") },
	} {
		inner := parent.child("docker-" + name).run("container")
		g := open(t, parent.host, inner.pid, "docker-"+name)
		check(t, g.Shadowed())
		limit(inner.cgroup)
		wantError(t, g.Shadowed(), "crun")
	}
}

func TestAGroupNeverReachesItsSuccessor(t *testing.T) {
	parent := newParent(t)
	old := parent.run("restarted")
	old.kill()
	old.cgroup.remove()
	allGone := func() {
		t.Helper()
		for _, k := range model.Knobs() {
			_, err := old.Read(k)
			wantGone(t, "read "+string(k), err)
			wantGone(t, "write "+string(k), old.Write(k, everything(old.host)))
		}
		_, err := old.FastSample()
		wantGone(t, "FastSample", err)
		_, err = old.Detail()
		wantGone(t, "Detail", err)
		// As if the cgroup had vanished between Write's read and its write.
		wantGone(t, "a write by the library", old.writeQuota(bandwidth{quota: 5000, period: 100000}))
	}
	allGone()
	for _, path := range old.cgroup.paths {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s was recreated", path)
		}
	}
	successor := parent.run("restarted")
	before := successor.all()
	allGone()
	if after := successor.all(); after != before {
		t.Errorf("the successor changed from %+v to %+v", before, after)
	}
}

func TestVanishingInMidWriteIsErrGone(t *testing.T) {
	parent := newParent(t)
	for round := range 5 {
		c := parent.run(fmt.Sprint("vanishing", round))
		failed := make(chan error)
		go func() {
			var err error
			for i := 0; err == nil; i++ {
				to := mebibytes(model.Bytes(64+i%2), 0).With(model.KnobCPU, quota(model.Cores(1+i%2), 1))
				to.Weight.Shares = 50 + i%2
				err = c.Write(model.Knobs()[i%3], to)
			}
			failed <- err
		}()
		c.kill()
		c.cgroup.remove()
		wantGone(t, "the first failure", <-failed)
	}
}

func TestNothingLeaks(t *testing.T) {
	c := newContainer(t)
	connect(c, startTenant(t, unix.CLONE_NEWNET), 0)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	before := descriptors()
	for range 3 {
		host, err := NewHost()
		check(t, err)
		g, err := host.Open(c.pid, c.name)
		check(t, err)
		for _, k := range model.Knobs() {
			if err := g.Write(k, everything(host)); !errors.Is(err, errors.ErrUnsupported) {
				check(t, err)
			}
		}
		_, err = host.Open(c.pid, "another")
		wantGone(t, "a wrong name", err)
		check(t, errors.Join(g.Close(), g.Close(), host.Close()))
		if _, err := g.FastSample(); err == nil {
			t.Error("a closed group still reads")
		}
	}
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors, up from %d", after, before)
	}
	threads, err := filepath.Glob("/proc/self/task/*/ns/net")
	check(t, err)
	for _, thread := range threads {
		if ns, err := IdentifyNamespace(unix.AT_FDCWD, thread); err == nil && ns != c.host.network {
			t.Errorf("%s was left in another namespace", thread)
		}
	}
}

func TestReadingNeedsNoRoot(t *testing.T) {
	c := newContainer(t)
	c.set(model.KnobCPU, quota(0.5, 0))
	watcher := startTenant(t, 0)
	check(t, watcher.order("setuid 65534"))
	check(t, watcher.order("watch %d %s", c.pid, c.name))
}

func TestClassIDIsSetOrReportedMissing(t *testing.T) {
	c := newContainer(t)
	to := model.Limits{ClassID: 0xfffe0002}
	if c.host.Facts().Has(model.ControlClassID) {
		c.set(model.KnobClassID, to)
		if got := c.cgroup.get(netCls, "net_cls.classid"); got != "4294836226" {
			t.Errorf("the kernel holds %s", got)
		}
	} else if err := c.Write(model.KnobClassID, to); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without net_cls: got %v", err)
	}
	c.set(model.KnobClassID, model.Limits{})
}

func TestPulseFollowsTheContainer(t *testing.T) {
	c := newContainer(t)
	before, clock := c.fastSample(), c.cpuTime()
	c.do("work 200")
	c.do("hold 20")
	settles(t, "CPU time against the process's clock", 0.9, 1.1, func() float64 {
		return float64(c.fastSample().CPUTime-before.CPUTime) / float64(c.cpuTime()-clock)
	})
	if got := c.fastSample().Memory; got < 20*model.MiB || got > 40*model.MiB {
		t.Errorf("Memory = %s with 20 MiB held", got)
	}
	if n := testing.AllocsPerRun(2*fullSampleEvery, func() { _, _ = c.FastSample() }); n != 0 {
		t.Errorf("FastSample allocates %v times", n)
	}

	// Memory can change while no CPU time passes.
	c.kill()
	for range fullSampleEvery {
		c.fastSample()
	}
	c.sampler.last.Memory = model.GiB
	for range fullSampleEvery - 1 {
		c.fastSample()
	}
	if got := c.fastSample().Memory; got == model.GiB {
		t.Errorf("memory was not read in %d samples", fullSampleEvery)
	}
}

func TestHostFactsMatchTheKernel(t *testing.T) {
	c := newContainer(t)
	facts := c.host.Facts()
	var lacks []model.Control
	for _, gap := range facts.Gaps {
		lacks = append(lacks, gap.Control)
	}
	t.Logf("cgroups %s lacks %v", facts.Cgroups, lacks) // test/vm checks this line
	var info unix.Sysinfo_t
	check(t, unix.Sysinfo(&info))
	if facts.Memory != model.Bytes(info.Totalram)*model.Bytes(info.Unit) {
		t.Errorf("Memory = %s, but sysinfo has %d", facts.Memory, info.Totalram)
	}
	if got := c.get(model.KnobWeight); got != weight(facts.DefaultShares) {
		t.Errorf("a new cgroup has weight %s, not %d", got.Weight, facts.DefaultShares)
	}
	c.set(model.KnobWeight, weight(facts.MinShares))
	c.set(model.KnobWeight, weight(facts.MaxShares))
	if got := c.detail().MemoryStall.Known(); got != facts.Has(model.ControlPressure) {
		t.Errorf("pressure is known: %t, which the gaps deny", got)
	}
	// The other tests show that these work.
	for _, control := range []model.Control{
		model.ControlQuota, model.ControlWeight, model.ControlIdle, model.ControlCPUSet,
		model.ControlMemory, model.ControlSwap, model.ControlEgress, model.ControlIngress,
	} {
		if !facts.Has(control) {
			t.Errorf("%s is reported missing", control)
		}
	}

	testenv.Eventually(t, "the host is sampled", func() error {
		s, err := c.host.Sample()
		uptime := time.Duration(info.Uptime)*time.Second + time.Hour
		if err != nil || len(s.Idle) < len(facts.CPUs.CPUs()) || s.Idle[0] <= 0 || s.Idle[0] > uptime || s.Available <= 0 || s.Available > facts.Memory {
			return errors.Join(err, fmt.Errorf("implausible: %+v", s))
		}
		return nil
	})
}

func BenchmarkGroup(b *testing.B) {
	c := newContainer(b)
	connect(c, startTenant(b, unix.CLONE_NEWNET), 0)
	for _, bench := range []struct {
		name string
		run  func()
	}{
		{"FastSampleAsleep", func() { _, _ = c.FastSample() }},
		{"FastSampleActive", func() { c.sampler.reuse = 0; _, _ = c.FastSample() }},
		{"Detail", func() { _, _ = c.Detail() }},
		{"ReadCPU", func() { _, _ = c.Read(model.KnobCPU) }},
		{"ReadMemory", func() { _, _ = c.Read(model.KnobMemory) }},
		{"ReadEgress", func() { _, _ = c.Read(model.KnobEgress) }},
		{"HostSample", func() { _, _ = c.host.Sample() }},
		{"NewHost", func() { h, _ := NewHost(); h.Close() }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				bench.run()
			}
		})
	}
}
