package memory

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestGrowthBesideDeclaredLimits(t *testing.T) {
	for _, tc := range []struct {
		name            string
		pool, neighbour model.Bytes
		least, most     model.Bytes
	}{
		{"they just fit, so all is reserved", 256 * mib, 180 * mib, 64 * mib, 64 * mib},
		{"they fit with some to spare", 400 * mib, 180 * mib, 170 * mib, 180 * mib},
		{"they do not fit, so only a margin is kept", 256 * mib, model.GiB, 220 * mib, 230 * mib},
	} {
		for _, where := range []string{"a parent cgroup", "the outer of two", "the host"} {
			s := newSim(t, 2)
			leak, db := s.add(0, 64*mib, "memory.max=4g"), s.add(0, tc.neighbour, "enable=false")
			switch where {
			case "the host":
				s.free, s.host.Facts.Memory = tc.pool, tc.pool
			case "the outer of two":
				s.pool("inner", 240*mib, leak)
				fallthrough
			default:
				s.pool("outer", tc.pool, leak, db)
			}
			most := tc.most
			if where == "the outer of two" {
				most = min(most, 216*mib)
			}
			s.ramp(leak, 10*mib, model.GiB)
			between(t, tc.name+", in "+where+": the limit", leak.limit(), min(tc.least, most-10*mib), most)
		}
	}
}

// TestNoNeighbourDiesInsideItsDeclaredMemory lets leaks grow, and then has every container fill its limit.
func TestNoNeighbourDiesInsideItsDeclaredMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, 2)
		var declared model.Bytes
		for range rapid.IntRange(2, 5).Draw(t, "containers") {
			limit := model.Bytes(rapid.IntRange(16, 300).Draw(t, "declared")) * mib
			s.add(0, limit, rapid.SampledFrom([]string{"enable=false", "memory.max=2g", "memory.min=400m"}).Draw(t, "label"))
			declared += limit
		}
		size := model.Bytes(rapid.IntRange(100, 1500).Draw(t, "pool")) * mib
		s.pool("slice", size, s.guests...)
		for _, g := range s.guests {
			s.ramp(g, 50*mib, model.Bytes(rapid.IntRange(0, 500).Draw(t, "takes"))*mib)
		}
		s.run(time.Second)

		var promised model.Bytes
		for _, g := range s.guests {
			promised += g.limit()
			if past := g.held > g.Info.Declared.Memory.Or(0); past && !g.FirstChoice(s.now) {
				t.Fatalf("%s holds %v of a declared %v, and is not the first choice", g.Info.ID, g.held, g.Info.Declared.Memory)
			}
		}
		if declared <= size && promised > size {
			t.Fatalf("limits of %v in a pool of %v, in which the declared %v fit", promised, size, declared)
		}
	})
}

func TestOnlyAContainerPastItsDeclaredMemoryIsTheFirstChoice(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 128*mib)
	for _, step := range []struct {
		holds model.Bytes
		first bool
	}{{110 * mib, false}, {150 * mib, true}, {20 * mib, false}} {
		s.ramp(g, 5*mib, step.holds)
		g.held = step.holds
		if s.run(20 * time.Second); !g.grown() || g.FirstChoice(s.now) != step.first {
			t.Errorf("holding %v of %v: first choice is %v", g.held, g.limit(), !step.first)
		}
	}
	if g.Info.Started = s.now; !g.FirstChoice(s.now) {
		t.Error("its start, which could outrun the samples, is not covered")
	}
}

func TestAKillDoublesTheLimitOfTheNextRun(t *testing.T) {
	for name, start := range map[string]func(*sim, *guest){
		"between restarts": func(_ *sim, g *guest) { g.Stopped = true },
		"as it starts":     func(s *sim, g *guest) { g.Info.Started = s.now },
	} {
		s := newSim(t, 2)
		s.run(time.Second)
		g := s.add(0, 32*mib, "memory.max=100m")
		start(s, g)
		for _, want := range []model.Bytes{64 * mib, 100 * mib} {
			g.Killed = g.limit()
			decisions := Decide(s.now, s.host, s.containers())
			if len(decisions) != 1 || decisions[0].To.Memory.Or(0) != want || !strings.Contains(decisions[0].Reason, "OOM-killed") {
				t.Fatalf("%s: want %v with no sample, got %v", name, want, decisions)
			}
			g.Applied(s.now, decisions[0], decisions[0].To)
		}
	}
}

func TestAKillKeepsTheLimitUpUntilItIsForgotten(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 32*mib, "memory.max=1g")
	g.Killed = 32 * mib
	s.run(2 * time.Hour)
	between(t, "the limit", g.limit(), 64*mib, 64*mib)
	g.Killed = 0
	s.run(time.Hour)
	between(t, "the limit afterwards", g.limit(), 32*mib, 32*mib)
}

func TestAStoppedContainerGivesBackWhatCannotBeBacked(t *testing.T) {
	s := newSim(t, 2)
	g, db := s.add(0, 64*mib), s.add(0, 180*mib, "enable=false")
	s.pool("slice", 256*mib, g, db)
	g.Stopped, g.Current.Memory = true, model.LimitOf(128*mib)
	g.Killed = 64 * mib
	s.run(time.Minute)
	if len(g.decisions) != 1 || g.limit() != 64*mib {
		t.Errorf("got %v", g.decisions)
	}
}

