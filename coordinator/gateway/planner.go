package gateway

import (
	"fmt"
	"maps"
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

const (
	// lateAt is the share of its request's SLO by which a stage must be overdue to be late.
	lateAt = 0.5
	// stretchFrom is how long a stage must have run to be offered more CPU. A shorter one would end before its agent acts.
	stretchFrom = 200 * time.Millisecond
)

// planner is what --gateway-with adds to admission. All its methods are called under the gateway's lock.
type planner interface {
	// Wake and Advance include those of the admission controller.
	Wake() time.Duration
	Advance(now time.Duration) []admission.Decision
	PauseHealing(until time.Duration)
	// setCluster follows each change of the directory.
	setCluster(now time.Duration, cluster vmlp.Cluster)
	// track gives the type of a new request, before it arrives at the admission controller.
	track(c *call, kind *vmlp.Kind)
	// beginStage reports whether an inner call is a stage in its request's plan. If it is, endStage follows.
	beginStage(now time.Duration, c *call) bool
	endStage(now time.Duration, c *call)
	// applyOrders follows each call to the planner or to the admission controller.
	applyOrders()
}

// newAdmission returns the gateway's admission controller, and the planner that its Config asks for.
func newAdmission(g *Gateway) (*admission.Controller, planner) {
	config := admission.Config{
		Weights: g.config.Classes.Weights, Discipline: g.config.Discipline, MaxWaiting: g.config.MaxWaiting, ShortFirst: g.config.Order != ByArrival,
	}
	off := vmlp.Off(g.config.With, g.config.Without)
	if len(off) == len(vmlp.Mechanisms()) {
		controller := admission.New(config)
		return controller, noPlanner{controller}
	}
	p := vmlp.New(vmlp.Config{Admission: config, Grace: lateAt, Off: off})
	return p.Admission, &vmlpPlanner{p, g, map[*backend]vmlp.Steered{}}
}

// noPlanner is the default: admission alone.
type noPlanner struct{ *admission.Controller }

func (noPlanner) PauseHealing(time.Duration)             {}
func (noPlanner) setCluster(time.Duration, vmlp.Cluster) {}
func (noPlanner) track(*call, *vmlp.Kind)                {}
func (noPlanner) beginStage(time.Duration, *call) bool   { return false }
func (noPlanner) endStage(time.Duration, *call)          {}
func (noPlanner) applyOrders()                           {}

// vmlpPlanner connects package vmlp to the gateway's calls, metrics and report.
type vmlpPlanner struct {
	*vmlp.Planner
	g       *Gateway
	steered map[*backend]vmlp.Steered
}

func (p *vmlpPlanner) setCluster(now time.Duration, cluster vmlp.Cluster) {
	maps.DeleteFunc(p.steered, func(b *backend, _ vmlp.Steered) bool { return p.g.directory.backends[b.name] != b })
	p.SetCluster(now, cluster)
}

func (p *vmlpPlanner) track(c *call, kind *vmlp.Kind) {
	if p.steered[c.backend] == nil {
		p.steered[c.backend] = vmlp.Steered{}
	}
	p.Track(&c.request, kind, p.steered[c.backend])
}

func (p *vmlpPlanner) beginStage(now time.Duration, c *call) bool {
	fits := func(operation string) bool { _, ok := route.Match(operation, c.r.Method, c.r.URL.Path); return ok }
	stage, expected := p.Expects(&c.root.request, c.ticket.stage, c.backend.name, fits)
	if !expected {
		return false
	}
	p.Ready(now, &c.root.request, stage)
	orders := p.Orders() // no stage is held, so its Start is the only order
	c.ticket.stage, c.machine = stage, orders[len(orders)-1].Machine
	p.g.apply(now, nil)
	return true
}

func (p *vmlpPlanner) endStage(now time.Duration, c *call) {
	p.Return(now, &c.root.request, c.ticket.stage)
	p.g.apply(now, nil)
}

// applyOrders gives each admitted request its machine, and reports what became of the slots
// of late stages. The coordinator passes a resource stretch on to the stage's agent.
func (p *vmlpPlanner) applyOrders() {
	g := p.g
	for _, o := range p.Orders() {
		if o.Verb == vmlp.Start {
			g.live[o.Request.ID].machine = o.Machine
			continue
		}
		late := fmt.Sprintf("the call to %s (%s) is %s overdue", o.Late.Service, o.Late.Operation, model.Milliseconds(o.Overdue))
		h := route.Healing{Node: o.Machine}
		switch {
		case o.Verb != vmlp.Stretched:
			h.Service, h.Rule, h.Reason = o.Late.Service, model.RuleDelaySlot, late+", so a waiting request took its slot"
			g.metrics.slots.WithLabelValues(h.Service).Inc()
		case o.Running < stretchFrom:
			continue
		default:
			h.Service, h.Rule, h.Cores = o.Service, model.RuleStretch, model.Cores(math.Ceil(float64(o.Cores)*100)/100)
			h.Reason = fmt.Sprintf("offered the %v cores of an empty slot, having run for %s; %s", h.Cores, model.Milliseconds(o.Running), late)
			g.metrics.stretches.WithLabelValues(h.Service).Inc()
			signal(g.reportNow)
		}
		g.reporting.addHealing(h)
	}
}
