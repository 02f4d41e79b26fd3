package explain

import (
	"trimtab/model"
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
	case e.Scaler.Policy.Predicts():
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

// stillTells reports whether an action goes on explaining the service. One that a
// dry run only imagined mended nothing, so a measured window with no sign of its
// shortage outdates it. Memory that is filling up has no sign yet.
func (e Evidence) stillTells(a model.Action) bool {
	d := e.Scaler.Diagnosis
	if a.Outcome != model.OutcomeDryRun || d == nil || !d.Slack.Known() {
		return a.Outcome != model.OutcomeFailed
	}
	return a.Cause == model.CauseMemory && d.Time.Sub(a.Time) < 0
}
