package simulate

import (
	"math"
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
	return func(c *Config) { c.Machines, c.Rate, c.Duration, c.Load = 8, 200, 10*time.Second, load }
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
	for _, s := range []Scheduler{PartProfile, FullProfile, VMLP} {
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
	for _, load := range []float64{0.2, 1.3} {
		e := prepare(t, small(load))
		var requests []int
		for i, s := range slices.Concat(Schedulers(), Ablations()) {
			p, r := Patterns()[2], &run{Experiment: e}
			got := r.play(s, p)
			if requests = append(requests, got.Requests); len(r.latencies) != got.Requests || got.Requests != requests[0] || got.Requests < 1000 {
				t.Errorf("%s at %v ended %d of %v", s, load, len(r.latencies), requests)
			}
			if i%4 == 0 && !reflect.DeepEqual(got, e.Run(s, p)) {
				t.Errorf("%s at %v differs when run again", s, load)
			}
			if slices.Max(got.Curve) > 1 || load < 1 && got.Violations > 0.01 {
				t.Errorf("%s at %v: %+v", s, load, got)
			}
		}
	}
}

func TestEachMechanismActsUnlessItIsOff(t *testing.T) {
	e := prepare(t, small(1.1))
	whole := e.Run(VMLP, WidePeaks)
	if whole.FilledByRequest == 0 || whole.FilledByStage == 0 || whole.Stretches == 0 {
		t.Errorf("slots: %d, %d, %d", whole.FilledByRequest, whole.FilledByStage, whole.Stretches)
	}
	for _, s := range Ablations() {
		r := e.Run(s, WidePeaks)
		if r.P50 == whole.P50 && r.P99 == whole.P99 || s == NoDelaySlot && r.FilledByRequest+r.FilledByStage > 0 || s == NoStretch && r.Stretches > 0 {
			t.Errorf("%s: %+v", s, r)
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
