package cpu

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// drawService adds a container with any mix of limits and labels.
func drawService(t *rapid.T, s *sim) *service {
	var labels []string
	for _, choices := range [][]string{
		{"enable=true"}, {"slo=1ms", "slo=50ms", "slo=p90=400ms", "slo=4s"}, {"class=gold", "class=bronze", "class=batch"},
		{"cpu.min=0.05", "cpu.min=0.4"}, {"cpu.max=0.45", "cpu.max=3"}, {"cpuset=auto", "cpuset=0"},
	} {
		if rapid.Bool().Draw(t, "labelled") {
			labels = append(labels, rapid.SampledFrom(choices).Draw(t, "label"))
		}
	}
	v := s.add(fmt.Sprint("c", len(s.services)), rapid.SampledFrom([]model.Cores{0, 0, 0.01, 0.125, 0.5, 2}).Draw(t, "cpu"), labels...)
	v.Pinned = rapid.SliceOfN(rapid.SampledFrom(model.Knobs()), 0, 1).Draw(t, "pinned")
	return v
}

func drawUse(t *rapid.T) float64 {
	return rapid.SampledFrom([]float64{0, 0.02, 0.3, 1, 3}).Draw(t, "use")
}

// TestEveryDecisionIsBounded holds safety rules 3, 4 and 6 against random containers, loads and policies.
func TestEveryDecisionIsBounded(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, rapid.IntRange(1, 4).Draw(t, "cpus"), rapid.Uint64().Draw(t, "seed"), rapid.SliceOfN(rapid.SampledFrom(model.Controls()), 0, 1).Draw(t, "gaps")...)
		s.every = rapid.SampledFrom([]int{1, 1, second}).Draw(t, "every")
		for range rapid.IntRange(1, 4).Draw(t, "containers") {
			drawService(t, s)
		}
		s.onDecision = func(v *service, d model.Decision) { checkDecision(t, s, v, d) }
		for range rapid.IntRange(1, 8).Draw(t, "phases") {
			v := rapid.SampledFrom(s.services).Draw(t, "who").serves(5*ms, steady(drawUse(t)))
			v.Policy.Baseline = rapid.SampledFrom([]model.Optional[model.Cores]{{}, model.Some[model.Cores](0.02), model.Some[model.Cores](9)}).Draw(t, "baseline")
			v.Policy.Scaling = model.Scaling{CPU: v.Policy.Baseline, CPUReason: "why"}
			v.Policy.Healing = rapid.SampledFrom([]model.Healing{{}, {}, {Rule: model.RuleStretch, Cores: 5, Reason: "late"}}).Draw(t, "healing")
			v.Policy.Pin = rapid.SampledFrom([]model.Pin{{}, {}, {}, {CPU: model.Some[model.Cores](0.3)}, {CPU: model.Some[model.Cores](9)}}).Draw(t, "pin")
			s.run(rapid.SampledFrom([]time.Duration{Tick, time.Second, 6 * time.Second}).Draw(t, "lasting"))
		}

		// Once the samples are stale, all that may still happen is that a value returns towards the declared one.
		s.blind = true
		s.run(StaleAfter + Tick)
		s.onDecision = func(v *service, d model.Decision) {
			if d.Cause != model.CauseNone || d.Rule != model.RuleRestore && d.Rule != model.RuleLabel {
				t.Fatalf("stale data moved %s: %v", v.name, d)
			}
		}
		s.run(5 * time.Second)
	})
}

