package sizing

import "trimtab/model"

// memoryBaseline is the least memory limit. The way down to a lower one is the
// usual slow one, since a cut can kill.
func (c *Container) memoryBaseline(host *Host, r model.Range[model.Bytes]) model.Bytes {
	unset := r.Min
	if host.FastLoopOff {
		unset = r.Start
	}
	return r.Clamp(c.Policy.Scaling.Memory.Or(unset))
}

// toBaseline takes the shortage behind a rise, or none for a fall.
func toBaseline(cause model.Cause, reason string) why {
	switch {
	case reason == "":
		return why{model.RuleRestore, model.CauseNone, "the fast loop is off"}
	case cause == model.CauseNone:
		return why{model.RuleShrink, cause, reason}
	}
	return why{model.RuleStep, cause, reason}
}
