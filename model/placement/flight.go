package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// startWithin allows for pulling an image and passing a first health check.
	startWithin = 5 * time.Minute
	// probation is how long the new task must keep running.
	probation = 10 * time.Second
	// restWithin is how long Swarm then gets to stop the old one. After a change of
	// leader it can leave both running for as long as the steering lasts.
	restWithin = time.Minute
)

// Leg is the way in which a service's spec is steering a task.
type Leg string

// The legs.
const (
	Out  Leg = "out"
	Back Leg = "back"
)

// Phase is how far a move has come.
type Phase string

// The phases, in order. Only a move that fails is undone.
const (
	PhaseSteering  Phase = "steering"
	PhaseStarting  Phase = "starting"
	PhaseWatching  Phase = "watching"
	PhaseUndoing   Phase = "undoing"
	PhaseRestoring Phase = "restoring"
	PhaseDone      Phase = "done"
)

// Flight is a move under way. It is stored as JSON before each order is carried
// out, and orders are harmless to repeat, so any coordinator can take it up.
type Flight struct {
	Record
	Phase Phase     `json:"phase"`
	Since time.Time `json:"since"`
	// Hosts and Tasks are the service's from before, and Task is the new one.
	Hosts []string `json:"hosts"`
	Tasks []string `json:"tasks"`
	Task  string   `json:"task,omitempty"`
}

// Order is a change to a service's spec. The zero Order is none.
type Order struct {
	// Leg steers, by confining the service to Nodes.
	Leg   Leg
	Nodes []string
	// All replaces every task outside them, and not just one, since Swarm cannot be told which.
	All bool
	// Restore takes out all that steering put in.
	Restore bool
}

// Next returns the flight after a look at its service, which is nil if it is gone.
func (f Flight) Next(now time.Time, s *Service) (Flight, Order) {
	to := func(phase Phase, outcome Outcome, result string) (Flight, Order) {
		f.Phase, f.Since, f.Outcome, f.Result = phase, now, outcome, result
		return f.Next(now, s)
	}
	switch {
	case f.Phase == PhaseDone:
		f.Ended = now
		return f, Order{}
	case s == nil:
		return to(PhaseDone, Interrupted, "the service was removed")
	case f.Phase == PhaseRestoring && (s.Leg != "" || s.Traced):
		// Taking constraints away starts a rollout only if Swarm finds a task outdated for another reason.
		if s.Leg == "" && s.RollingOut && s.Fingerprint == f.Fingerprint && (f.Outcome == Moved || f.Outcome == Astray) && !f.Outdated {
			f.Outdated, f.Result = true, f.Result+", but Swarm then began to replace more tasks, which it takes for outdated"
		}
		return f, Order{Restore: true}
	case f.Phase == PhaseRestoring:
		return to(PhaseDone, f.Outcome, f.Result)
	case s.Fingerprint != f.Fingerprint || s.Leg == "" && f.Phase != PhaseSteering:
		return to(PhaseRestoring, Interrupted, "the service was updated meanwhile")
	}

	late := now.Sub(f.Since) > startWithin
	switch fault := f.fault(s); {
	case f.Phase == PhaseSteering && s.Leg != "":
		return to(PhaseStarting, "", "")
	case f.Phase == PhaseSteering && (late || s.RollingOut || s.Braked || !s.steady() || f.newcomer(s).ID != ""):
		return to(PhaseRestoring, Skipped, "the service was no longer at rest, or Swarm refused the update")
	case f.Phase == PhaseSteering:
		return f, Order{Leg: Out, Nodes: append(without(f.Hosts, f.FromID, f.ToID), f.ToID)}

	case f.Phase == PhaseUndoing && s.Leg != Back:
		return f, Order{Leg: Back, Nodes: without(f.Hosts, f.ToID), All: slices.Contains(f.Hosts, f.ToID) || f.started(s) > 1}
	case f.Phase == PhaseUndoing && (late || s.steady() && !slices.Contains(s.hosts(), f.ToID)):
		return to(PhaseRestoring, f.Outcome, f.Result)
	case f.Phase == PhaseUndoing:

	case fault != "":
		return to(PhaseUndoing, Undone, fault)
	case f.Phase == PhaseWatching && !s.steady() && (late || !s.starting() && now.Sub(f.Since) >= restWithin):
		return to(PhaseRestoring, Interrupted, "the new task runs, but Swarm has not brought the service to rest")
	case f.Phase == PhaseWatching && s.steady() && now.Sub(f.Since) >= probation:
		outcome, result := f.landing(s)
		f.Outdated = f.passedOver(s)
		return to(PhaseRestoring, outcome, result)
	case f.Phase == PhaseStarting && f.newcomer(s).State == Running && (s.steady() || f.newcomer(s).Node == f.ToID):
		f.Task = f.newcomer(s).ID
		return to(PhaseWatching, "", "")
	case f.Phase == PhaseStarting && late:
		return to(PhaseUndoing, Undone, fmt.Sprintf("no new task was running after %.0f min: %s",
			startWithin.Minutes(), cmp.Or(f.newcomer(s).Error, "it had not passed its health check")))
	}
	return f, Order{}
}

// newcomer returns the task that the move has started, or the zero Task. One on its
// destination goes before the replacement of a replica that crashed elsewhere.
func (f *Flight) newcomer(s *Service) (found Task) {
	for _, t := range s.Tasks {
		if t.ID == f.Task {
			return t
		}
		if f.Task == "" && !slices.Contains(f.Tasks, t.ID) && (found.Node != f.ToID || t.Node == f.ToID && t.State == Ended) {
			found = t
		}
	}
	return found
}

// started counts the live tasks that are new since the move began. There are several if
// Swarm has evicted the old node's, as it does on changing leader.
func (f *Flight) started(s *Service) (count int) {
	for _, t := range s.Tasks {
		if t.live() && !slices.Contains(f.Tasks, t.ID) {
			count++
		}
	}
	return count
}

func (f *Flight) fault(s *Service) string {
	if t := f.newcomer(s); t.State == Ended || f.Task != "" && !t.Wanted {
		return "the new task failed: " + cmp.Or(t.Error, "it exited, or was stopped as unhealthy")
	}
	return ""
}

// landing leaves a healthy task where it is, since sending it back would only restart it again.
func (f *Flight) landing(s *Service) (Outcome, string) {
	switch {
	case f.passedOver(s):
		return Astray, "Swarm replaced another task than one on " + f.From + ", so it takes the service's tasks for outdated"
	case f.newcomer(s).Node != f.ToID:
		return Astray, "Swarm put the new task on another node than " + f.To
	}
	return Moved, "the new task runs on " + f.To
}

// passedOver reports whether the old node has kept all its tasks. They alone break the
// constraints, so the one task that Swarm replaced differed from the spec in some other way.
// That cannot be seen beforehand: the API shows a field that is unset like one that is zero.
func (f *Flight) passedOver(s *Service) bool {
	left := func(hosts []string) int {
		return len(slices.DeleteFunc(slices.Clone(hosts), func(id string) bool { return id != f.FromID }))
	}
	return left(s.hosts()) >= left(f.Hosts)
}

func without(nodes []string, dropped ...string) []string {
	rest := slices.DeleteFunc(slices.Clone(nodes), func(id string) bool { return slices.Contains(dropped, id) })
	return slices.Compact(slices.Sorted(slices.Values(rest)))
}
