package scaler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestSteps(t *testing.T) {
	const mib = model.MiB
	for _, test := range []struct {
		name             string
		change           func(*sim, *app)
		cpu              model.Cores
		memory           model.Bytes
		outcomes, advice string
	}{
		{"short of CPU", func(_ *sim, a *app) { a.cpu = 0.4 }, 0.5, 64 * mib, "helped", ""},
		{"far short of CPU", func(_ *sim, a *app) { a.cpu = 0.9 }, 1, 64 * mib, "eased helped", ""},
		{"a cache that must fit whole", func(_ *sim, a *app) { a.memory = 200 * mib }, 0.25, 216 * mib, "still-short still-short helped", ""},
		{"short of both", func(_ *sim, a *app) { a.cpu, a.memory = 0.4, 90*mib }, 0.5, 96 * mib, "eased helped", ""},
		{"throttled, but slow for another reason", func(_ *sim, a *app) { a.cpu, a.sleep = 0.26, 5*time.Second }, 0.25, 64 * mib, "undone", ""},
		{"takes whatever it gets", func(_ *sim, a *app) { a.greedy, a.sleep = true, time.Second }, 0.25, 64 * mib, "still-short still-short undone", ""},
		{"past its ceiling", func(_ *sim, a *app) { a.cpu = 3 }, 1, 64 * mib, "eased eased", "raise trimtab.cpu.max"},
		{"no idle CPU", func(s *sim, a *app) { s.cpus, a.cpu = 0.25, 0.4 }, 0.25, 64 * mib, "", hostFull},
		{"some idle CPU", func(s *sim, a *app) { s.cpus, a.cpu = 0.45, 0.9 }, 0.45, 64 * mib, "eased", hostFull},
		{"no free memory", func(s *sim, a *app) { s.memory, a.memory = 0, 90*mib }, 0.25, 64 * mib, "", hostFull},
		{"paused", func(_ *sim, a *app) { a.cpu, a.Paused = 0.4, true }, 0.25, 64 * mib, "", ""},
		{"pinned", func(_ *sim, a *app) { a.cpu, a.Pin.CPU = 0.4, model.Some[model.Cores](0.25) }, 0.25, 64 * mib, "", ""},
		{"updated by hand", func(_ *sim, a *app) { a.memory, a.Pinned = 90*mib, []model.Knob{model.KnobMemory} }, 0.25, 64 * mib, "", ""},
		{"not managed", func(_ *sim, a *app) { a.cpu, a.Managed = 0.4, false }, 0.25, 64 * mib, "", ""},
		{"batch work", func(_ *sim, a *app) { a.cpu, a.Labels.Class = 0.4, model.Batch }, 0.25, 64 * mib, "", ""},
		{"a dry run", func(s *sim, a *app) { s.mode, a.cpu = model.ModeDryRun, 0.4 }, 0.25, 64 * mib, "", ""},
		{"no objective", func(_ *sim, a *app) { a.cpu, a.Labels.SLO = 0.4, model.Optional[model.SLO]{} }, 0.25, 64 * mib, "", ""},
		{"no spans", func(_ *sim, a *app) { a.cpu, a.untraced = 0.4, true }, 0.5, 64 * mib, "helped", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSim(t, Config{Policy: Evidence})
			a := s.add("web", "slo=100ms")
			test.change(s, a)
			s.run(3 * time.Minute)
			advice := s.of(a).Diagnosis.Advice
			if a.quota() != test.cpu || a.limit() != test.memory || s.outcomes(a) != test.outcomes || !strings.Contains(advice, test.advice) || test.advice == "" && advice != "" {
				t.Errorf("got %v and %v, with the advice %q, after %v", a.quota(), a.limit(), advice, s.events)
			}
		})
	}
}

func TestOnlyTheCalleeGainsAndItsCallerIsTheJudge(t *testing.T) {
	s := newSim(t, Config{})
	front, back := s.add("front", "slo=100ms"), s.add("back")
	front.callee, front.throttled, back.untraced, back.cpu = back, 0.1, true, 0.4
	s.run(time.Minute)
	if step := s.of(back).Step; s.of(front).Step != nil || step == nil || step.Outcome != Helped || !strings.Contains(step.Result, "p99 of front") {
		t.Errorf("the events are %v", s.events)
	}
}

