package admission

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// This file keeps long requests from delaying short ones at a service that is busy, but not overloaded.
//
// Ordering a queue cannot do that, since the wait is inside the replicas: in the backlog of their workers, or
// on their cores. So short requests go straight in, and long ones are deferred while the replicas have
// as many as the short ones can bear. A request is deferred for at most half of its slack.

const (
	// longFactor is how many times the cost of a typical request a long one has, at least.
	longFactor = 4
	// mixOver is the number of requests over which their costs are averaged.
	mixOver = 1024
	// A delay of under 1/negligible of a long request's cost is no reason to defer one.
	negligible = 32
	// However loose its SLO, a request is deferred for at most mostDeferred times its route's latency.
	mostDeferred = 16
	// Over the time for which a request may be deferred, each replica gets extraPlaces more for long ones.
	extraPlaces = 4
	// longWeight is how many requests a long one counts as in the choice of a replica. Its true cost
	// would do no better, and would send that many short ones to a replica that has stalled.
	longWeight = 4
	// Long requests give way to the short ones of a class for shortsLast after the latest of those.
	shortsLast = 10 * time.Second
)

// shortFirst is the state of one entry.
type shortFirst struct {
	mix costMix
	// short and long find how many long requests a replica can have before requests of each length slow down.
	short, long kneeFinder
	// inFlight counts the long requests that are admitted and not exempt.
	inFlight int
	// deferred is in order of Request.deferredUntil.
	deferred ArrivalOrder
}

// costMix holds moving averages of the requests' costs in nanoseconds, of their logs and of their squares.
type costMix struct{ n, logs, costs, squares float64 }

func (m *costMix) add(cost float64) {
	m.n = min(m.n+1, mixOver)
	m.logs += (math.Log(cost) - m.logs) / m.n
	m.costs += (cost - m.costs) / m.n
	m.squares += (cost*cost - m.squares) / m.n
}

// heavy is the mean cost weighted by cost: that of the request on which a busy worker is found.
func (m *costMix) heavy() float64 { return m.squares / m.costs }

// isLong is false of a request that is long only beside the shortest, since it must not wait for far longer ones.
func (m *costMix) isLong(cost float64) bool {
	return cost >= m.heavy()/longFactor && cost >= longFactor*math.Exp(m.logs)
}

// classify finds whether a new request is long. One that always misses its SLO, such as a long poll, is neither long nor short.
func (e *Entry) classify(now time.Duration, r *Request) {
	if r.stats == nil || r.stats.cost == 0 || r.stats.cost > r.SLO {
		return
	}
	r.usual = r.stats.cost
	e.shortFirst.mix.add(float64(r.usual))
	if r.long = e.shortFirst.mix.isLong(float64(r.usual)); !r.long {
		e.classes[r.queue].shortsUntil = now + shortsLast
	}
}

// learn takes the time that a request took from its admission.
func (s *shortFirst) learn(now time.Duration, r *Request, took float64) {
	if r.usual == 0 {
		return
	}
	finder, pad := &s.short, s.mix.heavy()/negligible
	if r.long {
		finder = &s.long
	}
	finder.add(now, r.level, (took+pad)/(float64(r.usual)+pad))
}

// tryDefer reports whether it has deferred a new request. A request never gives way to a lower class.
func (c *Controller) tryDefer(now time.Duration, r *Request) bool {
	e, s := r.Entry, &r.Entry.shortFirst
	if !r.long || len(s.deferred) >= c.config.MaxWaiting ||
		!slices.ContainsFunc(e.classes[:r.queue+1], func(c class) bool { return now < c.shortsUntil }) {
		return false
	}
	slack := r.SLO - r.stats.mean - 3*r.stats.deviation
	if r.deferredUntil = now + min(slack/2, mostDeferred*r.stats.mean); slack <= 0 || len(s.deferred) == 0 && e.dueAt(r) <= now {
		return false
	}
	if len(s.deferred) == 0 {
		c.deferring = append(c.deferring, e)
	}
	at, _ := slices.BinarySearchFunc(s.deferred, r.deferredUntil+1, func(r *Request, t time.Duration) int { return cmp.Compare(r.deferredUntil, t) })
	s.deferred, r.state = slices.Insert(s.deferred, at, r), deferred
	return true
}

// dueAt returns when a long request may go on, unless another ends first. Below the short requests' knee it
// goes at once. That may leave workers idle, so more places open as it waits, but none past the long
// requests' own knee, where they would only slow each other. In an overload the classes' queues decide alone.
func (e *Entry) dueAt(r *Request) time.Duration {
	s, replicas := &e.shortFirst, max(e.Replicas, 1)
	knee, known := s.short.knee.Get()
	switch lacking, extra := s.inFlight+1-replicas*knee, replicas*extraPlaces; {
	case !known || e.limiter.limit.Known():
		return r.arrived
	case lacking >= extra || s.inFlight >= replicas*s.long.knee.Or(levels):
		return r.deferredUntil
	default:
		return r.arrived + (r.deferredUntil-r.arrived)/time.Duration(extra)*time.Duration(max(lacking, 0))
	}
}

// resume passes on the deferred requests that are due.
func (c *Controller) resume(now time.Duration) {
	for i := len(c.deferring) - 1; i >= 0; i-- {
		e := c.deferring[i]
		for s := &e.shortFirst; len(s.deferred) > 0 && e.dueAt(s.deferred[0]) <= now; {
			r := s.deferred[0]
			c.undefer(r)
			c.enqueue(now, r)
		}
	}
}

func (c *Controller) undefer(r *Request) {
	s := &r.Entry.shortFirst
	if s.deferred.Remove(r); len(s.deferred) == 0 {
		at := slices.Index(c.deferring, r.Entry)
		c.deferring = slices.Delete(c.deferring, at, at+1)
	}
}
