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
	return nil
}

func (c *call) overstay() {
	g := c.g
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	if g.obey(now, g.scheduler.Overstay(now, &c.request)); !c.settled {
		time.AfterFunc(max(lapseSLOs*c.request.SLO, lapseAtLeast), func() { c.settle(true) })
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
func (c *call) settle(timed bool) {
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
	case timed && c.body.sentBy(g.began.Add(c.admitted+c.request.SLO/4)):
		g.obey(now, g.scheduler.Finish(now, &c.request))
	default:
		g.obey(now, g.scheduler.Leave(now, &c.request))
	}
}

// close frees all that the call still holds.
func (c *call) close() {
	g := c.g
	if c.lapse != nil {
		c.lapse.Stop()
	}
	c.settle(false)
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
	why.answer(c.w)
}
