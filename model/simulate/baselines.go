package simulate

import (
	"math"
	"slices"
	"sort"
	"time"

	"trimtab/model/admission"
)

// baseline is one of the paper's four other schedulers. It places each stage as it becomes ready and, unlike v-MLP, compares every replica.
type baseline struct {
	*run
	// score rates a machine for a task. The lowest wins, and among equals the next in turn.
	score func(*machine, *task) float64
	// priority is nil for first come, first served: stages start at once, and share the machine equally.
	priority func(*task) time.Duration
	// room tells whether a queued task may join those that have been sent to a machine.
	room func(sent [3]float64, t *task) bool

	turn []int
}

func newBaseline(r *run, s Scheduler) *baseline {
	b := &baseline{run: r, turn: make([]int, len(r.services))}
	const full = 1 + 1e-6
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
		b.room = func(sent [3]float64, t *task) bool { return sent[0]+t.service.need[0] <= full }
	case FullProfile:
		// FullProfile knows whole requests. The one expected to end first goes first, to where all resources fit best.
		with := func(have [3]float64, t *task) float64 {
			return max(have[0]+t.service.need[0], have[1]+t.service.need[1], have[2]+t.service.need[2])
		}
		b.score = func(m *machine, t *task) float64 { return with(m.assigned, t) }
		b.priority = func(t *task) time.Duration { return t.request.arrived + t.request.of.ahead[0] }
		b.room = func(sent [3]float64, t *task) bool { return with(sent, t) <= full }
	}
	return b
}

func (b *baseline) arrive(q *request) { b.ready(&q.tasks[0]) }

func (b *baseline) ready(t *task) {
	if t.service == nil {
		b.start(t, nil)
		return
	}
	hosts, least := t.service.machines, math.Inf(1)
	b.turn[t.service.index]++
	for i, at := 0, b.turn[t.service.index]%len(hosts); i < len(hosts) && least > 0; i, at = i+1, at+1 {
		if at == len(hosts) {
			at = 0
		}
		if score := b.score(&b.machines[hosts[at]], t); score < least-1e-9 {
			t.machine, least = &b.machines[hosts[at]], score
		}
	}
	m := t.machine
	count(&m.assigned, t, 1)
	m.backlog += t.request.of.Stages[t.stage].Mean
	if b.priority != nil {
		t.priority = b.priority(t)
	}
	m.queue = slices.Insert(m.queue, sort.Search(len(m.queue), func(i int) bool { return m.queue[i].priority > t.priority }), t)
	b.drain(m)
}

func (b *baseline) ended(t *task) {
	if m := t.machine; m != nil {
		count(&m.assigned, t, -1)
		count(&m.sent, t, -1)
		m.backlog -= t.request.of.Stages[t.stage].Mean
		b.drain(m)
	}
}

func (b *baseline) drain(m *machine) {
	for len(m.queue) > 0 && (b.room == nil || b.room(m.sent, m.queue[0])) {
		t := m.queue[0]
		m.queue = slices.Delete(m.queue, 0, 1)
		count(&m.sent, t, 1)
		b.start(t, m)
	}
}

func count(sum *[3]float64, t *task, sign float64) {
	for i, need := range t.service.need {
		sum[i] += sign * need
	}
}

func (*baseline) finished(*request)   {}
func (*baseline) wake() time.Duration { return admission.Never }
func (*baseline) advance()            {}
