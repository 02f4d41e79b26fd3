package schedule

import "time"

const (
	// choices bounds the machines that are tried for a stage beside its caller's, so that the cost of a plan does not grow with the cluster.
	choices = 16
	// planSlack is the share of its SLO for which a request's stages may be planned to wait.
	planSlack = 0.25
)

// plan is Algorithm 1. It books every stage of a request, or none if they would
// end more than slack later than in an empty cluster.
func (s *Scheduler) plan(now time.Duration, r *Request, slack time.Duration) bool {
	if r.visits == nil {
		r.visits = make([]visit, len(r.Kind.Stages))
	}
	s.unhindered = s.unhindered[:0]
	for i := range r.visits {
		v := &r.visits[i]
		*v = visit{Stage: &r.Kind.Stages[i], request: r, index: i}
		v.site = s.sites[v.Service]
		could := now
		for _, before := range v.After {
			could = max(could, s.unhindered[before])
		}
		if !v.place(v.readyAt(now), could+min(slack, Never-could)) {
			for j := range i {
				r.visits[j].release()
			}
			return false
		}
		s.unhindered = append(s.unhindered, could+v.booking.to-v.booking.from)
	}
	return true
}

// readyAt is when the stages before it are planned to have ended.
func (v *visit) readyAt(now time.Duration) time.Duration {
	for _, i := range v.After {
		if before := &v.request.visits[i]; before.state != ended {
			now = max(now, before.booking.to)
		}
	}
	return now
}

// place books the earliest start, unless that is past latest. Among equals it takes the
// machine that it had, then its caller's, then the one whose fullest resource stays emptiest.
func (v *visit) place(from, latest time.Duration) bool {
	if v.site == nil || len(v.site.machines) == 0 {
		v.machine, v.booking = nil, booking{from: from, to: from + v.Time}
		return true
	}
	var (
		best     *machine
		booked   booking
		emptiest int32
	)
	try := func(m *machine) {
		b, fullest, ok := m.timeline.fit(m.booking(from, v.Time, v.Need, v.site.intensity), latest)
		if ok && (best == nil || b.from < booked.from || fullest < emptiest) {
			best, booked, emptiest, latest = m, b, fullest, b.from
		}
	}
	for _, m := range [...]*machine{v.machine, v.request.visits[v.Caller].machine} {
		if m != nil && m != best && m.hosts[v.site] {
			if try(m); best != nil && booked.from == from {
				v.book(best, booked)
				return true
			}
		}
	}
	for range min(choices, len(v.site.machines)) {
		v.site.next = (v.site.next + 1) % len(v.site.machines)
		try(v.site.machines[v.site.next])
	}
	if best != nil {
		v.book(best, booked)
	}
	return best != nil
}

// rebook keeps a stage on its machine, from the first time at which there is room for length.
func (v *visit) rebook(from, length time.Duration) {
	v.release()
	b, _, _ := v.machine.timeline.fit(v.machine.booking(from, length, v.Need, v.site.intensity), Never)
	v.book(v.machine, b)
}
