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
	// nothing else may move or scale meanwhile.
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

// Route is the way that a task has gone.
type Route struct {
	ServiceID string `json:"service_id"`
	FromID    string `json:"from_id"`
	ToID      string `json:"to_id"`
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
		if r.soaked(when) || !slices.ContainsFunc(c.Services, func(s Service) bool { return s.Global }) {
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
		case n.Standing == Cordoned, r.Stage == StageCordoning && n.Active, r.Stage == StageDraining && n.Standing == Drained:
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

func (r *Consolidation) soaked(when Conditions) bool {
	return when.Now.Sub(r.Since) >= soak && when.Now.Sub(when.MeasuredSince) >= soak
}

// empty returns the next move off the nodes. Once there is none, it watches the SLOs for a while, and goes on to drain.
func (r *Consolidation) empty(c Cluster, when Conditions) []Move {
	moves, err := r.replan(c)
	switch {
	case errors.Is(err, errPaused), err != nil && r.blockedFor(when.Now) > patience:
		r.enter(when.Now, StageStopping, err.Error())
	case err != nil:
		r.Reason = cmp.Or(r.Reason, err.Error())
	case len(moves) > 0:
		r.Stage, r.Reason, r.Blocked = StageEmptying, "", time.Time{}
		return []Move{moves[0].evacuation()}
	case r.Stage == StageEmptying || !r.Blocked.IsZero():
		r.enter(when.Now, StageWatching, "")
	case r.soaked(when):
		r.enter(when.Now, StageDraining, "")
	}
	return nil
}

// blockedFor notes that the consolidation cannot go on, and returns how long that has been so.
func (r *Consolidation) blockedFor(now time.Time) time.Duration {
	if r.Blocked.IsZero() {
		r.Blocked = now
	}
	return now.Sub(r.Blocked)
}

var errPaused = errors.New("is paused")

// replan returns the moves that are left to make, or says why the nodes cannot be given up now.
func (r *Consolidation) replan(c Cluster) ([]transfer, error) {
	p := newPacking(c, Cordoned, r.Tolerate, full)
	for _, h := range p.hosts {
		h.leaving = r.empties(h.ID)
	}
	for _, task := range p.displaced() {
		if task.Paused {
			return nil, fmt.Errorf("%s %w", task.Name, errPaused)
		}
	}
	holds, _ := p.holds()
	for _, h := range p.hosts {
		if h.leaving && holds[h] != nil {
			return nil, fmt.Errorf("%s is held: %v", h.Hostname, holds[h][0])
		}
	}
	if why := c.blindSpot(); why != "" {
		return nil, errors.New(why)
	}
	moves, found := p.evacuate()
	if !found {
		return nil, errors.New("the other nodes no longer have enough room")
	}
	return moves, nil
}

// after returns the consolidation with the end of one of its moves noted.
func (r Consolidation) after(m Record) *Consolidation {
	switch {
	case m.Outcome == Moved && m.Cause == CauseConsolidation:
		r.Made, r.Failures = append(slices.Clip(r.Made), Route{m.ServiceID, m.FromID, m.ToID}), 0
	case m.Outcome == Moved:
		if at := slices.IndexFunc(r.Made, func(made Route) bool { return made.ServiceID == m.ServiceID && made.FromID == m.ToID }); at >= 0 {
			r.Made, r.Failures = slices.Delete(slices.Clone(r.Made), at, at+1), 0
		}
	case m.Cause == CauseReversal:
		r.Failures++
	case r.advancing():
		// A task that was unhealthy on its new node would be so again. The other failures come of races.
		if r.Failures++; r.Failures >= mostFailures || m.Outcome == Undone || m.Outdated {
			r.enter(m.Ended, StageStopping, fmt.Sprintf("the move of %s from %s was %s: %s", m.Service, m.From, m.Outcome, m.Result))
		}
	}
	return &r
}

// reverse returns the move that takes a task back, the latest first. It ends the consolidation once no more can go back.
func (r *Consolidation) reverse(c Cluster, now time.Time) []Move {
	b := newLayout(c)
	// A task whose service or node is gone has nothing to go back to.
	r.Made = slices.DeleteFunc(slices.Clone(r.Made), func(made Route) bool { return c.Find(made.ServiceID) == nil || b.byID[made.FromID] == nil })
	for _, made := range slices.Backward(r.Made) {
		if back, err := b.recheck(Move{ServiceID: made.ServiceID, FromID: made.ToID, ToID: made.FromID}); err == nil && r.Failures < mostFailures {
			r.Blocked = time.Time{}
			return []Move{back.move(CauseReversal, r.Reason)}
		}
	}
	switch {
	case len(r.Made) == 0:
		r.enter(now, StageReversed, r.Reason)
	case r.Failures >= mostFailures || r.blockedFor(now) > reversalPatience:
		r.enter(now, StageReversed, fmt.Sprintf("%s; %d of the moves could not be taken back", r.Reason, len(r.Made)))
	}
	return nil
}
