package e2e

import (
	"slices"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func pinned(knobs ...model.Knob) func(api.Container) bool {
	return func(s api.Container) bool {
		return slices.Equal(slices.Sorted(slices.Values(s.Pinned)), slices.Sorted(slices.Values(knobs)))
	}
}

func TestDockerUpdatePinsThatResource(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.run("web", everyKnob, "idle")
	want := web.settings()
	d := h.up()
	web.fullyManaged()
	managed := web.limits()

	// This is under trimtab.cpu.min, so only a pin keeps it.
	h.docker("update", "--cpus=0.3", "web")
	d.reports(web, "has its CPU pinned", pinned(model.KnobCPU))
	// Docker rewrites every declared limit on an update, not just the one named.
	stillManaged := func(l model.Limits) bool {
		return l.CPU.Or(0) == 0.3 && l.Memory == managed.Memory && l.Weight == managed.Weight && l.CPUSet == "0"
	}
	web.reaches("has the operator's CPU and Trimtab's rest", stillManaged)

	d.stop(syscall.SIGUSR1)
	h.docker("update", "--memory=80m", "--memory-swap=160m", "web")
	d = h.up()
	d.reports(web, "keeps one pin and gains one made meanwhile", pinned(model.KnobCPU, model.KnobMemory))
	d.ticks()
	if l := web.limits(); l.CPU.Or(0) != 0.3 || l.Memory.Or(0) != 80*model.MiB {
		t.Errorf("the operator's values became %+v", l)
	}

	d.stop(syscall.SIGTERM)
	want.CPU, want.Memory = model.LimitOf[model.Cores](0.3), model.LimitOf(80*model.MiB)
	if want.Swap.Limited() {
		want.Swap = want.Memory
	}
	h.must(web.isAsItWas(want))
}

func TestOtherDriftIsRepairedAndCounted(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	web := f.containers[0]
	d := h.up()
	f.fullyManaged()
	d.ticks()
	d.recordedGrowth()
	managed := web.settings()

	web.tamper("7", "cpu.shares", "cpu.weight")
	web.tamper("20000", "cpu.cfs_quota_us", "cpu.max")
	web.tamper("67108864", "memory.limit_in_bytes", "memory.max")
	h.eventually("the drift is repaired", func() error { return web.isAsItWas(managed) })
	d.decided(web, model.KnobWeight, model.RuleRepair)
	h.eventually("it is counted", func() error { n := d.metric("drift_total"); return unless(n == 3, n) })
	d.reports(web, "has no pin", pinned())
	d.stop(syscall.SIGTERM)
	h.must(f.restored())
}

func TestEngineRestartIsSurvived(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	cache := h.serve("cache", small+" enable=true")
	d := h.up()
	f.fullyManaged()
	d.reports(cache, "is sampled", sampled)

	h.must(h.Stop(t.Context()))
	h.must(mentions(d.hostProblem(model.ProblemEngine), h.Host()))
	cache.get("/hold?mib=105")
	cache.reaches("is looked after with the engine away", func(l model.Limits) bool { return l.Memory.Or(0) > 128*model.MiB })
	cache.get("/hold?mib=0")

	h.must(h.Start(t.Context()))
	h.run("late", everyKnob, "idle").fullyManaged()
	f.fullyManaged()
	h.eventually("the problem clears", func() error {
		text := problem(d.status().Nodes[0].Problems, model.ProblemEngine)
		return unless(text == "", text)
	})

	// A host that is shutting down may stop Docker first.
	h.must(h.Stop(t.Context()))
	d.stop(syscall.SIGTERM)
	h.must(f.restored())
}

func TestStartWaitsOutAnOutage(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	web := f.containers[0]
	waiting := func() *daemon {
		t.Helper()
		d, heard := h.launchUnderSystemd()
		h.must(mentions(heard(), "READY=1"))
		h.eventually("it says why it waits", func() error { return mentions(d.log(), "waiting for Docker", h.Host()) })
		return d
	}
	outage := func(d *daemon) {
		t.Helper()
		f.fullyManaged()
		h.must(h.Stop(t.Context()))
		d.stop(syscall.SIGUSR1)
	}

	t.Log("restarts leave the limits, and a stop puts them back")
	outage(h.up())
	managed := web.settings()
	waiting().stop(syscall.SIGUSR1)
	d := waiting()
	h.must(web.isAsItWas(managed))
	h.must(mentions(h.try("up", "--state-dir", h.stateDir).stderr, "another trimtab agent"))
	d.stop(syscall.SIGTERM)
	h.must(f.restored())

	t.Log("it takes over when Docker is back")
	d = waiting()
	h.must(h.Start(t.Context()))
	outage(d.ready())

	t.Log("systemd's timer can put the limits back meanwhile")
	waiting()
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(f.restored())
}
