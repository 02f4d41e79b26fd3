package memory

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

const mib = model.MiB

// ramp takes a guest's memory up by perSecond until it holds total, or is killed.
func (s *sim) ramp(g *guest, perSecond, total model.Bytes) {
	g.demand = 0.1
	for kills := g.kills; g.held < total && g.kills == kills; s.tick() {
		g.held += perSecond / model.Bytes(second)
	}
}

func TestMemoryGrowsAheadOfARamp(t *testing.T) {
	for _, tc := range []struct {
		name             string
		perSecond, cache model.Bytes
		every            int
	}{
		{"slow", mib, 0, 1},
		{"fast", 100 * mib, 0, 1},
		{"very fast", 500 * mib, 0, 1},
		{"hidden by a limit full of cache", 100 * mib, model.GiB, 1},
		{"seen through the stats API", 20 * mib, 0, 10},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newSim(t, 2)
			s.every = tc.every
			g := s.add(0, 128*mib, "memory.max=1g")
			g.cache = tc.cache
			s.run(time.Minute)
			between(t, "the limit at rest", g.limit(), 128*mib, 128*mib)
			s.ramp(g, tc.perSecond, 600*mib)
			if g.kills > 0 {
				t.Fatalf("killed after %v", g.decisions)
			}
			between(t, "the limit", g.limit(), 750*mib, model.GiB)
		})
	}
}

func TestALeakDiesAtItsCeiling(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 256*mib)
	s.ramp(g, mib, 450*mib)
	if got := s.problem(g, model.ProblemLeak); !strings.Contains(got, "60 MiB a minute") || !strings.Contains(got, "512 MiB in about 1 min") {
		t.Errorf("leak: %q", got)
	}
	if s.problem(g, model.ProblemMemoryCeiling) == "" {
		t.Error("not reported at its ceiling")
	}
	s.ramp(g, mib, model.GiB)
	s.run(2 * time.Second)
	if kills, _ := g.OOMKills(); g.limit() != 512*mib || kills.Or(0) != 1 {
		t.Errorf("limit %v after %d kills, counted as %v", g.limit(), g.kills, kills)
	}
}

func TestNotEveryGrowthIsALeak(t *testing.T) {
	for name, step := range map[string]func(g *guest, tick int){
		"one jump":    func(g *guest, tick int) { g.held = model.Bytes(1+tick/2000*100) * mib },
		"a sawtooth":  func(g *guest, tick int) { g.held = model.Bytes(1+tick%900/10) * mib },
		"rising load": func(g *guest, tick int) { g.held += mib / 20; g.demand = model.Cores(tick) / 4000 },
	} {
		s := newSim(t, 2)
		g := s.add(0, model.GiB)
		g.demand = 0.1
		s.runWith(6*time.Minute, func() {
			step(g, s.ticks)
			if got := s.problem(g, model.ProblemLeak); got != "" {
				t.Fatalf("%s: %s", name, got)
			}
		})
	}
}

func TestGrowthStopsAtTheHostsReserve(t *testing.T) {
	s := newSim(t, 2)
	s.free = model.GiB + 400*mib // the reserve is 1 GiB
	g := s.add(0, 128*mib, "memory.max=4g")
	s.ramp(g, 10*mib, 380*mib)
	between(t, "the limit", g.limit(), 390*mib, 400*mib)
	if s.problem(g, model.ProblemHostMemory) == "" {
		t.Error("not told that the host is full")
	}
}

