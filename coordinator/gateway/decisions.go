package gateway

import (
	"time"

	"trimtab/model/admission"
)

// refusals maps each verdict to its answer, which is nil for admission.Admit.
var refusals = [...]*refusal{admission.Shed: shed, admission.Overflow: overflow}

// apply wakes the calls that have been admitted or refused, and sets the timer for the next decisions. It is called under the lock.
func (g *Gateway) apply(now time.Duration, decisions []admission.Decision) {
	g.planner.applyOrders()
	for _, d := range decisions {
		c := g.live[d.Request.ID]
		c.decided, c.refusal, c.admitted = true, refusals[d.Verdict], now
		if c.refusal != nil {
			c.backend.shed.Add(now)
		}
		if c.wake != nil {
			close(c.wake)
		}
	}
	// A timer that fires early costs less than one that is set again for each request.
	if wake := g.planner.Wake(); wake < g.wakeAt {
		g.wakeAt = wake
		g.timer.Reset(wake - now)
	}
}

func (g *Gateway) advance() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	g.wakeAt = admission.Never
	g.apply(now, g.planner.Advance(now))
}
