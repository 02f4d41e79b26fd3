package vmlp

import (
	"slices"
	"time"

	"trimtab/model/admission"
)

// plan is the planner's state for one request.
type plan struct {
	*admission.Request
	kind    *Kind
	steered Steered
	// visits has an element for each stage, once reserve has been tried.
	visits []visit
	// active is set from the admission of a request with reservations until its end.
	active bool
	// filler is set if the request was admitted into a delay slot.
	filler bool
	// stalled is when its late stage was first due, or zero.
	stalled time.Duration
	// alarm is when it must next be checked. heapIndex is its place in Planner.alarms, counted from 1, or 0.
	alarm     time.Duration
	heapIndex int
}

// visit is one stage of one request.
type visit struct {
	*Stage
	plan  *plan
	index int
	state visitState
	// service and machine are nil for a stage that holds nothing.
	service     *service
	machine     *machine
	reservation reservation
	reserved    bool
	// length is the time to reserve, and load what it adds to its machine's.
	length time.Duration
	load   shares
	// watched is set if the stage's call would be seen, so that it can be late. displaced is set while heal plans it again.
	watched, displaced bool
	started            time.Duration
}

type visitState uint8

const (
	// A pending stage has not been called. A held one has, and waits for its reservation.
	pending visitState = iota
	held
	running
	ended
)

// active returns the plan of a request that is in flight with reservations, or nil.
func (p *Planner) active(request *admission.Request) *plan {
	if r := p.plans[request]; r != nil && r.active {
		return r
	}
	return nil
}

func (r *plan) deadline() time.Duration { return r.Arrived() + r.SLO }

// Expects returns the pending stage that a call to a service most likely is, or false if the request's plan has none.
// It prefers a stage with the same caller, and then one whose operation fits.
func (p *Planner) Expects(request *admission.Request, caller int, service string, fits func(operation string) bool) (stage int, ok bool) {
	r, best := p.active(request), -1
	if r == nil {
		return 0, false
	}
	for i := range r.visits {
		if v := &r.visits[i]; v.state == pending && v.Service == service {
			score := 0
			if v.Caller == caller {
				score += 2
			}
			if fits(v.Operation) {
				score++
			}
			if score > best {
				stage, best = i, score
			}
		}
	}
	return stage, best >= 0
}

func (v *visit) reserveOn(m *machine, b reservation) {
	v.machine, v.reservation, v.reserved = m, b, true
	m.timeline.add(b, 1)
}

func (v *visit) release() {
	if v.reserved {
		v.machine.timeline.add(v.reservation, -1)
		v.reserved = false
	}
}

// setState also keeps the machine's lists of held and running stages, and its load, up to date.
func (v *visit) setState(state visitState) {
	if list := v.list(); list != nil {
		at := slices.Index(*list, v)
		*list = slices.Delete(*list, at, at+1)
		v.machine.addLoad(v.load, -1)
	}
	v.state = state
	if list := v.list(); list != nil {
		*list, v.load = append(*list, v), v.reservation.shares
		v.machine.addLoad(v.load, 1)
	}
}

func (v *visit) list() *[]*visit {
	switch {
	case v.machine != nil && v.state == held:
		return &v.machine.held
	case v.machine != nil && v.state == running:
		return &v.machine.running
	}
	return nil
}

// alarms is a heap of plans, with the earliest alarm on top.
type alarms []*plan

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarm < a[j].alarm }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].heapIndex, a[j].heapIndex = i+1, j+1
}

func (a *alarms) Push(r any) {
	*a = append(*a, r.(*plan))
	r.(*plan).heapIndex = len(*a)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	r := (*a)[last]
	(*a)[last], *a, r.heapIndex = nil, (*a)[:last], 0
	return r
}
