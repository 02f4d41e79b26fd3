package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// reactWithin is how long Swarm gets to begin acting on a spec. It needs milliseconds.
	reactWithin = 2 * time.Second
	// startWithin allows for pulling an image and passing a first health check.
	startWithin = 5 * time.Minute
	// probation is how long the new task must keep running.
	probation = 10 * time.Second
	// restWithin is how long a move waits for the service's tasks to settle, before it ends anyway.
	restWithin = time.Minute
)

// Override is a temporary change that a move makes to a service's constraints and replica count. Its value is stored in a label.
type Override string

// The overrides. A move adds a replica on the destination and then takes one off the source. It never has Swarm's updater replace a
// task, since after a change of leader the updater stops the old task without waiting for the new one.
const (
	// Check is an update that requires no task to be replaced. If Swarm starts a rollout anyway, it considers a task outdated.
	Check Override = "check"
	// AddReplica adds a replica, which only the destination can get.
	AddReplica Override = "out"
	// ExcludeSource and ExcludeDestination exclude that node. Swarm then adds a replacement, which cannot start, to the slot of a
	// task there. That makes it the slot which a scale-down removes.
	ExcludeSource      Override = "release"
	ExcludeDestination Override = "back"
)

// Surges reports whether the override asks for one replica more than the service's count.
func (o Override) Surges() bool { return o != Check }

// Blocks reports whether the override keeps new tasks off every node that has one of the service's.
func (o Override) Blocks() bool { return o != AddReplica }

// Phase is how far a move has come.
type Phase string

// The phases, in order. Only a move that fails is undone.
const (
	PhasePreparing Phase = "steering"
	PhaseChecking  Phase = "checking"
	PhaseStarting  Phase = "starting"
	PhaseWatching  Phase = "watching"
	PhaseReleasing Phase = "releasing"
	PhaseUndoing   Phase = "undoing"
	PhaseRestoring Phase = "restoring"
	PhaseDone      Phase = "done"
)

// overrides lists those that the spec may have in each phase. Any other means that someone else has updated the service.
var overrides = map[Phase][]Override{
	PhasePreparing: {"", Check}, PhaseChecking: {Check}, PhaseStarting: {Check, AddReplica}, PhaseWatching: {AddReplica}, PhaseReleasing: {AddReplica, ExcludeSource},
}

// Migration is the state machine of a move that is under way. It is stored as JSON before each Order is carried out, and orders are
// safe to repeat, so any coordinator can resume it.
type Migration struct {
	Record
	Phase Phase     `json:"phase"`
	Since time.Time `json:"since"`
	// Hosts, Tasks and Slots are the service's from before the move, and Task is the id of the new task.
	Hosts []string `json:"hosts"`
	Tasks []string `json:"tasks"`
	Slots []int    `json:"slots,omitempty"`
	Task  string   `json:"task,omitempty"`
	// Cordoned is set if the source takes no new task. Rivals then names, by id, the nodes that will do as well as the destination.
	Cordoned bool              `json:"cordoned,omitempty"`
	Rivals   map[string]string `json:"rivals,omitempty"`
}

// Order is a change to a service's spec. The zero Order is none.
type Order struct {
	// Override, if set, is to be applied, and confines the service to Nodes.
	Override Override
	Nodes    []string
	// Restore removes the override. Revert does so by Swarm's own rollback, which is the only way to bring a spec back exactly as an
	// older engine stored it.
	Restore, Revert bool
}

// CountSet begins the result of a move during which an operator set the count. An update that changes nothing looks the same.
const CountSet = "the service was meanwhile updated to"

// step is the next phase of a migration, or else its next order. The zero step waits.
type step struct {
	phase   Phase
	outcome Outcome
	result  string
	order   Order
}

func override(o Override, nodes []string) step {
	return step{order: Order{Override: o, Nodes: slices.Compact(slices.Sorted(slices.Values(nodes)))}}
}

// Next advances the migration as far as its service's state allows, and returns the order to carry out. s is nil if the service is
// gone.
func (m Migration) Next(now time.Time, s *Service) (Migration, Order) {
	for m.Phase != PhaseDone {
		next := m.step(now.Sub(m.Since), s)
		if s != nil && s.Override != "" && s.Override.Surges() && !s.Surged {
			m.Result, next.result = fmt.Sprintf("%s %d replicas, and that count stays", CountSet, s.Replicas), ""
		}
		if next.phase == "" {
			return m, next.order
		}
		m.Phase, m.Since = next.phase, now
		m.Outcome, m.Result = cmp.Or(next.outcome, m.Outcome), cmp.Or(next.result, m.Result)
	}
	m.Ended = now
	return m, Order{}
}

// step decides what to do next. waited is the time that has passed in the present phase.
func (m *Migration) step(waited time.Duration, s *Service) step {
	switch {
	case s == nil:
		return step{phase: PhaseDone, outcome: Interrupted, result: "the service was removed"}
	case m.Phase == PhaseRestoring:
		return m.restore(waited, s)
	case m.Phase == PhaseUndoing:
		return m.undo(waited, s)
	case m.disturbed(s):
		return step{phase: PhaseUndoing, outcome: Interrupted, result: "the service was updated meanwhile"}
	case !s.Surged:
		return m.check(waited, s)
	case s.Override == ExcludeSource && (s.scaleDown().targeted || waited > restWithin):
		return m.moved()
	case s.Override == ExcludeSource:
		return step{}
	}
	return m.watch(waited, s)
}

func (m *Migration) disturbed(s *Service) bool {
	return s.Fingerprint != m.Fingerprint || !slices.Contains(overrides[m.Phase], s.Override) ||
		s.Override != "" && (s.Surged != s.Override.Surges() || !s.RolledBack.IsZero())
}

