package replicas

import (
	"fmt"
	"time"
)

// Record is what must be remembered of a scaled service. It is stored as JSON in the cluster state, and changes only with a step,
// its verdict, or an operator's update.
type Record struct {
	Name string `json:"name"`
	// Declared is the count that the operator deployed, and Count the one that the service was last seen to have.
	Declared int `json:"declared"`
	Count    int `json:"count"`
	// Pinned is set while an operator's count wins.
	Pinned bool `json:"pinned,omitzero"`
	// Marked is the Time of the mark that the spec then had, if it had one.
	Marked time.Time `json:"marked,omitzero"`
	// Release is the Service.Release under which the rest was learned.
	Release string `json:"release"`
	// Reset is the count that a redeploy has just taken away, or zero.
	Reset int `json:"reset,omitzero"`

	// Step is the latest.
	Step     Step     `json:"step,omitzero"`
	Capacity Capacity `json:"capacity,omitzero"`
	// Futile is the latest rise that did not help, for as long as it is not to be repeated.
	Futile Step `json:"futile,omitzero"`
	// Caution counts the removals that soon had to be taken back. Each doubles the wait before the next.
	Caution int `json:"caution,omitzero"`
}

// Kind is why a step was taken.
type Kind string

// The kinds.
const (
	ForMiss     Kind = "miss"     // the SLO is missed for lack of CPU or workers
	ForLoad     Kind = "load"     // the replicas are nearly full
	ForDaily    Kind = "daily"    // the daily peak is near
	ForRedeploy Kind = "redeploy" // a redeploy took away replicas that are needed
	ForQuiet    Kind = "quiet"    // fewer replicas would do
	ForLabel    Kind = "label"    // the labels' range asks for it, or they are gone
)

// Outcome is the verdict on a step.
type Outcome string

// The outcomes.
const (
	Pending     Outcome = "pending"
	Helped      Outcome = "helped"
	Undone      Outcome = "undone"
	Interrupted Outcome = "interrupted"
	Unchecked   Outcome = "unchecked"
)

// Step is one change of the count.
type Step struct {
	Time   time.Time `json:"time"`
	From   int       `json:"from"`
	To     int       `json:"to"`
	Kind   Kind      `json:"kind"`
	Reason string    `json:"reason"`
	// Load is the one that the step was taken under. Capacity is the rate that a replica then missed at, unless passing contention may explain that.
	Load     Load    `json:"load"`
	Capacity float64 `json:"capacity,omitzero"`

	Outcome Outcome `json:"outcome"`
	// Judged is when the outcome was found, and Result describes it.
	Judged time.Time `json:"judged,omitzero"`
	Result string    `json:"result,omitempty"`
	// Back is the count to which an undone step was taken back.
	Back int `json:"back,omitzero"`
}

// String reads like "2 → 5".
func (s Step) String() string { return fmt.Sprintf("%d → %d", s.From, s.To) }

// Unpin hands the count back to Trimtab, which forgets what it has learned from steps.
func (r Record) Unpin() Record {
	r.Pinned, r.Futile, r.Capacity = false, Step{}, Capacity{}
	return r
}

// follow brings the record up to date with the spec, and tells whose change of the count it was.
//
// Each of Trimtab's updates marks the spec with its count. `docker service scale` keeps that mark, and `docker stack deploy` drops it.
func (d *decider) follow() {
	r, s := &d.Record, &d.service
	if r.Name == "" {
		*r = Record{Name: s.Name, Declared: s.Mark.Or(Mark{Declared: s.Count}).Declared, Count: s.Count, Release: s.Release}
		r.Pinned = s.Mark.Known() && !s.scaled() && s.Count != r.Declared
	}
	was, fromFile := r.Count, !s.Mark.Known() && (!r.Marked.IsZero() || r.Release != s.Release && r.Count != s.Count)
	if r.Release != s.Release {
		r.Release, r.Capacity, r.Futile, r.Caution = s.Release, Capacity{}, Step{}, 0
	}
	marked := s.Mark.Or(Mark{}).Time
	ours := s.scaled() && !marked.Equal(r.Marked)
	r.Count, r.Marked = s.Count, marked
	switch {
	case ours, s.Count == was && !fromFile:
		return
	case s.Count == was, r.Declared == 0: // the present count has been put in the stack file, or the service has been switched on
		r.Declared = s.Count
		return
	case s.Count == r.Declared:
		if !r.Pinned {
			r.Reset = was
		}
		r.Pinned = false
		d.note("%d → %d: a return to the declared count, which is taken for a redeploy", was, s.Count)
	default:
		if r.Pinned, r.Reset = true, 0; fromFile {
			r.Declared = s.Count
		}
		d.note("%d → %d: set by an operator, whose count stays until `trimtab unpin %s`", was, s.Count, s.Name)
	}
	if r.Step.Outcome == Pending {
		d.conclude(Interrupted, "the service was updated meanwhile")
	}
}
