package scaler

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

// poisson counts the arrivals in a time in which mean are expected.
func poisson(random *rand.Rand, mean float64) (n int) {
	for at := random.ExpFloat64(); at < mean; at += random.ExpFloat64() {
		n++
	}
	return n
}

// historyOf has windows of 5 s with these counts of requests.
func historyOf(counts ...float64) *loadHistory {
	h := new(loadHistory)
	for _, n := range counts {
		h.points = append(h.points, loadPoint{used: demand{rate: n / 5}, requests: n})
	}
	return h
}

func TestOnlyALastingRiseIsATrend(t *testing.T) {
	var slow []float64
	for i := range 40 {
		slow = append(slow, float64(500+5*i))
	}
	for name, test := range map[string]struct {
		counts []float64
		slope  float64
	}{
		"flat":                   {[]float64{100, 100, 100, 100}, 0},
		"falling":                {[]float64{400, 300, 200, 100}, 0},
		"too few windows":        {[]float64{100, 400}, 0},
		"one burst":              {[]float64{100, 100, 100, 900}, 0},
		"a jump, long over":      {slices.Concat(slices.Repeat([]float64{100}, 14), slices.Repeat([]float64{400}, 14)), 0},
		"a first, partial one":   {[]float64{10, 500, 500}, 0},
		"too few to tell":        {[]float64{1, 2, 3, 4}, 0},
		"a steep rise":           {[]float64{100, 100, 100, 200, 300}, 20},
		"a rise of 1% at a time": {slow, 1},
	} {
		if got := historyOf(test.counts...).trend(); math.Abs(got.slope-test.slope) > 1e-9 {
			t.Errorf("%s: got %+v, want a slope of %v", name, got, test.slope)
		}
	}
}

func TestADayOfSteadyRandomArrivalsShowsAtMostOneTrend(t *testing.T) {
	for _, mean := range []float64{3, 20, 100} {
		random, counts, trends := rand.New(rand.NewPCG(100, 0)), make([]float64, 24*720), 0
		for i := range counts {
			counts[i] = float64(poisson(random, mean))
		}
		day := historyOf(counts...).points
		for i := range day {
			if (&loadHistory{day[max(i+1-longestTrend, 0) : i+1]}).trend().rising() {
				trends++
			}
		}
		if trends > 1 {
			t.Errorf("at %v requests a window, %d windows showed a trend", mean, trends)
		}
	}
}

func TestDemandIsEstimatedFromBeforeALimitHidIt(t *testing.T) {
	const mib = model.MiB
	for name, test := range map[string]struct {
		points []loadPoint
		want   demand
	}{
		"both follow load": {[]loadPoint{{used: demand{10, 0.1, 20 * mib}}, {used: demand{20, 0.2, 30 * mib}}}, demand{50, 0.5, 60 * mib}},
		"memory does not":  {[]loadPoint{{used: demand{10, 0.1, 20 * mib}}, {used: demand{20, 0.2, 20 * mib}}}, demand{50, 0.5, 20 * mib}},
		"a cache warms up": {[]loadPoint{{used: demand{24, 0.24, 5 * mib}}, {used: demand{25, 0.25, 25 * mib}}}, demand{50, 0.5, 50 * mib}},
		"reclaim burns CPU": {[]loadPoint{
			{used: demand{10, 0.1, 20 * mib}}, {used: demand{20, 0.2, 30 * mib}}, {used: demand{30, 1, 32 * mib}, full: true, starved: true},
		}, demand{50, 0.5, 60 * mib}},
		"it was always full": {[]loadPoint{{used: demand{25, 1, 32 * mib}, full: true, starved: true}}, demand{50, 2, 32 * mib}},
	} {
		if got := (&loadHistory{test.points}).demandAt(50); math.Abs(float64(got.cpu-test.want.cpu)) > 1e-9 || max(got.memory-test.want.memory, test.want.memory-got.memory) > 1 {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestDemandIsFiniteAndNeverFallsAsLoadRises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rates := rapid.Float64Range(0.01, 1e6)
		h := &loadHistory{rapid.SliceOfN(rapid.Custom(func(t *rapid.T) loadPoint {
			used := demand{rates.Draw(t, "rate"), model.Cores(rapid.Float64Range(0, 64).Draw(t, "cpu")), model.Bytes(rapid.Int64Range(0, 1<<40).Draw(t, "memory"))}
			return loadPoint{used: used, requests: 5 * used.rate, full: rapid.Bool().Draw(t, "full"), starved: rapid.Bool().Draw(t, "starved")}
		}), 1, longestTrend).Draw(t, "points")}
		rate := h.trend().rateIn(sizedFor)
		low, high := h.demandAt(rate), h.demandAt(rate+rates.Draw(t, "more"))
		if !(rate > 0 && low.cpu <= high.cpu && high.cpu < math.MaxFloat32) || low.memory > high.memory || low.memory < h.last().used.memory {
			t.Fatalf("got %+v, and then %+v", low, high)
		}
	})
}
