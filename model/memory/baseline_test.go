package memory

import (
	"testing"
	"time"

	"trimtab/model"
)

func TestAStepOfMemoryGoesBackWhenTheHostNeedsIt(t *testing.T) {
	s := newSim(t, 2)
	g, neighbour := s.add(0, 64*mib, "memory.max=1g"), s.add(0, 0, "enable=false")
	g.demand, g.Policy.Scaling = 0.2, model.Scaling{Memory: model.Some(200 * mib), MemoryReason: "why"}
	s.run(time.Minute)
	between(t, "the limit", g.limit(), 200*mib, 200*mib)
	if d := g.decided(model.KnobMemory)[0]; d.Rule != model.RuleStep || d.Reason != "why" {
		t.Errorf("the step is %+v", d)
	}
	neighbour.demand, neighbour.held = 2, s.free-500*mib
	if s.run(time.Hour); g.Current.Memory != g.Original.Memory {
		t.Errorf("on a host that is short of memory it keeps %v", g.Current.Memory)
	}
}

func TestWithTheFastLoopOffMemoryIsTheBaseline(t *testing.T) {
	s := newSim(t, 4)
	g := s.add(0.25, 64*mib, "memory.min=16m")
	s.host.FastLoopOff, g.demand, g.held = true, 1, 60*mib
	if s.run(time.Minute); len(g.decisions) > 0 {
		t.Fatalf("with no baseline it decided %v", g.decisions)
	}
	g.Policy.Scaling.Memory = model.Some(16 * mib)
	if s.run(2 * time.Hour); g.kills > 0 || g.Current.Memory != g.Original.Memory {
		t.Errorf("under a baseline that would kill it, it has %+v", g.Current)
	}
}
