package scaler

import (
	"fmt"
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

const (
	// judgedAfter is how many windows a step has to work, since a queue takes time to drain.
	judgedAfter = 2
	// maxTries is how many steps in a row may be taken with no gain. One is too few, since a cache that thrashes gets no better
	// until nearly all of it fits.
	maxTries = 3
	// givenUpAfter is after how many windows a step is left unchecked, if none of them gave anything to judge by.
	givenUpAfter = 12
	// better is the least ratio of two latencies or loads that is not put down to chance.
	better = 1.25
	// measurable is the least ratio of two latencies that is beyond the error of measuring them.
	measurable = 1.03
)

// Outcome is what came of a step.
type Outcome string

// The outcomes.
const (
	Pending    Outcome = "pending"
	Helped     Outcome = "helped"      // the trouble ended, under no less load
	Eased      Outcome = "eased"       // it is faster under no less load, but not yet inside its SLO
	StillShort Outcome = "still-short" // not shown to be better, and short, so a further step follows
	Undone     Outcome = "undone"
	Unchecked  Outcome = "unchecked" // there was nothing to judge by, or the policy never does
	Proposed   Outcome = "proposed"  // a dry run would have taken it
	Needed     Outcome = "needed"    // it was taken ahead of a load, which came
	Withdrawn  Outcome = "withdrawn" // it was taken ahead of a load, which did not come
)

// Attempt is a series of steps for one miss. It records the state before the first, to judge them by and to undo them.
type Attempt struct {
	Tries  int    `json:"tries"`
	Before Levels `json:"before"`
	// Judge is the service whose latency the steps should lower, or empty if none was measured. Took is that latency.
	Judge string        `json:"judge"`
	Took  time.Duration `json:"took"`
	// Requests is the judge's rate, or with no judge the service's own. Used is the service's CPU.
	Requests float64     `json:"requests"`
	Used     model.Cores `json:"used,omitzero"`
}

// check judges a pending step, once a whole window has passed under it. A step is
// credited only for a gain that a change in load cannot explain.
func (r *round) check(v *service, s *diagnose.Subject) {
	since := r.since(v.Step.Time)
	if since < r.config.Window {
		return
	}
	e := r.effectOf(v, s)
	switch {
	case s.Container.Paused:
		r.conclude(v, Unchecked, "it was paused")
	case e.ended && e.gain >= measurable && e.doubt == "":
		r.conclude(v, Helped, e.text)
	case since < judgedAfter*r.config.Window:
	case e.persists && v.Attempt.Judge == "":
		r.conclude(v, Unchecked, "its latency is not measured; "+e.text)
	case e.gain >= better && e.doubt == "":
		r.conclude(v, Eased, e.text)
	case e.persists && v.short() && v.Attempt.Tries < maxTries:
		r.conclude(v, StillShort, e.String())
	case e.persists, e.ended && e.doubt == "":
		r.undo(v, e.String())
	case since >= givenUpAfter*r.config.Window:
		r.conclude(v, Unchecked, e.String())
	}
}

// effect is what has changed since an attempt began.
type effect struct {
	// ended and persists are both unset if the window does not show which is true of the trouble.
	ended, persists bool
	// gain is the factor by which latency has fallen.
	gain float64
	text string
	// doubt is why any gain may not be the step's doing, or empty.
	doubt string
}

func (e effect) String() string {
	if e.doubt == "" {
		return e.text
	}
	return e.text + "; " + e.doubt
}

func (r *round) effectOf(v *service, s *diagnose.Subject) effect {
	cause, a := v.Step.Diagnosis.Cause, v.Attempt
	judge, e := r.ByName[a.Judge], effect{text: s.Describe(cause)}
	switch {
	case a.Judge == "":
		// With no latency to go by, the end of the shortage counts as a gain.
		judge, e.persists, e.gain = s, s.Shortage(cause) >= diagnose.SevereFrom, math.Inf(1)
		e.ended = !e.persists
	case judge != nil && judge.Latency().Known():
		l, _ := judge.Latency().Get()
		e.persists, e.ended, e.gain = judge.Missed.Or(false), !judge.Missed.Or(true), float64(a.Took)/float64(l.Observed)
		e.text = fmt.Sprintf("the %s of %s went from %s to %s, against %s",
			l.SLO.Percentile(), a.Judge, model.Milliseconds(a.Took), model.Milliseconds(l.Observed), model.Milliseconds(l.SLO.Target))
	default:
		e.doubt = "too few requests succeeded to judge by"
		return e
	}
	cpu, raisedCPU := v.Step.CPU.Get()
	memory, raisedMemory := v.Step.Memory.Get()
	switch {
	case judge.Counts.Failing(), !e.persists && judge.Counts.ErrorRate() > slo.ToleratedErrors:
		e.doubt = "requests are failing"
	case raisedCPU && s.Quota.Or(cpu.To) <= cpu.From, raisedMemory && s.MemoryLimit.Or(memory.To) <= memory.From:
		e.doubt = "the limit has not risen"
	case judge.Rate.Or(0)*better < a.Requests:
		e.doubt = fmt.Sprintf("the load fell from %.3g to %.3g requests a second", a.Requests, judge.Rate.Or(0))
	case a.Requests == 0 && (raisedCPU && s.CPU*better < a.Used || raisedMemory && s.Charged <= memory.From):
		e.doubt = "it has not used what it was given"
	}
	return e
}

func (r *round) undo(v *service, result string) {
	r.takeBack(v, "more did not help: "+result)
	r.conclude(v, Undone, result)
}

// takeBack returns to the levels before an attempt. An earlier step that is still in force keeps its reason, unless the agent needs
// a reason for lowering the limit.
func (r *round) takeBack(v *service, reason string) {
	v.Levels = v.Attempt.Before
	if v.Step.CPU.Known() && (!v.Scaling.CPU.Known() || r.config.FastLoopOff) {
		v.Scaling.CPUReason = reason
	}
	if v.Step.Memory.Known() && !v.Scaling.Memory.Known() {
		v.Scaling.MemoryReason = reason
	}
}

func (r *round) conclude(v *service, outcome Outcome, result string) {
	held := outcome != Undone && outcome != Withdrawn
	if held && v.Step.CPU.Known() {
		v.Scaling.CPUReason = v.Step.heldReason()
	}
	if held && v.Step.Memory.Known() {
		v.Scaling.MemoryReason = v.Step.heldReason()
	}
	step := *v.Step
	step.Outcome, step.Result, v.Step = outcome, result, &step
	if outcome != StillShort {
		v.Attempt = Attempt{}
	}
	r.logEvent(v, outcome, fmt.Sprintf("step of %v, %s: %s", v.Step, outcome, result))
}
