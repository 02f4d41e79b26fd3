package gateway

import (
	"fmt"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/route"
	"trimtab/model/schedule"
)

const (
	// stretchFrom is how long a stage must have run for a loan to be worth an agent's while.
	stretchFrom = 200 * time.Millisecond
	maxHealings = 256
)

// obey carries out the scheduler's orders, under the lock.
func (g *Gateway) obey(now time.Duration, orders []schedule.Order) {
	for i := range orders {
		switch o := &orders[i]; {
		case o.Verb == schedule.Start && o.Stage > 0:
		case o.Verb == schedule.Start:
			g.live[o.Request.ID].decide(now, o.Machine, nil)
		case o.Verb == schedule.Shed:
			g.live[o.Request.ID].decide(now, "", shed)
		case o.Verb == schedule.Overflow:
			g.live[o.Request.ID].decide(now, "", overflow)
		default:
			g.healed(o)
		}
	}
	// A timer that rings early costs less than one that is set again for each request.
	if wake := g.scheduler.Wake(); wake < g.wakeAt {
		g.wakeAt = wake
		g.timer.Reset(wake - now)
	}
}

func (c *call) decide(now time.Duration, machine string, why *refusal) {
	if why != nil {
		c.backend.shed.Add(now)
	}
	if c.verdict, c.machine, c.admitted = (verdict{true, why}), machine, now; c.decided != nil {
		close(c.decided)
	}
}

func (g *Gateway) advance() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	g.wakeAt = schedule.Never
	g.obey(now, g.scheduler.Advance(now))
}

// healed notes what became of a late stage's slot. The coordinator passes a stretch on to the agent.
func (g *Gateway) healed(o *schedule.Order) {
	late := fmt.Sprintf("the call to %s (%s) is %s overdue", o.Late.Service, o.Late.Operation, model.Milliseconds(o.Overdue))
	h := route.Healing{Service: o.Late.Service, Node: o.Machine}
	switch {
	case o.Verb != schedule.Lend:
		h.Rule, h.Reason = model.RuleDelaySlot, late+", so a waiting request took its slot"
		g.metrics.slots.WithLabelValues(h.Service).Inc()
	case o.Running < stretchFrom:
		return
	default:
		h.Service, h.Rule, h.Cores = o.Request.Kind.Stages[o.Stage].Service, model.RuleStretch, model.Cores(math.Ceil(float64(o.Cores)*100)/100)
		h.Reason = fmt.Sprintf("offered the %v cores of an empty slot, having run for %s; %s", h.Cores, model.Milliseconds(o.Running), late)
		g.metrics.stretches.WithLabelValues(h.Service).Inc()
		nudge(g.hurry)
	}
	same := func(other route.Healing) bool {
		return other.Rule == h.Rule && other.Service == h.Service && other.Node == h.Node
	}
	if n := &g.news; len(n.healings) < maxHealings && !slices.ContainsFunc(n.healings, same) {
		n.healings = append(n.healings, h)
	}
}
