package schedule

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
)

// heal gives away the booking of a stage that has not been called in time: to other work
// (the delay slot), or else to work that runs (resource stretch). It then plans the stage again.
func (s *Scheduler) heal(now time.Duration, late *visit) {
	r, slot := late.request, late.machine
	r.stalled = cmp.Or(r.stalled, max(late.booking.from, 1))
	about := Order{Request: r, Stage: late.index, Machine: slot.Name, Late: late.Stage, Overdue: now - r.stalled}
	cores := slot.Size.CPU * model.Cores(late.booking.shares[0]) / whole

	// What is already overdue by some time is expected to take half as long again.
	expected := max(about.Overdue/2, shortestStage)
	late.release()
	for i := range r.visits {
		switch v := &r.visits[i]; {
		case v.state == running && v.booked && v.booking.to <= now:
			v.rebook(now, expected)
		case v.state == pending && slices.ContainsFunc(v.After, func(j int) bool { return r.visits[j].displaced }), v == late:
			v.release()
			v.displaced = true
		}
	}

	if filled := s.on(DelaySlot) && s.fill(now, slot, about); !filled && s.on(Stretch) && len(slot.running) > 0 {
		v := slices.MinFunc(slot.running, byUrgency)
		about.Verb, about.Request, about.Stage, about.Cores, about.Running = Lend, v.request, v.index, cores, now-v.started
		s.order(about)
	}

	for i := range r.visits {
		if v := &r.visits[i]; v.displaced {
			v.displaced = false
			v.place(v.readyAt(now+expected), Never)
		}
	}
}

// fill prefers a stage of a running request to a new request.
func (s *Scheduler) fill(now time.Duration, slot *machine, about Order) bool {
	if s.pullForward(now, slot) > 0 {
		about.Verb = FilledByStage
		s.order(about)
		return true
	}
	// A request lends its place once, and a filler never, so that a service in which all is late is not flooded.
	stalled := about.Request
	e := stalled.Entry
	lends := !stalled.lent && !stalled.filler
	inHand := e.inHand - e.lent
	if lends {
		inHand--
	}
	if e.waiting == len(e.parked) || e.window.full(inHand) {
		return false
	}
	filler := s.admitNext(now, e)
	if filler == nil {
		return false
	}
	if filler.filler = true; lends {
		e.lend(stalled)
	}
	about.Verb = FilledByRequest
	s.order(about)
	return true
}

// byUrgency puts the earliest deadline first, and then the most sensitive.
func byUrgency(a, b *visit) int {
	return cmp.Or(cmp.Compare(a.request.deadline(), b.request.deadline()), cmp.Compare(b.Sensitivity, a.Sensitivity))
}
