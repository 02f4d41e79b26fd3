// Package replicas is a horizontal autoscaler: it decides how many replicas a Swarm service should have.
//
// It takes a replica's size to be the most CPU that resizing in place may give it, so the two scalers cannot fight: a quota rises
// first, within 100 ms, and replicas are added only for what that cannot hold.
//
// A [Meter] (meter.go) follows the load. [Decide] then tells the operator's updates from Trimtab's (record.go), judges the last step
// (judge.go), and looks for a reason to add replicas (add.go) or to remove one (remove.go).
package replicas

import (
	"cmp"
	"fmt"
	"time"

	"trimtab/model"
)

// reactWithin is how long after an update Swarm surely shows whether a rollout has begun.
const reactWithin = 2 * time.Second

// Mark is the note that Trimtab leaves in a spec whose count it has set.
type Mark struct {
	Time     time.Time `json:"time"`
	Declared int       `json:"declared"`
	Count    int       `json:"count"`
	// Replaced is the operator's count that Trimtab's took the place of. It differs from the declared one after an unpin.
	Replaced int `json:"replaced"`
	// Deployed is when an operator last updated the service. Swarm keeps only the time of the latest update, which is Trimtab's.
	Deployed time.Time `json:"deployed"`
}

// Service is a service's spec, and what else restrains its count.
type Service struct {
	Name  string
	Count int
	// Unscheduled counts its tasks that Swarm has found no node for.
	Unscheduled int
	Mark        model.Optional[Mark]
	// Release identifies what its tasks run, and Changed is when the service was last seen to change in any way.
	Release string
	Changed time.Time
	// Deployed is as in Mark.
	Deployed time.Time
	Labels   model.Labels
	// Hold says why the count must not be changed now, as in "it is in a rollout".
	Hold string
	// Restore is set while an operator asks for the declared values back.
	Restore bool
	// Room is how many more replicas the nodes can take. While it is unknown they can take any number.
	Room model.Optional[int]
	// Daily is the CPU that the service uses at this time of day, if that is the start of a daily peak.
	Daily model.Optional[model.Cores]
}

// scaled reports whether the count is the one that Trimtab set.
func (s *Service) scaled() bool {
	mark, marked := s.Mark.Get()
	return marked && mark.Count == s.Count
}

// Decision is the outcome of Decide.
type Decision struct {
	// Record replaces the one that was given, and must be stored before Set is carried out. It is zero once none is needed.
	Record Record
	// Set is the count to set now, if any. Mark goes into the spec with it, and is unknown once Trimtab has done with the service.
	Set  model.Optional[int]
	Mark model.Optional[Mark]
	// Want is the count that the evidence calls for, and Reason is that evidence. Without any, Want is the present count.
	Want   int
	Reason string
	// Obstacle says why the service does not get that count, or why more replicas are not the remedy for its trouble.
	Obstacle string
	// Notes are for the history.
	Notes []string
}

type decider struct {
	Decision
	now     time.Time
	service Service
	Measurement
	allowed model.Range[int]
}

// Decide returns what is to be done with one service now. The record is zero for a service that has none yet.
func Decide(now time.Time, s Service, m Measurement, r Record) Decision {
	d := decider{Decision: Decision{Record: r, Want: s.Count}, now: now, service: s, Measurement: m}
	if now.Sub(s.Changed) < reactWithin {
		d.service.Hold = cmp.Or(s.Hold, "it has just been updated")
	}
	d.follow()
	var labelled bool
	d.allowed, labelled = s.Labels.ReplicaRange(d.Record.Declared)
	switch {
	case !labelled || !s.Labels.Enable:
		d.release("it no longer has the labels trimtab.enable and trimtab.replicas.max")
	case d.Record.Pinned:
		d.Obstacle = fmt.Sprintf("an operator has set its count; `trimtab unpin %s` hands it back", s.Name)
	case s.Restore:
		d.release("its declared values are to be restored")
	case d.Record.Declared == 0:
		d.Obstacle = "it was deployed with no replica"
	default:
		d.scale()
	}
	return d.Decision
}

