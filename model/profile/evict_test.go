package profile

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

func observeTimes(l *Learner, times int, sender model.Sender, route string, entry *Visit) {
	for range times {
		_ = l.Observe(Trace{Entry: entry, Route: route, Sender: sender}, nil) // the profile shows what had no room
	}
}

func requestNamed(l *Learner, name string) Request {
	for _, r := range l.Profile().Requests {
		if r.Name() == name {
			return r
		}
	}
	return Request{Stages: []Stage{{}}}
}

func smallLimits() Limits {
	return Limits{Services: 20, RequestTypes: 20, Stages: 60, History: 50, Latencies: 50}
}

// floods fill one table each, with their nth name.
var floods = map[string]func(n int) (route string, entry *Visit){
	"routes":   func(n int) (string, *Visit) { return fmt.Sprint(n), visit("web", 2) },
	"services": func(n int) (string, *Visit) { return "/", visit(fmt.Sprint(n), 2) },
	"stages":   func(n int) (string, *Visit) { return fmt.Sprint(n), visit(fmt.Sprint(n%5), 2) },
	"callees":  func(n int) (string, *Visit) { return fmt.Sprint(n % 3), visit("x", 2, fan(n*30, 30)...) },
}

func fan(first, count int) (calls []Call) {
	for i := range count {
		calls = append(calls, call(0, visit(fmt.Sprint("callee", first+i), 1)))
	}
	return calls
}

func TestAFullTableKeepsWhatIsBusyAndWhatIsAnothers(t *testing.T) {
	checkout := visit("web", 300, call(0, visit("pay", 100, call(0, visit("db", 10)))))
	for table, flood := range floods {
		// A crawler's names come once from the service itself. Another sender makes its names busier than any.
		for sender, repeats := range map[model.Sender]int{1: 1, 2: 200} {
			l := NewLearner(smallLimits())
			for n := range 200 {
				route, entry := flood(n)
				observeTimes(l, min(repeats, 1+20000/(1+n*n)), sender, route, entry)
				if n >= 100 {
					observeTimes(l, 1, 1, "/checkout", checkout)
				}
			}
			if r := requestNamed(l, "web /checkout"); r.Count < 80 || r.Latency.P50 != 300 || r.shape() != "pay db" {
				t.Errorf("with %s flooded by sender %d: got %d traces through %q", table, sender, r.Count, r.shape())
			}
		}
	}
}

func TestPoolingLosesNoTrace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := smallLimits()
		limits.RequestTypes = 3
		l, routes := NewLearner(limits), rapid.SliceOf(rapid.IntRange(0, 9)).Draw(t, "routes")
		for _, route := range routes {
			observeTimes(l, 1, model.Sender(route%2+1), fmt.Sprint(route), visit("web", 1))
		}
		var traces int64
		for _, r := range l.Profile().Requests {
			traces += r.Count
		}
		if traces != int64(len(routes)) {
			t.Fatalf("%d of %d traces are left", traces, len(routes))
		}
	})
}

func TestEvictionKeepsTheLimitsAndTheGraphsSound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{Services: 2, RequestTypes: 2, Stages: rapid.IntRange(1, 20).Draw(t, "stages"), History: 6, Latencies: 6}
		l := NewLearner(limits)
		for range rapid.IntRange(1, 20).Draw(t, "kinds") {
			observeTimes(l, rapid.IntRange(1, 8).Draw(t, "times"), model.Sender(rapid.IntRange(1, 3).Draw(t, "sender")),
				rapid.SampledFrom([]string{"1", "2", "3", "4"}).Draw(t, "route"), drawVisit(t, 2))
		}
		stages := 0
		for _, r := range l.Profile().Requests {
			stages += len(r.Stages)
			if err := r.check(); err != nil || slices.ContainsFunc(r.Stages, func(s Stage) bool { return s.Share <= 0 || s.Share > 1 }) {
				t.Fatalf("got %+v, %v", r, err)
			}
			if routes := len(l.types[r.Service]); routes > limits.RequestTypes+1 {
				t.Fatalf("%s has %d routes", r.Service, routes)
			}
		}
		if stages != l.stages || stages > limits.Stages || len(l.types) > limits.Services {
			t.Fatalf("%d stages are counted as %d, in %d services", stages, l.stages, len(l.types))
		}
	})
}

func TestAFullGraphKeepsItsBusiestStages(t *testing.T) {
	l := NewLearner(DefaultLimits())
	observeTimes(l, 1, 1, "/", visit("web", 9, fan(0, MaxTypeStages)...))
	observeTimes(l, 10, 1, "/", visit("web", 9, call(0, visit("db", 1))))
	if r := requestNamed(l, "web /"); len(r.Stages) > MaxTypeStages || r.Truncated == 0 || !slices.Contains(r.Services(), "db") {
		t.Errorf("db is not among its %d stages", len(r.Stages))
	}
}

func TestEquallyBusyRoutesDoNotKeepReplacingEachOther(t *testing.T) {
	const rounds = 50
	l := NewLearner(smallLimits())
	for i := range 30 * rounds {
		route := i % 30
		if backwards := i/30%2 == 1; backwards {
			route = 29 - route
		}
		observeTimes(l, 1, 1, fmt.Sprint(route), visit("web", 1))
	}
	for _, r := range l.Profile().Requests {
		if r.Count < rounds-3 {
			t.Errorf("%s has %d traces", r.Name(), r.Count)
		}
	}
}

func TestWhatWasBusyLongAgoGivesWay(t *testing.T) {
	limits := smallLimits()
	limits.RequestTypes = 1
	l := NewLearner(limits)
	observeTimes(l, 1000, 1, "/old", visit("web", 1))
	for range 10 {
		l.Age()
		observeTimes(l, 10, 1, "/new", visit("web", 1))
	}
	if requestNamed(l, "web /new").Count == 0 {
		t.Errorf("got %+v", l.Profile())
	}
}
