package placement

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
)

const (
	// A move restarts a task, so a move for CPU must take at least minGain of a host, and a tenth of its load, off the busier of the
	// two hosts. If their loads differ by wideGap or more, smallGain is enough.
	minGain, wideGap, smallGain = 0.05, 0.2, 0.01
	// A task is tried on this many of the least loaded hosts, and beside peers with at most fewReplicas.
	shortlist, fewReplicas = 24, 8
	// These weights rank the moves that are due, in favour of an emptier host and of calls that stay on one host.
	roomWeight, nearWeight = 0.25, 0.1
)

// Cause is what makes a move due. Keeping calls on one host is never a cause, since anyone can send a span.
type Cause string

// The causes.
const (
	CauseMemory Cause = "memory"
	CauseCPU    Cause = "cpu"
	CauseSpread Cause = "spread"
	CauseEmpty  Cause = "empty-node"
	// CauseConsolidation empties a node, and CauseReversal brings such a task back.
	CauseConsolidation Cause = "consolidation"
	CauseReversal      Cause = "reversal"
)

// Move takes one task of a service to another node.
type Move struct {
	Service   string `json:"service"`
	ServiceID string `json:"service_id"`
	From      string `json:"from"`
	FromID    string `json:"from_id"`
	To        string `json:"to"`
	ToID      string `json:"to_id"`
	Cause     Cause  `json:"cause"`
	Reason    string `json:"reason"`
	// Gain is how far the busier of the two nodes is predicted to fall, as a share of its CPU.
	Gain float64 `json:"gain"`
	// SavesRollback is set if the move overwrites a rollback target, which is saved first.
	SavesRollback bool `json:"saves_rollback"`
	// Needs names the labels that the service lacks for it.
	Needs string `json:"needs,omitempty"`
}

// Plan is the moves that would even a cluster out, in order.
type Plan struct {
	Nodes []NodeLoad `json:"nodes"`
	Moves []Move     `json:"moves"`
	// More is set if the limit cut the moves short.
	More bool `json:"more"`
	// Advice is the further moves of services that have not opted in.
	Advice []Move `json:"advice"`
	Held   []Held `json:"held"`
}

// NodeLoad is a node before and after a plan's moves.
type NodeLoad struct {
	Name string `json:"name"`
	// Closed says why it takes no task, if it does not.
	Closed string `json:"closed,omitempty"`
	Before Usage  `json:"before"`
	After  Usage  `json:"after"`
}

// Usage has the shares of a node's CPU, in its busiest hour, and of its memory.
type Usage struct {
	Tasks  int     `json:"tasks"`
	CPU    float64 `json:"cpu"`
	Memory float64 `json:"memory"`
}

// Make plans at most limit moves, for an operator to approve.
func Make(c Cluster, limit int) Plan {
	b := newPlanningLayout(c)
	p := Plan{Nodes: b.loads(), Held: []Held{}}
	needs := map[*workload]string{}
	for _, t := range b.workloads {
		if obstacle := t.obstacle(); obstacle != "" {
			p.Held = append(p.Held, Held{t.Name, obstacle})
		} else {
			needs[t] = t.missingLabels()
		}
	}
	p.Moves, p.More = b.improve(limit, func(t *workload) bool { missingLabels, free := needs[t]; return free && missingLabels == "" })
	b.after(p.Nodes)
	p.Advice = []Move{}
	if !p.More {
		p.Advice, _ = b.improve(limit, func(t *workload) bool { return needs[t] != "" })
	}
	return p
}

// Next returns the move that is most due among the services on automatic, if any is.
func (u *Unattended) Next(c Cluster) (Move, bool) {
	b := newPlanningLayout(c)
	free := map[*workload]bool{}
	for _, t := range b.workloads {
		free[t] = u.allows(t.Service) && t.immobility() == ""
	}
	if moves, _ := b.improve(1, func(t *workload) bool { return free[t] }); len(moves) > 0 {
		return moves[0], true
	}
	return Move{}, false
}

// recheck finds a move that was planned earlier on this layout, or says why it can no longer be made.
func (b *layout) recheck(m Move) (transfer, error) {
	at := slices.IndexFunc(b.workloads, func(t *workload) bool { return t.ID == m.ServiceID })
	from, to := b.byID[m.FromID], b.byID[m.ToID]
	if at < 0 || from == nil || to == nil {
		return transfer{}, errors.New("the service or a node is gone")
	}
	switch t := b.workloads[at]; {
	case t.immobility() != "":
		return transfer{}, errors.New(t.immobility())
	case from.count[t] == 0:
		return transfer{}, errors.New("it no longer runs on " + m.From)
	case !b.takes(t, from, to):
		return transfer{}, errors.New("it can no longer be sent to " + m.To)
	}
	return transfer{b.workloads[at], from, to}, nil
}

// improve takes one task off each host in turn, the busiest first, until no move is due.
func (b *layout) improve(limit int, free func(*workload) bool) (moves []Move, more bool) {
	moves = []Move{}
	for before := -1; len(moves) > before; {
		before = len(moves)
		for _, from := range slices.Backward(slices.Clone(b.hosts)) {
			best, due := b.bestFrom(from, free)
			if !due {
				continue
			}
			if len(moves) == limit {
				return moves, true
			}
			moves = append(moves, best.move())
			best.apply()
			b.measured.counterpart(&best).apply()
			best.arrived = append(best.arrived, best.to)
			b.sort()
		}
	}
	return moves, false
}

