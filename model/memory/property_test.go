package memory

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// drawGuest adds a container with any mix of limits, labels and pins.
func drawGuest(t *rapid.T, s *sim) *guest {
	var labels []string
	for _, choices := range [][]string{
		{"enable=false"}, {"class=gold", "class=bronze", "class=batch"},
		{"cpu.min=0.05", "cpu.min=0.4"}, {"cpu.max=0.45", "cpu.max=3"},
		{"memory.min=32m", "memory.min=600m"}, {"memory.max=600m", "memory.max=4g"},
		{"cpuset=auto", "cpuset=0"}, {"net.egress=1mbit"},
	} {
		if rapid.Bool().Draw(t, "labelled") {
			labels = append(labels, rapid.SampledFrom(choices).Draw(t, "label"))
		}
	}
	g := s.add(
		rapid.SampledFrom([]model.Cores{0, 0.01, 0.125, 0.5, 2}).Draw(t, "cpu"),
		rapid.SampledFrom([]model.Bytes{0, 64 * mib, 100_000_000 &^ 4095, 512 * mib}).Draw(t, "memory"), labels...)
	if rapid.Bool().Draw(t, "pooled") {
		s.pool("slice", 700*mib, g)
	}
	g.Pinned = rapid.SliceOfN(rapid.SampledFrom(model.Knobs()), 0, 1).Draw(t, "pinned")
	return g
}

// TestSafetyRules drives random containers through random demand, and checks
// every decision against what must never happen.
func TestSafetyRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, rapid.IntRange(2, 4).Draw(t, "cpus"), rapid.SliceOfN(rapid.SampledFrom(model.Controls()), 0, 1).Draw(t, "gaps")...)
		s.host.ShrinkAfter = 5 * time.Second
		s.free = rapid.SampledFrom([]model.Bytes{1500 * mib, 8 * model.GiB}).Draw(t, "free")
		s.every = rapid.SampledFrom([]int{1, 1, 10}).Draw(t, "every")
		for range rapid.IntRange(1, 4).Draw(t, "containers") {
			drawGuest(t, s)
		}
		s.onDecision = func(d model.Decision) { checkDecision(t, s, d) }

		for range rapid.IntRange(1, 12).Draw(t, "phases") {
			g := rapid.SampledFrom(s.guests).Draw(t, "who")
			g.demand = rapid.SampledFrom([]model.Cores{0, 0.02, 0.3, 1, 4}).Draw(t, "demand")
			g.missesSLOBy(rapid.Float64Range(0.1, 3).Draw(t, "latency"))
			g.Policy.Pin = rapid.SampledFrom([]model.Pin{
				{}, {}, {}, {CPU: model.Some[model.Cores](0.3)}, {CPU: model.Some[model.Cores](9), Memory: model.Some(70 * mib)},
			}).Draw(t, "pin")
			growth := rapid.SampledFrom([]model.Bytes{0, 0, -mib, mib, 10 * mib}).Draw(t, "growth")
			s.runWith(rapid.SampledFrom([]time.Duration{Tick, time.Second, 15 * time.Second}).Draw(t, "lasting"), func() {
				if g.demand > 0 {
					g.held = max(g.held+growth, mib)
				}
			})
			first := Decide(s.now, s.host, s.containers())
			if again := Decide(s.now, s.host, s.containers()); !reflect.DeepEqual(first, again) {
				t.Fatalf("Decide is not pure: %v, then %v", first, again)
			}
		}
	})
}

func checkDecision(t *rapid.T, s *sim, d model.Decision) {
	g := s.guests[slices.IndexFunc(s.guests, func(g *guest) bool { return g.Info.ID == d.Container })]
	never := func(broken bool, what string) {
		if broken {
			t.Fatalf("%s: %v (labels %+v, declared %+v)", what, d, g.Labels, g.Info.Declared)
		}
	}
	never(!g.Active || slices.Contains(g.Pinned, d.Knob), "not Trimtab's to change")
	never(!slices.Equal(d.From.Diff(d.To), []model.Knob{d.Knob}), "not a change of its one knob")
	never(d.Reason == "" || strings.Contains(d.Reason, "%!") || d.Rule == "" || d.Cause == "", "no reason")

	if d.Knob == model.KnobMemory {
		r, limited := g.Labels.MemoryRange(g.Info.Declared)
		limit := d.To.Memory.Or(-1)
		recalled := d.Rule == model.RuleRecall && limit >= pageDown(g.Info.Declared.Memory.Or(0))
		never(!limited || limit < pageDown(r.Min) && d.To.Memory.Below(d.From.Memory) && !recalled || limit > r.Max, "memory out of range")
		never(d.Rule == model.RuleShrink && limit < g.Peaks.week().WorkingSet.Times(1.25), "shrunk close to the peak")
		never(d.Rule == model.RuleShrink && limit < d.From.Memory.Or(0).Times(0.9), "a steep cut")
		never(d.To.Memory.Below(d.From.Memory) && !g.Labels.MemoryMin.Known() && limit < pageDown(r.Start), "below its start without memory.min")
		never(d.To.Memory.Below(d.From.Memory) && limit < g.detail.held, "below what it holds")
		room := s.host.memoryRoom(s.containers())
		never(g.unusedGrowth(limit)-g.unusedGrowth(d.From.Memory.Or(0)) > max(room.of(g.Container), 0), "growth that cannot be backed")
	}
}
