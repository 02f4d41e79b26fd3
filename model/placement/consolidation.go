package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// soak is how long the SLOs must hold on the remaining nodes before any node is drained. It is the window of a latency.
	soak = 30 * time.Second
	// patience is how long a consolidation waits for a rollout, a restart or a silent agent. A reversal waits for less, since
	// it holds up the moves that could relieve the SLO.
	patience, reversalPatience = 3 * time.Minute, time.Minute
	// mostFailures is how many moves in a row may fail before they are no longer tried.
	mostFailures = 3
	// mostMoves bounds the moves of one consolidation, since each is stored until it ends. Further nodes are left for the next.
	mostMoves = 500
)

// Stage is how far a consolidation has come.
type Stage string

// The stages, in order. One that fails goes from any stage to reversing or to stopping, and both make the nodes active again.
const (
	StageCordoning Stage = "cordoning"
	StageEmptying  Stage = "emptying"
	StageWatching  Stage = "watching"
	StageDraining  Stage = "draining"
	StageReversing Stage = "reversing"
	StageStopping  Stage = "stopping"

	// The stages in which it ends.
	StageDrained  Stage = "drained"
	StageReversed Stage = "reversed"
	StageStopped  Stage = "stopped"
)

// NodeName is a node's id with its hostname.
type NodeName struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Consolidation is the state machine that empties some nodes and then drains them. It cordons them first, so that Swarm puts no
// task back. It holds no list of moves to make: each is planned afresh, since replicas and demand change, and Swarm has a say in
// where a task lands. Like a Migration it is stored before each order, so any coordinator can resume it.
type Consolidation struct {
	Nodes    []NodeName `json:"nodes"`
	Tolerate int        `json:"tolerate"`
	// Ordered also identifies it.
	Ordered time.Time `json:"ordered"`
	Stage   Stage     `json:"stage"`
	Since   time.Time `json:"since"`
	// Reason says what it has been waiting for since Blocked, or why it has failed.
	Reason  string    `json:"reason,omitempty"`
	Blocked time.Time `json:"blocked,omitzero"`
	// Made holds the moves that a reversal would take back, and Failures counts the latest that failed in a row.
	Made     []Route `json:"made,omitempty"`
	Failures int     `json:"failures,omitempty"`
}

// NodeOrder gives a node another standing.
type NodeOrder struct {
	Node     *Node
	Standing Standing
}

// Conditions is what a consolidation goes by, beside the cluster.
type Conditions struct {
	Now time.Time
	// Paused is set under a pause of every service, and in a dry run.
	Paused bool
	// Suffering describes an SLO that is being missed, if any is.
	Suffering string
	// MeasuredSince is when this coordinator began to measure latencies.
	MeasuredSince time.Time
}

// Running reports whether there is a consolidation, and it has yet to end.
func (r *Consolidation) Running() bool {
	return r != nil && r.Stage != StageDrained && r.Stage != StageReversed && r.Stage != StageStopped
}

// Names returns the hostnames of its nodes, in order.
func (r *Consolidation) Names() (names []string) {
	for _, n := range r.Nodes {
		names = append(names, n.Name)
	}
	slices.Sort(names)
	return names
}

func (r *Consolidation) advancing() bool {
	return r.Running() && r.Stage != StageReversing && r.Stage != StageStopping
}

func (r *Consolidation) enter(now time.Time, stage Stage, reason string) {
	r.Stage, r.Since, r.Reason, r.Blocked, r.Failures = stage, now, reason, time.Time{}, 0
	if !r.Running() {
		r.Made = nil
	}
}

// Begin returns the consolidation that carries a plan out, or says why none may begin now.
func (p *ConsolidationPlan) Begin(c Cluster, when Conditions) (*Consolidation, error) {
	if when.Paused {
		return nil, errors.New("every service is paused, until `trimtab resume`")
	}
	if why := cmp.Or(when.Suffering, c.blindSpot()); why != "" {
		return nil, errors.New(why)
	}
	tasks := map[string]int{}
	for _, m := range p.Moves {
		tasks[m.FromID]++
	}
	r, moves := &Consolidation{Tolerate: p.Tolerate, Ordered: when.Now, Stage: StageCordoning, Since: when.Now}, 0
	for _, n := range p.drained {
		if moves += tasks[n.ID]; moves > mostMoves && r.Nodes != nil {
			break
		}
		r.Nodes = append(r.Nodes, n)
	}
	return r, nil
}

