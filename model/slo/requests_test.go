package slo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestAMissNeedsEnoughSlowRequests(t *testing.T) {
	// Each row holds the fewest slow requests that are a miss.
	for _, test := range []struct {
		quantile       float64
		requests, slow int
	}{{0.9, 5, 3}, {0.9, 30, 8}, {0.9, 1000, 124}, {0.5, 7, 7}, {0.99, 10, 2}, {0.99, 100, 5}, {0.999, 3, 2}, {0.99, 1_000_000, 10_233}} {
		misses := func(slow int) bool {
			return Requests{Fast: test.requests - slow, Slow: slow}.Misses(model.SLO{Quantile: test.quantile})
		}
		if misses(test.slow-1) || !misses(test.slow) || !misses(test.requests) {
			t.Errorf("%+v: one fewer gives %v, and that many %v", test, misses(test.slow-1), misses(test.slow))
		}
	}
}

func TestAServiceAtTheEdgeOfItsSLOIsSeldomSaidToMiss(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, quantile := range []float64{0.5, 0.9, 0.99, 0.999} {
		for _, requests := range []int{3, 5, 30, 300} {
			const windows = 3000
			misses := 0
			for range windows {
				r := Requests{Fast: requests}
				for range requests {
					if random.Float64() > quantile {
						r.Fast, r.Slow = r.Fast-1, r.Slow+1
					}
				}
				if r.Misses(model.SLO{Quantile: quantile}) {
					misses++
				}
			}
			if misses > 1.5*significance*windows {
				t.Errorf("at %v with %d requests, %d of %d windows miss", quantile, requests, misses, windows)
			}
		}
	}
}

func failed(n int, d time.Duration) []model.Span {
	return slices.Repeat([]model.Span{{Service: "web", Kind: model.KindServer, Duration: model.Some(d), Failed: true}}, n)
}

func TestVerdictsOnAnSLO(t *testing.T) {
	const fast, slow = time.Millisecond, time.Second
	slo := model.SLO{Quantile: 0.9, Target: 200 * time.Millisecond}
	for name, test := range map[string]struct {
		spans   [][]model.Span
		verdict string
		failing bool
	}{
		"healthy":                      {[][]model.Span{served("web", 30, fast)}, "inside", false},
		"slow by chance":               {[][]model.Span{served("web", 26, fast), served("web", 4, slow)}, "inconclusive", false},
		"a gross miss at a low rate":   {[][]model.Span{served("web", 4, slow)}, "missed", false},
		"too few to be inside":         {[][]model.Span{served("web", 4, fast)}, "unknown", false},
		"only fast failures":           {[][]model.Span{failed(30, fast)}, "unknown", true},
		"a fifth fail":                 {[][]model.Span{served("web", 80, fast), failed(20, fast)}, "unknown", true},
		"fast failures hide no miss":   {[][]model.Span{served("web", 10, slow), failed(990, fast)}, "missed", true},
		"timeouts are slow":            {[][]model.Span{served("web", 50, fast), failed(50, slow)}, "missed", true},
		"one failure among few":        {[][]model.Span{served("web", 12, fast), failed(1, fast)}, "inside", false},
		"a few failures in a thousand": {[][]model.Span{served("web", 995, fast), failed(5, fast)}, "inside", false},
	} {
		// Sampling must not change the verdict.
		for _, share := range []float64{1, 0.25, 0} {
			tracker, spans := tracking(1, "web"), slices.Concat(test.spans...)
			for i := range spans {
				spans[i].Trace.Low = uint64(i + 1)
			}
			kept, sketches := Sample(spans, share, nil)
			tracker.Credit(start, kept)
			tracker.Merge(start, sketches)
			m, verdict := tracker.Measure(start, "web", slo), "inside"
			switch l, known := m.Against(slo).Get(); {
			case !known:
				verdict = "unknown"
			case l.Inconclusive:
				verdict = "inconclusive"
			case l.Slack() < 0:
				verdict = "missed"
			}
			if verdict != test.verdict || m.Failing() != test.failing {
				t.Errorf("%s, with %v of the traces kept: %s from %+v", name, share, verdict, m)
			}
		}
	}
}

func TestFastFailuresNeverImproveLatency(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slo := model.SLO{Quantile: rapid.Float64Range(0.5, 0.999).Draw(t, "quantile"), Target: 200 * time.Millisecond}
		tracker := tracking(1, "web")
		for _, ms := range rapid.SliceOfN(rapid.IntRange(1, 400), 0, 40).Draw(t, "ms") {
			tracker.Credit(start, served("web", 1, time.Duration(ms)*time.Millisecond))
		}
		slack := func() float64 {
			if l, known := tracker.Measure(start, "web", slo).Against(slo).Get(); known {
				return l.Slack()
			}
			return math.Inf(-1)
		}
		before := slack()
		if tracker.Credit(start, failed(rapid.IntRange(1, 200).Draw(t, "failures"), time.Millisecond)); slack() > before {
			t.Fatalf("the slack went from %v to %v", before, slack())
		}
	})
}