// check finds out whether Swarm takes any task for outdated, and adds the replica if not.
// Docker's API cannot tell: it shows an unset field like a zero one, and never shows credentials.
func (m *Migration) check(waited time.Duration, s *Service) step {
	switch {
	case m.Phase == PhasePreparing && s.Override == Check:
		return step{phase: PhaseChecking}
	case s.Override == Check && s.RollingOut:
		m.Outdated = true
		return step{phase: PhaseRestoring, outcome: Skipped, result: outdatedReason}
	case m.Phase == PhaseChecking && waited < reactWithin:
		return step{}
	case m.Phase == PhaseChecking:
		return step{phase: PhaseStarting}
	case waited > restWithin || s.RollingOut || s.Paused || !s.confirmed(s.Replicas) ||
		slices.ContainsFunc(s.Tasks, func(t Task) bool { return !slices.Contains(m.Tasks, t.ID) }):
		return step{phase: PhaseRestoring, outcome: Skipped, result: "the service was no longer at rest, or Swarm refused the update"}
	case m.Phase == PhasePreparing:
		return override(Check, m.Hosts)
	}
	return override(AddReplica, append(slices.Clip(m.Hosts), m.ToID))
}

// watch removes a replica from the source, once the new task and all the others are healthy.
func (m *Migration) watch(waited time.Duration, s *Service) step {
	undo := func(outcome Outcome, result string) step {
		return step{phase: PhaseUndoing, outcome: outcome, result: result}
	}
	t, late, whole := m.newTask(s), waited > startWithin, s.confirmed(s.Replicas+1)
	if name, rival := m.Rivals[t.Node]; rival {
		m.To, m.ToID = name, t.Node
	}
	switch {
	case t.State == Ended || m.Task != "" && !t.Wanted:
		return undo(Undone, "the new task failed: "+cmp.Or(t.Error, "it exited, or was stopped as unhealthy"))
	case t.Node != "" && t.Node != m.ToID:
		return undo(Misplaced, "Swarm put the new task on another node than "+m.To)
	case m.Phase == PhaseStarting && t.State == Running:
		m.Task = t.ID
		return step{phase: PhaseWatching}
	case m.Phase == PhaseStarting && late:
		return undo(Undone, fmt.Sprintf("no new task was running after %.0f min: %s", startWithin.Minutes(), cmp.Or(t.Error, "it had not passed its health check")))
	case late && !whole:
		return undo(Undone, "the new task runs, but its agents do not report all of the service's tasks as healthy")
	case m.Phase == PhaseStarting || !whole || m.Phase == PhaseWatching && waited < probation:
		return step{}
	case !s.mustExclude(m.FromID, m.Cordoned):
		return m.moved()
	case m.Phase == PhaseWatching:
		return step{phase: PhaseReleasing}
	}
	return override(ExcludeSource, slices.DeleteFunc(s.hosts(), func(id string) bool { return id == m.FromID }))
}

func (m *Migration) moved() step {
	return step{phase: PhaseRestoring, outcome: Moved, result: "the new task runs on " + m.To}
}

// abort returns the migration as it is if the old task may have been stopped, and else one that is being undone.
func (m Migration) abort(now time.Time, why string) *Migration {
	if slices.Contains([]Phase{PhasePreparing, PhaseChecking, PhaseStarting, PhaseWatching}, m.Phase) {
		m.Phase, m.Since, m.Outcome, m.Result = PhaseUndoing, now, Undone, why
	}
	return &m
}

// undo makes the added replica the one that a scale-down removes. It excludes no node that has another.
func (m *Migration) undo(waited time.Duration, s *Service) step {
	switch {
	case !s.Surged, s.Override == ExcludeDestination && (s.scaleDown().targeted || waited >= reactWithin):
		return step{phase: PhaseRestoring}
	case s.Override == ExcludeDestination:
		return step{}
	}
	nodes := slices.Clone(m.Hosts)
	for _, t := range s.Tasks {
		if t.live() && t.Node != "" && slices.Contains(m.Slots, t.Slot) {
			nodes = append(nodes, t.Node)
		}
	}
	return override(ExcludeDestination, nodes)
}

// restore puts the spec back, which scales the service down, and then sees which task Swarm took.
func (m *Migration) restore(waited time.Duration, s *Service) step {
	least := s.Replicas
	if waited > restWithin && s.Override != AddReplica {
		least--
	}
	order := s.restoration(least)
	switch {
	case s.Override == AddReplica && !order.Restore:
		return step{phase: PhaseUndoing, outcome: Undone, result: "a replica failed before the old task was stopped"}
	case s.Override != "":
		return step{order: order}
	case s.Fingerprint != m.Fingerprint: // the operator's rollout may be about to begin
		return step{phase: PhaseDone}
	// Swarm counts a removed task that it would not restart as a replica, so any update would remove a second one.
	case s.LimitedRestarts && waited < startWithin && slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.Removed }),
		waited < restWithin && !s.RollingOut && len(s.hosts()) > s.Replicas:
		return step{}
	case s.OverrideInRollback:
		return step{order: order}
	case m.Outcome == Moved && occurrences(s.hosts(), m.FromID) >= occurrences(m.Hosts, m.FromID):
		return step{phase: PhaseDone, outcome: Misplaced, result: "Swarm stopped another task than one on " + m.From}
	}
	return step{phase: PhaseDone}
}

// newTask returns the first task of the added replica, or the zero Task.
func (m *Migration) newTask(s *Service) Task {
	for _, t := range s.Tasks {
		if t.ID == m.Task || m.Task == "" && !slices.Contains(m.Slots, t.Slot) && !slices.Contains(m.Tasks, t.ID) {
			return t
		}
	}
	return Task{}
}
