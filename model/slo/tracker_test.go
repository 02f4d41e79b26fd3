package slo

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

var start = time.Unix(1_700_000_000, 0)

func served(service string, n int, d time.Duration) []model.Span {
	return slices.Repeat([]model.Span{{Service: service, Kind: model.KindServer, Duration: model.Some(d)}}, n)
}

func tracking(limit int, names ...string) *Tracker {
	var services []Service
	for _, name := range names {
		services = append(services, Service{Name: name})
	}
	tracker := NewTracker(limit)
	tracker.SetServices(services)
	return tracker
}

func TestMatching(t *testing.T) {
	services := []Service{
		{"shop_cart", "cart", ""}, {"shop_cart", "cart", ""}, // two replicas
		{"shop_web", "web", ""}, {"blog_web", "web", ""},
		{"shop_proxy", "proxy", "Nginx-Web-Server"},
		{"shop_db", "db", "db"}, {"blog_db", "db", ""},
		{"shop_a", "a", "twin"}, {"shop_b", "b", "twin"},
	}
	for _, test := range []struct {
		name string
		fits []string
	}{
		{"cart", []string{"shop_cart"}},
		{"SHOP_Cart", []string{"shop_cart"}},
		{"web", []string{"blog_web", "shop_web"}},
		{"blog_web", []string{"blog_web"}},
		{"nginx-web-server", []string{"shop_proxy"}},
		{"proxy", nil},
		{"db", []string{"shop_db"}},
		{"twin", []string{"shop_a", "shop_b"}},
		{"", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			tracker := NewTracker(10)
			tracker.SetServices(services)
			tracker.Credit(start, served(test.name, 3, time.Millisecond))
			for _, s := range services {
				if got, want := tracker.Measure(start, s.Name, model.SLO{Quantile: 0.5}).Spans == 3, slices.Equal(test.fits, []string{s.Name}); got != want {
					t.Errorf("credited to %s: %v, want %v", s.Name, got, want)
				}
			}
			strays := tracker.Strays(start)
			if len(test.fits) == 1 && len(strays) > 0 ||
				len(test.fits) != 1 && (len(strays) != 1 || strays[0].Spans != 3 || !slices.Equal(strays[0].Candidates, test.fits)) {
				t.Errorf("strays are %+v for a name that fits %v", strays, test.fits)
			}
		})
	}
}

func TestOnlyEntrySpansCount(t *testing.T) {
	trace, second := model.TraceID{Low: 1}, model.Some(time.Second)
	parents := []model.Span{
		{Trace: trace, ID: 1, Service: "web", Kind: model.KindClient, Duration: second},
		{Trace: trace, ID: 2, Service: "other", Duration: second},
	}
	for name, test := range map[string]struct {
		span   model.Span
		counts bool
	}{
		"server":                      {model.Span{Kind: model.KindServer, Trace: trace, Parent: 1, Duration: second}, true},
		"consumer":                    {model.Span{Kind: model.KindConsumer, Duration: second}, true},
		"client":                      {model.Span{Kind: model.KindClient, Duration: second}, false},
		"producer":                    {model.Span{Kind: model.KindProducer, Duration: second}, false},
		"internal":                    {model.Span{Kind: model.KindInternal, Duration: second}, false},
		"server with no duration":     {model.Span{Kind: model.KindServer}, false},
		"kindless root":               {model.Span{Duration: second}, true},
		"kindless under its own":      {model.Span{Trace: trace, Parent: 1, Duration: second}, false},
		"kindless under another":      {model.Span{Trace: trace, Parent: 2, Duration: second}, true},
		"kindless, parent unseen":     {model.Span{Trace: trace, Parent: 9, Duration: second}, true},
		"kindless, same id elsewhere": {model.Span{Trace: model.TraceID{Low: 2}, Parent: 1, Duration: second}, true},
	} {
		tracker := tracking(10, "web")
		test.span.ID, test.span.Service = 3, "web"
		tracker.Credit(start, append([]model.Span{test.span}, parents...))
		if got := tracker.Measure(start, "web", model.SLO{Quantile: 0.5}).Spans; (got == 1) != test.counts || got > 1 {
			t.Errorf("%s: %d spans counted; should it count: %v", name, got, test.counts)
		}
	}
}

