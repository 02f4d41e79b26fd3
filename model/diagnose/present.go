package diagnose

import (
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
	"trimtab/model/slo"
)

const (
	// comfortableSlack is the slack in the latest window from which a late stage in older traces is no longer blamed.
	comfortableSlack = 0.3
	// plainThrottling is the share of periods that is a shortage beyond doubt,
	// whether or not the agent has reported it as a problem.
	plainThrottling = 0.5
	// raiseBlamedFor is how long a raise counts as evidence of a shortage, unless a later window shows none.
	raiseBlamedFor = 15 * time.Second
)

// present returns the cause of the service's present trouble, the strongest evidence first.
// The reason is empty if there is nothing to blame.
func (e Evidence) present(now time.Time) (model.Cause, string) {
	d := e.Diagnosis
	kill, killed := e.problem(func(p model.Problem) bool { return p.Code == model.ProblemOOMKill })
	switch {
	case killed && e.justKilled():
		return model.CauseMemory, kill.Message
	case d == nil:
	case e.byPrediction() && !d.Trouble:
		return model.CauseNone, "no miss is predicted, and this policy goes by nothing else"
	case d.Cause == model.CauseDownstream && e.CalleeLate != "":
		return d.Cause, d.Reason + "; " + e.CalleeLate
	case d.Cause != model.CauseNone && d.Cause != model.CauseDownstream && e.harmless():
		return model.CauseNone, "in the latest window, no service that waits on it clearly missed its SLO, despite this: " + d.Reason
	case d.Cause != model.CauseNone:
		// Where latency is not measured, prefer the agent's message, which says more, such as which label to raise.
		if cause, reason := e.shortage(now); cause == d.Cause && d.Culprit == "" && !d.Slack.Known() && !e.byPrediction() {
			return cause, reason
		}
		return d.Cause, d.Reason
	}
	// A window that is slow with no cause has already ruled out the service's own shortages.
	cause, reason := model.CauseNone, ""
	switch {
	case e.slow():
	case e.judged():
		cause, reason = e.memoryDanger(now)
	default:
		cause, reason = e.shortage(now)
	}
	comfortable := d != nil && e.SLO.Known() && d.Slack.Or(0) >= comfortableSlack
	switch {
	case reason != "":
		return cause, reason
	case e.Waiting != "" && !comfortable && len(e.Containers) > 0:
		return model.CauseDownstream, "waits while " + e.Waiting
	case killed && !e.slow():
		return model.CauseMemory, kill.Message
	}
	return model.CauseNone, ""
}

// judged reports whether the latest window was measured against an SLO: the service's own, or that of a service that waits on it.
// That window then says what is slow. The agent raises a quota or a weight on the first hint, which is no proof of harm.
func (e Evidence) judged() bool {
	measured := func(d *Diagnosis) bool { return d != nil && d.Slack.Known() }
	return e.Diagnosis != nil && (measured(e.Diagnosis) || slices.ContainsFunc(e.Callers, measured))
}

// harmless reports whether the service has no SLO of its own, and every SLO that depends on it held in the latest window, or was
// over by no more than chance.
func (e Evidence) harmless() bool {
	return !e.SLO.Known() && len(e.Callers) > 0 && !slices.ContainsFunc(e.Callers, func(d *Diagnosis) bool {
		return d == nil || d.Slack.Or(-1) < 0 || d.Cause != model.CauseNone
	})
}

// memoryDanger is shortage for a service that is not slow. Memory that is filling up is still a cause, since it kills.
func (e Evidence) memoryDanger(now time.Time) (model.Cause, string) {
	for _, a := range slices.Backward(e.Actions) {
		if raises(a) && a.Cause == model.CauseMemory && e.stillShort(now, a) && (a.Outcome == model.OutcomeApplied || slices.ContainsFunc(e.Containers, filling)) {
			return a.Cause, a.String()
		}
	}
	if p, found := e.problem(func(p model.Problem) bool { return p.Cause() == model.CauseMemory && p.Code != model.ProblemOOMKill }); found {
		return model.CauseMemory, p.Message
	}
	return model.CauseNone, ""
}

// shortage returns what the agents show the service to be short of now, apart from kills.
func (e Evidence) shortage(now time.Time) (model.Cause, string) {
	for _, a := range slices.Backward(e.Actions) {
		if raises(a) && e.stillShort(now, a) {
			return a.Cause, a.String()
		}
	}
	// Memory comes first: it kills, where CPU only delays.
	for _, cause := range []model.Cause{model.CauseMemory, model.CauseCPU} {
		if p, found := e.problem(func(p model.Problem) bool { return p.Cause() == cause && p.Code != model.ProblemOOMKill }); found {
			return cause, p.Message
		}
	}
	for _, c := range e.Containers {
		if usage, known := c.Usage.Get(); known && usage.Throttled >= plainThrottling {
			return model.CauseCPU, fmt.Sprintf("throttled in %.0f%% of the last second's periods, at a limit of %v", 100*usage.Throttled, c.Limits.CPU)
		}
	}
	// Slow requests count for 30 s, so a miss can outlast the shortage that caused it.
	if past, seen := e.Past.Get(); seen && past.Code != model.ProblemOOMKill && now.Sub(past.Seen) < slo.Window && !e.outdated(past.Cause(), past.Seen) {
		if l, measured := e.latency().Get(); measured && l.Slack() < 0 {
			return past.Cause(), fmt.Sprintf("missing its SLO (%v); until %.0f s ago: %s", l, now.Sub(past.Seen).Seconds(), past.Message)
		}
	}
	return model.CauseNone, ""
}

func raises(a model.Action) bool {
	return (a.Cause == model.CauseCPU || a.Cause == model.CauseMemory) && a.Outcome != model.OutcomeFailed
}

// stillShort reports whether the shortage behind a raise is still the latest that is known.
// A dry run relieves nothing, so memory is short for as long as it stays nearly full.
func (e Evidence) stillShort(now time.Time, a model.Action) bool {
	if a.Outcome == model.OutcomeDryRun && a.Cause == model.CauseMemory && slices.ContainsFunc(e.Containers, filling) {
		return true
	}
	return len(e.Containers) > 0 && now.Sub(a.Time) <= raiseBlamedFor && !e.outdated(a.Cause, a.Time)
}

// outdated reports whether a window has ended since a shortage was seen, and shows no sign of it.
func (e Evidence) outdated(cause model.Cause, seen time.Time) bool {
	d := e.Diagnosis
	return d != nil && d.Time.After(seen) && !slices.ContainsFunc(d.Evidence, func(f Finding) bool { return f.Cause == cause && f.Short })
}

func (e Evidence) justKilled() bool { return e.SinceKill.Or(slo.Window) < slo.Window }

// byPrediction reports whether the cause comes from the paper's policy, which ignores the kernel's evidence.
func (e Evidence) byPrediction() bool {
	d := e.Diagnosis
	return e.Predicts && d != nil && (d.Trouble || d.Prediction != nil)
}

// slow reports whether the latest window was measured, and in trouble.
func (e Evidence) slow() bool {
	d := e.Diagnosis
	return d != nil && d.Trouble && d.Slack.Known()
}

// recovered reports whether the latest window was measured, and inside its objective.
func (e Evidence) recovered() bool {
	d := e.Diagnosis
	return d != nil && d.Slack.Or(0) > 0
}

func filling(c model.ContainerReport) bool {
	limit, limited := c.Limits.Memory.Get()
	return limited && float64(c.Usage.Or(model.Usage{}).Unreclaimable) > margin.GrowAbove*float64(limit)
}
