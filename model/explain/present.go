package explain

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// recovered is the slack at which a window outdates what older traces show.
const recovered = 0.3

// present returns the verdict of the latest window or traces, which comes before
// whatever was decided minutes ago.
func (e Evidence) present() (Verdict, bool) {
	d := e.Scaler.Diagnosis
	switch {
	case d == nil:
	case e.Scaler.Policy.Predicts() && d.Trouble:
		return Verdict{d.Cause, d.Reason}, true
	case e.Scaler.Policy.Predicts() && d.Prediction != nil:
		return Verdict{model.CauseNone, "no miss is predicted, and this policy goes by nothing else"}, true
	case d.Cause == model.CauseDownstream && e.CalleeLate != "":
		return Verdict{d.Cause, d.Reason + "; " + e.CalleeLate}, true
	case d.Cause != model.CauseNone && (d.Cause == model.CauseNetwork || d.Slack.Known() || !e.told(d.Cause)):
		return Verdict{d.Cause, d.Reason}, true
	case e.SLO.Known() && d.Slack.Or(0) >= recovered:
		return Verdict{}, false
	}
	_, short := e.problem(func(p model.Problem) bool { return p.Cause() != model.CauseNone })
	return Verdict{model.CauseDownstream, "waits while " + e.Waiting}, e.Waiting != "" && !short
}

// told reports whether the agent has words of its own for a cause. Where latency
// is not measured they say more, such as what was changed or which label to raise.
func (e Evidence) told(cause model.Cause) bool {
	if _, standing := e.problem(func(p model.Problem) bool { return p.Cause() == cause }); standing {
		return true
	}
	return len(e.Actions) > 0 && e.Actions[len(e.Actions)-1].Cause == cause
}

// stillTells reports whether an action goes on explaining the service. A measured
// window with no sign of its shortage outdates it, unless it may be why the window is
// calm. One that a dry run only imagined cannot be, but memory that is filling has no sign yet.
func (e Evidence) stillTells(a model.Action) bool {
	d := e.Scaler.Diagnosis
	switch {
	case a.Outcome == model.OutcomeFailed:
		return false
	case d == nil || !d.Slack.Known():
		return true
	case a.Outcome == model.OutcomeDryRun:
		return a.Cause == model.CauseMemory && (a.Time.After(d.Time) || slices.ContainsFunc(e.Containers, filling))
	}
	return !e.slowSince(a.Time)
}

// slowSince reports whether a later window has missed its SLO for some other reason.
func (e Evidence) slowSince(t time.Time) bool {
	d := e.Scaler.Diagnosis
	return d != nil && d.Trouble && d.Slack.Known() && d.Time.After(t)
}

func filling(c model.ContainerReport) bool {
	limit, limited := c.Limits.Memory.Get()
	return limited && float64(c.Usage.Or(model.Usage{}).Unreclaimable) > margin.GrowAbove*float64(limit)
}
