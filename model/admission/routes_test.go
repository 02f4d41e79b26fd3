package admission

import (
	"fmt"
	"testing"
	"time"
)

func (t routeTable) time(now time.Duration, route string, took time.Duration) {
	t.add(now, &Request{Route: route, SLO: time.Second}, took)
}

func TestEndlessNamesShareARowAndEvictNoBusyRoute(t *testing.T) {
	table := routeTable{}
	for i := range 20 * maxRoutes {
		if i%50 == 0 {
			table.time(0, "GET /users/export", 300*ms)
		}
		if table.time(0, fmt.Sprint("GET /users/name", i), 5*ms); len(table) > maxRoutes {
			t.Fatalf("the table has %d rows", len(table))
		}
	}
	for route, want := range map[string]time.Duration{"GET /users/export": 300 * ms, "GET /users/ann": 5 * ms} {
		if got := table.find(route).cost; got != want {
			t.Errorf("%s costs %v, want %v", route, got, want)
		}
	}
}

func TestARoutesCostIgnoresABusyPeriodAndFollowsALastingChange(t *testing.T) {
	table, now := routeTable{}, time.Duration(0)
	for _, step := range []struct {
		why               string
		lasts, took, want time.Duration
	}{
		{"calm", 70 * time.Second, 10 * ms, 10 * ms},
		{"a few quick refusals", time.Second, ms, 10 * ms},
		{"a busy period", 40 * time.Second, 400 * ms, 10 * ms},
		{"a slower release", 70 * time.Second, 50 * ms, 50 * ms},
		{"a quicker one", 12 * time.Second, 2 * ms, 2 * ms},
	} {
		for end := now + step.lasts; now < end; now += 100 * ms {
			table.time(now, "GET /", step.took)
		}
		if got := table.find("GET /").cost; got != step.want {
			t.Errorf("after %s the cost is %v, want %v", step.why, got, step.want)
		}
	}
}

func TestASlowRouteGetsNoRouteShedAtOnce(t *testing.T) {
	e := &Entry{routes: routeTable{}, classes: make([]class, 1)}
	e.routes.time(0, "GET /api/users", 5*ms)
	for range leastTimings {
		e.routes.time(0, "GET /api/poll", 30*time.Second)
	}
	for _, route := range []string{"GET /api/poll", "GET /api/checkout"} {
		if wait := e.shedAt(&Request{Route: route, SLO: time.Second, stats: e.routes.find(route)}); wait < 400*ms {
			t.Errorf("%s is shed after %v", route, wait)
		}
	}
}