func TestAnSLOIsUnmeasuredUnlessItsServiceIsNewOrIdle(t *testing.T) {
	type spell struct {
		seconds, spans int
		received       model.Bytes
	}
	for name, test := range map[string]struct {
		spells []spell
		want   bool
	}{
		"just started":            {[]spell{{10, 0, 500}}, false},
		"never a span":            {[]spell{{20, 0, 0}}, true},
		"measured":                {[]spell{{60, 1, 500}}, false},
		"never enough spans":      {[]spell{{40, 0, 500}, {5, 1, 500}, {5, 0, 500}}, true},
		"measured, and then idle": {[]spell{{30, 1, 500}, {3600, 0, 0}}, false},
		"woken, with spans due":   {[]spell{{30, 1, 500}, {600, 0, 0}, {12, 0, 500}}, false},
		"idle but for probes":     {append([]spell{{30, 1, 500}}, slices.Repeat([]spell{{1, 0, 500}, {4, 0, 0}}, 100)...), false},
		"its spans stopped":       {[]spell{{30, 1, 500}, {60, 0, 500}}, true},
		"and then its requests":   {[]spell{{30, 1, 500}, {60, 0, 500}, {600, 0, 0}}, true},
		"its spans came back":     {[]spell{{30, 1, 500}, {60, 0, 500}, {10, 1, 500}, {600, 0, 0}}, false},
	} {
		tracker, now := tracking(1, "web"), start
		for _, s := range test.spells {
			web := model.ContainerReport{Service: "web", Labels: model.Labels{SLO: model.Some(model.SLO{Quantile: 0.9, Target: time.Second})}}
			web.Usage = model.Some(model.Usage{TrafficRate: model.Some(model.Traffic{Received: s.received})})
			for range s.seconds {
				now = now.Add(time.Second)
				tracker.Credit(now, served("web", s.spans, time.Millisecond))
				tracker.Expect(now, []model.ContainerReport{web, web, {Service: "db"}})
			}
		}
		if got := tracker.Unmeasured(now, "web"); got != test.want || tracker.Unmeasured(now, "db") {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestFullTablesKeepTheirBusiestEntries(t *testing.T) {
	madeUp := func(like func(i int) model.Span) (spans []model.Span) {
		for i := range 2 * maxSketches {
			spans = append(spans, like(i))
		}
		return spans
	}
	services := madeUp(func(i int) model.Span { return served(fmt.Sprint("flood", i), 1, time.Second)[0] })
	operations := madeUp(func(i int) model.Span {
		return model.Span{Service: "flood", Parent: 1, Name: fmt.Sprint(i), Duration: model.Some(time.Second)}
	})
	for name, flood := range map[string][]model.Span{"services": services, "operations": slices.Repeat(operations, 3)} {
		tracker := tracking(1, "web")
		_, sketches := Sample(slices.Concat(flood, served("web", 2, time.Second)), 0, nil)
		if tracker.Merge(start, sketches); len(sketches) != maxSketches || tracker.Measure(start, "web", model.SLO{}).Spans != 2 {
			t.Errorf("after made-up %s, web is not among the %d sketches", name, len(sketches))
		}
	}

	tracker := NewTracker(1)
	tracker.SetServices([]Service{{"a_web", "web", ""}, {"b_web", "web", ""}})
	tracker.Credit(start, slices.Repeat(services, 2))
	tracker.Credit(start, slices.Concat(served("typo", 3, time.Second), served("web", 1, time.Second)))
	if strays := tracker.Strays(start); strays[0].Name != "typo" || !slices.ContainsFunc(strays, func(s Stray) bool { return s.Name == "web" }) {
		t.Errorf("the strays are %+v", strays)
	}

	tracker = tracking(1, "quiet", "busy")
	for second := range 5 {
		tracker.Credit(start.Add(time.Duration(second)*time.Second), slices.Concat(served("quiet", 1, time.Second), served("busy", 20, time.Second)))
	}
	if got := tracker.Measure(start.Add(5*time.Second), "busy", model.SLO{}).Spans; got != 80 || len(tracker.windows) != 1 {
		t.Errorf("the busy service has %d spans, among %d windows", got, len(tracker.windows))
	}
}
