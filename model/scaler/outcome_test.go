package scaler

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// stepped returns a service that has just been given more CPU.
func stepped(t tb, before func(*app)) (*sim, *app) {
	s := newSim(t, Config{Policy: Evidence})
	a := s.add("web", "slo=100ms")
	a.cpu = 0.4
	before(a)
	s.until("it has a step", func() bool { return s.of(a).Step != nil })
	return s, a
}

func TestWhatChangesUnderAStepDecidesItsOutcome(t *testing.T) {
	traced, untraced := func(*app) {}, func(a *app) { a.untraced = true }
	for _, test := range []struct {
		name             string
		before, after    func(*app)
		outcomes, result string
	}{
		{"nothing else", traced, func(*app) {}, "helped", "went from"},
		{"more load, and fast", traced, func(a *app) { a.rate = 8 }, "helped", "went from"},
		{"more load, and slower", traced, func(a *app) { a.rate, a.sleep = 6, time.Second }, "undone", "went from"},
		{"more load, slower and short", traced, func(a *app) { a.rate, a.sleep, a.greedy = 6, time.Second, true }, "still-short still-short undone", ""},
		{"less load, and fast", traced, func(a *app) { a.rate = 2 }, "unchecked", "the load fell from 4 to 2"},
		{"less load, and less slow", traced, func(a *app) { a.rate, a.sleep = 2, 150*time.Millisecond }, "undone", "the load fell"},
		{"the requests stop", traced, func(a *app) { a.untraced = true }, "unchecked", "too few requests"},
		{"the requests fail fast", traced, func(a *app) { a.failing = 4 }, "unchecked", "too few requests succeeded"},
		{"no faster, and short of memory instead", traced, func(a *app) { a.memory, a.sleep = model.GiB, time.Second }, "still-short still-short undone", ""},
		{"paused", traced, func(a *app) { a.Paused = true }, "unchecked", "paused"},
		{"no spans, and its work ends", untraced, func(a *app) { a.cpu = 0.01 }, "unchecked", "has not used"},
	} {
		s, a := stepped(t, test.before)
		test.after(a)
		s.run(70 * time.Second)
		if s.outcomes(a) != test.outcomes || !strings.Contains(s.of(a).Step.Result, test.result) {
			t.Errorf("%s: the events are %v", test.name, s.events)
		}
	}
}

// With 51 requests of 101 slow, no window shows on which side of its SLO the median is.
func TestAStepIsJudgedByItsGainAtTheEdgeOfTheSLO(t *testing.T) {
	for slowBy, want := range map[time.Duration]Outcome{110 * time.Millisecond: Eased, 320 * time.Millisecond: Unchecked} {
		s, a := stepped(t, func(a *app) {
			a.rate, a.Labels.SLO = 101, model.Some(model.SLO{Quantile: 0.5, Target: 100 * time.Millisecond})
		})
		s.run(3 * time.Second) // the window of the step is then inside the SLO, which ends the run of misses
		a.everyOther = slowBy
		if s.run(70 * time.Second); s.outcomes(a) != string(want) || !strings.Contains(s.of(a).Step.Result, "went from") {
			t.Errorf("with half of the requests %v slower, the events are %v", slowBy, s.events)
		}
	}
}

func TestAStepIsCheckedAgainWhenItsLoadReturns(t *testing.T) {
	s, a := stepped(t, func(*app) {})
	a.rate = 1
	if s.run(30 * time.Second); s.outcomes(a) != "" {
		t.Fatalf("under a quarter of the load: %v", s.events)
	}
	a.rate = 4
	if s.run(15 * time.Second); s.outcomes(a) != "helped" {
		t.Errorf("under the whole load: %v", s.events)
	}
}

func TestNoStepIsCreditedUnlessLatencyFellUnderTheSameLoad(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, a := stepped(t, func(a *app) { a.rate = 10 })
		const before = 325 * time.Millisecond
		a.rate, a.greedy = rapid.IntRange(1, 30).Draw(t, "rate"), rapid.Bool().Draw(t, "greedy")
		a.sleep = time.Duration(rapid.IntRange(0, 600).Draw(t, "ms")) * time.Millisecond
		s.until("the step is judged", func() bool { return s.outcomes(a) != "" })
		if credited := s.outcomes(a) == "helped" || s.outcomes(a) == "eased"; credited && (a.takes() >= before || a.rate < 8) {
			t.Fatalf("at %v and %d a second: %v", a.takes(), a.rate, s.events)
		}
	})
}

func TestLabelsAtLowRates(t *testing.T) {
	for _, test := range []struct {
		slo       string
		slowEvery int
		misses    bool
	}{{"p90", 20, false}, {"p90", 11, false}, {"p99", 120, false}, {"p50", 3, false}, {"p90", 1, true}, {"p90", 2, true}, {"p50", 1, true}, {"p99", 5, true}} {
		s := newSim(t, Config{Policy: Evidence})
		a := s.add("web", "slo="+test.slo+"=200ms")
		a.rate, a.throttled = 1, 0.5
		for i := range 300 {
			if a.sleep = 0; i%test.slowEvery == 0 {
				a.sleep = time.Second
			}
			s.second()
		}
		trust := s.ModelStatus()
		if test.misses && (trust.Violations < 50 || s.of(a).Step == nil) || !test.misses && (trust.Violations > 0 || s.of(a).Step != nil) {
			t.Errorf("%+v: %d of %d windows are misses, with the events %v", test, trust.Violations, trust.Windows, s.events)
		}
	}
}

func TestFailingRequestsTrainNothingAndLowerNoBaseline(t *testing.T) {
	for _, failing := range []int{4, 10, 20} {
		s := newSim(t, Config{Policy: Evidence, Stabilization: 30 * time.Second, FastLoopOff: true})
		a := s.add("web", "slo=100ms", "cpu.min=0.05")
		a.rate, a.failing, a.cpu = 20, failing, 0.02
		if s.run(5 * time.Minute); a.quota() != 0.25 || s.ModelStatus().Windows > 0 || s.of(a).Diagnosis.Slack.Known() {
			t.Errorf("with %d of 20 failing it has %v, and %d windows were learned", failing, a.quota(), s.ModelStatus().Windows)
		}
		a.failing = 0
		s.until("the baseline falls once they succeed", func() bool { return a.quota() < 0.25 })
	}
}

func TestAKillIsAPeakAtTheLimitThatKilled(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence, Stabilization: 30 * time.Second})
	a := s.add("web", "slo=100ms")
	a.untraced = true
	// Its samples are all of a fresh container, which has used little and was never killed.
	s.until("it has more memory", func() bool {
		s.kills = []model.OOMKills{{Service: "web", Last: s.now, Limit: model.Some(64 * model.MiB)}}
		return a.limit() > 64*model.MiB
	})
	if d := s.of(a).Step.Diagnosis; d.Cause != model.CauseMemory || !strings.Contains(d.Reason, "killed for lack of memory at a limit of 64 MiB") {
		t.Errorf("the diagnosis is %+v", d)
	}
	if s.run(20 * time.Minute); a.limit() < 86*model.MiB || a.limit() > 96*model.MiB {
		t.Errorf("it has %v after %v", a.limit(), s.events)
	}
}
