package schedule

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
)

// standingAt is the share of a class's latest requests that were shed, from which it is taken to have a standing queue.
const standingAt = 0.25

// Entry is a service at which requests enter. It has a queue for each class.
type Entry struct {
	// SLO may change between calls. While it is unknown nothing waits.
	SLO model.Optional[model.SLO]

	turns   *Turns
	classes []class
	window  window
	// parked are the requests that would have been shed but for a probe. They count as waiting, and go last.
	parked []*Request
	// inHand counts the requests that were let in, and lent those of them whose place another may have.
	inHand, lent, waiting int
	// admissions is the sum of the times at which those that count against the limit were let in.
	admissions time.Duration
	// busy is the integral of inHand, in seconds, up to busyAt.
	busy   float64
	busyAt time.Duration
	// took holds the time that each route spends in the service.
	took map[string]*estimate
	// steered holds the services whose calls have been seen, and so can be seen to be late.
	steered   map[string]bool
	usualCost float64
	// retry is when to try again a request that the timelines had no room for.
	retry time.Duration
}

// class holds a line for each route that waits. Only their heads need comparing.
type class struct {
	lines   []*line
	waiting int
	// shed is a moving share.
	shed float64
}

type line struct {
	route    string
	urgency  float64
	requests []*Request
}

// ratio is R.
func (l *line) ratio(now time.Duration) float64 {
	head := l.requests[0]
	return l.urgency * float64(now-head.arrived) / float64(max(head.SLO, 1))
}

// estimate is a smoothed time and its mean deviation.
type estimate struct{ mean, deviation time.Duration }

func (e *estimate) add(took time.Duration) {
	e.deviation += ((took - e.mean).Abs() - e.deviation) / 16
	e.mean += (took - e.mean) / 16
}

// Load is an Entry at one instant.
type Load struct {
	InHand int `json:"in_hand"`
	// Limit is unknown while the service has room to spare.
	Limit model.Optional[float64] `json:"limit"`
	// Base is the service's typical latency with no crowding, or zero.
	Base time.Duration `json:"base_ns"`
	// Waiting is by class.
	Waiting []int `json:"waiting"`
}

// Load returns the entry's present state.
func (e *Entry) Load() Load {
	load := Load{InHand: e.inHand, Limit: e.window.limit, Base: time.Duration(e.window.base)}
	for i := range e.classes {
		load.Waiting = append(load.Waiting, e.classes[i].waiting)
	}
	for _, r := range e.parked {
		load.Waiting[r.queue]++
	}
	return load
}

func (e *Entry) count(now time.Duration, change int) {
	e.busy, e.busyAt = e.busy+float64(e.inHand)*(now-e.busyAt).Seconds(), now
	e.inHand += change
}

// lend stops counting a request against the limit.
func (e *Entry) lend(r *Request) {
	r.lent, e.lent, e.admissions = true, e.lent+1, e.admissions-r.admitted
}

// meanAge is that of the requests that count. The sums may wrap, and their difference is still right.
func (e *Entry) meanAge(now time.Duration) time.Duration {
	counted := time.Duration(e.inHand - e.lent)
	return (now*counted - e.admissions) / max(counted, 1)
}

// company is how many requests one has shared the service with. Those ahead of it
// delay it if the service takes them in turn, and those that came later if it takes all at once.
func (e *Entry) company(now time.Duration, r *Request) float64 {
	e.count(now, 0)
	return max(r.ahead, (e.busy-r.busy)/max(now-r.admitted, time.Microsecond).Seconds())
}

func (e *Entry) push(r *Request) {
	c := &e.classes[r.queue]
	at := slices.IndexFunc(c.lines, func(l *line) bool { return l.route == r.line })
	if at < 0 {
		at, c.lines = len(c.lines), append(c.lines, &line{route: r.line, urgency: r.Kind.urgency()})
	}
	c.lines[at].requests = append(c.lines[at].requests, r)
	c.waiting, e.waiting = c.waiting+1, e.waiting+1
}

func (e *Entry) park(r *Request) {
	e.remove(r)
	r.parked, e.parked, e.waiting = true, append(e.parked, r), e.waiting+1
}

// probeEnds is when the first parked request has waited as long as a probe may make it.
func (e *Entry) probeEnds() time.Duration {
	if len(e.parked) == 0 {
		return Never
	}
	return e.parked[0].arrived + max(probeSLOs*e.parked[0].SLO, probeAtLeast)
}

func (e *Entry) remove(r *Request) {
	if r.parked {
		at := slices.Index(e.parked, r)
		r.parked, e.parked, e.waiting = false, slices.Delete(e.parked, at, at+1), e.waiting-1
		return
	}
	c := &e.classes[r.queue]
	at := slices.IndexFunc(c.lines, func(l *line) bool { return l.route == r.line })
	switch l := c.lines[at]; {
	case len(l.requests) == 1:
		c.lines = slices.Delete(c.lines, at, at+1)
	case l.requests[0] == r:
		l.requests[0], l.requests = nil, l.requests[1:]
	default:
		i := slices.Index(l.requests, r)
		l.requests = slices.Delete(l.requests, i, i+1)
	}
	c.waiting, e.waiting = c.waiting-1, e.waiting-1
}

// sort puts the lines in order of R, until one has aged or the queue stands. From then on the
// oldest goes first: R would serve only the type that it favours, which is often the dearest.
func (c *class) sort(now time.Duration) {
	byAge := c.shed > standingAt || slices.ContainsFunc(c.lines, func(l *line) bool { return l.requests[0].aged(now) })
	slices.SortStableFunc(c.lines, func(a, b *line) int {
		if byAge {
			return cmp.Compare(a.requests[0].arrived, b.requests[0].arrived)
		}
		return cmp.Compare(b.ratio(now), a.ratio(now))
	})
}

func (r *Request) aged(now time.Duration) bool {
	return float64(now-r.arrived) >= agedAt*float64(r.SLO)
}

// lastChance is when a waiting request can no longer meet its SLO. In a standing queue
// every request would be let in at that moment and half would then miss, so there it is earlier.
func (e *Entry) lastChance(r *Request) time.Duration {
	var needs time.Duration
	if took := e.took[r.route()]; took != nil {
		if needs = took.mean; e.classes[r.queue].shed > standingAt {
			needs += 3 * took.deviation
		}
	}
	objective := max(r.SLO, time.Duration(2*crowding*e.window.base))
	return r.arrived + max(objective-needs, objective/10)
}

// turnsFor is a request's cost against that of the entry's usual one.
func (e *Entry) turnsFor(k *Kind) float64 {
	if k == nil {
		return 1
	}
	cost := float64(max(k.Cost(), shortestStage))
	e.usualCost = cmp.Or(e.usualCost, cost)
	e.usualCost += (cost - e.usualCost) / 256
	return min(max(cost/e.usualCost, 0.01), 100)
}