func TestMemoryShrinksWithCare(t *testing.T) {
	for _, tc := range []struct {
		name        string
		labels      []string
		heap, cache model.Bytes
		after       time.Duration
		least, most model.Bytes
	}{
		{"not below its start without memory.min", nil, 0, 0, 3 * time.Hour, model.GiB, model.GiB},
		{"not before it has been watched long enough", []string{"memory.min=64m"}, 0, 0, 59 * time.Minute, model.GiB, model.GiB},
		{"slowly", []string{"memory.min=64m"}, 0, 0, 62*time.Minute + 30*time.Second, 860 * mib, 930 * mib},
		{"to well above the peak", []string{"memory.min=64m"}, 0, 0, 3 * time.Hour, 270 * mib, 301 * mib},
		{"active cache counts", []string{"memory.min=64m"}, 0, 200 * mib, 3 * time.Hour, 540 * mib, 601 * mib},
		{"a heap setting counts", []string{"memory.min=64m"}, 512 * mib, 0, 3 * time.Hour, 690 * mib, 770 * mib},
		{"to memory.min", []string{"memory.min=512m"}, 0, 0, 3 * time.Hour, 512 * mib, 570 * mib},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newSim(t, 2)
			g := s.add(0, model.GiB, tc.labels...)
			g.Info.Heap, g.cache, g.held, g.demand = tc.heap, tc.cache, 200*mib, 0.01
			s.run(time.Second)
			g.held = 50 * mib
			s.run(tc.after)
			between(t, "the limit", g.limit(), tc.least, tc.most)
		})
	}
}

func TestAPeakIsRememberedForSevenDays(t *testing.T) {
	var p Peaks
	at := time.Date(2026, 1, 1, 23, 59, 0, 0, time.UTC)
	p.observe(at, model.Detail{WorkingSet: model.GiB})
	for days := 1; days <= 8; days++ {
		p.observe(at.Add(time.Duration(days)*day), model.Detail{WorkingSet: mib})
		if kept := p.week().WorkingSet == model.GiB; kept != (days <= 7) {
			t.Errorf("after %d days the peak is %v", days, p.week().WorkingSet)
		}
	}
	if p.Watched != 0 {
		t.Errorf("%v without samples count as watched", p.Watched)
	}
}

func TestANewContainerStartsWithItsServicesPeak(t *testing.T) {
	s := newSim(t, 2)
	old, fresh := s.add(0, 128*mib), s.add(0, 128*mib)
	s.ramp(old, 10*mib, 160*mib)
	fresh.Peaks = old.Peaks
	s.tick()
	between(t, "the new container's limit", fresh.limit(), 230*mib, 256*mib)
}

func TestThrashingGrowsTheLimit(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 128*mib)
	g.cache, g.demand = 150*mib, 0.1
	s.runWith(20*time.Second, func() {
		if g.limit() < g.cache {
			g.memoryStall += Tick / 2
		}
	})
	between(t, "the limit", g.limit(), 160*mib, 200*mib)
}

func TestAFirstLimitIsNeverSetUnderTheContainer(t *testing.T) {
	s := newSim(t, 2)
	small, big := s.add(0, 0, "memory.max=256m"), s.add(0, 0, "memory.max=256m")
	big.held = 250 * mib
	s.run(time.Second)
	between(t, "the small one's limit", small.limit(), 256*mib, 256*mib)
	if big.Current.Memory.Limited() || !strings.Contains(s.problem(big, model.ProblemOutgrown), "needs 250 MiB") {
		t.Errorf("limit %v, problem %q", big.Current.Memory, s.problem(big, model.ProblemOutgrown))
	}
}

func TestALeakMeetsItsOwnLimitBeforeItsParents(t *testing.T) {
	s := newSim(t, 2)
	leak, neighbour := s.add(0, 128*mib, "memory.max=4g"), s.add(0, 0, "enable=false")
	s.pool("slice", 1000*mib, leak, neighbour)
	neighbour.held = 500 * mib
	s.ramp(leak, 10*mib, model.GiB)
	between(t, "the limit that it died at", leak.limit(), 380*mib, 400*mib)
}

func TestOnlyRepeatedPeaksKeepAGrownLimit(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 128*mib)
	for peaks := 1; peaks <= 2; peaks++ {
		s.ramp(g, 20*mib, 200*mib)
		g.held = 20 * mib
		s.run(5 * time.Second)
		if needs, keeps := g.KeepsOutgrowing(s.now).Get(); keeps != (peaks == 2) || keeps && needs < 200*mib {
			t.Errorf("after %d peaks: needs %v, %v", peaks, needs, keeps)
		}
	}
	if s.run(calmFor); g.KeepsOutgrowing(s.now).Known() {
		t.Error("still outgrowing after a calm")
	}
}
