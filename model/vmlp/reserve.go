package vmlp

import (
	"time"

	"trimtab/model/admission"
)

// choices bounds the machines that are tried for a stage besides its caller's, so that the cost of a plan does not grow with the cluster.
const choices = 16

// reserve is the paper's Algorithm 1. It reserves every stage of a request, or none if
// any would start more than slack later than in an empty cluster.
func (p *Planner) reserve(now time.Duration, r *plan, slack time.Duration) bool {
	if r.visits == nil {
		r.visits = make([]visit, len(r.kind.Stages))
	}
	p.idealEnds = p.idealEnds[:0]
	for i := range r.visits {
		v := &r.visits[i]
		*v = visit{Stage: &r.kind.Stages[i], plan: r, index: i}
		v.service, v.length = p.services[v.Service], v.Time
		if !p.config.Form.ByBand {
			v.length = max(v.Time, v.P99)
		}
		ideal := now
		for _, before := range v.After {
			ideal = max(ideal, p.idealEnds[before])
		}
		if !p.place(v, v.readyAt(now), ideal+min(slack, admission.Never-ideal)) {
			for j := range i {
				r.visits[j].release()
			}
			return false
		}
		p.idealEnds = append(p.idealEnds, ideal+v.reservation.to-v.reservation.from)
	}
	return true
}

// readyAt returns when the stages that v waits for are planned to have ended.
func (v *visit) readyAt(now time.Duration) time.Duration {
	for _, i := range v.After {
		if before := &v.plan.visits[i]; before.state != ended {
			now = max(now, before.reservation.to)
		}
	}
	return now
}

// place reserves the earliest start for a stage, and fails if that is after latest. Among equal starts it takes
// the stage's present machine, then its caller's, then the one whose fullest resource stays emptiest. That
// last comparison is left out if assign will choose again.
func (p *Planner) place(v *visit, from, latest time.Duration) bool {
	if v.service == nil || len(v.service.machines) == 0 {
		v.machine, v.reservation = nil, reservation{from: from, to: from + v.length}
		return true
	}
	var (
		best     *machine
		chosen   reservation
		emptiest int32
	)
	try := func(m *machine) {
		b, fullest, ok := m.timeline.fit(m.reservation(from, v.length, v.Need, v.service.intensity), latest)
		if ok && (best == nil || b.from < chosen.from || fullest < emptiest) {
			best, chosen, emptiest, latest = m, b, fullest, b.from
		}
	}
	for _, m := range [...]*machine{v.machine, v.plan.visits[v.Caller].machine} {
		if m != nil && m != best && m.hosts[v.service] {
			try(m)
			if best != nil && chosen.from == from {
				v.reserveOn(best, chosen)
				return true
			}
		}
	}
	for range min(choices, len(v.service.machines)) {
		try(v.service.nextMachine())
		if best != nil && chosen.from == from && !p.config.Form.ByTimeline {
			break
		}
	}
	if best != nil {
		v.reserveOn(best, chosen)
	}
	return best != nil
}

// reserveAgain moves a stage's reservation, on the same machine, to the first time that has room for length.
func (v *visit) reserveAgain(from, length time.Duration) {
	v.release()
	b, _, _ := v.machine.timeline.fit(v.machine.reservation(from, length, v.Need, v.service.intensity), admission.Never)
	v.reserveOn(v.machine, b)
}
