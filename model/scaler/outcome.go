package scaler

import (
	"fmt"
	"time"

	"trimtab/model"
)

const (
	// judgedAfter is how many windows a step has to work, since a queue takes time to drain.
	judgedAfter = 2
	// maxTries is how many steps may stand on each other with nothing to show. A
	// cache that thrashes gets no better until nearly all of it fits.
	maxTries = 3
	// better is the factor in latency or throughput that is more than chance.
	better = 1.25
)

// Outcome is what came of a step.
type Outcome string

// The outcomes.
const (
	Pending    Outcome = "pending"
	Helped     Outcome = "helped"      // the trouble ended
	Eased      Outcome = "eased"       // it is better, or something else is short now
	StillShort Outcome = "still-short" // no better yet, so a further step follows
	Undone     Outcome = "undone"
	Unchecked  Outcome = "unchecked" // there was nothing to judge by, or the policy never does
	Proposed   Outcome = "proposed"  // a dry run would have taken it
)

// Attempt is a run of steps, and how things stood before the first.
type Attempt struct {
	Tries  int    `json:"tries"`
	Before Levels `json:"before"`
	// Judge is the service whose latency they are to mend, or empty if none was measured.
	Judge    string        `json:"judge"`
	Took     time.Duration `json:"took"`
	Requests float64       `json:"requests"`
}

// check judges a pending step, once a whole window has passed under it.
func (r *round) check(v *service, s *subject) {
	since := r.since(v.Step.Time)
	if since < r.config.Window {
		return
	}
	cause, a := v.Step.Diagnosis.Cause, v.Attempt
	judge, now := r.byName[a.Judge], s.word(cause)
	measured := judge != nil && judge.missed.Known()
	if measured {
		l, _ := judge.latency().Get()
		now = fmt.Sprintf("the %s of %s went from %s to %s, against %s",
			l.SLO.Percentile(), a.Judge, model.Milliseconds(a.Took), model.Milliseconds(l.Observed), model.Milliseconds(l.SLO.Target))
	}
	other, _ := s.shortest()
	switch {
	case measured && !judge.missed.Or(true), a.Judge == "" && s.shortage(cause) < plainFrom:
		r.conclude(v, Helped, now)
	case since < judgedAfter*r.config.Window:
	case s.container.Paused:
		r.conclude(v, Unchecked, "it was paused")
	case !measured:
		r.conclude(v, Unchecked, "its latency is not measured; "+now)
	case float64(judge.took.Or(0))*better <= float64(a.Took) || judge.requests.Or(0) >= better*a.Requests:
		r.conclude(v, Eased, now)
	case other != cause && s.shortage(other) >= plainFrom:
		r.conclude(v, Eased, fmt.Sprintf("%s is short instead; %s", other, now))
	case v.trouble != nil && v.trouble.Cause == cause && a.Tries < maxTries:
		r.conclude(v, StillShort, now)
	default:
		r.undo(v, now)
	}
}

func (r *round) undo(v *service, result string) {
	v.Levels = v.Attempt.Before
	// An earlier step that still holds keeps its reason, unless the agent needs one for the way down.
	switch reason := "more did not help: " + result; {
	case v.Step.CPU.Known() && (!v.Scaling.CPU.Known() || r.config.FastLoopOff):
		v.Scaling.CPUReason = reason
	case v.Step.Memory.Known() && !v.Scaling.Memory.Known():
		v.Scaling.MemoryReason = reason
	}
	r.conclude(v, Undone, result)
}

func (r *round) conclude(v *service, outcome Outcome, result string) {
	switch {
	case outcome == Undone:
	case v.Step.CPU.Known():
		v.Scaling.CPUReason = v.Step.heldReason()
	default:
		v.Scaling.MemoryReason = v.Step.heldReason()
	}
	step := *v.Step
	if step.Outcome, step.Result, v.Step = outcome, result, &step; outcome != StillShort {
		v.Attempt = Attempt{}
	}
	r.tell(v, outcome, fmt.Sprintf("step of %v, %s: %s", v.Step, outcome, result))
}
