package schedule

import (
	"slices"
	"time"
)

// Request is one request, from Arrive until it is shed or ends.
type Request struct {
	// ID is the caller's, to know it by.
	ID    uint64
	Entry *Entry
	Class int
	// Kind is nil without a profile. The request is then let in by latency alone.
	Kind *Kind
	// SLO is the entry's, unless it is set.
	SLO time.Duration

	state             requestState
	arrived, admitted time.Duration
	// queue and line are where it waits.
	queue int
	line  string
	// parked is set while it waits for the end of a probe instead.
	parked bool
	// ahead is how many were in hand once it was let in, and busy the entry's at that time.
	ahead, busy float64
	// sample is its time in the service, from its answer until that has been learned.
	sample sample
	// filler is set if a delay slot let it in, and lent once another may have its place.
	filler, lent bool
	visits       []visit
	// stalled is when the late stage was first due, or zero.
	stalled time.Duration
	// alarm is when it next needs a look. slot is its place among the alarms, counted from 1.
	alarm time.Duration
	slot  int
}

type requestState uint8

const (
	waiting requestState = iota + 1
	admitted
	over
)

// visit is one stage of one request.
type visit struct {
	*Stage
	request *Request
	index   int
	state   visitState
	// site and machine are nil for a stage that holds nothing.
	site    *site
	machine *machine
	booking booking
	booked  bool
	// watched is set if its call would be seen, and displaced while it is being planned again.
	watched, displaced bool
	started            time.Duration
}

type visitState uint8

const (
	pending visitState = iota
	held
	running
	ended
)

func (r *Request) route() string {
	if r.Kind == nil {
		return ""
	}
	return r.Kind.Route
}

func (r *Request) deadline() time.Duration { return r.arrived + r.SLO }

// Expects returns the stage that a call to a service stands for, or false if the plan has none left.
// It prefers a call of that caller, and then one whose operation fits.
func (r *Request) Expects(caller int, service string, fits func(operation string) bool) (stage int, ok bool) {
	best := -1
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

func (v *visit) book(m *machine, b booking) {
	v.machine, v.booking, v.booked = m, b, true
	m.timeline.add(b, 1)
}

func (v *visit) release() {
	if v.booked {
		v.machine.timeline.add(v.booking, -1)
		v.booked = false
	}
}

// become keeps the machine's lists in step with the state.
func (v *visit) become(state visitState) {
	if list := v.list(); list != nil {
		at := slices.Index(*list, v)
		*list = slices.Delete(*list, at, at+1)
	}
	v.state = state
	if list := v.list(); list != nil {
		*list = append(*list, v)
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

// alarms is a heap of requests, the one that first needs a look on top.
type alarms []*Request

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarm < a[j].alarm }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i+1, j+1
}

func (a *alarms) Push(r any) {
	*a = append(*a, r.(*Request))
	r.(*Request).slot = len(*a)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	r := (*a)[last]
	(*a)[last], *a, r.slot = nil, (*a)[:last], 0
	return r
}
