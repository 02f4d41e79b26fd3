package load

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestArrivalsArePoissonAtEachSecondsRate(t *testing.T) {
	curve := Curve{20000, 0, 5000}
	times := slices.Collect(curve.arrivals(1))
	if !slices.IsSorted(times) {
		t.Fatal("arrivals are out of order")
	}
	counts, longGaps := make([]float64, len(curve)), 0.0
	for i, at := range times {
		counts[at/time.Second]++
		if i > 0 && at < time.Second && at-times[i-1] > time.Second/20000 {
			longGaps++
		}
	}
	for second, rate := range curve {
		if math.Abs(counts[second]-rate) > 4*math.Sqrt(rate) {
			t.Errorf("second %d has %v arrivals at a rate of %v", second, counts[second], rate)
		}
	}
	// Of exponential gaps, 1/e are longer than their mean.
	if share := longGaps / counts[0]; math.Abs(share-1/math.E) > 0.02 {
		t.Errorf("%.3f of the gaps are longer than the mean, want 1/e", share)
	}
}

func TestSeedFixesTheArrivals(t *testing.T) {
	at := func(seed uint64) []time.Duration { return slices.Collect(Bursty(10).WithPeak(50).arrivals(seed)) }
	if first, again := at(7), at(7); !slices.Equal(first, again) {
		t.Error("one seed gave two schedules")
	}
	if slices.Equal(at(7), at(8)) {
		t.Error("two seeds gave one schedule")
	}
}

func run(t *testing.T, plan Plan, request Request) Result {
	t.Helper()
	result, err := plan.Run(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestStallDelaysEveryRequestThatFellDueInIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A closed loop would see one slow request here, and a fast median.
		recovers := time.Now().Add(4 * time.Second)
		plan := Plan{Curve: Curve{500, 500, 500, 500}, Timeout: time.Minute, MaxInFlight: 10000}
		result := run(t, plan, func(ctx context.Context, _ int) error { return Sleep(ctx, time.Until(recovers)) })
		if result.Misses() != 0 || (result.P50-2*time.Second).Abs() > 200*time.Millisecond {
			t.Errorf("got %+v, want no misses and a median near 2s", result)
		}
	})
}

func TestSecondsOverTheSLOAreThoseInWhichSlowRequestsFellDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		plan := Plan{Curve: Curve{100, 100, 0, 100, 100}, Timeout: time.Minute, MaxInFlight: 1000, SLO: time.Second}
		result := run(t, plan, func(ctx context.Context, _ int) error {
			return Sleep(ctx, time.Since(start)/time.Second%2*10*time.Second)
		})
		if result.SecondsOver != 2 {
			t.Errorf("got %+v, want the two odd seconds", result)
		}
	})
}

func TestARunThatHasHadEnoughReportsTheRequestsSoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		plan := Plan{Curve: Curve{1000, 1000, 1000}, Timeout: time.Minute, MaxInFlight: 10000, SLO: 3 * time.Second, Enough: ctx.Done()}
		result := run(t, plan, func(ctx context.Context, _ int) error { return Sleep(ctx, 2*time.Second) })
		if result.Requests < 900 || result.Requests > 1100 || result.InTime != result.Requests || result.Max != 2*time.Second || result.SecondsOver != 0 {
			t.Errorf("got %+v, want the first second's requests, all answered", result)
		}
	})
}

func TestFailuresCountAsTheWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Curve: Curve{1000}, Timeout: time.Second, MaxInFlight: 1000}
		result := run(t, plan, func(ctx context.Context, n int) error {
			if n%50 == 49 {
				return errors.New("refused")
			}
			return Sleep(ctx, time.Millisecond)
		})
		want := Result{
			Requests: result.Requests, Failed: result.Requests / 50, FirstError: "refused",
			P50: time.Millisecond, P95: time.Millisecond, P99: time.Second, Max: time.Second, SentP99: time.Second,
		}
		if result != want {
			t.Errorf("got %+v, want %+v", result, want)
		}
	})
}

func TestHungServerIsBoundedInTimeAndRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		plan := Plan{Curve: Curve{100}, Timeout: 5 * time.Second, MaxInFlight: 10}
		result := run(t, plan, func(ctx context.Context, _ int) error { return Sleep(ctx, time.Hour) })
		if result.Failed != 10 || result.TimedOut != 10 || result.Shed != result.Requests-10 || result.P50 != plan.Timeout {
			t.Errorf("got %+v, want 10 timed out and the rest shed", result)
		}
		if took := time.Since(start); took > 6*time.Second {
			t.Errorf("the run took %v", took)
		}
	})
}

func TestCancelledRunHasNoResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		plan := Plan{Curve: Bursty(1000).WithPeak(10), Timeout: time.Second, MaxInFlight: 1}
		if _, err := plan.Run(ctx, func(context.Context, int) error { return nil }); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the cancellation", err)
		}
	})
}

func TestBadPlansAreRefused(t *testing.T) {
	for want, plan := range map[string]Plan{
		"must last":         {Timeout: 1, MaxInFlight: 1},
		"rate of NaN":       {Curve: Curve{math.NaN()}, Timeout: 1, MaxInFlight: 1},
		"rate of -1":        {Curve: Curve{1}.WithPeak(-1), Timeout: 1, MaxInFlight: 1},
		"limit of 20000000": {Curve: Bursty(100).WithPeak(maxRate), Timeout: 1, MaxInFlight: 1},
		"above zero":        {Curve: Curve{1}},
	} {
		if _, err := plan.Run(t.Context(), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestGetTakesTurnsAndFailsOnBadStatus(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/there", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewServer(mux)
	defer server.Close()
	get := Get(server.Client(), server.URL+"/there", server.URL+"/missing")
	for n := range 4 {
		if err := get(t.Context(), n); (err != nil) != (n%2 == 1) {
			t.Errorf("request %d: %v", n, err)
		}
	}
}

func TestReadCurve(t *testing.T) {
	read := func(text string) (Curve, error) {
		path := filepath.Join(t.TempDir(), "curve")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadCurve(path)
	}
	curve, err := read("9\r\n 2.5\n\n0\n5")
	if err != nil {
		t.Fatal(err)
	}
	if part, err := curve.Excerpt(1, 3); err != nil || !slices.Equal(part.WithPeak(10), Curve{5, 0, 10}) {
		t.Errorf("got the excerpt %v, %v", part, err)
	}
	if _, err := curve.Excerpt(2, 3); err == nil {
		t.Error("took an excerpt past the end")
	}
	for text, want := range map[string]string{
		"": "empty", "1\nmany": `line 2 is "many"`, "-1": "line 1", "NaN": "line 1",
		strings.Repeat("1\n", MaxSeconds+1): "limit of 86400 seconds",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestQuantileIsTheNearestRank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, percent := rapid.IntRange(1, 500).Draw(t, "n"), rapid.IntRange(1, 100).Draw(t, "percent")
		ranks := make([]int64, n)
		for i := range ranks {
			ranks[i] = int64(i + 1)
		}
		if got, want := Quantile(ranks, float64(percent)/100), int64(n*percent+99)/100; got != want {
			t.Fatalf("got rank %d, want %d", got, want)
		}
	})
}
