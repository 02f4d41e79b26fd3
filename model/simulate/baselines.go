package simulate

import (
	"math"
	"slices"
	"sort"
	"time"

	"trimtab/model/admission"
)

// baseline is one of the paper's four other schedulers. It knows every machine's load with no delay, and compares every replica.
// It places a stage when that is called, or on allocating machines when it is due, if that is sooner.
type baseline struct {
	*run
	// score rates a machine for a task. The lowest wins, and among equals the next in turn.
	score func(*machine, *task) float64
	// priority is nil for first come, first served: stages start at once, and share the machine equally.
	priority func(*task) time.Duration
	// room tells whether a queued task may join those that have been granted a machine. It is nil if priority is.
	room func(granted usage, t *task) bool

	// knowsCalls is set for a scheduler with a profile.
	knowsCalls bool

	turn []int
}

func newBaseline(r *run, s Scheduler) *baseline {
	b := &baseline{run: r, knowsCalls: s == PartProfile || s == FullProfile, turn: make([]int, len(r.services))}
	switch s {
	case FairSched:
		b.score = func(*machine, *task) float64 { return 0 }
	case CurSched:
		b.score = func(m *machine, _ *task) float64 { return m.assigned[0] }
	case PartProfile:
		// PartProfile knows latencies. The stage with least slack goes first, to a free core or else where least work is expected.
		b.score = func(m *machine, t *task) float64 {
			if m.assigned[0]+t.service.need[0] <= full {
				return m.assigned[0]
			}
			return 1 + float64(m.backlog)
		}
		b.priority = func(t *task) time.Duration { return t.request.arrived + t.request.of.slo - t.request.of.ahead[t.stage] }
		b.room = hasFreeCore
	case FullProfile:
		// FullProfile knows whole requests. The one expected to end first goes first, to where all resources fit best.
		with := func(have usage, t *task) float64 {
			return max(have[0]+t.service.need[0], have[1]+t.service.need[1], have[2]+t.service.need[2])
		}
		b.score = func(m *machine, t *task) float64 { return with(m.assigned, t) }
		b.priority = func(t *task) time.Duration { return t.request.arrived + t.request.of.ahead[0] }
		b.room = func(granted usage, t *task) bool { return with(granted, t) <= full }
	}
	if r.Allocating && b.room == nil {
		// A core cannot be allocated twice, so the oldest request gets the next that is free.
		b.priority, b.room = func(t *task) time.Duration { return t.request.arrived }, hasFreeCore
	}
	return b
}

func hasFreeCore(granted usage, t *task) bool { return granted[0]+t.service.need[0] <= full }

func (b *baseline) arrive(q *request) { b.ready(&q.tasks[0]) }

func (b *baseline) due(t *task) {
	t.machine = b.choose(t)
	t.machine.assigned.add(t.service.need, 1)
	t.machine.backlog += t.request.of.usual[t.stage]
	if b.Allocating {
		b.enqueue(t)
	}
}

func (b *baseline) ready(t *task) {
	if t.service != nil && t.machine == nil {
		b.due(t)
	}
	b.send(t, t.machine)
}

func (b *baseline) reached(t *task) {
	switch {
	case !b.Allocating:
		b.enqueue(t)
	case t.vacant:
		b.begin(t)
	}
}

// choose returns the machine with the lowest score. A scheduler with a profile first tries the caller's, which saves the call's time.
func (b *baseline) choose(t *task) (best *machine) {
	if near := t.caller().machine; near != nil && b.knowsCalls && near.hosts[t.service.index] && b.room(near.assigned, t) {
		return near
	}
	hosts, least := t.service.machines, math.Inf(1)
	b.turn[t.service.index]++
	for i, at := 0, b.turn[t.service.index]%len(hosts); i < len(hosts) && least > 0; i, at = i+1, at+1 {
		if at == len(hosts) {
			at = 0
		}
		if score := b.score(&b.machines[hosts[at]], t); score < least-1e-9 {
			best, least = &b.machines[hosts[at]], score
		}
	}
	return best
}

func (b *baseline) enqueue(t *task) {
	m := t.machine
	if b.priority != nil {
		t.priority = b.priority(t)
	}
	m.queue = slices.Insert(m.queue, sort.Search(len(m.queue), func(i int) bool { return m.queue[i].priority > t.priority }), t)
	b.drain(m)
}

func (b *baseline) ended(t *task) {
	if m := t.machine; m != nil {
		m.assigned.add(t.service.need, -1)
		m.granted.add(t.service.need, -1)
		m.backlog -= t.request.of.usual[t.stage]
		b.drain(m)
	}
}

func (b *baseline) drain(m *machine) {
	for len(m.queue) > 0 && (b.room == nil || b.room(m.granted, m.queue[0])) {
		t := m.queue[0]
		m.queue = slices.Delete(m.queue, 0, 1)
		m.granted.add(t.service.need, 1)
		if t.reached {
			b.begin(t)
		} else {
			b.allocate(t)
		}
	}
}

func (*baseline) vacancy(*machine) usage { return usage{} }
func (*baseline) finished(*request)      {}
func (*baseline) wake() time.Duration    { return admission.Never }
func (*baseline) advance()               {}
