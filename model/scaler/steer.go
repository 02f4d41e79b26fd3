package scaler

import (
	"math"
	"time"

	"trimtab/model"
)

const (
	// persistence is how many windows in a row make trouble more than chance.
	persistence = 2
	// delivery is how long a policy takes to reach an agent and be applied.
	delivery = time.Second
)

// steer moves each service's baselines.
func (r *round) steer() {
	r.countRoom()
	for _, s := range r.subjects {
		v := r.service(r.now, s.name)
		if v == nil {
			continue
		}
		before := v.Baseline
		if declared := declaredOf(s.container); v.Declared != declared {
			*v = service{Baseline: Baseline{Service: s.name, Declared: declared}, seen: r.now, told: v.told}
			before.Declared = declared
		}
		v.note(r, s)
		switch {
		case r.following:
		case r.config.Policy.Predicts():
			r.steerByPaper(v, s)
		default:
			r.steerByEvidence(v, s)
		}
		if v.Baseline != before {
			r.book(s, before.CPU.Or(0), v.CPU.Or(0))
			r.news.Baselines, v.told = append(r.news.Baselines, v.Baseline), true
		}
	}
}

func (v *service) note(r *round, s *subject) {
	v.latest, v.overRun, v.trouble = s.window, s.overRun, nil
	if s.answersTo == nil {
		v.streak = 0
		return
	}
	d := r.diagnosis(s)
	v.trouble, v.streak = &d, v.streak+1
}

func (r *round) steerByEvidence(v *service, s *subject) {
	// A period counts only if it shows what the service needs when left to run.
	short := v.streak >= persistence && (v.trouble.Cause == model.CauseCPU || v.trouble.Cause == model.CauseMemory)
	failing := s.counts.Failing() && s.counts.ErrorRate() >= failingFrom
	if v.period.add(r.frame.start, &s.kernel); short || failing || s.container.Starting || s.container.Paused || s.dryRun() {
		v.period = period{}
	}
	if v.Step != nil && v.Step.Outcome == Pending {
		if r.check(v, s); v.Step.Outcome == Pending {
			return
		}
	}
	if v.trouble != nil {
		var step *Step
		if step, v.trouble.Advice = r.plan(v, s, *v.trouble); step != nil && r.mayStep(v, s) {
			r.take(v, s, step)
			return
		}
	}
	// No further step is coming, so those that have not helped never will.
	if v.Attempt.Tries > 0 {
		r.undo(v, v.Step.Result)
	}
	if r.periodOver(v) {
		r.settle(v, s)
		v.period = period{}
	}
}

func (r *round) periodOver(v *service) bool {
	return v.period.windows > 0 && r.frame.end.Sub(v.period.start) > r.config.Stabilization-r.config.Window/2
}

func (r *round) mayStep(v *service, s *subject) bool {
	// With no objective, the fast loop's loans are all that a service is due.
	due := s.answersTo.objective.Known() || r.config.FastLoopOff
	// What was just undone is not tried again at once.
	rests := v.Step != nil && v.Step.Outcome == Undone && v.Step.Diagnosis.Cause == v.trouble.Cause &&
		r.now.Sub(v.Step.Time) < time.Duration(v.hold())*r.config.Stabilization
	return due && !rests && v.streak >= persistence
}

// take makes a step the baseline, and a floor under the fast loop.
func (r *round) take(v *service, s *subject, step *Step) {
	if s.dryRun() {
		step.Outcome, v.proposed = Proposed, step
		return
	}
	switch {
	case v.Step == nil || v.Calm >= v.hold()+relapseWithin:
		v.Relapses = 0
	case v.Calm >= v.hold() || v.Step.Outcome == Undone:
		v.Relapses = min(v.Relapses+1, maxRelapses)
	}
	if v.Attempt.Tries == 0 {
		v.Attempt = Attempt{Before: v.Levels, Requests: s.requests.Or(0), Used: s.cpu}
		if judge := s.answersTo; judge.missed.Known() {
			v.Attempt.Judge, v.Attempt.Took, v.Attempt.Requests = judge.name, judge.took.Or(0), judge.requests.Or(0)
		}
	}
	v.Attempt.Tries++
	v.Step, v.Calm, v.period = step, 0, period{}
	if c, changed := step.CPU.Get(); changed {
		allowed, _ := cpuRange(s)
		v.CPU = model.Some(max(c.To, v.CPU.Or(allowed.Start)))
		v.Scaling.CPU, v.Scaling.CPUReason = model.Some(max(c.To, v.Scaling.CPU.Or(0))), step.reason()
	}
	if c, changed := step.Memory.Get(); changed {
		v.Scaling.Memory, v.Scaling.MemoryReason = model.Some(max(c.To, v.Scaling.Memory.Or(0))), step.reason()
	}
	r.tell(v, Pending, "step of "+step.String()+": "+step.reason())
}

// since is how much of the round's window came after a change had taken effect.
func (r *round) since(change time.Time) time.Duration {
	if change.After(r.now) { // the clock was set back
		return math.MaxInt64
	}
	return r.frame.end.Sub(change) - delivery
}

func (r *round) tell(v *service, outcome Outcome, text string) {
	r.news.Events = append(r.news.Events, Event{v.Service, text, outcome})
}