// TestNoUpdateLandsBelowWhatIsHeld has each update take seconds, during a ramp of any speed.
func TestNoUpdateLandsBelowWhatIsHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, 2)
		g := s.add(0, 96*mib, "memory.max=4g")
		g.demand = 0.1
		perTick := model.Bytes(rapid.IntRange(1, 3000).Draw(t, "tenths of a MiB a second")) * mib / 100
		takes := rapid.IntRange(1, 8*second).Draw(t, "ticks for an update")
		var asked []model.Optional[model.Bytes]
		for g.held = 70 * mib; g.held < 300*mib; g.held += perTick {
			s.tick()
			asked = append(asked, g.ToRecord(s.now))
			if landing := asked[max(len(asked)-1-takes, 0)].Or(0); landing > 96*mib && landing < g.held {
				t.Fatalf("an update to %v lands while it holds %v", landing, g.held)
			}
		}
		if s.run(3 * time.Second); g.ToRecord(s.now) != model.Some(g.limit()) {
			t.Fatalf("after the ramp, %v is to be recorded of %v", g.ToRecord(s.now), g.limit())
		}
	})
}

func TestAHeapThatFillsAndEmptiesIsRecorded(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 96*mib, "memory.max=4g")
	g.demand = 0.1
	s.runWith(10*time.Second, func() { g.held = model.Bytes(60+s.ticks%8*5) * mib })
	if !g.grown() || g.ToRecord(s.now) != model.Some(g.limit()) {
		t.Errorf("%v is to be recorded of %v", g.ToRecord(s.now), g.limit())
	}
}

func TestAContainerThatWouldLoseItsGPUKeepsItsMemory(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 128*mib, "memory.min=200m")
	g.LosesDevices = true
	s.ramp(g, 10*mib, 120*mib)
	if len(g.decided(model.KnobMemory)) > 0 || !strings.Contains(s.problem(g, model.ProblemUnsupported), "GPU") {
		t.Errorf("decided %v, and said %q", g.decisions, s.problem(g, model.ProblemUnsupported))
	}
}

func TestWhoseLimitKilled(t *testing.T) {
	for _, tc := range []struct {
		victim, neighbour model.Bytes
		own               bool
	}{{10 * mib, 10 * mib, true}, {10 * mib, 240 * mib, false}, {60 * mib, 190 * mib, true}} {
		s := newSim(t, 2)
		victim, neighbour := s.add(0, 64*mib, "enable=false"), s.add(0, 0, "enable=false")
		s.pool("slice", 256*mib, victim, neighbour)
		victim.held, neighbour.held = tc.victim, tc.neighbour
		if s.run(time.Second); s.host.KilledByOwnLimit(s.now, victim.Container, 64*mib) != tc.own {
			t.Errorf("%+v: got the other answer", tc)
		}
	}
}

func TestKillsOnOtherHostsCount(t *testing.T) {
	now, declared := time.Unix(1e9, 0), model.LimitOf(100*mib)
	known := model.Outgrown{Declared: declared, Held: 90 * mib, Killed: 150 * mib, At: now.Add(-day)}
	kill := func(limit model.Bytes, ago time.Duration) model.OOMKills {
		return model.OOMKills{Count: 1, Last: now.Add(-ago), Limit: model.Some(limit)}
	}
	for name, tc := range map[string]struct {
		known model.Outgrown
		kills model.OOMKills
		want  model.Outgrown
	}{
		"a first":               {model.Outgrown{}, kill(100*mib, 0), model.Outgrown{Declared: declared, Killed: 100 * mib, At: now}},
		"a higher":              {known, kill(200*mib, 0), model.Outgrown{Declared: declared, Held: 90 * mib, Killed: 200 * mib, At: now}},
		"a lower":               {known, kill(100*mib, 0), known},
		"under an earlier spec": {model.Outgrown{}, kill(50*mib, 0), model.Outgrown{}},
		"too old":               {model.Outgrown{}, kill(100*mib, 8*day), model.Outgrown{}},
		"by the host":           {model.Outgrown{}, model.OOMKills{Count: 1, Last: now}, model.Outgrown{}},
	} {
		if got := NoteKills(now, tc.known, declared, tc.kills); got != tc.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestUnusedGrowthGoesBackWhenANeighbourStarts(t *testing.T) {
	for holds, want := range map[model.Bytes]model.Bytes{10 * mib: 76 * mib, 80 * mib: 108 * mib} {
		s := newSim(t, 2)
		g := s.add(0, 64*mib)
		s.pool("slice", 256*mib, g)
		g.Killed = 64 * mib
		s.ramp(g, 10*mib, holds)
		s.run(time.Minute)
		between(t, "the limit while it is alone", g.limit(), 128*mib, 128*mib)
		s.pool("slice", 256*mib, s.add(0, 180*mib, "enable=false"))
		s.run(time.Second)
		between(t, "the limit beside its neighbour", g.limit(), want, want)
	}
}
