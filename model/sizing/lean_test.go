package sizing

import (
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// arrivals gives a guest about ten requests of 3 ms in each tick, at random.
func arrivals(g *guest, seed uint64) func() {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() {
		g.demand = 0
		for at := random.ExpFloat64(); at < 10; at += random.ExpFloat64() {
			g.demand += 0.03
		}
	}
}

func TestSlackIsSpentOnLessQuota(t *testing.T) {
	for seed := range uint64(30) {
		play := func(latency float64) (quota, denied model.Cores) {
			s := newSim(t, 4)
			g := s.add(0.6, 0)
			g.missesSLOBy(latency)
			next := arrivals(g, seed)
			s.runWith(20*time.Second, next)
			const ticks = 60 * second
			for range ticks {
				next()
				s.tick()
				quota += g.quota() / model.Cores(ticks)
				denied += (g.demand - g.got) / model.Cores(ticks)
			}
			return quota, denied
		}
		lean, denied := play(0.5)
		tight, _ := play(0.95)
		missed, _ := play(1.1)
		between(t, "the mean quota with slack, for a mean use of 0.30", lean, 0.27, 0.4)
		between(t, "the mean quota with little slack", tight, 1.05*lean, missed)
		between(t, "the CPU that was put off", denied, -0.001, 0.006)
	}
}

func TestALeanContainerMeetsAStepWithinTwoTicks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, 4)
		g := s.add(1, 0)
		g.missesSLOBy(0.3)
		s.runWith(time.Duration(rapid.IntRange(400, 500).Draw(t, "ticks"))*Tick, arrivals(g, rapid.Uint64().Draw(t, "seed")))
		g.demand = model.Cores(rapid.Float64Range(1.3, 3).Draw(t, "demand"))
		s.run(3 * Tick)
		between(t, "its CPU on the third", g.got, 1, 4)
	})
}

func TestARecallLeavesALeanBorrowerNoBurstToSpend(t *testing.T) {
	for ticks := range time.Duration(10) {
		s := newSim(t, 2)
		borrower, lender := s.add(0.5, 0), s.add(0, 0, "enable=false")
		borrower.missesSLOBy(0.5)
		s.runWith(20*time.Second+ticks*Tick, func() { borrower.demand = []model.Cores{0.3, 1.3}[s.ticks%2] })
		between(t, "the burst", borrower.Current.Burst, 0.5, 0.5)
		borrower.demand, lender.demand = 1.5, 1.5
		s.run(2 * Tick)
		between(t, "the lender's CPU", lender.got, 1.49, 1.51)
	}
}

func TestSlackDoesNotStarveAMostlyIdleContainer(t *testing.T) {
	s := newSim(t, 4)
	g := s.add(1, 0)
	g.missesSLOBy(0.1)
	s.runWith(2*time.Minute, func() {
		if g.demand = 0; s.ticks%300 >= 295 {
			g.demand = 1
		}
	})
	if g.pulse.ThrottledPeriods > 0 {
		t.Errorf("throttled under its declared limit: %v", g.decisions)
	}
}

func TestTopUpsGiveNoMoreThanTheRangeAllows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, 4)
		g := s.add(1, 0, "cpu.max=1")
		g.missesSLOBy(0.3)
		s.runWith(40*time.Second, arrivals(g, rapid.Uint64().Draw(t, "seed")))
		g.demand = model.Cores(rapid.Float64Range(0.4, 3).Draw(t, "demand"))
		s.run(2 * time.Second)
		before := g.pulse.CPUTime
		s.run(5 * time.Second)
		between(t, "use", model.Cores((g.pulse.CPUTime-before).Seconds()/5), 0.97*min(g.demand, 1), min(1.1*g.quota(), 1.07))
	})
}

func TestAMissAfterThrottlingWidensTheMarginForAWhile(t *testing.T) {
	for name, throttled := range map[string]bool{"its own doing": true, "another's": false} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, 4)
			g := s.add(1, 0)
			ripple := func() { g.demand = []model.Cores{0.1, 0.5}[s.ticks%2] }
			settled := func(after time.Duration) model.Cores {
				g.missesSLOBy(0.5)
				s.runWith(after, ripple)
				return g.quota()
			}
			lean := settled(time.Minute)
			if throttled {
				g.demand = 1
				s.tick()
			}
			g.missesSLOBy(1.5)
			s.runWith(20*time.Second, ripple)

			least, most := lean-0.02, lean+0.02
			if throttled {
				least, most = lean+0.1, lean+0.2
			}
			between(t, "the quota after the miss", settled(time.Minute), least, most)
			between(t, "the quota much later", settled(forgiveAfter), lean-0.02, lean+0.02)
		})
	}
}

func TestAPausedContainerDoesWithoutTopUps(t *testing.T) {
	for seed := range uint64(10) {
		s := newSim(t, 4)
		g := s.add(1, 0)
		g.missesSLOBy(0.3)
		next := arrivals(g, seed)
		s.runWith(time.Minute, next)
		for _, d := range Freeze(s.host, g.Container) {
			g.Applied(s.now, d, d.To)
		}
		g.Active = false
		before := g.pulse.ThrottledPeriods
		s.runWith(time.Minute, next)
		between(t, "the frozen quota", g.quota(), 0.4, 1)
		if throttled := g.pulse.ThrottledPeriods - before; throttled > 2 || len(Freeze(s.host, g.Container)) > 0 {
			t.Errorf("seed %d: throttled in %d periods at %v, or frozen twice", seed, throttled, g.quota())
		}
	}
}

func TestALeanNeighbourLeavesItsIdleCPUOnLoan(t *testing.T) {
	for seed := range uint64(10) {
		s := newSim(t, 4)
		owner, borrower := s.add(3, 0), s.add(0.5, 0, "cpu.max=3")
		owner.missesSLOBy(0.3)
		borrower.demand = 2
		next := arrivals(owner, seed)
		s.runWith(40*time.Second, next)
		before := borrower.pulse.CPUTime
		s.runWith(20*time.Second, next)
		between(t, "the borrower's use", model.Cores((borrower.pulse.CPUTime-before).Seconds()/20), 1.98, 2.01)
	}
}

func TestATrimStaysAboveAStep(t *testing.T) {
	s := newSim(t, 4)
	g := s.add(1.5, 0)
	g.missesSLOBy(0.3)
	s.runWith(40*time.Second, arrivals(g, 1))
	g.demand = 1.4
	s.run(5 * Tick)
	s.runWith(2500*time.Millisecond, func() { between(t, "the quota", g.quota(), 1.39, 4) })
}

func TestUseTooFlatForABurstSettlesAboveItsPeaks(t *testing.T) {
	for _, peak := range []model.Cores{0.55, 0.62, 0.7, 0.78} {
		s := newSim(t, 4)
		g := s.add(1, 0)
		g.missesSLOBy(0.3)
		g.demand = 0.5
		s.run(30 * time.Second)
		ripple := func() {
			if g.demand = 0.5; s.ticks%20 == 0 {
				g.demand = peak
			}
		}
		s.runWith(time.Minute, ripple)
		before := g.pulse.ThrottledPeriods
		s.runWith(time.Minute, ripple)
		if throttled := g.pulse.ThrottledPeriods - before; throttled > 0 {
			t.Errorf("with peaks of %v it is throttled in %d periods, at %+v", peak, throttled, g.Current)
		}
	}
}
