package simulate

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model/admission"
	"trimtab/model/profile"
)

func prepare(t *testing.T, change func(*Config)) *Experiment {
	t.Helper()
	c, err := Paper()
	if err != nil {
		t.Fatal(err)
	}
	change(&c)
	e, err := Prepare(c)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func small(load float64) func(*Config) {
	return func(c *Config) { c.Machines, c.Rate, c.Duration, c.Load = 6, 150, 4*time.Second, load }
}

// Queueing theory has the answer for one core and requests of fixed length.
func TestOneCoreAgreesWithTheory(t *testing.T) {
	own := profile.Distribution{Samples: 1, Mean: 10, Min: 10, P10: 10, P50: 10, P90: 10, P99: 10, Max: 10}
	e := prepare(t, func(c *Config) {
		*c = Config{Machines: 1, Cores: 1, Rate: 60, Duration: 20 * time.Minute, Seed: 1, CPUOnly: true,
			Profile: profile.Profile{Requests: []profile.Request{{Count: 1, Stages: []profile.Stage{{Service: "web", Own: own}}}}}}
	})
	// In M/D/1 at 60%, a wait is at most w with probability 0.4 × exp(60 w), for w up to 10 ms.
	median := 10 + 1000*math.Log(0.5/0.4)/60
	for _, s := range []Scheduler{PartProfile, FullProfile, Literal} {
		if r := e.Run(s, Steady); math.Abs(r.P50-median) > 0.4 || math.Abs(r.Utilization-0.6/3) > 0.005 || math.Abs(r.Throughput-60) > 1 {
			t.Errorf("%s: p50 %v against %v, utilization %v, throughput %v", s, r.P50, median, r.Utilization, r.Throughput)
		}
	}
	// Shared equally, the mean is 10 / (1 − 0.6) whatever the lengths.
	r := &run{Experiment: e}
	r.play(FairSched, Steady)
	var sum time.Duration
	for _, l := range r.latencies {
		sum += l
	}
	if mean := 1000 * sum.Seconds() / float64(len(r.latencies)); math.Abs(mean-25) > 1 {
		t.Errorf("FairSched has a mean of %v ms", mean)
	}
}

func TestEverySchedulerEndsEveryRequestTheSameWayEachTime(t *testing.T) {
	for load, allocating := range map[float64]bool{0.2: true, 1.2: false, 1.3: true} {
		e := prepare(t, func(c *Config) { small(load)(c); c.Allocating = allocating })
		var requests []int
		for i, s := range slices.Concat(Schedulers(), Ablations()) {
			p, r := Patterns()[2], &run{Experiment: e}
			got := r.play(s, p)
			if requests = append(requests, got.Requests); len(r.latencies) != got.Requests || got.Requests != requests[0] || got.Requests < 300 {
				t.Errorf("%s at %v ended %d of %v", s, load, len(r.latencies), requests)
			}
			if i%5 == 0 && !reflect.DeepEqual(got, e.Run(s, p)) {
				t.Errorf("%s at %v differs when run again", s, load)
			}
			if slices.Max(got.Curve) > 1 || load < 1 && got.Violations > 0.02 {
				t.Errorf("%s at %v: %+v", s, load, got)
			}
		}
	}
}

func TestEachChangeChangesThePapersForm(t *testing.T) {
	e := prepare(t, small(1.1))
	whole := e.Run(Literal, WidePeaks)
	if whole.FilledByRequest == 0 || whole.FilledByStage == 0 || whole.Stretches == 0 {
		t.Errorf("slots: %d, %d, %d", whole.FilledByRequest, whole.FilledByStage, whole.Stretches)
	}
	for _, c := range Changes() {
		r := e.Run(Literal.With(c), WidePeaks)
		if r.P50 == whole.P50 && r.P99 == whole.P99 || c == NoDelaySlot && r.FilledByRequest+r.FilledByStage > 0 || c == NoStretch && r.Stretches > 0 {
			t.Errorf("%s: %+v", c, r)
		}
	}
}

func TestAStagesSpeed(t *testing.T) {
	core := &service{need: usage{0.5}}
	for name, c := range map[string]struct {
		first  task
		others int
		idle   usage
		want   float64
	}{
		"with a core each, contention is free": {task{penalty: 1}, 1, usage{}, 1},
		"an insensitive stage gets its share":  {task{}, 3, usage{}, 0.5},
		"a sensitive one also does more work":  {task{penalty: 1}, 3, usage{}, 0.5 / 1.5},
		"an idle allocation takes a share":     {task{}, 1, usage{1}, 0.5},
		"so does one of bandwidth":             {task{}, 0, usage{2: 2}, 0.5},
		"a stretch ends the shortage":          {task{penalty: 1, stretched: true}, 3, usage{}, 1},
	} {
		c.first.service = core
		m := machine{running: []*task{&c.first}}
		for range c.others {
			m.running = append(m.running, &task{service: core})
		}
		if m.share(2, c.idle); math.Abs(c.first.speed-c.want) > 1e-9 {
			t.Errorf("%s: got %v, want %v", name, c.first.speed, c.want)
		}
	}
}

func TestEachBandHasItsOwnSensitivityAndNoise(t *testing.T) {
	moments := func(values []float64) (mean, deviation float64) {
		var meanSquare float64
		for _, v := range values {
			mean, meanSquare = mean+v/float64(len(values)), meanSquare+v*v/float64(len(values))
		}
		return mean, math.Sqrt(max(meanSquare-mean*mean, 0))
	}
	for band, want := range map[profile.Band]struct {
		types                          int
		penaltyDeviation, hopDeviation float64
	}{profile.BandLow: {2, 0, 100e3}, profile.BandMid: {1, 0.5, 150e3}, profile.BandHigh: {2, 0.5, 200e3}} {
		e, random := prepare(t, func(c *Config) { c.Band, c.Load, c.Contention = band, 0, 0.5 }), rand.New(rand.NewPCG(1, 1))
		var penalties, hops []float64
		for range 4000 {
			second := e.draw(e.types[0], random)[1]
			penalties, hops = append(penalties, second.penalty), append(hops, float64(second.hop))
		}
		penalty, penaltyDeviation := moments(penalties)
		_, hopDeviation := moments(hops)
		if len(e.types) != want.types || math.Abs(penalty-0.5) > 0.05 || math.Abs(penaltyDeviation-want.penaltyDeviation) > 0.05 || math.Abs(hopDeviation/want.hopDeviation-1) > 0.1 {
			t.Errorf("%s: %d types, a penalty of %v ± %v, and calls of ± %v ns", band, len(e.types), penalty, penaltyDeviation, hopDeviation)
		}
	}
}

func TestAllocatingCostsOnlyTheSchedulersThatAllocate(t *testing.T) {
	conserving := prepare(t, small(1.2))
	allocating := prepare(t, func(c *Config) { small(1.2)(c); c.Allocating = true })
	for _, s := range Schedulers() {
		before, after := conserving.Run(s, Steady), allocating.Run(s, Steady)
		if s == VMLP && after.P99 != before.P99 || s != VMLP && s != FairSched && after.Utilization >= before.Utilization {
			t.Errorf("%s: p99 goes from %v to %v, and utilization from %v to %v", s, before.P99, after.P99, before.Utilization, after.Utilization)
		}
	}
}

func TestACallThatNobodyWaitsForIsNoLatency(t *testing.T) {
	e := prepare(t, func(c *Config) {
		small(0)(c)
		read := &c.Profile.Requests[0]
		c.Profile.Requests, read.Stages[1].Async, read.Stages[4].Own = c.Profile.Requests[:1], true, profile.Distribution{Samples: 1, P10: 500, P50: 500, P90: 500, P99: 500, Max: 500, Mean: 450}
	})
	for _, s := range Schedulers() {
		if r := e.Run(s, Steady); r.P99 > 20 || r.P50 == 0 || e.types[0].slo > 20*time.Millisecond {
			t.Errorf("%s: p99 %v against %v", s, r.P99, e.types[0].slo)
		}
	}
}

func TestWhatCannotBeRunIsRefused(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"no request":      func(c *Config) { c.Profile.Requests = nil },
		"of top volatil":  func(c *Config) { c.Band = "top" },
		"cost of content": func(c *Config) { c.Contention = math.NaN() },
		"missing or out":  func(c *Config) { c.Profile.Requests[0].Stages[1].Own.Mean = 0 },
		"10000 machines":  func(c *Config) { c.Machines = maxMachines + 1 },
		"million stages":  func(c *Config) { c.Duration = 24 * time.Hour },
		"over an hour":    func(c *Config) { c.Rate = 0.01 },
		"rate and a dura": func(c *Config) { c.Rate = math.NaN() },
	} {
		c, _ := Paper()
		change(&c)
		if _, err := Prepare(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Ten jobs before each ten turns leave after 5.5 turns on average, and five after 3, under any rule that lets no turn go idle.
func TestOnlyIdleTurnsChangeTheMeanDelay(t *testing.T) {
	for _, q := range Rounds(1) {
		least := map[Enqueueing]float64{Random: 5.5, Equal: 5.5, Double: 3}[q.Enqueueing]
		if idles := q.Discipline == Slotted && q.Enqueueing != Equal; idles != (math.Abs(q.MeanDelay-least) > 0.02) {
			t.Errorf("%+v", q)
		}
		if q.Discipline == admission.CarryOn && !slices.IsSorted(q.Delay[:]) {
			t.Errorf("a lower class waits less: %+v", q)
		}
	}
}
