package gateway

import (
	"slices"
	"time"

	"trimtab/model/route"
	"trimtab/model/schedule"
)

// A request with no answer holds its place for overstaySLOs times its SLO, and its plan for lapseSLOs times and lapseAtLeast.
const (
	overstaySLOs = 2
	lapseSLOs    = 10
	lapseAtLeast = 5 * time.Second
)

// uploadShare is the part of the SLO, as a divisor, that a body may take to arrive if its request is to be timed.
const uploadShare = 4

// timing says whether the time that a request took is evidence of how full its service is.
type timing uint8

const (
	untimed timing = iota
	timed
	// provisional is timed only if learn follows.
	provisional
)

// verdict is the scheduler's word on a new request.
type verdict struct {
	given   bool
	refusal *refusal
}

// admit returns once the call may be sent on. An inner call never waits.
func (c *call) admit() *refusal {
	g := c.g
	g.mu.Lock()
	arrived := g.now()
	c.ticketed = g.getsTickets(c.backend)
	switch {
	case c.backend.pool.Len() == 0:
		g.mu.Unlock()
		return noReplica
	case c.inner:
		c.beginStage(arrived)
		g.mu.Unlock()
		return nil
	}
	g.lastID++
	g.live[g.lastID], g.news.offered = c, g.news.offered+1
	c.ticket = ticket{gateway: g.tickets.gateway, request: g.lastID, issued: g.began.Add(arrived)}
	if c.class == route.Unqueued {
		g.mu.Unlock()
		return nil
	}
	c.request = schedule.Request{
		ID: g.lastID, Entry: c.backend.entry, Class: slices.Index(g.config.Classes.Names, c.class), Kind: c.backend.KindFor(c.r.Method, c.r.URL.Path),
	}
	if g.obey(arrived, g.scheduler.Arrive(arrived, &c.request)); !c.verdict.given {
		c.decided = make(chan struct{})
	}
	g.mu.Unlock()

	if c.decided != nil {
		c.body.readAhead()
		select {
		case <-c.decided:
		case <-c.r.Context().Done():
			return left
		}
	}
	if c.verdict.refusal != nil {
		return c.verdict.refusal
	}
	g.metrics.wait.WithLabelValues(c.backend.name, c.class).Observe((c.admitted - arrived).Seconds())
	if c.request.SLO > 0 {
		c.lapse = time.AfterFunc(overstaySLOs*c.request.SLO, c.overstay)
	}
	if c.request.SLO > 0 && c.body != nil {
		c.uploading = time.AfterFunc(c.request.SLO/uploadShare, func() {
			if c.body.unfinished() {
				c.lendPlace() // it waits for its client, which says nothing of the service
			}
		})
	}
	return nil
}

// lendPlace stops the request counting against the limit, and reports whether it still has no answer.
func (c *call) lendPlace() bool {
	g := c.g
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	g.obey(now, g.scheduler.Overstay(now, &c.request))
	return !c.settled
}

func (c *call) overstay() {
	if c.lendPlace() {
		time.AfterFunc(max(lapseSLOs*c.request.SLO, lapseAtLeast), func() { c.settle(timed) })
	}
}

// beginStage finds an inner call's stage in its request's plan, and tells the scheduler that it has begun.
func (c *call) beginStage(now time.Duration) {
	g, plan := c.g, "none"
	if c.root != nil && !c.root.settled {
		fits := func(operation string) bool { _, ok := route.Fits(operation, c.r.Method, c.r.URL.Path); return ok }
		if stage, expected := c.root.request.Expects(c.ticket.stage, c.backend.name, fits); expected {
			c.ticket.stage, c.planned, plan = stage, true, "followed"
			orders := g.scheduler.Ready(now, &c.root.request, stage)
			c.machine = orders[len(orders)-1].Machine
			g.obey(now, orders)
		}
	}
	g.metrics.inner.WithLabelValues(c.backend.name, plan).Inc()
}

// settle tells the scheduler that the service has answered, or that it will not. A stream
// goes on after that and holds no place, so neither does a client that reads slowly.
func (c *call) settle(t timing) {
	g := c.g
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.settled {
		return
	}
	c.settled = true
	switch now := g.now(); {
	case c.planned:
		g.obey(now, g.scheduler.Return(now, &c.root.request, c.ticket.stage))
	case c.request.Entry == nil:
	case t == untimed || !c.body.sentBy(g.began.Add(c.admitted+c.request.SLO/uploadShare)):
		g.obey(now, g.scheduler.Leave(now, &c.request))
	case t == provisional:
		g.obey(now, g.scheduler.Release(now, &c.request))
	default:
		g.obey(now, g.scheduler.Finish(now, &c.request))
	}
}

// learn counts the time of a request that was settled as provisional.
func (c *call) learn() {
	g := c.g
	g.mu.Lock()
	defer g.mu.Unlock()
	if now := g.now(); c.request.Entry != nil {
		g.obey(now, g.scheduler.Learn(now, &c.request))
	}
}

// close frees all that the call still holds.
func (c *call) close() {
	g := c.g
	for _, timer := range [...]*time.Timer{c.lapse, c.uploading, c.streaming} {
		if timer != nil {
			timer.Stop()
		}
	}
	c.settle(untimed)
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.replica != nil {
		c.replica.Done(g.now(), c.health)
	}
	if g.openBy[c.client]--; g.openBy[c.client] <= 0 {
		delete(g.openBy, c.client)
	}
	if !c.inner {
		delete(g.live, c.ticket.request)
		g.metrics.requests.WithLabelValues(c.backend.name, c.class, c.outcome).Inc()
	}
}

func (c *call) refuse(why *refusal) {
	c.outcome = why.code
	c.closeIfUnread()
	why.answer(c.w)
}
