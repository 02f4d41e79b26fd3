package sizing

import (
	"testing"
	"time"

	"trimtab/model"
)

func TestTheFastLoopMovesAboveAStepAndNeverUnderIt(t *testing.T) {
	s := newSim(t, 4)
	g := s.add(0.25, 64*model.MiB, "cpu.max=2", "memory.max=1g")
	g.demand = 0.1
	s.run(time.Minute)
	g.decisions = nil
	g.Policy.Baseline = model.Some[model.Cores](0.5)
	g.Policy.Scaling = model.Scaling{CPU: g.Policy.Baseline, Memory: model.Some(100 * model.MiB), CPUReason: "why", MemoryReason: "why"}
	s.run(2 * time.Hour)
	if d := g.decisions; len(d) != 2 || d[0].String() != "memory 64 MiB → 100 MiB: why" || d[1].Rule != model.RuleStep || g.quota() != 0.5 {
		t.Fatalf("under steady load the decisions are %v", d)
	}
	g.demand = 1
	s.run(5 * time.Second)
	between(t, "the CPU in a burst", g.got, 0.99, 1.01)
	g.demand = 0.1
	s.run(time.Minute)
	between(t, "the quota after it", g.quota(), 0.5, 0.6)

	g.Policy.Scaling = model.Scaling{}
	s.run(time.Hour)
	if g.quota() > 0.2 || g.Current.Memory != model.LimitOf(64*model.MiB) {
		t.Errorf("with the step given back it has %+v", g.Current)
	}
}

func TestALowBaselineLeavesTheDeclaredLimitOwned(t *testing.T) {
	s := newSim(t, 2)
	g, hog := s.add(0.8, 0), s.add(0, 0, "enable=false")
	g.demand, hog.demand, g.Policy.Baseline = 0.05, 2, model.Some[model.Cores](0.1)
	s.run(time.Minute)
	g.demand = 1
	s.run(2 * Tick)
	between(t, "the quota on a full host", g.quota(), 0.8, 0.8)
}

func TestAFloorAboveWhatIsOwnedGoesBackWhenTheHostNeedsIt(t *testing.T) {
	s := newSim(t, 2)
	g, neighbour := s.add(0.25, 64*model.MiB, "memory.max=1g"), s.add(0, 0, "enable=false")
	g.demand, g.Policy.Scaling = 0.2, model.Scaling{CPU: model.Some[model.Cores](0.9), Memory: model.Some(200 * model.MiB)}
	s.run(time.Minute)
	between(t, "the quota on an idle host", g.quota(), 0.9, 0.9)
	neighbour.demand, neighbour.held = 2, s.free-500*model.MiB
	s.run(Tick)
	between(t, "the quota a tick after the neighbour woke", g.quota(), 0.25, 0.25)
	if s.run(time.Hour); g.Current.Memory != g.Original.Memory {
		t.Errorf("on a host that is short of memory it keeps %v", g.Current.Memory)
	}
}

func TestWithTheFastLoopOffLimitsAreTheBaselines(t *testing.T) {
	s := newSim(t, 4)
	g := s.add(0.25, 64*model.MiB, "memory.min=16m")
	s.host.FastLoopOff, g.demand, g.held = true, 1, 60*model.MiB
	if s.run(time.Minute); len(g.decisions) > 0 {
		t.Fatalf("with no baseline it decided %v", g.decisions)
	}
	g.Policy.Scaling.CPUReason = "why"
	for _, baseline := range []model.Cores{0.75, 0.1, 5} {
		g.Policy.Baseline = model.Some(baseline)
		s.run(time.Second)
		between(t, "the quota", g.quota(), min(baseline, 1), min(baseline, 1))
	}
	g.Policy.Scaling.Memory = model.Some(16 * model.MiB)
	if s.run(2 * time.Hour); g.kills > 0 || g.Current.Memory != g.Original.Memory || g.Current.Burst > 0 {
		t.Errorf("under a baseline that would kill it, it has %+v", g.Current)
	}
}

func TestRoomIsWhatTheHostHasLeft(t *testing.T) {
	s := newSim(t, 2)
	if s.host.Room(s.now, nil).Known() {
		t.Error("the room is known before any sample")
	}
	service, batch := s.add(0, 0, "enable=false"), s.add(0, 0, "class=batch")
	service.demand, batch.demand = 0.5, 2
	s.run(20 * time.Second)
	room, _ := s.host.Room(s.now, s.containers()).Get()
	between(t, "the CPU left", room.CPU, 1.25, 1.35)
}