// release returns the service to its declared count, unless the count is an operator's, and then forgets it.
func (d *decider) release(reason string) {
	s := &d.service
	if !s.Mark.Known() {
		d.Record = Record{}
		return
	}
	if !d.Record.Pinned {
		d.Want, d.Reason = d.Record.Declared, reason
	}
	if d.Obstacle = s.Hold; s.Hold != "" {
		return
	}
	d.Set = model.Some(d.Want)
	if d.Want != s.Count {
		d.note("%d → %d: back to the declared count, since %s", s.Count, d.Want, reason)
	}
	d.Record.Count, d.Record.Marked = d.Want, time.Time{}
}

func (d *decider) scale() {
	s, r := &d.service, &d.Record
	if r.Caution > 0 && d.now.Sub(r.Step.Time) > cautionLasts {
		r.Caution = 0
	}
	if !d.trouble.Trouble && d.trouble.Slack.Known() && r.Capacity.Rate > 0 && d.recent.Served > noticeable*r.Capacity.Rate*float64(max(s.Count, d.Running)) {
		r.Capacity = Capacity{} // the replicas serve more than that, inside the SLO
	}
	// A coordinator may have died between storing an undo and carrying it out.
	if undo := r.Step; undo.Outcome == Undone && s.Count == undo.To && s.scaled() && s.Hold == "" && d.allowed.Clamp(undo.Back) != s.Count {
		d.Want, d.Reason = d.allowed.Clamp(undo.Back), undo.Result
		d.set(d.Want)
		return
	}
	if r.Step.Outcome == Pending {
		if d.judge(); d.Set.Known() {
			return
		}
	}
	if r.Step.Outcome == Pending && !d.overtaken() {
		d.take(d.enlarge())
		return
	}
	step := Step{To: s.Count}
	if d.Running < s.Count {
		d.Obstacle = fmt.Sprintf("only %d of its %d tasks are known to be ready", d.Running, s.Count)
	} else if step = d.add(); step.To <= s.Count && d.Obstacle == "" {
		step = d.remove()
	}
	if to := d.allowed.Clamp(s.Count); to > max(s.Count, step.To) || to < s.Count {
		step = Step{To: to, Kind: ForLabel, Reason: fmt.Sprintf("its labels allow %d to %d replicas", d.allowed.Min, d.allowed.Max)}
	}
	d.take(step)
}

// take carries out as much of a step as the labels, the nodes and the moment allow.
func (d *decider) take(step Step) {
	s, r := &d.service, &d.Record
	if step.To == s.Count {
		return
	}
	d.Want, d.Reason = step.To, step.Reason
	if step.To > d.allowed.Max {
		step.To, d.Obstacle = d.allowed.Max, fmt.Sprintf("trimtab.replicas.max is %d", d.allowed.Max)
	}
	if room, known := s.Room.Get(); known && step.To > max(s.Count+room, d.allowed.Min) {
		step.To, d.Obstacle = max(s.Count+room, d.allowed.Min), "no node has room for more"
	}
	if step.To == s.Count {
		return
	}
	if s.Hold != "" {
		d.Obstacle = s.Hold
		return
	}
	if step.To > s.Count && d.justRemoved() {
		r.Caution = min(r.Caution+1, mostCaution)
	}
	if step.From == 0 {
		if step.From = s.Count; r.Step.Outcome == Pending {
			d.conclude(Interrupted, "the load has changed again")
		}
	}
	step.Time, step.Load, step.Outcome = d.now, d.latest, Pending
	if step.Kind == ForLabel || step.Kind == ForRedeploy {
		step.Outcome, step.Judged = Unchecked, d.now
	}
	r.Step, r.Reset = step, 0
	d.set(step.To)
	d.note("%d → %d: %s", s.Count, step.To, step.Reason)
}

func (d *decider) set(count int) {
	s := &d.service
	mark := Mark{Time: d.now, Declared: d.Record.Declared, Count: count, Replaced: s.Count, Deployed: s.Deployed}
	if s.scaled() {
		mark.Replaced = s.Mark.Or(mark).Replaced
	}
	d.Set, d.Mark = model.Some(count), model.Some(mark)
}

func (d *decider) note(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}

// replicaSize returns what one replica can take, as far as is known.
func (d *decider) replicaSize() size {
	if c := d.Record.Capacity; d.now.Before(c.Until) {
		return size{d.size, c.Rate}
	}
	return size{cpu: d.size}
}
