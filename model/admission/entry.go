package admission

import (
	"cmp"
	"time"

	"trimtab/model"
)

// Entry is a service at which requests enter the application. It has a queue for each class, and one concurrency limit.
type Entry struct {
	// SLO may change between calls. While it is unknown nothing waits.
	SLO model.Optional[model.SLO]
	// Replicas is how many the service has. It may change between calls.
	Replicas int

	turns      *RoundRobin
	classes    []class
	limiter    concurrencyLimiter
	routes     routeTable
	shortFirst shortFirst
	// parked holds the requests that would have been refused if the limit were not still a probe. They count as waiting.
	parked ArrivalOrder
	// inFlight counts the admitted requests, and exempt those of them that do not count against the limit.
	inFlight, exempt, waiting int
	// admissions is the sum of the admission times of the requests that count against the limit.
	admissions time.Duration
	// busy is the integral of inFlight over time, in seconds, up to busyAt.
	busy   float64
	busyAt time.Duration
	// usualCost is a moving average of Request.Cost.
	usualCost float64
	// retry is when the entry is next served. It is Never while only the end of a request can make room.
	retry time.Duration
}

type class struct {
	queue   Queue
	waiting int
	// shed is the share of about the last 32 requests that were shed.
	shed float64
	// Until shortsUntil the class counts as having short requests.
	shortsUntil time.Duration
}

// standing reports whether the class has a standing queue, which is one that does not drain between bursts.
func (c *class) standing() bool { return c.shed > 0.25 }

// Load is the state of an Entry at one instant.
type Load struct {
	InFlight int `json:"in_hand"`
	// Limit is unknown while the service has room to spare.
	Limit model.Optional[float64] `json:"limit"`
	// Base is the service's typical latency when it is not loaded, or zero if that is not known yet.
	Base time.Duration `json:"base_ns"`
	// Waiting counts the requests of each class.
	Waiting []int `json:"waiting"`
}

// Load returns the entry's present state.
func (e *Entry) Load() Load {
	load := Load{InFlight: e.inFlight, Limit: e.limiter.limit, Base: time.Duration(e.limiter.base)}
	for i := range e.classes {
		load.Waiting = append(load.Waiting, e.classes[i].waiting)
	}
	for _, r := range e.parked {
		load.Waiting[r.queue]++
	}
	for _, r := range e.shortFirst.deferred {
		load.Waiting[r.queue]++
	}
	return load
}

// Open counts the requests that wait or are in flight.
func (e *Entry) Open() int { return len(e.shortFirst.deferred) + e.waiting + e.inFlight }

// counted returns how many requests count against the limit.
func (e *Entry) counted() int { return e.inFlight - e.exempt }

func (e *Entry) addInFlight(now time.Duration, change int) {
	e.busy, e.busyAt = e.busy+float64(e.inFlight)*(now-e.busyAt).Seconds(), now
	e.inFlight += change
}

func (e *Entry) exemptRequest(r *Request) {
	e.uncount(r)
	r.exempt, e.exempt = true, e.exempt+1
}

// uncount stops counting a request in flight against any limit.
func (e *Entry) uncount(r *Request) {
	if e.admissions -= r.admitted; r.long {
		e.shortFirst.inFlight--
	}
}

// meanAge is the mean time in flight of the requests that count. The sums may overflow, and their difference is still right.
func (e *Entry) meanAge(now time.Duration) time.Duration {
	counted := time.Duration(e.counted())
	return (now*counted - e.admissions) / max(counted, 1)
}

// concurrency returns how many requests r has shared the service with: the number in flight at its
// admission, or the mean since if that is more. The first delays it in a service that takes
// requests in turn, and the second in one that works on all at once.
func (e *Entry) concurrency(now time.Duration, r *Request) float64 {
	e.addInFlight(now, 0)
	return max(r.ahead, (e.busy-r.busy)/max(now-r.admitted, time.Microsecond).Seconds())
}

func (e *Entry) push(r *Request) {
	c := &e.classes[r.queue]
	c.queue.Push(r)
	c.waiting, e.waiting = c.waiting+1, e.waiting+1
}

func (e *Entry) park(r *Request) {
	e.parked.Push(r)
	r.parked, e.waiting = true, e.waiting+1
}

func (e *Entry) remove(r *Request) {
	e.waiting--
	if c := &e.classes[r.queue]; r.parked {
		e.parked.Remove(r)
		r.parked = false
	} else {
		c.queue.Remove(r)
		c.waiting--
	}
}

// probeEnds returns when the first parked request will have waited as long as a probe may keep it.
func (e *Entry) probeEnds() time.Duration {
	if len(e.parked) == 0 {
		return Never
	}
	return e.parked[0].arrived + max(probeSLOs*e.parked[0].SLO, probeAtLeast)
}

// shedAt returns when a waiting request can no longer meet its SLO. In a standing queue every request
// would be admitted at that moment and half would then miss, so there it is three deviations earlier.
// Any request may wait a tenth of its SLO, and an SLO under 4 times the base latency counts as that much.
func (e *Entry) shedAt(r *Request) time.Duration {
	var needs time.Duration
	// A route that never meets the SLO, such as an export, would be shed at every wait. It may wait for the whole SLO instead.
	if l := r.stats; l != nil && l.cost <= r.SLO {
		needs = l.mean
		if e.classes[r.queue].standing() {
			needs += 3 * l.deviation
		}
	}
	objective := max(r.SLO, time.Duration(2*loadedFactor*e.limiter.base))
	return r.arrived + max(objective-needs, objective/10)
}

// expired returns a request of the class that is due to be shed, or nil.
func (e *Entry) expired(now time.Duration, c *class) *Request {
	for _, r := range c.queue.Heads() {
		if e.shedAt(r) <= now {
			return r
		}
	}
	return nil
}

// turnsFor returns how many turns a request uses, and adds its cost to usualCost.
func (e *Entry) turnsFor(r *Request) float64 {
	if r.Cost == 0 {
		return 1
	}
	cost := float64(r.Cost)
	e.usualCost = cmp.Or(e.usualCost, cost)
	e.usualCost += (cost - e.usualCost) / 256
	return min(max(cost/e.usualCost, 0.01), 100)
}
