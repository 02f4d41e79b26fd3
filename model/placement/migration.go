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
	// restWithin is how long a move waits for a way to end with every replica healthy.
	restWithin = time.Minute
)

// Leg is the way in which a service's spec is steering a task.
type Leg string

// The legs. A move adds a replica on the destination and then takes one off the source. It never
// has Swarm's updater replace a task, since after a change of leader the updater stops the
// old task without waiting for the new one.
const (
	// Check gives Swarm no cause to replace a task, so it tries to only if it finds one outdated.
	Check Leg = "check"
	// Out adds a replica, which only the destination can get.
	Out Leg = "out"
	// Release excludes the source, and Back the destination. Swarm then adds a replacement, which
	// cannot start, to the slot of a task there. That makes it the slot which a scale-down removes.
	Release Leg = "release"
	Back    Leg = "back"
)

// Surges reports whether a leg has one replica more than the service's count.
func (l Leg) Surges() bool { return l != Check }

// Blocks reports whether a leg keeps new tasks off every node that has one of the service's.
func (l Leg) Blocks() bool { return l != Out }

// Phase is how far a move has come.
type Phase string

// The phases, in order. Only a move that fails is undone.
const (
	PhaseSteering  Phase = "steering"
	PhaseChecking  Phase = "checking"
	PhaseStarting  Phase = "starting"
	PhaseWatching  Phase = "watching"
	PhaseReleasing Phase = "releasing"
	PhaseUndoing   Phase = "undoing"
	PhaseRestoring Phase = "restoring"
	PhaseDone      Phase = "done"
)

// legs holds what the spec may be doing in each phase of a move that nobody has disturbed.
var legs = map[Phase][]Leg{
	PhaseSteering: {"", Check}, PhaseChecking: {Check}, PhaseStarting: {Check, Out}, PhaseWatching: {Out}, PhaseReleasing: {Out, Release},
}

// Flight is a move under way. It is stored as JSON before each order is carried
// out, and orders are harmless to repeat, so any coordinator can take it up.
type Flight struct {
	Record
	Phase Phase     `json:"phase"`
	Since time.Time `json:"since"`
	// Hosts, Tasks and Slots are the service's from before, and Task is the new one.
	Hosts []string `json:"hosts"`
	Tasks []string `json:"tasks"`
	Slots []int    `json:"slots,omitempty"`
	Task  string   `json:"task,omitempty"`
}

// Order is a change to a service's spec. The zero Order is none.
type Order struct {
	// Leg steers, by confining the service to Nodes.
	Leg   Leg
	Nodes []string
	// Restore takes out all that steering put in. Revert does so by Swarm's own rollback,
	// which alone brings a spec back exactly as an older engine stored it.
	Restore, Revert bool
}

// step is the next phase of a flight, or else its next order. The zero step waits.
type step struct {
	phase   Phase
	outcome Outcome
	result  string
	order   Order
}

func steer(leg Leg, nodes []string) step {
	return step{order: Order{Leg: leg, Nodes: slices.Compact(slices.Sorted(slices.Values(nodes)))}}
}

// Next returns the flight after a look at its service, which is nil if it is gone.
func (f Flight) Next(now time.Time, s *Service) (Flight, Order) {
	for f.Phase != PhaseDone {
		next := f.step(now.Sub(f.Since), s)
		if next.phase == "" {
			return f, next.order
		}
		f.Phase, f.Since = next.phase, now
		f.Outcome, f.Result = cmp.Or(next.outcome, f.Outcome), cmp.Or(next.result, f.Result)
	}
	f.Ended = now
	return f, Order{}
}

// step is given the time that has passed in the present phase.
func (f *Flight) step(waited time.Duration, s *Service) step {
	switch {
	case s == nil:
		return step{phase: PhaseDone, outcome: Interrupted, result: "the service was removed"}
	case f.Phase == PhaseRestoring:
		return f.restore(waited, s)
	case f.Phase == PhaseUndoing:
		return f.undo(waited, s)
	case f.disturbed(s):
		return step{phase: PhaseUndoing, outcome: Interrupted, result: "the service was updated meanwhile"}
	case !s.Surged:
		return f.check(waited, s)
	case s.Leg == Release && (s.scaleDown().targeted || waited > restWithin):
		return f.landed()
	case s.Leg == Release:
		return step{}
	}
	return f.watch(waited, s)
}

func (f *Flight) disturbed(s *Service) bool {
	return s.Fingerprint != f.Fingerprint || !slices.Contains(legs[f.Phase], s.Leg) ||
		s.Leg != "" && (s.Surged != s.Leg.Surges() || !s.RolledBack.IsZero())
}

