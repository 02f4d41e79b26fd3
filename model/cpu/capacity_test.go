package cpu

import (
	"math"
	"slices"
	"strconv"
	"testing"
	"time"
)

// An application is a chain of services that each cost the same. The first has the SLO.
type application struct {
	slo    string
	cost   time.Duration
	share  float64 // of the load
	stages int
}

// A mix is the applications of one host, the tightest SLO first.
type mix struct {
	name string
	cpus int
	apps []application
	// together makes their bursts coincide. With shifts, they take turns of 20 s at 2.5 times their rate.
	together, shifts bool
}

// mixes are those that the controller's constants were chosen on. Package bench has others, of real programs.
var mixes = []mix{
	{name: "five", cpus: 1, together: true, apps: []application{{"60ms", 2 * ms, 0.22, 1}, {"200ms", 4 * ms, 0.18, 1}, {"4s", 40 * ms, 0.2, 1}, {"4s", 40 * ms, 0.2, 1}, {"4s", 40 * ms, 0.2, 1}}},
	{name: "shift-together", cpus: 1, together: true, shifts: true, apps: []application{{"600ms", 4 * ms, 0.33, 1}, {"900ms", 6 * ms, 0.33, 1}, {"1s", 10 * ms, 0.34, 1}}},
	{name: "tiers", cpus: 1, apps: []application{{"40ms", 2 * ms, 0.15, 1}, {"100ms", 3 * ms, 0.15, 1}, {"600ms", 10 * ms, 0.1, 1}, {"2s", 20 * ms, 0.2, 1}, {"3s", 30 * ms, 0.2, 1}, {"5s", 50 * ms, 0.2, 1}}},
	{name: "chains", cpus: 1, together: true, apps: []application{{"150ms", 2 * ms, 0.35, 3}, {"4s", 15 * ms, 0.65, 4}}},
	{name: "four-cpus", cpus: 4, together: true, apps: []application{{"50ms", 3 * ms, 0.25, 1}, {"300ms", 10 * ms, 0.15, 1}, {"3s", 50 * ms, 0.3, 1}, {"3s", 80 * ms, 0.3, 1}}},
	{name: "shift-apart", cpus: 1, shifts: true, apps: []application{{"300ms", 3 * ms, 0.25, 1}, {"300ms", 3 * ms, 0.25, 1}, {"400ms", 5 * ms, 0.25, 1}, {"400ms", 5 * ms, 0.25, 1}}},
}

// An arm sets up a host whose services have been added. tier gives the place of each one's application in the mix.
type arm func(s *sim, tier map[*service]int)

func controlled(without Ablation) arm {
	return func(s *sim, _ map[*service]int) { s.ctl.without = without }
}

// fixedWeights gives each application a weight in inverse proportion to a power of its SLO. A power of 0 is no limits.
func (m mix) fixedWeights(power float64) arm {
	return func(s *sim, tier map[*service]int) {
		s.dead = true
		for v, i := range tier {
			slo, _ := time.ParseDuration(m.apps[i].slo)
			v.Current.Weight.Shares = int(1000 * math.Pow(10/slo.Seconds(), power))
		}
	}
}

// holds reports whether every SLO holds over a minute at a mean utilization. In every six seconds, two have four times the load of the rest.
func (m mix) holds(t tb, seed uint64, utilization float64, setUp arm) bool {
	s, tier := newSim(t, m.cpus, seed), map[*service]int{}
	var entries []*service
	for i, app := range m.apps {
		entry := s.add(string(rune('a'+i)), 0, "slo="+app.slo).serves(app.cost, func(at time.Duration) float64 {
			use := utilization * float64(m.cpus) * app.share / float64(app.stages)
			if m.shifts {
				if use /= 1 + 1.5/float64(len(m.apps)); int(at/(20*time.Second))%len(m.apps) == i {
					use *= 2.5
				}
			}
			if !m.together {
				at += time.Duration(i) * 1300 * ms
			}
			return use * []float64{0.5, 2, 2, 0.5, 0.5, 0.5}[at/time.Second%6]
		})
		entries, tier[entry] = append(entries, entry), i
		for caller, n := entry, 1; n < app.stages; caller, n = caller.callee, n+1 {
			caller.callee = s.add(caller.name+"+", 0, "enable=true")
			caller.callee.cost, tier[caller.callee] = app.cost, i
		}
	}
	setUp(s, tier)
	s.run(72 * time.Second)
	return !slices.ContainsFunc(entries, func(v *service) bool { return v.lateness(60) > 1 })
}

