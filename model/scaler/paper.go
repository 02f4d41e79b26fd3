package scaler

import (
	"fmt"

	"trimtab/model"
	"trimtab/model/diagnose"
)

// These are the paper's step sizes. The paper gives no threshold for shrinking, so half the limit is our choice.
const (
	paperCPU       model.Cores = 0.25
	paperMemory                = 64 * model.MiB
	paperThreshold             = 0.5
)

// paperCause returns the resource whose features push hardest towards a miss, whether or not it is short.
func paperCause(p *diagnose.Prediction) model.Cause {
	if p.Push(model.CauseMemory) > p.Push(model.CauseCPU) {
		return model.CauseMemory
	}
	return model.CauseCPU
}

func paperReason(p *diagnose.Prediction) string {
	return fmt.Sprintf("the model gives a miss a chance of %s, with CPU at %+.2f and memory at %+.2f",
		model.Percent(p.Probability), p.Push(model.CauseCPU), p.Push(model.CauseMemory))
}

// byPaper is the strategy of the Paper and Both policies, which exist for comparison.
type byPaper struct{}

// diagnose goes by the model's prediction alone.
func (byPaper) diagnose(r *round) {
	predictor := r.learner.predictor()
	for _, s := range r.Subjects {
		if predictor.PredictsMiss(&s.Window) {
			p := predictor.Predict(&s.Window)
			s.Affected = s
			s.Trouble = s.Blame(paperCause(p), paperReason(p), p)
		}
	}
}

// adjust takes fixed steps on predictions, and checks none of them. Only the labels' range and the host's room bound them.
func (byPaper) adjust(r *round, v *service, s *diagnose.Subject) {
	switch {
	case v.Step != nil && r.since(v.Step.Time) < r.config.Window: // this window was under the old limits
	case v.trouble != nil:
		v.period = period{}
		r.growByPaper(v, s)
	case s.Counts.Failing():
		v.period = period{}
	case !s.Replica.Host.DryRun:
		if v.period.add(r.frame.start, &s.Resources); r.periodOver(v) {
			r.shrinkByPaper(v, s)
			v.period = period{}
		}
	}
}

func (r *round) growByPaper(v *service, s *diagnose.Subject) {
	step := &Step{Time: r.now.UTC(), Diagnosis: *v.trouble, Outcome: Unchecked, Result: "this policy checks no step"}
	grows := func(cause model.Cause) bool { return r.config.Policy == Both || v.trouble.Cause == cause }
	if allowed, sized := cpuRange(s); sized && grows(model.CauseCPU) {
		step.CPU = rise(v.CPU.Or(allowed.Start), paperCPU, r.mostCPU(v, s))
	}
	if allowed, sized := memoryRange(s); sized && grows(model.CauseMemory) {
		step.Memory = rise(v.Scaling.Memory.Or(allowed.Start), paperMemory, mostMemory(s))
	}
	switch {
	case !step.CPU.Known() && !step.Memory.Known():
		return
	case s.Replica.Host.DryRun:
		step.Outcome, step.Result, v.proposed = Proposed, "", step
		return
	}
	if c, changed := step.CPU.Get(); changed {
		v.CPU, v.Scaling.CPUReason = model.Some(c.To), step.reason()
	}
	if c, changed := step.Memory.Get(); changed {
		v.Scaling.Memory, v.Scaling.MemoryReason = model.Some(c.To), step.reason()
	}
	v.Step, v.Attempt = step, Attempt{}
	r.logEvent(v, Unchecked, "step of "+step.String()+": "+step.reason())
}

func rise[T model.Quantity](from, by, most T) model.Optional[Change[T]] {
	if most <= from {
		return model.Optional[Change[T]]{}
	}
	return model.Some(Change[T]{from, min(from+by, most)})
}

// shrinkByPaper goes by the mean use of CPU and the peak use of memory, down to one step of each.
func (r *round) shrinkByPaper(v *service, s *diagnose.Subject) {
	period := describeDuration(r.config.Stabilization)
	if allowed, sized := cpuRange(s); sized {
		from, used := v.CPU.Or(allowed.Start), model.Cores(v.period.cpu.Value().Or(0))
		if to := max(from-paperCPU, paperCPU, allowed.Min); to < from && used < from*paperThreshold {
			v.CPU, v.Scaling.CPUReason = model.Some(to), fmt.Sprintf("it used %v on average in %s", used, period)
			r.logEvent(v, "", fmt.Sprintf("cpu baseline %v → %v: %s", from, to, v.Scaling.CPUReason))
		}
	}
	if allowed, sized := memoryRange(s); sized {
		from, used := v.Scaling.Memory.Or(allowed.Start), v.period.memory
		if to := max(from-paperMemory, paperMemory, allowed.Min); to < from && float64(used) < float64(from)*paperThreshold {
			v.Scaling.Memory, v.Scaling.MemoryReason = model.Some(to), fmt.Sprintf("it used at most %v in %s", used, period)
			r.logEvent(v, "", fmt.Sprintf("memory baseline %v → %v: %s", from, to, v.Scaling.MemoryReason))
		}
	}
}
