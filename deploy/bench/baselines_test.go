package main

import (
	"math"
	"math/bits"
	"slices"
	"testing"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
)

func TestBaselineRules(t *testing.T) {
	at := func(low, high, throttled float64) second {
		return second{slices.Repeat(series{low, high}, readingsPerSecond/2), throttled}
	}
	peakThenCalm := func(seconds int) []second {
		return append([]second{at(0.2, 0.6, 0)}, slices.Repeat([]second{at(0.1, 0.1, 0)}, seconds)...)
	}
	// Each starts from a limit of one core.
	for name, c := range map[string]struct {
		rule    rule
		seconds []second
		want    model.Cores
	}{
		"utilization holds a peak for 20 s": {utilization(0.5), peakThenCalm(19), 0.8},
		"and then lets go":                  {utilization(0.5), peakThenCalm(20), 0.2},
		"captain grows by the excess":       {captain(0.1), []second{at(1, 1, 0.5)}, 1.2},
		"bears throttling under 3T":         {captain(0.1), []second{at(1, 1, 0.2)}, 1},
		"cuts to the peak and its margin":   {captain(0.1), []second{at(0.2, 0.4, 0)}, 0.4 + 2.9*0.1},
		"skips a cut of under a tenth":      {captain(0), []second{at(0.95, 0.95, 0)}, 1},
		"cuts by half at most":              {captain(0), []second{at(0.1, 0.1, 0)}, 0.5},
		"undoes a bad cut twice over":       {captain(0), []second{at(0.8, 0.8, 0), at(0.8, 0.8, 0.1)}, 1.2},
		"but only the last second's":        {captain(0), []second{at(0.8, 0.8, 0), at(0.8, 0.8, 0), at(0.8, 0.8, 0.1)}, 0.88},
		"keeps its margin from going below": {captain(0.3), append(slices.Repeat([]second{at(1, 1, 0)}, 20), slices.Repeat([]second{at(0.5, 0.7, 0)}, 5)...), 0.7},
	} {
		limit := model.Cores(1)
		for _, s := range c.seconds {
			limit = c.rule(limit, s)
		}
		if math.Abs(float64(limit-c.want)) > 1e-9 {
			t.Errorf("%s: got %v, want %v", name, limit, c.want)
		}
	}
}

func TestStaticLimits(t *testing.T) {
	if got := (usage{"busy": {0.1, 0.3}, "idle": {0, 0}}).limits(1.5, 2); got["busy"] != 0.5 || got["idle"] != leastQuota {
		t.Errorf("got %v", got)
	}
}

func TestTightestBisects(t *testing.T) {
	for settings := 1; settings <= 16; settings++ {
		for want := -1; want < settings; want++ {
			var tried []int
			got, err := tightest(settings, func(i int) (bool, error) {
				tried = append(tried, i)
				return i <= want, nil
			})
			if got != want || err != nil || len(tried) > bits.Len(uint(settings)) || !slices.Contains(tried, max(want, 0)) {
				t.Errorf("of %d got %d, %v after trying %v; want %d", settings, got, err, tried, want)
			}
		}
	}
}

func TestTwinVerdicts(t *testing.T) {
	ran := func(p99 time.Duration, cores model.Cores) []twinRun {
		return []twinRun{{Load: load.Result{P99: p99}, Total: allocation{Allocated: cores}}}
	}
	saving := func(trimtab, first, second []twinRun) target {
		return comparison{SLO: 100, Runs: [][]twinRun{first, second, trimtab}}.savingsTarget()
	}
	tail := func(trimtab []twinRun) target {
		return comparison{Runs: [][]twinRun{ran(100, 1), trimtab}}.tailTargets()[0]
	}
	for name, c := range map[string]struct {
		target target
		want   bool
	}{
		"a quarter fewer":              {saving(ran(100, 1.5), ran(90, 3), ran(90, 2)), true},
		"the cheaper baseline counts":  {saving(ran(100, 1.6), ran(90, 3), ran(90, 2)), false},
		"unless it misses the SLO":     {saving(ran(100, 1.6), ran(90, 3), ran(101, 2)), true},
		"or both do":                   {saving(ran(100, 1.6), ran(101, 3), ran(101, 2)), false},
		"Trimtab has to meet the SLO":  {saving(ran(101, 1), ran(90, 3), ran(90, 2)), false},
		"half the tail":                {tail(ran(50, 1)), true},
		"more than half":               {tail(ran(51, 1)), false},
		"half, by taking more than it": {tail(ran(50, 1.05)), false},
	} {
		if c.target.met != c.want {
			t.Errorf("%s: got %+v", name, c.target)
		}
	}
}