// check finds out whether Swarm takes any task for outdated, and adds the replica if not.
// Docker's API cannot tell: it shows an unset field like a zero one, and never shows credentials.
func (f *Flight) check(waited time.Duration, s *Service) step {
	switch {
	case f.Phase == PhaseSteering && s.Leg == Check:
		return step{phase: PhaseChecking}
	case s.Leg == Check && s.RollingOut:
		f.Outdated = true
		return step{phase: PhaseRestoring, outcome: Skipped, result: outdatedReason}
	case f.Phase == PhaseChecking && waited < reactWithin:
		return step{}
	case f.Phase == PhaseChecking:
		return step{phase: PhaseStarting}
	case waited > restWithin || s.RollingOut || s.Braked || !s.confirmed(s.Replicas) ||
		slices.ContainsFunc(s.Tasks, func(t Task) bool { return !slices.Contains(f.Tasks, t.ID) }):
		return step{phase: PhaseRestoring, outcome: Skipped, result: "the service was no longer at rest, or Swarm refused the update"}
	case f.Phase == PhaseSteering:
		return steer(Check, f.Hosts)
	}
	return steer(Out, append(slices.Clip(f.Hosts), f.ToID))
}

// watch lets go of a replica on the source once the new task and all the others are healthy.
func (f *Flight) watch(waited time.Duration, s *Service) step {
	undo := func(outcome Outcome, result string) step {
		return step{phase: PhaseUndoing, outcome: outcome, result: result}
	}
	t, late, whole := f.newcomer(s), waited > startWithin, s.confirmed(s.Replicas+1)
	switch {
	case t.State == Ended || f.Task != "" && !t.Wanted:
		return undo(Undone, "the new task failed: "+cmp.Or(t.Error, "it exited, or was stopped as unhealthy"))
	case t.Node != "" && t.Node != f.ToID:
		return undo(Astray, "Swarm put the new task on another node than "+f.To)
	case f.Phase == PhaseStarting && t.State == Running:
		f.Task = t.ID
		return step{phase: PhaseWatching}
	case f.Phase == PhaseStarting && late:
		return undo(Undone, fmt.Sprintf("no new task was running after %.0f min: %s", startWithin.Minutes(), cmp.Or(t.Error, "it had not passed its health check")))
	case late && !whole:
		return undo(Undone, "the new task runs, but its agents do not report all of the service's tasks as healthy")
	case f.Phase == PhaseStarting || !whole || f.Phase == PhaseWatching && waited < probation:
		return step{}
	case !s.mustExclude(f.FromID):
		return f.landed()
	case f.Phase == PhaseWatching:
		return step{phase: PhaseReleasing}
	}
	return steer(Release, slices.DeleteFunc(s.hosts(), func(id string) bool { return id == f.FromID }))
}

func (f *Flight) landed() step {
	return step{phase: PhaseRestoring, outcome: Moved, result: "the new task runs on " + f.To}
}

// undo makes the added replica the one that a scale-down removes. It excludes no node that has another.
func (f *Flight) undo(waited time.Duration, s *Service) step {
	switch {
	case !s.Surged, s.Leg == Back && (s.scaleDown().targeted || waited >= reactWithin):
		return step{phase: PhaseRestoring}
	case s.Leg == Back:
		return step{}
	}
	nodes := slices.Clone(f.Hosts)
	for _, t := range s.Tasks {
		if t.live() && t.Node != "" && slices.Contains(f.Slots, t.Slot) {
			nodes = append(nodes, t.Node)
		}
	}
	return steer(Back, nodes)
}

// restore puts the spec back, which scales the service down, and then sees which task Swarm took.
func (f *Flight) restore(waited time.Duration, s *Service) step {
	least := s.Replicas
	if waited > restWithin && s.Leg != Out {
		least--
	}
	order := s.restoration(least)
	switch {
	case s.Leg == Out && !order.Restore:
		return step{phase: PhaseUndoing, outcome: Undone, result: "a replica failed before the old task was stopped"}
	case s.Leg != "":
		return step{order: order}
	case s.Fingerprint != f.Fingerprint: // the operator's rollout may be about to begin
		return step{phase: PhaseDone}
	// Swarm counts a removed task that it would not restart as a replica, so any update would remove a second one.
	case s.LimitedRestarts && waited < startWithin && slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.Removed }),
		waited < restWithin && !s.RollingOut && len(s.hosts()) > s.Replicas:
		return step{}
	case s.Traced:
		return step{order: order}
	case f.Outcome == Moved && occurrences(s.hosts(), f.FromID) >= occurrences(f.Hosts, f.FromID):
		return step{phase: PhaseDone, outcome: Astray, result: "Swarm stopped another task than one on " + f.From}
	}
	return step{phase: PhaseDone}
}

// newcomer returns the first task of the added replica, or the zero Task.
func (f *Flight) newcomer(s *Service) Task {
	for _, t := range s.Tasks {
		if t.ID == f.Task || f.Task == "" && !slices.Contains(f.Slots, t.Slot) && !slices.Contains(f.Tasks, t.ID) {
			return t
		}
	}
	return Task{}
}