func checkDecision(t *rapid.T, s *sim, v *service, d model.Decision) {
	never := func(broken bool, what string) {
		if broken {
			t.Fatalf("%s: %v (labels %+v, declared %+v)", what, d, *v.Labels, v.Info.Declared)
		}
	}
	never(!v.Active || slices.Contains(v.Pinned, d.Knob), "not Trimtab's to change")
	never(!slices.Equal(d.From.Diff(d.To), []model.Knob{d.Knob}), "not a change of its one knob")
	never(d.Reason == "" || strings.Contains(d.Reason, "%!") || d.Rule == "" || d.Cause == "", "no reason")
	switch facts, cpus := s.ctl.facts, model.Cores(len(s.cpus)); d.Knob {
	case model.KnobCPU:
		declared := v.Info.Declared.CPU.Or(v.Labels.CPUMax.Or(0))
		least := min(v.Labels.CPUMin.Or(declared), v.Labels.CPUMax.Or(cpus), v.Policy.Pin.CPU.Or(cpus), cpus)
		most := min(v.Labels.CPUMax.Or(max(4*declared, v.Labels.CPUMin.Or(0))), cpus)
		never(d.To.CPU.Or(-1) < least || d.To.CPU.Or(0) > most, "quota out of range")
		never(d.To.Burst > 0, "a burst, which `docker update` would trip on")
	case model.KnobWeight:
		never(!d.To.Weight.Idle && (d.To.Weight.Shares < facts.MinShares || d.To.Weight.Shares > mostFactor*facts.DefaultShares), "weight out of range")
	default:
		never(d.To.CPUSet == "" || !facts.CPUs.Contains(d.To.CPUSet), "no CPUs, or ones that the host lacks")
	}
}

// TestANeighbourKeepsHalf runs each host twice, with and without the controller. The agent may die,
// and the services may then turn into hogs, with whatever weights it left behind.
func TestANeighbourKeepsHalf(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		cpus, seed, dies := rapid.IntRange(1, 2).Draw(t, "cpus"), rapid.Uint64().Draw(t, "seed"), rapid.Bool().Draw(t, "dies")
		slos := rapid.SliceOfN(rapid.SampledFrom([]string{"slo=1ms", "slo=60ms", "slo=3s"}), 1, 4).Draw(t, "slos")
		class := rapid.SampledFrom([]string{"class=gold", "class=silver"}).Draw(t, "class")
		neighbours := rapid.SliceOfN(rapid.SampledFrom([][]string{nil, {"enable=true"}, {"class=bronze"}, {"class=gold"}}), 1, 4).Draw(t, "neighbours")
		before, after, share := drawUse(t), drawUse(t), rapid.SampledFrom([]int{1, 4}).Draw(t, "a quarter of the weight")
		wakes := rapid.Bool().Draw(t, "wakes")
		gets := func(controlled bool) model.Cores {
			s := newSim(t, cpus, seed)
			for i, labels := range neighbours {
				s.add(fmt.Sprint("neighbour", i), 0, labels...).spins(model.Cores(cpus))
			}
			neighbour := s.services[0]
			neighbour.Original.Weight.Shares /= share
			if *neighbour.Current = *neighbour.Original; wakes {
				neighbour.spin = 0
			}
			use := before
			for i, slo := range slos {
				s.add(fmt.Sprint("service", i), 0, slo, class).serves(5*ms, func(time.Duration) float64 { return use })
			}
			s.dead = !controlled
			s.run(8 * time.Second)
			use, s.dead, neighbour.spin = after, s.dead || dies, model.Cores(cpus)
			return s.uses(10 * time.Second)[neighbour]
		}
		// The simulator's slices allow a few percent of error.
		if with, without := gets(true), gets(false); with < 0.47*without {
			t.Fatalf("it gets %.3f cores, against %.3f without Trimtab", with, without)
		}
	})
}

func TestSteadyServicesCauseNoWrites(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		s := newSim(t, 2, seed)
		s.add("idle", 0.5, "slo=100ms", "cpu.min=0.1")
		s.add("light", 0.5, "slo=100ms").serves(3*ms, steady(0.1))
		s.add("outgrown", 0.2, "slo=200ms").serves(3*ms, steady(0.25))
		s.add("unlimited", 0, "slo=2s").serves(20*ms, steady(0.2))
		s.add("job", 0.25, "enable=true").spins(0.4)
		s.add("twin", 0).serves(3*ms, steady(0.1*float64(seed)))
		s.run(10 * time.Minute)
		for _, v := range s.services {
			if len(v.decided(model.KnobCPU)) > 2 || len(v.decided(model.KnobWeight)) > 2 || v.name == "idle" && len(v.decisions) > 0 {
				t.Errorf("seed %d: %s got %v", seed, v.name, v.decisions)
			}
		}
	}
}
