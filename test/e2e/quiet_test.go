package e2e

import (
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

// quietSpell has all that takes a container's first 30 s to see.
func quietSpell(t *testing.T, meanwhile func()) {
	needTwoCPUs(t)
	h := newHost(t)
	idle := h.serve("idle", "--cpus=0.8 enable=true slo=100ms cpu.min=0.1")
	auto := h.serve("auto", "enable=true cpuset=auto")
	const shrinkable = "--memory=256m enable=true memory.min=16m"
	spare, kept := h.serve("spare", shrinkable), h.serve("kept", "--memory=256m enable=true")
	heap := h.serve("heap", shrinkable+" --env=GOMEMLIMIT=150MiB")
	spare.get("/hold?mib=80")
	d := h.up("--memory-shrink-after", "3s")
	d.reports(spare, "is at its peak", func(s api.Container) bool { return s.Memory.Used.Or(0) >= 80*model.MiB })
	spare.get("/hold?mib=0")
	meanwhile()

	// Memory shrinks only by leave of memory.min, and stays clear of peak and heap.
	spare.reaches("has shrunk", func(l model.Limits) bool { return l.Memory.Or(0) < 140*model.MiB })
	heap.reaches("has shrunk", func(l model.Limits) bool { return l.Memory.Or(0) < 240*model.MiB })
	d.ticks()
	for c, least := range map[*container]model.Bytes{spare: 100 * model.MiB, heap: 180 * model.MiB, kept: 256 * model.MiB} {
		if got := c.limits().Memory.Or(0); got < least {
			t.Errorf("%s shrank to %v, under %v", c.Name, got, least)
		}
	}
	spare.get("/hold?mib=80")

	if actions := ask[api.History](d, api.PathHistory+"?service="+idle.Name).Actions; len(actions) > 0 || idle.limits().CPU.Or(0) != 0.8 {
		t.Errorf("an idle container was written to: %v", actions)
	}

	h.givenIdleCPU("an auto cpuset narrows", func() error { return unless(auto.cpusAllowed() == 1, auto.limits()) })
	auto.get("/spin?threads=2")
	h.eventually("it widens under load", func() error { return unless(auto.cpusAllowed() > 1, auto.limits()) })
}