// option is a move under consideration, with the peaks that it would leave.
type option struct {
	transfer
	fromPeak, toPeak float64
	cause            Cause
	score            float64
}

func (b *layout) bestFrom(from *host, free func(*workload) bool) (best option, due bool) {
	for _, t := range from.workloads {
		if !free(t) || slices.Contains(t.arrived, from) {
			continue
		}
		o := option{transfer: transfer{workload: t, from: from}, fromPeak: from.peakWith(&t.load, -1)}
		for o.to = range b.destinations(t, from) {
			o.toPeak = o.to.peakWith(&t.load, 1)
			if o.cause = o.due(); o.cause == "" {
				continue
			}
			o.score = o.gain() - roomWeight*o.toPeak + nearWeight*o.nearer()
			if (!due || o.score > best.score) && b.measured.counterpart(&o).due() != "" {
				best, due = o, true
			}
		}
	}
	return best, due
}

// counterpart returns the same move as an option on this layout.
func (b *layout) counterpart(o *option) *option {
	t, from, to := b.workloads[o.index], b.byID[o.from.ID], b.byID[o.to.ID]
	return &option{transfer: transfer{t, from, to}, fromPeak: from.peakWith(&t.load, -1), toPeak: to.peakWith(&t.load, 1)}
}

func (b *layout) takes(t *workload, from, to *host) bool {
	if from.leaving {
		return b.canEvacuate(transfer{t, from, to})
	}
	return to.open && to.memoryWith(t.load.Memory) <= full && t.canSend(from, to) && b.admits(t, to)
}

func (b *layout) destinations(t *workload, from *host) iter.Seq[*host] {
	return func(yield func(*host) bool) {
		tried := 0
		for _, to := range b.hosts {
			if b.takes(t, from, to) {
				if tried++; !yield(to) {
					return
				}
			}
			if tried == shortlist {
				break
			}
		}
		for _, p := range t.peers {
			for _, to := range p.hosts {
				if len(p.hosts) <= fewReplicas && b.takes(t, from, to) && !yield(to) {
					return
				}
			}
		}
	}
}

func (o *option) gain() float64   { return max(o.from.peak, o.to.peak) - max(o.fromPeak, o.toPeak) }
func (o *option) nearer() float64 { return o.near(o.to) - o.near(o.from) }

// due returns the cause of a move, or "" if it is not worth a restart. No cause undoes what an earlier one in the list has gained,
// so planning always ends.
func (o *option) due() Cause {
	switch gain := o.gain(); {
	case o.from.count[o.workload] > o.to.count[o.workload]+1 && o.toPeak <= max(full, o.from.peak):
		return CauseSpread
	case o.from.memoryWith(0) > full && o.from.memoryWith(0)-o.from.memoryWith(-o.load.Memory) >= smallGain && o.toPeak <= full:
		return CauseMemory
	case gain >= max(minGain, o.from.peak/10),
		gain >= smallGain && o.from.peak-o.to.peak >= wideGap && o.toPeak <= o.fromPeak:
		return CauseCPU
	case o.to.tasks == 0 && o.from.tasks > 1 && o.toPeak <= max(o.from.peak, minGain):
		return CauseEmpty
	}
	return ""
}

func (o *option) move() Move {
	from, to := o.from.Hostname, o.to.Hostname
	var reason string
	switch o.cause {
	case CauseSpread:
		reason = fmt.Sprintf("%s has %d of its replicas and %s has %d; ", from, o.from.count[o.workload], to, o.to.count[o.workload])
	case CauseMemory:
		reason = fmt.Sprintf("memory on %s falls from %.0f%% to %.0f%%; ", from, 100*o.from.memoryWith(0), 100*o.from.memoryWith(-o.load.Memory))
	case CauseEmpty:
		reason = fmt.Sprintf("%s has no work and %s has %d tasks; ", to, from, o.from.tasks)
	}
	reason += fmt.Sprintf("peak CPU goes from %.0f%% to %.0f%% on %s, and from %.0f%% to %.0f%% on %s",
		100*o.from.peak, 100*o.fromPeak, from, 100*o.to.peak, 100*o.toPeak, to)
	if o.nearer() >= smallGain {
		reason += fmt.Sprintf("; %.0f%% of its calls then stay on one host", 100*o.near(o.to))
	}
	m := o.transfer.move(o.cause, reason)
	m.Gain, m.Needs = o.gain(), o.missingLabels()
	return m
}

func (b *layout) byName() []*host {
	return slices.SortedFunc(slices.Values(b.hosts), func(x, y *host) int { return cmp.Or(cmp.Compare(x.Hostname, y.Hostname), cmp.Compare(x.ID, y.ID)) })
}

func (b *layout) loads() []NodeLoad {
	loads := []NodeLoad{}
	for _, h := range b.byName() {
		load := NodeLoad{Name: h.Hostname, Before: h.usage()}
		switch {
		case !h.Active:
			load.Closed = "it is down, paused or drained"
		case !h.Watched:
			load.Closed = "no agent reports from it"
		case !h.open:
			load.Closed = "not all of its tasks have been watched for a minute"
		}
		loads = append(loads, load)
	}
	return loads
}

// after fills in the After of each load that loads returned.
func (b *layout) after(loads []NodeLoad) {
	for i, h := range b.byName() {
		loads[i].After = h.usage()
	}
}

func (h *host) usage() Usage { return Usage{h.tasks, h.peak, h.memoryWith(0)} }