// capacity is the highest utilization at which every SLO holds, as the mean of some seeds.
func (m mix) capacity(t tb, seeds int, setUp arm) (mean float64) {
	for seed := range uint64(seeds) {
		low, high := 0.2, 1.0
		for high-low > 0.015 {
			if mid := (low + high) / 2; m.holds(t, seed, mid, setUp) {
				low = mid
			} else {
				high = mid
			}
		}
		mean += low / float64(seeds)
	}
	return mean
}

func (m mix) bestFixed(t tb, seeds int) (best float64) {
	for _, power := range []float64{0, 0.5, 1, 1.5, 2.5} {
		best = max(best, m.capacity(t, seeds, m.fixedWeights(power)))
	}
	return best
}

// BenchmarkCapacity reports, for each mix, the simulated utilization at which every SLO still holds.
func BenchmarkCapacity(b *testing.B) {
	const seeds = 4
	for _, m := range mixes {
		b.Run(m.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(m.capacity(b, seeds, m.fixedWeights(0)), "no-limits")
			b.ReportMetric(m.capacity(b, seeds, func(s *sim, _ map[*service]int) { s.dead, s.ideal = true, true }), "ideal-edf")
			b.ReportMetric(m.bestFixed(b, seeds), "best-fixed")
			b.ReportMetric(m.capacity(b, seeds, controlled(Ablation{})), "trimtab")
			b.ReportMetric(m.capacity(b, seeds, controlled(Ablation{Stretch: true})), "no-stretch")
			b.ReportMetric(m.capacity(b, seeds, controlled(Ablation{DelaySlot: true})), "no-delay-slot")
		})
	}
}

// TestEverySLOHoldsOnANearlyFullHost uses seeds that were not tuned on. BenchmarkCapacity has the whole comparison.
func TestEverySLOHoldsOnANearlyFullHost(t *testing.T) {
	t.Parallel()
	for _, m := range slices.DeleteFunc(slices.Clone(mixes), func(m mix) bool { return m.shifts }) {
		for seed := uint64(10); seed < 13; seed++ {
			if !m.holds(t, seed, 0.92, controlled(Ablation{})) {
				t.Errorf("%s, seed %d: an SLO is missed at 92%% of the CPU", m.name, seed)
			}
			if m.holds(t, seed, 0.75, m.fixedWeights(0)) {
				t.Errorf("%s, seed %d: the mix is too easy, since no limits carries 75%%", m.name, seed)
			}
		}
	}
}

func TestFeedbackFollowsAShiftingLoad(t *testing.T) {
	t.Parallel()
	m := mixes[slices.IndexFunc(mixes, func(m mix) bool { return m.shifts })]
	if got, fixed := m.capacity(t, 3, controlled(Ablation{})), m.capacity(t, 3, m.fixedWeights(1)); got < fixed {
		t.Errorf("it carries %.2f, and weights fixed by SLO carry %.2f", got, fixed)
	}
}

// BenchmarkDecide is the cost of one tick with 100 services, when they are idle and when they all compete.
func BenchmarkDecide(b *testing.B) {
	for name, use := range map[string]float64{"idle": 0, "contended": 0.018} {
		b.Run(name, func(b *testing.B) {
			s := newSim(b, 2, 0)
			for i := range 100 {
				s.add(strconv.Itoa(i), 1, "slo=100ms").serves(2*ms, steady(use))
			}
			s.run(10 * time.Second)
			containers := s.containers()
			for b.Loop() {
				s.ctl.Decide(s.now(), containers)
			}
		})
	}
}
