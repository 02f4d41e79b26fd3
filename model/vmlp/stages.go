package vmlp

import (
	"container/heap"
	"slices"
	"time"

	"trimtab/model/admission"
)

// Ready says that a stage has been called, and so that all before it have ended or been skipped.
// The stage gets one order to Start: at once, or with Form.Hold when its machine has room.
func (p *Planner) Ready(now time.Duration, request *admission.Request, stage int) {
	r := p.active(request)
	if r == nil || stage >= len(r.visits) || r.visits[stage].state != pending {
		p.order(Order{Verb: Start, Request: request, Stage: stage})
		return
	}
	v := &r.visits[stage]
	if v.service != nil && !r.steered[v.Service] {
		r.steered[v.Service] = true
	}
	p.endBefore(now, v)
	p.assign(now, v)
	r.stalled = 0
	p.startOrHold(now, v)
	p.setAlarm(r)
}

// End says that a stage's own work is done.
func (p *Planner) End(now time.Duration, request *admission.Request, stage int) {
	if r := p.active(request); r != nil && stage < len(r.visits) {
		p.end(now, &r.visits[stage])
		p.setAlarm(r)
	}
}

// Return says that a stage's call has been answered, and so that the calls beneath it are over too.
func (p *Planner) Return(now time.Duration, request *admission.Request, stage int) {
	// The stages beneath a stage come directly after it.
	r := p.active(request)
	for i := stage + 1; r != nil && i < len(r.visits) && r.visits[i].Caller >= stage; i++ {
		p.end(now, &r.visits[i])
	}
	p.End(now, request, stage)
}

func (p *Planner) endBefore(now time.Duration, v *visit) {
	for _, i := range v.After {
		if before := &v.plan.visits[i]; before.state != ended {
			p.end(now, before)
			p.endBefore(now, before)
		}
	}
}

func (p *Planner) end(now time.Duration, v *visit) {
	early := v.reserved && v.reservation.to > now
	v.release()
	v.setState(ended)
	if early {
		p.pullForward(now, v.machine)
	}
}

func (p *Planner) startOrHold(now time.Duration, v *visit) {
	if p.config.Form.Hold && v.reservation.from > now {
		v.setState(held)
		return
	}
	v.setState(running)
	v.started = now
	o := Order{Verb: Start, Request: v.plan.Request, Stage: v.index}
	if v.machine != nil {
		o.Machine = v.machine.Name
	}
	p.order(o)
}

// pullForward starts those of a machine's held stages that now have room, the earliest deadline first.
func (p *Planner) pullForward(now time.Duration, m *machine) (started int) {
	slices.SortStableFunc(m.held, byDeadline)
	for i := 0; i < len(m.held); {
		v := m.held[i]
		if v.plan.active {
			v.reserveAgain(now, v.length)
			if v.reservation.from <= now {
				p.startOrHold(now, v)
				started++
			}
			p.setAlarm(v.plan)
		}
		if v.state == held {
			i++
		}
	}
	return started
}

// check starts a request's held stages whose time has come, and heals the earliest of its late stages.
func (p *Planner) check(now time.Duration, r *plan) {
	var late *visit
	for i := range r.visits {
		switch v := &r.visits[i]; {
		case p.due(v) > now:
		case v.state == held:
			p.startOrHold(now, v)
		case late == nil || v.reservation.from < late.reservation.from:
			late = v
		}
	}
	if late != nil {
		p.heal(now, late)
	}
	p.setAlarm(r)
}

// due returns when a stage must be checked: a held one to start it, and a pending one to find it late.
func (p *Planner) due(v *visit) time.Duration {
	switch {
	case v.state == held:
		return v.reservation.from
	case v.state == pending && v.reserved && v.watched:
		return v.reservation.from + 1 + time.Duration(p.config.Grace*float64(v.plan.SLO))
	}
	return admission.Never
}

func (p *Planner) setAlarm(r *plan) {
	r.alarm = admission.Never
	for i := range r.visits {
		r.alarm = min(r.alarm, p.due(&r.visits[i]))
	}
	switch {
	case r.heapIndex == 0 && r.alarm != admission.Never:
		heap.Push(&p.alarms, r)
	case r.heapIndex > 0 && r.alarm == admission.Never:
		heap.Remove(&p.alarms, r.heapIndex-1)
	case r.heapIndex > 0:
		heap.Fix(&p.alarms, r.heapIndex-1)
	}
}
