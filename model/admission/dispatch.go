package admission

import (
	"slices"
	"time"
)

// retryEvery is the share of its SLO after which a request that the planner held back is tried again.
const retryEvery = 0.02

// dispatch sheds and serves at each entry where requests wait.
func (c *Controller) dispatch(now time.Duration) {
	for range len(c.backlogged) {
		e := c.backlogged[0]
		copy(c.backlogged, c.backlogged[1:])
		c.backlogged[len(c.backlogged)-1] = e
		if !c.config.QueueOnly {
			c.shed(now, e)
		}
		if e.retry <= now {
			c.serve(now, e)
		}
	}
}

// shed refuses the requests that can no longer meet their SLO. During a probe it parks them instead.
func (c *Controller) shed(now time.Duration, e *Entry) {
	l := &e.limiter
	if l.probe != nil && e.probeEnds() <= now {
		l.endProbe()
	}
	if !l.limit.Known() {
		c.serve(now, e) // the limit has just been lifted
	}
	refuse := func(r *Request) {
		l.lastBehind = now
		c.dequeue(r)
		c.refuse(now, r, Shed)
	}
	for l.probe == nil && len(e.parked) > 0 {
		refuse(e.parked[0])
	}
	for i := range e.classes {
		class := &e.classes[i]
		for r := e.expired(now, class); r != nil; r = e.expired(now, class) {
			if l.probe != nil {
				e.remove(r)
				e.park(r)
			} else {
				refuse(r)
			}
			class.shed += (1 - class.shed) / 32
		}
	}
}

// serve admits requests for as long as there is room. Parked requests go last.
func (c *Controller) serve(now time.Duration, e *Entry) {
	for e.retry = Never; e.waiting > 0; {
		switch {
		case e.limiter.full(e.counted()):
			e.limiter.lastHeld = now
			return
		case e.waiting == len(e.parked):
			r := e.parked[0]
			c.planner.Reserve(now, r, true)
			c.dequeue(r)
			c.admit(now, r)
		case c.admitNext(now, e) == nil:
			return
		}
	}
}

// AdmitBeside admits the next request that waits at the entry of r, which is in flight. It returns
// nil if none waits or there is no room. With replace, the new request takes the place of r
// under the limit, as if r had been exempted. The next call of Advance returns the Decision.
func (c *Controller) AdmitBeside(now time.Duration, r *Request, replace bool) *Request {
	e, counted := r.Entry, r.Entry.counted()
	if replace = replace && !r.exempt; replace {
		counted--
	}
	if e.waiting == len(e.parked) || e.limiter.full(counted) {
		return nil
	}
	next := c.admitNext(now, e)
	if next != nil && replace {
		e.exemptRequest(r)
	}
	return next
}

// admitNext admits a request of the class whose turn it is, or returns nil if the planner holds them all
// back. The turn does not pass to another class, whose small requests could starve this one's large ones.
func (c *Controller) admitNext(now time.Duration, e *Entry) *Request {
	turn, _ := e.turns.Next(func(class int) bool { return e.classes[class].waiting > 0 })
	class := &e.classes[turn]
	// A plan is only a prediction. It may not hold back an entry's only request, nor any until latency has shown the service to be full.
	force := e.inFlight == 0 || !c.config.QueueOnly && !e.limiter.limit.Known()
	for _, r := range class.queue.Candidates(now, class.standing()) {
		if c.planner.Reserve(now, r, force) {
			e.turns.Charge(turn, e.turnsFor(r))
			class.shed -= class.shed / 32
			c.dequeue(r)
			c.admit(now, r)
			return r
		}
		e.retry, e.limiter.lastHeld = min(e.retry, now+1+time.Duration(retryEvery*float64(r.SLO))), now
	}
	return nil
}

func (c *Controller) dequeue(r *Request) {
	r.Entry.remove(r)
	if r.Entry.waiting == 0 {
		at := slices.Index(c.backlogged, r.Entry)
		c.backlogged = slices.Delete(c.backlogged, at, at+1)
	}
}

func (c *Controller) admit(now time.Duration, r *Request) {
	e := r.Entry
	e.addInFlight(now, 1)
	e.admissions += now
	r.state, r.admitted, r.ahead, r.busy = admitted, now, float64(e.inFlight), e.busy
	if r.level = e.shortFirst.inFlight / max(e.Replicas, 1); r.long {
		e.shortFirst.inFlight++
	}
	c.decisions = append(c.decisions, Decision{Admit, r})
	c.planner.Admitted(now, r)
}

func (c *Controller) refuse(now time.Duration, r *Request, why Verdict) {
	r.state = over
	c.decisions = append(c.decisions, Decision{why, r})
	c.planner.Ended(now, r)
}
