package schedule

import (
	"slices"
	"time"
)

const (
	// agedAt is the share of its SLO after which a waiting request lets no other of its class pass.
	agedAt = 0.25
	// retryEvery is the share of an SLO after which timelines that had no room are tried again.
	retryEvery = 0.02
	// maxRoutes bounds the times that an entry remembers.
	maxRoutes = 1024
)

// Arrive takes a new request. Now or later, it gets exactly one order to Start stage 0,
// to Shed or to Overflow, unless it has been told to Leave.
func (s *Scheduler) Arrive(now time.Duration, r *Request) []Order {
	e := r.Entry
	slo, bound := e.SLO.Get()
	if r.arrived, r.state = now, waiting; r.SLO == 0 {
		r.SLO = slo.Target
	}
	if s.config.Discipline != FIFO {
		r.queue = r.Class
		if s.on(Reorder) {
			r.line = r.route()
		}
	}
	if bound {
		e.window.arrive(now, e.meanAge(now), slo)
		e.window.watch(now, e.inHand-e.lent, e.meanAge(now), slo)
	} else {
		e.window.lift()
	}
	switch {
	case !bound:
		r.Kind = nil
		s.admit(now, r)
	case e.classes[r.queue].waiting >= s.config.MaxWaiting && e.window.probe != nil:
		e.push(r)
		e.park(r)
	case e.classes[r.queue].waiting >= s.config.MaxWaiting:
		r.state = over
		s.order(Order{Verb: Overflow, Request: r})
	default:
		if e.push(r); e.waiting == 1 {
			s.crowded, e.retry = append(s.crowded, e), Never
		}
		if e.retry == Never {
			s.serve(now, e)
		}
	}
	return s.flush()
}

// Finish ends a request that was let in, and learns from how long it took.
func (s *Scheduler) Finish(now time.Duration, r *Request) []Order {
	r.measure(now)
	s.learn(now, r)
	return s.Leave(now, r)
}

// Release is Finish for an answer that may yet prove to be a failure. Its time counts only if Learn follows.
func (s *Scheduler) Release(now time.Duration, r *Request) []Order {
	r.measure(now)
	return s.Leave(now, r)
}

// Learn counts the time of a request that was released. It may be repeated.
func (s *Scheduler) Learn(now time.Duration, r *Request) []Order {
	s.learn(now, r)
	r.Entry.retry = min(r.Entry.retry, now)
	s.dispatch(now)
	return s.flush()
}

func (r *Request) measure(now time.Duration) {
	if r.state == admitted {
		r.sample = sample{float64(max(now-r.admitted, 1)), r.Entry.company(now, r), r.ahead, r.admitted}
	}
}

func (s *Scheduler) learn(now time.Duration, r *Request) {
	e, latest := r.Entry, r.sample
	r.sample = sample{}
	slo, bound := e.SLO.Get()
	if !bound || latest.took == 0 {
		return
	}
	if s.on(Window) {
		e.window.observe(now, latest, e.inHand, e.waiting, slo)
	}
	took := e.took[r.route()]
	if took == nil {
		if len(e.took) >= maxRoutes {
			clear(e.took)
		}
		took = &estimate{mean: min(time.Duration(latest.took), r.SLO/2)} // the first is often a cold one
		e.took[r.route()] = took
	}
	took.add(time.Duration(latest.took))
}

// Overstay stops counting a request against its entry's limit, so that a few which are slow by nature cannot keep all others out.
func (s *Scheduler) Overstay(now time.Duration, r *Request) []Order {
	if e := r.Entry; r.state == admitted && !r.lent {
		e.lend(r)
		e.retry = min(e.retry, now)
		s.dispatch(now)
	}
	return s.flush()
}

// Leave frees all that a request holds, waiting or let in, and learns nothing from it. It may be repeated.
func (s *Scheduler) Leave(now time.Duration, r *Request) []Order {
	e, was := r.Entry, r.state
	switch r.state = over; was {
	case waiting:
		s.dequeue(r)
	case admitted:
		if e.count(now, -1); r.lent {
			e.lent--
		} else {
			e.admissions -= r.admitted
		}
		for i := range r.visits {
			s.end(now, &r.visits[i])
		}
		s.setAlarm(r)
	default:
		return nil
	}
	e.retry = min(e.retry, now)
	s.dispatch(now)
	return s.flush()
}