// blindSpot names a service whose SLO cannot be watched, since an agent of its tasks is silent.
func (c Cluster) blindSpot() string {
	for i := range c.Services {
		s := &c.Services[i]
		unreported := slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.live() && t.State == Running && t.Health == Unreported })
		if unreported && s.labels().SLO.Known() {
			return fmt.Sprintf("the SLO of %s cannot be watched, since no agent reports one of its tasks", s.Name)
		}
	}
	return ""
}

// Guard turns the consolidation back if an SLO suffers, and stops it under a pause. It needs no cluster, and so can be called
// often. A move that has not yet stopped its old task is undone for the SLO's sake. Any other ends as it would have.
func (l Log) Guard(when Conditions) Log {
	if !l.Consolidation.Running() {
		return l
	}
	r := *l.Consolidation
	switch {
	case when.Paused && r.advancing():
		r.enter(when.Now, StageStopping, "Trimtab was paused")
	case when.Paused && r.Stage == StageReversing:
		r.enter(when.Now, StageStopping, r.Reason+", and then Trimtab was paused")
	case when.Suffering != "" && r.advancing():
		r.enter(when.Now, StageReversing, when.Suffering)
		if l.Migration != nil {
			l.Migration = l.Migration.abort(when.Now, when.Suffering)
		}
	default:
		return l
	}
	l.Consolidation = &r
	return l
}

// Consolidate takes the running consolidation one step further, between two moves. It starts a move, or returns orders for nodes.
// The orders are safe to repeat, and are to be carried out once the log is stored.
func (l Log) Consolidate(c Cluster, when Conditions) (Log, []NodeOrder) {
	r := *l.Consolidation
	l.Consolidation = &r
	var nodes []*Node
	for i := range c.Nodes {
		if r.empties(c.Nodes[i].ID) {
			nodes = append(nodes, &c.Nodes[i])
		}
	}
	if why := r.overruled(nodes); why != "" {
		r.enter(when.Now, StageStopping, why)
	}
	// An outage of any length may have come between the decision to drain and its orders.
	if r.Stage == StageDraining && r.orders(nodes) != nil && !r.mayDrain(c, when) {
		r.enter(when.Now, StageWatching, "")
	}
	if orders := r.orders(nodes); orders != nil {
		if r.Stage == StageDraining {
			r.Since = when.Now
		}
		return l, orders
	}
	var moves []Move
	switch r.Stage {
	case StageCordoning:
		r.enter(when.Now, StageEmptying, "")
	case StageEmptying, StageWatching:
		moves = r.empty(c, when)
	case StageDraining:
		// The tasks of global services have stopped only now, and the SLOs must hold without those too.
		if r.soaked(when) || !runsGlobalService(c, nodes) {
			r.enter(when.Now, StageDrained, "")
		}
	case StageReversing:
		moves = r.reverse(c, when.Now)
	default:
		r.enter(when.Now, StageStopped, r.Reason)
	}
	if moves != nil {
		l = l.Enqueue(when.Now, moves, false).Start(when.Now, c)
	}
	return l, nil
}

func runsGlobalService(c Cluster, nodes []*Node) bool {
	return slices.ContainsFunc(newLayout(c).workloads, func(t *workload) bool { return t.Global && slices.ContainsFunc(nodes, t.suits) })
}

func (r *Consolidation) empties(nodeID string) bool {
	return slices.ContainsFunc(r.Nodes, func(n NodeName) bool { return n.ID == nodeID })
}

// overruled says what an operator has done to one of the nodes, if that ends the consolidation.
func (r *Consolidation) overruled(nodes []*Node) string {
	if !r.advancing() {
		return ""
	}
	for _, n := range nodes {
		switch {
		case n.manager():
			return n.Hostname + " has become a manager"
		case n.Standing == Cordoned, n.Standing == Drained, r.Stage == StageCordoning && n.Active:
		default:
			return "the availability of " + n.Hostname + " was changed meanwhile"
		}
	}
	return ""
}

// orders returns those that give the nodes the standing of the present stage.
func (r *Consolidation) orders(nodes []*Node) (orders []NodeOrder) {
	want := Untouched
	if r.Stage == StageDraining {
		want = Drained
	} else if r.advancing() {
		want = Cordoned
	}
	for _, n := range nodes {
		if n.Standing != want {
			orders = append(orders, NodeOrder{n, want})
		}
	}
	return orders
}
