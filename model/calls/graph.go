package calls

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// Edge is one arrow of the service map: the calls from one service to one callee, within the Window.
type Edge struct {
	Caller string `json:"caller"`
	// Callee is a service. If External is set it is an address and port, or empty for the least busy callees together.
	Callee   string `json:"callee"`
	External bool   `json:"external"`
	// Rate is in calls a second, and includes refused connections and an estimate of the calls that were not timed.
	Rate float64 `json:"rate"`
	// The latencies count a call that still waits at its age. They are unknown if no call was timed.
	P50 model.Optional[float64] `json:"p50_ms"`
	P99 model.Optional[float64] `json:"p99_ms"`
	// ErrorRate is the share of the calls that failed or were refused. It is unknown if none could be followed.
	ErrorRate model.Optional[float64] `json:"error_rate"`
	// Unanswered counts the calls that have now waited for half a second or longer.
	Unanswered int `json:"unanswered"`
	// WaitShare is the part of the caller's latency that lately went on these calls. It is unknown if no request of the caller's was timed.
	WaitShare model.Optional[float64] `json:"wait_share"`
}

// Graph returns the service map, by caller and then by callee.
func (t *Tracker) Graph(now time.Time) []Edge {
	graph := []Edge{}
	for _, service := range slices.Sorted(maps.Keys(t.callers)) {
		v, waits := t.view(now, t.callers[service], Window), t.edges(now, service)
		for _, to := range v.callees() {
			calls := v.calls[to]
			e := Edge{
				Caller: service, Callee: to.String(), External: to.service == "",
				Rate: float64(calls.begun()) / v.span.Seconds(), Unanswered: calls.unanswered.Count(),
			}
			if timed := calls.durations(); len(timed) > 0 {
				e.P50, e.P99 = milliseconds(quantile(timed, 0.5)), milliseconds(quantile(timed, 0.99))
			}
			if followed := calls.begun() - calls.untimed; followed > 0 {
				e.ErrorRate = model.Some(float64(calls.errors()) / float64(followed))
			}
			if at := slices.IndexFunc(waits, func(e edge) bool { return e.to == to }); at >= 0 && e.P50.Known() {
				e.WaitShare = model.Some(min(waits[at].share(), 1))
			}
			graph = append(graph, e)
		}
	}
	return graph
}

func milliseconds(d time.Duration) model.Optional[float64] {
	return model.Some(float64(d) / float64(time.Millisecond))
}

// Pair is two services and the number of calls from one to the other. A call counts half after an hour.
type Pair struct {
	Caller, Callee string
	Calls          float64
}

// Pairs returns the services that have called each other in the last day, by caller and then by callee.
func (t *Tracker) Pairs() (pairs []Pair) {
	for _, service := range slices.Sorted(maps.Keys(t.callers)) {
		histories := t.callers[service].histories
		for _, to := range slices.SortedFunc(maps.Keys(histories), compareCallees) {
			if to.service != "" && to.service != service {
				pairs = append(pairs, Pair{service, to.service, histories[to].calls})
			}
		}
	}
	return pairs
}