func (s *Scheduler) dequeue(r *Request) {
	if r.Entry.remove(r); r.Entry.waiting == 0 {
		at := slices.Index(s.crowded, r.Entry)
		s.crowded = slices.Delete(s.crowded, at, at+1)
	}
}

// dispatch serves each entry at which something waits.
func (s *Scheduler) dispatch(now time.Duration) {
	for range len(s.crowded) {
		e := s.crowded[0]
		copy(s.crowded, s.crowded[1:])
		s.crowded[len(s.crowded)-1] = e
		if s.shed(now, e); e.retry <= now {
			s.serve(now, e)
		}
	}
}

// shed refuses the requests that can no longer meet their SLO. During a probe it parks them instead.
func (s *Scheduler) shed(now time.Duration, e *Entry) {
	w := &e.window
	if w.probe != nil && e.probeEnds() <= now {
		w.conclude()
	}
	if s.on(Window) && !w.limit.Known() {
		s.serve(now, e) // the limit has just been lifted
	}
	refuse := func(r *Request) {
		s.dequeue(r)
		r.state, w.lastBehind = over, now
		s.order(Order{Verb: Shed, Request: r})
	}
	for w.probe == nil && len(e.parked) > 0 {
		refuse(e.parked[0])
	}
	if !s.on(Shedding) {
		return
	}
	for i := range e.classes {
		c := &e.classes[i]
		for at := 0; at < len(c.lines); at++ {
			r := c.lines[at].requests[0]
			if e.lastChance(r) > now {
				continue
			}
			if w.probe != nil {
				e.park(r)
			} else {
				refuse(r)
			}
			c.shed += (1 - c.shed) / 32
			at = -1 // the class may now count as a standing queue
		}
	}
}

// serve lets requests in for as long as there is room.
func (s *Scheduler) serve(now time.Duration, e *Entry) {
	for e.retry = Never; e.waiting > 0; {
		switch {
		case e.window.full(e.inHand - e.lent):
			e.window.lastHeld = now
			return
		case e.waiting == len(e.parked):
			r := e.parked[0]
			if r.Kind != nil && s.on(Timelines) {
				s.plan(now, r, Never)
			}
			s.dequeue(r)
			s.admit(now, r)
		case s.admitNext(now, e) == nil:
			return
		}
	}
}

// admitNext lets in the request with the highest R that fits, of the class whose turn it is.
// The turn does not pass to another class, or small requests there would starve large ones here.
func (s *Scheduler) admitNext(now time.Duration, e *Entry) *Request {
	turn, _ := e.turns.Next(func(class int) bool { return e.classes[class].waiting > 0 })
	c := &e.classes[turn]
	c.sort(now)
	for _, l := range c.lines {
		r := l.requests[0]
		if s.fits(now, r) {
			turns := 1.0
			if s.config.ByCost {
				turns = e.turnsFor(r.Kind)
			}
			e.turns.Charge(turn, turns)
			c.shed -= c.shed / 32
			s.dequeue(r)
			s.admit(now, r)
			return r
		}
		e.retry, e.window.lastHeld = min(e.retry, now+1+time.Duration(retryEvery*float64(r.SLO))), now
		if r.aged(now) {
			break
		}
	}
	return nil
}

// fits books a request's stages if it can. A profile is only a guess, so the timelines refuse
// nothing until latency has shown the service to be full, nor the only request of an entry.
func (s *Scheduler) fits(now time.Duration, r *Request) bool {
	if r.Kind == nil || !s.on(Timelines) {
		return true
	}
	if e := r.Entry; e.inHand == 0 || s.on(Window) && !e.window.limit.Known() {
		return s.plan(now, r, Never)
	}
	return s.plan(now, r, time.Duration(planSlack*float64(r.SLO)))
}

func (s *Scheduler) admit(now time.Duration, r *Request) {
	r.Entry.count(now, 1)
	r.Entry.admissions += now
	r.state, r.admitted, r.ahead, r.busy = admitted, now, float64(r.Entry.inHand), r.Entry.busy
	if len(r.visits) == 0 {
		s.order(Order{Verb: Start, Request: r})
		return
	}
	heals := (s.on(DelaySlot) || s.on(Stretch)) && now >= s.blindUntil
	for i := range r.visits {
		if v := &r.visits[i]; v.site != nil {
			v.watched = heals && r.Entry.steered[v.Service]
			v.site.admitted += time.Duration(float64(v.Mean) * float64(v.Need.CPU))
		}
	}
	s.startOrHold(now, &r.visits[0])
	s.setAlarm(r)
}
