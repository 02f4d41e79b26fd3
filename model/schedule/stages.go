package schedule

import (
	"container/heap"
	"slices"
	"time"
)

// Ready tells that a stage has been called, and so that all before it have ended or been skipped.
// It gets one order to Start: at once, or with Hold when its machine has room.
func (s *Scheduler) Ready(now time.Duration, r *Request, stage int) []Order {
	if r.state != admitted || stage >= len(r.visits) || r.visits[stage].state != pending {
		s.order(Order{Verb: Start, Request: r, Stage: stage})
		return s.flush()
	}
	v := &r.visits[stage]
	if v.site != nil && !r.Entry.steered[v.Service] {
		r.Entry.steered[v.Service] = true
	}
	s.endBefore(now, v)
	v.release()
	v.place(now, Never)
	r.stalled = 0
	s.startOrHold(now, v)
	s.setAlarm(r)
	return s.flush()
}

// End tells that a stage's own work is done.
func (s *Scheduler) End(now time.Duration, r *Request, stage int) []Order {
	if r.state == admitted && stage < len(r.visits) {
		s.end(now, &r.visits[stage])
		s.setAlarm(r)
	}
	return s.flush()
}

// Return tells that a call has been answered, and so that the calls beneath it are over too.
func (s *Scheduler) Return(now time.Duration, r *Request, stage int) []Order {
	// The stages beneath one follow it without a gap.
	for i := stage + 1; r.state == admitted && i < len(r.visits) && r.visits[i].Caller >= stage; i++ {
		s.end(now, &r.visits[i])
	}
	return s.End(now, r, stage)
}

func (s *Scheduler) endBefore(now time.Duration, v *visit) {
	for _, i := range v.After {
		if before := &v.request.visits[i]; before.state != ended {
			s.end(now, before)
			s.endBefore(now, before)
		}
	}
}

func (s *Scheduler) end(now time.Duration, v *visit) {
	early := v.booked && v.booking.to > now
	v.release()
	if v.become(ended); early {
		s.pullForward(now, v.machine)
	}
}

func (s *Scheduler) startOrHold(now time.Duration, v *visit) {
	if s.config.Hold && v.booking.from > now {
		v.become(held)
		return
	}
	v.become(running)
	v.started = now
	o := Order{Verb: Start, Request: v.request, Stage: v.index}
	if v.machine != nil {
		o.Machine = v.machine.Name
	}
	s.order(o)
}

// pullForward starts those of a machine's held stages that now have room, the earliest deadline first.
func (s *Scheduler) pullForward(now time.Duration, m *machine) (started int) {
	slices.SortStableFunc(m.held, byUrgency)
	for i := 0; i < len(m.held); {
		v := m.held[i]
		if v.request.state == admitted {
			if v.rebook(now, v.Time); v.booking.from <= now {
				s.startOrHold(now, v)
				started++
			}
			s.setAlarm(v.request)
		}
		if v.state == held {
			i++
		}
	}
	return started
}

// look starts a request's stages whose time has come, and heals it if one is late.
func (s *Scheduler) look(now time.Duration, r *Request) {
	var late *visit
	for i := range r.visits {
		switch v := &r.visits[i]; {
		case s.due(v) > now:
		case v.state == held:
			s.startOrHold(now, v)
		case late == nil || v.booking.from < late.booking.from:
			late = v
		}
	}
	if late != nil {
		s.heal(now, late)
	}
	s.setAlarm(r)
}

// due is when a stage needs a look: a held one to start it, and one that has not been called to find it late.
func (s *Scheduler) due(v *visit) time.Duration {
	switch {
	case v.state == held:
		return v.booking.from
	case v.state == pending && v.booked && v.watched:
		return v.booking.from + 1 + time.Duration(s.config.Grace*float64(v.request.SLO))
	}
	return Never
}

func (s *Scheduler) setAlarm(r *Request) {
	r.alarm = Never
	for i := range r.visits {
		r.alarm = min(r.alarm, s.due(&r.visits[i]))
	}
	switch {
	case r.slot == 0 && r.alarm != Never:
		heap.Push(&s.alarms, r)
	case r.slot > 0 && r.alarm == Never:
		heap.Remove(&s.alarms, r.slot-1)
	case r.slot > 0:
		heap.Fix(&s.alarms, r.slot-1)
	}
}
