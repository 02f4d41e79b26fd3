package vmlp

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
)

// heal is the paper's self-healing. It gives the reservation of a stage that has not been called in time to work
// that waits (the delay slot), or else to a running stage (resource stretch). It then plans the late stage again.
func (p *Planner) heal(now time.Duration, late *visit) {
	r, slot := late.plan, late.machine
	r.stalled = cmp.Or(r.stalled, max(late.reservation.from, 1))
	about := Order{Request: r.Request, Stage: late.index, Machine: slot.Name, Late: late.Stage, Overdue: now - r.stalled}
	cores := slot.Size.CPU * model.Cores(late.reservation.shares[0]) / whole

	// A stage that is 10 ms overdue is expected in another 5 ms.
	expected := max(about.Overdue/2, shortestStage)
	late.release()
	for i := range r.visits {
		switch v := &r.visits[i]; {
		case v.state == running && v.reserved && v.reservation.to <= now:
			v.reserveAgain(now, expected)
		case v.state == pending && slices.ContainsFunc(v.After, func(j int) bool { return r.visits[j].displaced }), v == late:
			v.release()
			v.displaced = true
		}
	}

	if filled := p.on(DelaySlot) && p.fill(now, r, slot, about); !filled && p.on(Stretch) && len(slot.running) > 0 {
		v := slices.MinFunc(slot.running, byDeadline)
		about.Verb, about.Request, about.Stage = Stretched, v.plan.Request, v.index
		about.Service, about.Running, about.Cores = v.Service, now-v.started, cores
		p.order(about)
	}

	for i := range r.visits {
		if v := &r.visits[i]; v.displaced {
			v.displaced = false
			p.place(v, v.readyAt(now+expected), admission.Never)
		}
	}
}

// fill gives a delay slot to the held stages of its machine, or else to a waiting request. It reports whether any took it.
func (p *Planner) fill(now time.Duration, stalled *plan, slot *machine, about Order) bool {
	if p.pullForward(now, slot) > 0 {
		about.Verb = FilledByStage
		p.order(about)
		return true
	}
	// A request gives up its place under the limit only once, and a filler never does. Otherwise a service in which every stage is late would be flooded.
	next := p.Admission.AdmitBeside(now, stalled.Request, !stalled.filler)
	if next == nil {
		return false
	}
	if filler := p.plans[next]; filler != nil {
		filler.filler = true
	}
	about.Verb = FilledByRequest
	p.order(about)
	return true
}

// byDeadline puts the earliest deadline first, and then the most sensitive.
func byDeadline(a, b *visit) int {
	return cmp.Or(cmp.Compare(a.plan.deadline(), b.plan.deadline()), cmp.Compare(b.Sensitivity, a.Sensitivity))
}
