package cpu

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

func TestAQuotaRisesAtOnceHoldsAndReturns(t *testing.T) {
	s := newSim(t, 2, 0)
	web := s.add("web", 0.25, "enable=true").spins(0.1)
	if s.run(10 * time.Second); len(web.decisions) > 0 {
		t.Fatalf("inside its limit: %v", web.decisions)
	}
	web.spin = 0.6
	s.run(Tick)
	between(t, "the quota a tick after the step", web.quota(), 0.5, 1)
	s.run(5 * time.Second)
	between(t, "the use", s.uses(time.Second)[web], 0.59, 0.61)

	web.spin = 0.1
	s.run(hold - 10*time.Second)
	between(t, "the quota while it is held", web.quota(), 0.7, 1)
	s.run(hold / 2)
	between(t, "the quota afterwards", web.quota(), 0.25, 0.25)
	between(t, "the count of writes", len(web.decisions), 2, 3)
}

func TestAQuotaIsRaisedOnlyWhileCPUIsIdle(t *testing.T) {
	s := newSim(t, 2, 0)
	job, neighbour := s.add("job", 0.25, "enable=true").spins(1), s.add("neighbour", 0)
	s.add("batch", 0, "class=batch").spins(2)
	s.run(5 * time.Second)
	between(t, "the quota beside batch work", job.quota(), 1, 1)
	neighbour.spin = 2
	s.run(3 * time.Second)
	between(t, "the quota on a full host", job.quota(), 0.25, 0.25)
	if s.run(time.Minute); s.problem(job, model.ProblemHostCPU) == "" || len(job.decisions) > 3 {
		t.Errorf("it reports no problem, or was written to again: %v", job.decisions)
	}
}

func TestAnSLOAtStakeGoesAboveItsLimitOnAFullHost(t *testing.T) {
	s := newSim(t, 2, 0)
	web, relaxed := s.add("web", 0.2, "slo=100ms").serves(3*ms, steady(0.4)), s.add("relaxed", 0.1, "slo=1m").serves(3*ms, steady(0.12))
	hogs := []*service{s.add("hog1", 0).spins(1), s.add("hog2", 0).spins(1), s.add("hog3", 0).spins(1)}
	s.run(3 * hold)
	between(t, "the lateness", web.lateness(350), 0, 1)
	between(t, "the quota of a service with slack", relaxed.quota(), 0.1, 0.1)
	if d := web.decided(model.KnobCPU); d[0].Rule != model.RuleStretch || len(d) > 2 || len(hogs[0].decisions) > 0 {
		t.Errorf("it got %v, and a hog %v", d, hogs[0].decisions)
	}
}

func TestAnSLOThatNeedsARaisedQuotaHoldsAgainAfterASlowDependency(t *testing.T) {
	for _, slow := range []time.Duration{10 * time.Second, 30 * time.Second, 3 * hold} {
		s := newSim(t, 2, 0)
		web := s.add("web", 0.2, "slo=100ms").serves(3*ms, steady(0.4))
		s.hogs(3)
		s.run(time.Minute)
		web.sleep = 300 * ms
		s.run(slow)
		web.sleep = 0
		s.run(time.Minute)
		between(t, "the lateness after a wait of "+slow.String(), web.lateness(30), 0, 1)
		between(t, "the count of writes", len(web.decided(model.KnobCPU)), 1, 10)
	}
}

func TestOnlyCPUMinLetsAQuotaGoUnderTheDeclaredLimit(t *testing.T) {
	s := newSim(t, 1, 0)
	web := s.add("web", 0, "slo=50ms")
	willing, plain := s.add("willing", 0.8, "cpu.min=0.05").spins(1), s.add("plain", 0.1, "cpu.max=0.1").spins(1)
	s.run(5 * time.Second)
	between(t, "the quota while nobody needs its CPU", willing.quota(), 0.8, 0.9)
	web.serves(4*ms, steady(0.7))
	s.run(10 * time.Second)
	between(t, "the quota with cpu.min", willing.quota(), 0.05, 0.05)
	between(t, "the quota without", plain.quota(), 0.1, 0.1)

	for _, d := range s.ctl.Freeze(s.now(), willing.Container) {
		s.apply(d)
	}
	between(t, "the quota once paused", willing.quota(), 0.8, 0.8)
	web.rate = nil
	s.run(time.Minute)
	between(t, "the quota once the need has passed", willing.quota(), 0.8, 0.9)
}