func TestADryRunProposes(t *testing.T) {
	s := newSim(t, Config{})
	a := s.add("web", "slo=100ms")
	s.mode, a.cpu = model.ModeDryRun, 0.4
	s.run(time.Minute)
	if step := s.of(a).Step; step == nil || step.Outcome != Proposed || step.String() != "cpu 0.25 → 0.50" || len(s.Baselines()) > 0 {
		t.Errorf("got %+v", s.of(a))
	}
}

func TestAStepIsHeldThenGivenBack(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence})
	a := s.add("web", "slo=100ms")
	a.cpu, a.memory = 0.9, 120*model.MiB
	s.until("it is helped", func() bool { return strings.HasSuffix(s.outcomes(a), "helped") })
	a.cpu, a.memory = 0.05, 30*model.MiB
	if s.run(4 * time.Minute); a.quota() != 1 || a.limit() != 144*model.MiB || !s.of(a).Baseline.Scaling.CPU.Known() {
		t.Fatalf("before stabilization it has %+v", s.of(a).Baseline)
	}
	s.run(2 * time.Hour)
	if b := s.of(a).Baseline; a.quota() != 0.25 || b.Scaling.CPU.Known() || b.Scaling.Memory.Known() {
		t.Fatalf("two hours on it has %+v", b)
	}
	a.cpu = 0
	if s.run(15 * time.Minute); a.quota() != 0.25 {
		t.Errorf("with no work to size by it has %v, and not what it declares", a.quota())
	}
}

func TestAReturnToAHeldStepSaysWhenAndWhyItWasTaken(t *testing.T) {
	for knob, need := range map[model.Knob]func(*app){
		model.KnobCPU:    func(a *app) { a.cpu = a.quota() * 1.05 },
		model.KnobMemory: func(a *app) { a.memory = a.limit() + model.MiB },
	} {
		s := newSim(t, Config{Policy: Evidence})
		a := s.add("web", "slo=100ms")
		reason := func() string {
			if knob == model.KnobCPU {
				return s.of(a).Baseline.Scaling.CPUReason
			}
			return s.of(a).Baseline.Scaling.MemoryReason
		}
		need(a)
		s.until("it has a step", func() bool { return s.of(a).Step != nil })
		step := s.of(a).Step
		if reason() != step.Diagnosis.Reason {
			t.Errorf("a new step of %s gives %q", knob, reason())
		}
		want := "returns to the step taken at " + step.Time.Format(time.DateTime) + " UTC, when the evidence was: " + step.Diagnosis.Reason
		if s.until("it is helped", func() bool { return s.outcomes(a) == "helped" }); reason() != want {
			t.Errorf("a held step of %s gives %q", knob, reason())
		}
		need(a)
		a.sleep = 5 * time.Second
		if s.until("a later step is undone", func() bool { return strings.HasSuffix(s.outcomes(a), "undone") }); reason() != want {
			t.Errorf("with a later step of %s undone, it gives %q", knob, reason())
		}
	}
}

func TestAMissThatComesBackIsHeldOffLonger(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence, Stabilization: time.Minute})
	a := s.add("web", "slo=100ms")
	var holds []time.Duration
	for range 3 {
		a.cpu = a.quota() * 1.2
		s.until("a step holds it", s.holding(a, true))
		began := s.now
		a.cpu = 0.1
		s.until("the hold ends", s.holding(a, false))
		holds = append(holds, s.now.Sub(began).Round(time.Minute))
	}
	if fmt.Sprint(holds) != "[1m0s 2m0s 4m0s]" {
		t.Errorf("the holds were %v", holds)
	}
}

func (s *sim) holding(a *app, want bool) func() bool {
	return func() bool { return s.of(a).Baseline.Scaling.CPU.Known() == want }
}

func TestANewDeclaredLimitStartsAfresh(t *testing.T) {
	s := newSim(t, Config{})
	a := s.add("web", "slo=100ms")
	a.cpu = 0.4
	s.run(time.Minute)
	a.ID = "redeployed"
	if s.run(time.Minute); a.quota() != 0.5 {
		t.Fatalf("a redeploy left it %v", a.quota())
	}
	a.Declared.CPU = model.LimitOf[model.Cores](2)
	if s.second(); a.quota() != 2 {
		t.Fatalf("declaring 2 cores left it %v", a.quota())
	}
	if s.run(time.Minute); len(s.Baselines()) > 0 {
		t.Errorf("%+v is left", s.Baselines())
	}
}

