package admission

import (
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// maxRoutes bounds the routes of one entry.
	maxRoutes = 1024
	// A route is judged by its own timings once it has leastTimings of them.
	leastTimings = 5
	// A route's cost comes from costTimings answers. After the first ones, each is the answer
	// that met the fewest other requests in costEvery, so that no one busy period supplies them all.
	costTimings, costEvery = 32, 2 * time.Second
)

// routeTable holds what an entry's answers have shown of each route. Routes that are seldom
// seen share the timings of their parent, so /users/ann and /users/bob need no row of their own.
type routeTable map[string]*routeStats

// routeStats describes the time from the admission of a route's requests to their answer.
type routeStats struct {
	// mean and deviation are moving averages, and so include the present load.
	mean, deviation time.Duration
	// cost is the time that a request takes when nothing delays it, or zero if that is not known yet. It is
	// a low quantile of timings, since at a busy service the mean of every route is mostly the same wait.
	cost time.Duration

	timings [costTimings]time.Duration
	// timed counts the places of timings that were ever begun. The last began at timedAt, and its request had ahead in flight.
	timed   int
	timedAt time.Duration
	ahead   float64
	// uses counts answers, and is halved whenever the table is full.
	uses int
}

// parentOf returns "GET /users/*" for "GET /users/ann", and the empty name for that.
func parentOf(route string) string {
	slash := strings.LastIndexByte(route, '/')
	if slash < 0 || route[slash+1:] == "*" {
		return ""
	}
	return route[:slash] + "/*"
}

// find returns the best estimate that there is for a route, which may be nil.
func (t routeTable) find(route string) *routeStats {
	for ; ; route = parentOf(route) {
		if s := t[route]; route == "" || s != nil && s.cost > 0 {
			return s
		}
	}
}

func (t routeTable) add(now time.Duration, r *Request, took time.Duration) {
	for route := r.Route; ; route = parentOf(route) {
		s := t[route]
		if s == nil {
			t.makeRoom()
			s = &routeStats{mean: min(took, r.SLO/2)} // a route's first request often meets cold caches
			t[route] = s
		}
		if s.add(now, took, r.ahead); route == "" || s.cost > 0 {
			return
		}
		// Other routes inherit the parent's timings, so one long poll must not pass for their usual latency.
		took = min(took, 2*r.SLO)
	}
}

// makeRoom drops the least used routes of a full table, at least a quarter of them.
func (t routeTable) makeRoom() {
	if len(t) < maxRoutes {
		return
	}
	for len(t) > maxRoutes*3/4 {
		maps.DeleteFunc(t, func(_ string, s *routeStats) bool {
			s.uses /= 2
			return s.uses == 0
		})
	}
}

func (s *routeStats) add(now, took time.Duration, ahead float64) {
	s.uses++
	s.deviation += ((took - s.mean).Abs() - s.deviation) / 16
	s.mean += (took - s.mean) / 16
	if s.timed < costTimings || now-s.timedAt >= costEvery {
		s.timed, s.timedAt = s.timed+1, now
	} else if ahead >= s.ahead {
		return
	}
	s.timings[(s.timed-1)%costTimings], s.ahead = took, ahead
	if n := min(s.timed, costTimings); n >= leastTimings {
		sorted := s.timings
		slices.Sort(sorted[:n])
		s.cost = sorted[n/8]
	}
}
