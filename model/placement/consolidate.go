package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// DefaultTolerate is how many of the remaining nodes may be lost, unless the operator says otherwise.
	DefaultTolerate = 1
	// fullObservation is how long every service must have been measured for the busiest hour of its day to be known.
	fullObservation = 24 * time.Hour

	// In a cluster of at most smallCluster nodes, each larger set of nodes than the heuristic found is tried, until
	// enumerationWork has been done: about a third of a second.
	smallCluster    = 32
	enumerationWork = 12_000_000
)

// ConsolidationPlan says which nodes can be given up. Its Plan has the moves that empty them.
type ConsolidationPlan struct {
	Plan
	Tolerate int `json:"tolerate"`
	// Drain names the nodes that can be given up, and Keep says what holds each of the other active ones.
	Drain []string `json:"drain"`
	Keep  []Kept   `json:"keep"`
	// Stops names the global services whose tasks on the drained nodes would stop.
	Stops []string `json:"stops"`
	// Exhaustive is set if every larger set of nodes has been ruled out.
	Exhaustive bool `json:"exhaustive"`
	// Fragile is set if even the present nodes lack the room to lose so many.
	Fragile     bool        `json:"fragile"`
	Observation Observation `json:"observation"`

	// drained are the nodes of Drain, the most dispensable first.
	drained []NodeName
}

// Observation is how long the demand behind a plan was measured, which is the time of the service that was watched least.
type Observation struct {
	Seconds int64  `json:"seconds"`
	Service string `json:"service"`
	// Short is set if that is less than a day.
	Short bool `json:"short"`
}

// String reads like "shop_web has been observed for only 3 min".
func (o Observation) String() string {
	var length string
	switch d := time.Duration(o.Seconds) * time.Second; {
	case o.Service == "":
		return "no service has been observed"
	case d < 2*time.Minute:
		length = fmt.Sprintf("%d s", o.Seconds)
	case d < 2*time.Hour:
		length = fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*fullObservation:
		length = fmt.Sprintf("%d h", d/time.Hour)
	default:
		length = fmt.Sprintf("%d days", d/fullObservation)
	}
	if o.Short {
		return o.Service + " has been observed for only " + length
	}
	return "every service has been observed for at least " + length
}

// Consolidate finds the most nodes whose tasks fit on the others, at their measured demand and under their placement rules, with
// room to lose any tolerate of those others.
func Consolidate(c Cluster, tolerate int) ConsolidationPlan {
	p := newPacking(c, Cordoned, tolerate, full)
	plan := ConsolidationPlan{
		Plan:     Plan{Nodes: p.loads(), Moves: []Move{}, Advice: []Move{}, Held: []Held{}},
		Tolerate: tolerate, Drain: []string{}, Stops: []string{}, Observation: p.observation(),
	}
	holds, candidates := p.holds()
	moves, tolerant := p.shrink(candidates)
	plan.Fragile, plan.Exhaustive = !tolerant && p.allMeasured(), !p.cutShort
	for _, m := range moves {
		plan.Moves = append(plan.Moves, m.evacuation())
		m.apply()
	}
	_, undo := p.shiftGlobalLoad()
	p.after(plan.Nodes)
	undo()
	for _, h := range slices.Backward(candidates) {
		if h.leaving {
			plan.Drain, plan.drained = append(plan.Drain, h.Hostname), append(plan.drained, NodeName{h.ID, h.Hostname})
		}
	}
	slices.Sort(plan.Drain)
	for i, h := range p.byName() {
		if h.leaving {
			plan.Nodes[i].After = Usage{}
		}
	}
	for _, t := range p.workloads {
		if t.Global && slices.ContainsFunc(t.hosts, func(h *host) bool { return h.leaving }) {
			plan.Stops = append(plan.Stops, t.Name)
		}
		if why := t.immobility(); why != "" && !t.Global {
			plan.Held = append(plan.Held, Held{t.Name, why})
		}
	}
	plan.Keep = p.explain(holds, len(plan.Drain) < len(candidates) && rightsizingFrees(c, tolerate, len(plan.Drain)))
	return plan
}

func (m transfer) evacuation() Move {
	return m.move(CauseConsolidation, m.from.Hostname+" is being emptied")
}

func (p *packing) observation() Observation {
	var least *workload
	for _, t := range p.workloads {
		if len(t.hosts) > 0 && (t.Fixed == "" || t.Global) && (least == nil || t.Observed < least.Observed) {
			least = t
		}
	}
	if least == nil {
		return Observation{Short: true}
	}
	return Observation{int64(least.Observed.Seconds()), least.Name, least.Observed < fullObservation}
}

