package sizing

import (
	"math"
	"time"

	"trimtab/model"
)

// owned is the CPU that is the container's whatever its neighbours do. A lower
// baseline takes nothing away from what its operator declared.
func (c *Container) owned(r model.Range[model.Cores]) model.Cores {
	declared, _ := c.Labels.CPURange(c.Info.Declared)
	return max(r.Start, r.Clamp(declared.Start))
}

// heldAt is the quota under which the fast loop would be undoing a step of the scaler's.
func (c *Container) heldAt(r model.Range[model.Cores]) model.Cores {
	return r.Clamp(c.Policy.Scaling.CPU.Or(r.Min))
}

// wishBaseline asks for the quota that the scaler has set, where it leaves no choice.
func (c *Container) wishBaseline(now time.Time, host *Host, r model.Range[model.Cores], quota model.Cores) wish {
	due, reason := c.heldAt(r), c.Policy.Scaling.CPUReason
	if host.FastLoopOff {
		due = r.Start
	}
	switch {
	case math.Abs(float64(due-quota)) <= 0.001 || !c.fresh(now):
	case quota < due:
		return wish{due, func() why { return toBaseline(model.CauseCPU, reason) }}
	case host.FastLoopOff && (!c.Starting(now) || due >= c.owned(r)):
		return wish{due, func() why { return toBaseline(model.CauseNone, reason) }}
	}
	return wish{quota: quota}
}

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