// The tracker is compared with a list of every span. Its window is between 25
// and 30 s long, so its count says which of the latest spans it holds.
func TestAgreesWithExactQuantiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tracker, now := tracking(1, "web"), start
		var arrivals []time.Time
		var durations []time.Duration
		younger := func(age time.Duration) int {
			return len(slices.DeleteFunc(slices.Clone(arrivals), func(at time.Time) bool { return now.Sub(at) >= age }))
		}
		for range rapid.IntRange(1, 40).Draw(t, "reports") {
			for _, d := range rapid.SliceOfN(rapid.Int64Range(int64(shortest), int64(Window-1)), 0, 20).Draw(t, "durations") {
				tracker.Credit(now, served("web", 1, time.Duration(d)))
				arrivals, durations = append(arrivals, now), append(durations, time.Duration(d))
			}
			now = now.Add(time.Duration(rapid.IntRange(0, 12_000).Draw(t, "ms")) * time.Millisecond)

			percent := rapid.IntRange(1, 99).Draw(t, "percentile")
			m := tracker.Measure(now, "web", model.SLO{Quantile: float64(percent) / 100})
			if m.Spans < younger(Window-paneTime) || m.Spans > younger(Window) {
				t.Fatalf("%d spans in the window, want %d to %d", m.Spans, younger(Window-paneTime), younger(Window))
			}
			got, known := m.Observed.Get()
			if known != (m.Spans >= MinRequests) {
				t.Fatalf("known is %v with %d spans", known, m.Spans)
			}
			if known {
				want := slices.Sorted(slices.Values(durations[len(durations)-m.Spans:]))[(percent*m.Spans+99)/100-1]
				if math.Abs(float64(got-want)) > 1.01*accuracy*float64(want) {
					t.Fatalf("p%d of %d spans is %v, want %v", percent, m.Spans, got, want)
				}
			}
		}
	})
}

func TestAbsurdDurationsLeaveTheRestExact(t *testing.T) {
	tracker := tracking(1, "web")
	tracker.Credit(start, slices.Concat(failed(1, math.MaxInt64), served("web", 1, -time.Second), served("web", 98, 20*time.Microsecond)))
	if got := tracker.Measure(start, "web", model.SLO{Quantile: 0.5}).Observed.Or(0); got < 19*time.Microsecond || got > 21*time.Microsecond {
		t.Errorf("the median is %v, want 20µs", got)
	}
}

func TestServiceLimit(t *testing.T) {
	tracker := tracking(1, "a", "b")
	tracker.Credit(start, slices.Concat(served("a", 10, time.Second), served("b", 7, time.Second)))
	if a, over := tracker.Measure(start, "a", model.SLO{Quantile: 0.5}).Spans, tracker.Counts().OverLimit; a != 10 || over != 7 {
		t.Errorf("%d measured and %d dropped, want 10 and 7", a, over)
	}
	later := start.Add(Window)
	tracker.Credit(later, served("b", 7, time.Second))
	if got := tracker.Measure(later, "b", model.SLO{Quantile: 0.5}).Spans; got != 7 {
		t.Errorf("b has %d spans once a fell silent, want 7", got)
	}
}

func TestStraysAreBoundedAndForgotten(t *testing.T) {
	tracker := tracking(1)
	tracker.Credit(start, served("late", 2, time.Second))
	for i := range 1000 {
		tracker.Credit(start, served(fmt.Sprint(i, strings.Repeat("x", 1000)), 1, time.Second))
	}
	strays := tracker.Strays(start)
	if len(strays) != maxStrays || strays[0].Name != "late" || len(strays[1].Name) != maxStrayName || tracker.Counts().Unmatched != 1002 {
		t.Fatalf("strays are %+v, counts %+v", strays, tracker.Counts())
	}
	tracker.SetServices([]Service{{Name: "late"}})
	if got := tracker.Strays(start); got[0].Name == "late" {
		t.Error("a name is still a stray after its service started")
	}
	later := start.Add(strayMemory)
	tracker.Credit(later, served("new", 1, time.Second))
	if got := tracker.Strays(later); len(got) != 1 || got[0].Name != "new" {
		t.Errorf("later the strays are %+v, want only the new one", got)
	}
}