func TestWhatAnEarlierReleaseLeftLowIsRaised(t *testing.T) {
	s := newSim(t, 2, 0)
	lean, willing, banked := s.add("lean", 1, "enable=true"), s.add("willing", 1, "cpu.min=0.1"), s.add("banked", 1, "enable=true")
	for _, v := range []*service{lean, willing} {
		v.Current.CPU, v.Policy.Baseline = model.LimitOf[model.Cores](0.2), model.Some[model.Cores](0.17)
	}
	lean.Current.Burst, banked.Current.Burst = 0.2, 0.5
	s.blind = true
	s.run(Tick)
	for _, v := range s.services {
		if *v.Current != *v.Original {
			t.Errorf("%s has %+v", v.name, *v.Current)
		}
	}
}

func TestTheScalerAndLateStagesAreOnlyInputs(t *testing.T) {
	s := newSim(t, 2, 0)
	stepped, late, hog := s.add("stepped", 0.25, "enable=true"), s.add("late", 0.25, "enable=true"), s.add("hog", 0).spins(2)
	stepped.Policy.Scaling = model.Scaling{CPU: model.Some[model.Cores](0.6), CPUReason: "why"}
	late.Policy.Healing = model.Healing{Rule: model.RuleStretch, Cores: 5, Reason: "late"}
	if s.run(5 * time.Second); len(stepped.decisions)+len(late.decisions) > 0 {
		t.Fatalf("on a full host, with no SLO: %v and %v", stepped.decisions, late.decisions)
	}
	hog.spin = 0
	s.run(5 * time.Second)
	between(t, "the quota of the step", stepped.quota(), 0.6, 0.6)
	between(t, "the quota of the late stage", late.quota(), 1, 1)
	if d := stepped.decisions[0]; d.Rule != model.RuleStep || d.Reason != "why" || late.decisions[0].Rule != model.RuleStretch {
		t.Errorf("got %v and %v", stepped.decisions, late.decisions)
	}
}

func TestWithTheFastLoopOffTheQuotaIsTheBaseline(t *testing.T) {
	s := newSim(t, 4, 0)
	web := s.add("web", 0.25, "cpu.min=0.1").spins(1)
	s.ctl.FastLoopOff = true
	if s.run(5 * time.Second); len(web.decisions) > 0 {
		t.Fatalf("with no baseline it decided %v", web.decisions)
	}
	web.Policy.Scaling.CPUReason = "why"
	for baseline, want := range map[model.Cores]model.Cores{0.75: 0.75, 0.05: 0.1, 5: 1} {
		web.Policy.Baseline = model.Some(baseline)
		s.run(time.Second)
		between(t, "the quota", web.quota(), want, want)
	}
}

func TestAPinHoldsWhateverTheDemand(t *testing.T) {
	for _, pin := range []model.Cores{0.1, 0.6} {
		s := newSim(t, 2, 0)
		web := s.add("web", 0.25, "enable=true").spins(2)
		web.Policy.Pin.CPU = model.Some(pin)
		s.run(5 * time.Second)
		if len(web.decisions) != 1 || web.decisions[0].Rule != model.RulePin || web.quota() != pin {
			t.Errorf("pinned at %v: %v", pin, web.decisions)
		}
		if got := s.problem(web, model.ProblemCPUCeiling); !strings.Contains(got, "remove its pin") {
			t.Errorf("throttled at its pin, it reports %q", got)
		}
		web.Policy.Pin = model.Pin{}
		s.run(time.Second)
		between(t, "the quota once unpinned", web.quota(), 1, 1)
	}
}

func TestAParentsQuotaBoundsTheRange(t *testing.T) {
	s := newSim(t, 4, 0)
	web := s.add("web", 0.5, "enable=true").spins(4)
	web.Ceiling = model.LimitOf[model.Cores](0.8)
	s.run(2 * time.Second)
	between(t, "the quota", web.quota(), 0.8, 0.8)
}