// shrink marks as many of the candidates as it can as leaving, and returns the moves that empty them. It sorts the candidates,
// those most worth keeping first. It marks none if the cluster cannot bear the losses as it is.
func (p *packing) shrink(candidates []*host) (moves []transfer, tolerant bool) {
	if _, tolerant = p.evacuate(attemptWork); !tolerant {
		return nil, false
	}
	size := func(h *host) float64 {
		return min(float64(h.cores/p.typical.CPU), float64(h.Size.Memory)/float64(p.typical.Memory))
	}
	slices.SortFunc(candidates, func(x, y *host) int {
		return cmp.Or(cmp.Compare(size(y), size(x)), cmp.Compare(y.tasks, x.tasks), cmp.Compare(x.Hostname, y.Hostname), cmp.Compare(x.ID, y.ID))
	})
	moves = p.shrinkGreedily(candidates)
	best := slices.DeleteFunc(slices.Clone(candidates), func(h *host) bool { return !h.leaving })
	if p.cutShort = len(p.hosts) > smallCluster && len(best) < len(candidates); p.cutShort {
		return moves, true
	}

	setLeaving(best, false)
	dispensable := slices.Clone(candidates)
	slices.Reverse(dispensable)
	until := p.work + enumerationWork
	for count, hopeful := len(best)+1, true; hopeful && count <= len(candidates); count++ {
		hopeful = false
		for set := range combinations(dispensable, count) {
			if p.work > until {
				p.cutShort = true
				break
			}
			found, possible, done := p.try(set)
			if hopeful = hopeful || possible; done {
				moves, best = found, slices.Clone(set)
				break
			}
		}
	}
	setLeaving(best, true)
	return moves, true
}

// try looks for the moves that empty a set of hosts. The set is impossible, and so is any that includes it, if its tasks would lack
// room after some loss, wherever they had gone.
func (p *packing) try(set []*host) (moves []transfer, possible, done bool) {
	setLeaving(set, true)
	defer setLeaving(set, false)
	// A set that is ruled out at once must count too, since there can be millions of those.
	p.work += stepWork + len(p.hosts) + len(p.workloads)
	p.backtrackUntil = p.work + attemptWork
	if p.enoughStay() && p.survives() {
		moves, done = p.evacuate(attemptWork)
		return moves, true, done
	}
	return nil, false, false
}

// shrinkGreedily starts with every candidate leaving, and keeps one whenever a task has nowhere to go, as first-fit decreasing
// opens a bin. It then keeps more until the losses are tolerated, in growing steps so that a large cluster needs few rounds.
func (p *packing) shrinkGreedily(candidates []*host) []transfer {
	setLeaving(candidates, true)
	for round := 0; ; round++ {
		for p.keepForTasks(candidates) {
		}
		moves, done := p.evacuate(0)
		if done || !slices.ContainsFunc(candidates, func(h *host) bool { return h.leaving }) {
			return moves
		}
		for range 1 << (round / 3) {
			p.keepFor(p.stuck, candidates)
		}
	}
}

// keepForTasks packs the displaced tasks once, without backtracking, and reports whether it had to keep a candidate.
func (p *packing) keepForTasks(candidates []*host) (kept bool) {
	var made []transfer
	s := &search{fit: bestFit, moving: true}
	for _, task := range p.displaced() {
		if task.from.leaving {
			task.to = p.choose(task, s, nil)
		}
		for i := 0; task.from.leaving && task.to == nil; i++ {
			if h := candidates[i]; h.leaving {
				kept, h.leaving = true, false
				if p.canEvacuate(transfer{task.workload, task.from, h}) {
					task.to = h
				} else {
					h.leaving = h != task.from
				}
			}
		}
		if task.from.leaving {
			task.apply()
			made = append(made, task)
		}
	}
	for _, task := range slices.Backward(made) {
		task.revert()
	}
	return kept
}

// keepFor keeps the first leaving candidate that a workload could run on, or else the first of all. The workload may be nil.
func (p *packing) keepFor(t *workload, candidates []*host) {
	at := slices.IndexFunc(candidates, func(h *host) bool { return h.leaving && t != nil && p.needs[t.index].eligible[h.index] })
	if at < 0 {
		at = slices.IndexFunc(candidates, func(h *host) bool { return h.leaving })
	}
	if at >= 0 {
		candidates[at].leaving = false
	}
}
