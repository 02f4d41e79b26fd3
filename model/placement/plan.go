package placement

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"
)

const (
	// A task is tried on this many of the least loaded hosts, and beside peers with at most fewReplicas.
	shortlist, fewReplicas = 24, 8
	// mostSwaps bounds the swaps that one plan looks at. The busiest hosts come first.
	mostSwaps = 500_000
)

// Cause is what makes a move due. Keeping calls on one host is never a cause, since anyone can send a span.
type Cause string

// The causes.
const (
	CauseMemory Cause = "memory"
	CauseCPU    Cause = "cpu"
	CausePeaks  Cause = "peaks"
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
	// Gain is how far the busier of the two nodes is predicted to fall, as a share of its CPU. For CausePeaks it is how far
	// the sum of the two falls, if that is more. Both moves of a swap have the gain of the whole.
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

// Usage has the shares of a node's CPU, at its peak, and of its memory.
type Usage struct {
	Tasks  int     `json:"tasks"`
	CPU    float64 `json:"cpu"`
	Memory float64 `json:"memory"`
}

// Make plans at most limit moves, for an operator to approve.
func Make(c Cluster, limit int) Plan {
	b := newLayout(c)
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

// Next returns the move or the swap that is most due among the services on automatic, if it takes at most limit moves.
func (u *Unattended) Next(c Cluster, limit int) []Move {
	b := newLayout(c)
	free := map[*workload]bool{}
	for _, t := range b.workloads {
		free[t] = u.allows(t.Service) && t.immobility() == ""
		// Samples of a few minutes may show what a whole day would not, as after an upgrade.
		t.settling = u.Sampled < min(cmp.Or(u.Settle, defaultSettle), hours*time.Hour)/2
		for _, r := range u.Log.Done {
			// A task may go back if the other half of its swap failed.
			if r.ServiceID == t.ID && r.Fingerprint == t.Fingerprint && (r.Cause == CauseCPU || r.Cause == CausePeaks) && u.Log.allMoved(r.Ordered) {
				t.left = append(t.left, b.byID[r.FromID])
			}
		}
	}
	b.unattended, b.noSwaps = true, limit < 2
	for moves := range b.steps(func(t *workload) bool { return free[t] }) {
		if len(moves) <= limit {
			return moves
		}
		break
	}
	return nil
}

// allMoved reports whether every finished move of one order succeeded.
func (l Log) allMoved(ordered time.Time) bool {
	return !slices.ContainsFunc(l.Done, func(r Record) bool { return r.Ordered.Equal(ordered) && r.Outcome != Moved })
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

// improve makes the moves that are due, up to a limit. It never makes half of a swap.
func (b *layout) improve(limit int, free func(*workload) bool) (moves []Move, more bool) {
	moves = []Move{}
	for step := range b.steps(free) {
		if len(moves)+len(step) > limit {
			return moves, true
		}
		moves = append(moves, step...)
	}
	return moves, false
}

// steps takes one task off each host in turn, the busiest first, until nothing is due. It yields each move or swap, and applies it
// if the caller goes on.
func (b *layout) steps(free func(*workload) bool) iter.Seq[[]Move] {
	return func(yield func([]Move) bool) {
		for moved := true; moved; {
			moved = false
			for _, from := range slices.Backward(slices.Clone(b.hosts)) {
				// In a large cluster, a host is looked at again only once it has changed.
				if from.examined && len(b.hosts) > shortlist {
					continue
				}
				from.examined = true
				chosen, due := best(b.movesFrom(from, free), b.swapsFrom(from, free))
				if !due {
					continue
				}
				var moves []Move
				transfers := chosen.transfers()
				for _, m := range transfers {
					moves = append(moves, chosen.move(m))
				}
				if !yield(moves) {
					return
				}
				for _, m := range transfers {
					m.apply()
					m.arrived, m.from.examined, m.to.examined = append(m.arrived, m.to), false, false
				}
				b.sort()
				moved = true
			}
		}
	}
}

// best returns the option with the highest score of those that are due. Each comes with its source's side worked out.
func best(kinds ...iter.Seq[*option]) (best option, due bool) {
	var highest float64
	for _, options := range kinds {
		for o := range options {
			// Most options fail even at the lowest peak that the destination could be left with, which is far quicker to find.
			o.toBefore, o.toPeak = o.to.peak, o.to.peak
			if o.back != nil {
				o.toPeak -= o.to.share(o.back.maxima.highest())
			}
			if o.due(o.passes) == "" || due && o.score() <= highest {
				continue
			}
			o.arrive()
			if o.cause = o.due(o.repeats); o.cause != "" && (!due || o.score() > highest) {
				best, highest, due = *o, o.score(), true
			}
		}
	}
	return best, due
}

// departures yields an option without a destination for each task that may leave a host.
func departures(from *host, free func(*workload) bool) iter.Seq[*option] {
	return func(yield func(*option) bool) {
		for _, t := range from.workloads {
			if !free(t) || slices.Contains(t.arrived, from) {
				continue
			}
			o := &option{transfer: transfer{workload: t, from: from}}
			if o.leave(); o.fromBefore-o.fromPeak >= o.worthwhile {
				o.companion = t.companionOn(from)
			}
			if !yield(o) {
				return
			}
		}
	}
}

func (b *layout) movesFrom(from *host, free func(*workload) bool) iter.Seq[*option] {
	return func(yield func(*option) bool) {
		for o := range departures(from, free) {
			for o.to = range b.destinations(o.workload, from) {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// swapsFrom yields the swaps whose two moves could each be made now, and so in either order.
func (b *layout) swapsFrom(from *host, free func(*workload) bool) iter.Seq[*option] {
	return func(yield func(*option) bool) {
		if from.peak < busy || b.noSwaps || b.swapsTried >= mostSwaps {
			return
		}
		for o := range departures(from, free) {
			if o.fromBefore-o.fromPeak < o.worthwhile {
				continue
			}
			for o.to = range b.destinations(o.workload, from) {
				for _, o.back = range o.to.workloads {
					b.swapsTried++
					if o.back == o.workload || !free(o.back) || slices.Contains(o.back.arrived, o.to) || !b.takes(o.back, o.to, from) {
						continue
					}
					if b.unattended && o.overloadsMidway() {
						continue
					}
					if o.leave(); !yield(o) {
						return
					}
				}
			}
		}
	}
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