func TestTroubleOfAnotherKindKeepsNoStepHeld(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence})
	a := s.add("web", "slo=100ms")
	a.memory = 90 * model.MiB
	s.until("it is helped", func() bool { return s.outcomes(a) == "helped" })
	a.memory, a.sleep = 30*model.MiB, time.Second
	s.until("the step is given back", func() bool { return a.limit() == 64*model.MiB })
}

func TestAReplicaUpdatedByHandDoesNotSpeakForTheRest(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence})
	a, odd := s.add("web", "slo=100ms"), s.add("web", "slo=100ms")
	odd.ID, odd.Pinned, odd.Declared.CPU, odd.untraced = "odd", []model.Knob{model.KnobCPU}, model.LimitOf[model.Cores](0.3), true
	a.cpu, odd.cpu, odd.Limits.CPU = 0.4, 2, odd.Declared.CPU
	if s.run(3 * time.Minute); a.quota() != 0.5 || s.outcomes(a) != "helped" {
		t.Errorf("it has %v after %v", a.quota(), s.events)
	}
}

func TestNoStoredBaselineStopsAServiceFromBeingScaled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, Config{})
		a := s.add("web", "slo=100ms")
		b := Baseline{Service: "web", Declared: declaredOf(&a.ContainerReport), Calm: rapid.Int().Draw(t, "calm"), Relapses: rapid.Int().Draw(t, "relapses")}
		if b.Attempt.Tries = rapid.IntRange(-1, 5).Draw(t, "tries"); rapid.Bool().Draw(t, "step") {
			b.Step = &Step{Time: s.now.Add(time.Duration(rapid.IntRange(-100, 100).Draw(t, "hours")) * time.Hour), Outcome: Pending}
		}
		s.Scaler, a.cpu = New(s.now, Config{Policy: Evidence}, nil, []Baseline{b}, Models{}), 0.4
		if s.run(time.Minute); a.quota() != 0.5 {
			t.Fatalf("it has %v after %v", a.quota(), s.events)
		}
	})
}

func TestServicesAreBoundedAndTheAbsentMakeRoom(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence, MaxServices: 3})
	for i := range 20 {
		s.apps = nil
		a := s.add(fmt.Sprint("web", i), "slo=100ms")
		a.cpu = 0.4
		if s.run(time.Minute); a.quota() != 0.5 || len(s.services) > 3 {
			t.Fatalf("service %d has %v, among %d", i, a.quota(), len(s.services))
		}
	}
}

func TestUnderSteadyLoadBaselinesSettleInsideTheirBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, Config{Policy: Evidence, Stabilization: 30 * time.Second, FastLoopOff: rapid.Bool().Draw(t, "off")})
		s.cpus = model.Cores(rapid.Float64Range(0.5, 4).Draw(t, "cpus"))
		for i := range rapid.IntRange(1, 3).Draw(t, "apps") {
			a := s.add(fmt.Sprint("app", i), "slo=100ms", "cpu.min=0.05")
			a.cpu = model.Cores(rapid.Float64Range(0, 0.95).Draw(t, "cpu"))
			a.memory = model.Bytes(rapid.IntRange(10, 200).Draw(t, "memory")) * model.MiB
		}
		s.run(10 * time.Second)
		for range 600 {
			s.second()
			var used, growth model.Cores
			for _, a := range s.apps {
				if a.quota() < 0.05 || a.quota() > 1 || a.limit() < 64*model.MiB || a.limit() > 512*model.MiB {
					t.Fatalf("%s has %+v", a.Name, a.Limits)
				}
				if a.memory <= 64*model.MiB && a.limit() > 64*model.MiB || a.cpu < 0.19 && a.quota() > 0.25 {
					t.Fatalf("%s needs %v and %v, and has gained: %v", a.Name, a.cpu, a.memory, s.events)
				}
				used, growth = used+min(a.cpu, 0.25), growth+max(s.services[a.Service].CPU.Or(0)-0.25, 0)
			}
			if growth > 0 && used+growth > s.cpus+0.01 {
				t.Fatalf("baselines have grown by %v on a host with %v to spare: %v", growth, s.cpus-used, s.events)
			}
		}
		settled := len(s.events)
		if s.run(5 * time.Minute); s.cpus > 3.5 && len(s.events) > settled {
			t.Fatalf("it goes on with %v", s.events[settled:])
		}
	})
}
