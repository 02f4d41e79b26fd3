package vmlp

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model/admission"
)

// agedAt is the share of its SLO after which a waiting request lets no other of its class pass.
const agedAt = 0.25

// reorderQueue is an admission.Queue in order of the reorder ratio, R = V × (time waited / SLO) / Δt₀,
// where V is a request's volatility and Δt₀ its shortest stage. The requests of one
// route stay in arrival order, so only the oldest of each is compared.
type reorderQueue struct {
	plans map[*admission.Request]*plan
	lines []*line
	// heads is scratch space for Heads.
	heads []*admission.Request
}

// line holds the waiting requests of one route, and is never empty.
type line struct {
	requests admission.ArrivalOrder
	// factor is V / Δt₀.
	factor float64
}

func (l *line) ratio(now time.Duration) float64 {
	head := l.requests[0]
	return l.factor * float64(now-head.Arrived()) / float64(max(head.SLO, 1))
}

func (q *reorderQueue) lineOf(r *admission.Request) int {
	return slices.IndexFunc(q.lines, func(l *line) bool { return l.requests[0].Route == r.Route })
}

func (q *reorderQueue) Push(r *admission.Request) {
	at := q.lineOf(r)
	if at < 0 {
		at, q.lines = len(q.lines), append(q.lines, &line{factor: reorderFactor(q.plans[r])})
	}
	q.lines[at].requests.Push(r)
}

func (q *reorderQueue) Remove(r *admission.Request) {
	at := q.lineOf(r)
	q.lines[at].requests.Remove(r)
	if len(q.lines[at].requests) == 0 {
		q.lines = slices.Delete(q.lines, at, at+1)
	}
}

func (q *reorderQueue) Heads() []*admission.Request {
	clear(q.heads)
	q.heads = q.heads[:0]
	for _, l := range q.lines {
		q.heads = append(q.heads, l.requests[0])
	}
	return q.heads
}

// Candidates puts the oldest first once a request has aged or the queue stands. In a lasting
// overload R would serve only the route that it favours, which is often the most costly.
func (q *reorderQueue) Candidates(now time.Duration, standing bool) []*admission.Request {
	aged := func(r *admission.Request) bool { return float64(now-r.Arrived()) >= agedAt*float64(r.SLO) }
	byAge := standing || slices.ContainsFunc(q.Heads(), aged)
	slices.SortStableFunc(q.lines, func(a, b *line) int {
		if byAge {
			return cmp.Compare(a.requests[0].Arrived(), b.requests[0].Arrived())
		}
		return cmp.Compare(b.ratio(now), a.ratio(now))
	})
	heads := q.Heads()
	if at := slices.IndexFunc(heads, aged); at >= 0 {
		return heads[:at+1]
	}
	return heads
}

// reorderFactor returns V / Δt₀. A request of unknown type has no plan, and is given a V of 0.5 and a Δt₀ of 1 ms.
func reorderFactor(r *plan) float64 {
	if r == nil {
		return 0.5 / time.Millisecond.Seconds()
	}
	stages := r.kind.Stages
	shortest := stages[0].Time
	for i := range stages {
		if stages[i].Service != "" {
			shortest = min(shortest, stages[i].Time)
		}
	}
	return max(r.kind.Volatility, 1.0/27) / shortest.Seconds()
}