func TestSlowSamplesStillRaiseAQuota(t *testing.T) {
	s := newSim(t, 2, 0)
	web := s.add("web", 0.25, "enable=true").spins(0.7)
	s.every = second
	s.run(10 * time.Second)
	between(t, "the quota", web.quota(), 0.8, 1)
}

func TestRoomIsWhatOnlyBatchWorkUses(t *testing.T) {
	s := newSim(t, 2, 0)
	if s.ctl.Room(s.now()).Known() {
		t.Error("the room is known before any sample")
	}
	s.add("web", 0).spins(0.5)
	s.add("job", 0, "class=batch").spins(2)
	s.run(5 * time.Second)
	between(t, "the room", s.ctl.Room(s.now()).Or(0), 1.25, 1.35)
}

func TestUsageShowsTheBusiestTickOfTheLastSecond(t *testing.T) {
	s := newSim(t, 2, 0)
	web := s.add("web", 0).spins(1)
	s.run(2 * time.Second)
	web.spin = 0
	s.run(time.Second / 2)
	var u model.Usage
	web.Describe(&u)
	between(t, "the mean", u.CPU, 0.49, 0.51)
	between(t, "the peak", u.CPUPeak.Or(0), 1, 1)
}

func TestUndercut(t *testing.T) {
	for _, test := range []struct {
		name  string
		quota model.Cores
		// use is by tick, oldest first, and the last few of them are throttled.
		use       []model.Cores
		throttled int
		raisedAgo time.Duration
		want      bool
	}{
		{"far below its quota", 1, []model.Cores{1, 1, 0.2, 0.2}, 2, time.Hour, true},
		{"a little below it", 1, []model.Cores{0.7, 0.7, 0.7, 0.7, 0.7, 0.7}, 6, time.Hour, true},
		{"not throttled", 1, []model.Cores{0.2, 0.2, 0.2, 0.2}, 0, time.Hour, false},
		{"at its quota", 1, []model.Cores{1, 1, 1, 1}, 4, time.Hour, false},
		{"one period across two ticks", 1, []model.Cores{0, 0, 0.6, 0.4}, 1, time.Hour, false},
		{"throttled before a raise", 1, []model.Cores{0.2, 0.2, 0.2, 0.2}, 4, Tick, false},
		{"paying off an overrun of the least quota", 0.01, []model.Cores{0.04, 0, 0, 0}, 4, time.Hour, false},
	} {
		var c History
		c.last.Time = time.Unix(1e9, 0)
		c.changes = map[model.Knob]change{model.KnobCPU: {at: c.last.Time.Add(-test.raisedAgo)}}
		for i, use := range test.use {
			c.ticks[i], c.added = tick{use: use}, i+1
			if i >= len(test.use)-test.throttled {
				c.ticks[i].throttled = 1
			}
		}
		if got := c.Undercut(model.LimitOf(test.quota)); got != test.want {
			t.Errorf("%s: Undercut() = %v", test.name, got)
		}
	}
}

func TestBatchWorkTakesNothingFromProcessesElsewhere(t *testing.T) {
	s := newSim(t, 2, 0)
	job, other := s.add("job", 0.25, "class=batch").spins(1), s.add("other", 0)
	s.run(5 * time.Second)
	between(t, "the quota on an idle host", job.quota(), 1, 1)
	other.spins(2).onHost = true
	s.run(5 * time.Second)
	between(t, "the quota on a full one", job.quota(), 0.25, 0.25)
}

func TestOnCgroupV2AParentsQuotaBoundsOnlyRaises(t *testing.T) {
	s := newSim(t, 2, 1)
	web := s.add("web", 1, "enable=true").spins(2)
	web.Ceiling = model.LimitOf[model.Cores](0.5)
	if s.run(2 * time.Second); len(web.decisions) > 0 {
		t.Errorf("it got %v", web.decisions)
	}
}

func TestTheStepOfASilentCoordinatorPutsNoSLOAtStake(t *testing.T) {
	s := newSim(t, 1, 0)
	web := s.add("web", 0.2, "slo=10s").serves(2*ms, steady(0.05))
	web.Policy.Scaling = model.Scaling{CPU: model.Some[model.Cores](0.8), CPUReason: "why"}
	s.hogs(1)
	s.run(10 * time.Second)
	between(t, "the quota", web.quota(), 0.2, 0.2)
}
