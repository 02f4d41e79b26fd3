package cpu

import (
	"fmt"
	"time"

	"trimtab/model"
)

// Problems lists the shortages of CPU that the controller sees in one of the containers, and cannot mend.
func (ctl *Controller) Problems(now time.Time, c *Container, all []Container) []model.Problem {
	problem := func(code model.ProblemCode, format string, args ...any) []model.Problem {
		return []model.Problem{{Code: code, Message: fmt.Sprintf(format, args...)}}
	}
	if !c.Fresh(now) {
		return nil
	}
	r, _ := ctl.quotaRange(c)
	quota := c.Current.CPU.Or(0)
	switch t := c.lastSecond(); {
	case t.throttled < 3 || t.throttled*4 < t.periods:
	case !ctl.governs(c, model.KnobCPU, model.ControlQuota):
		return problem(model.ProblemThrottled, "%s at a limit of %v", c.shortage(), c.Current.CPU)
	case quota >= r.Max && c.Policy.Pin.CPU.Known():
		return problem(model.ProblemCPUCeiling, "%s at its ceiling of %v; raise or remove its pin, or add a replica", c.shortage(), r.Max)
	case quota >= r.Max:
		return problem(model.ProblemCPUCeiling, "%s at its ceiling of %v; raise trimtab.cpu.max or add a replica", c.shortage(), r.Max)
	case ctl.FastLoopOff:
		return problem(model.ProblemThrottled, "%s at its baseline of %v, with the fast loop off", c.shortage(), c.Current.CPU)
	case quota < r.Start:
		return problem(model.ProblemHostCPU, "%s at trimtab.cpu.min, since a more urgent service needs the CPU", c.shortage())
	case c.since(now, model.KnobCPU, model.RuleRecall) < raiseAgainAfter || ctl.load.spare(c.Current.CPUSet) < quota*(leastRaise-1):
		return problem(model.ProblemHostCPU, "%s, and the host has no more idle CPU; raise its declared limit or move work away", c.shortage())
	}

	f, latency := &c.feedback, c.Policy.Latency
	if l, measured := latency.Get(); !measured || l.Slack() >= 0 || now.Sub(f.contendedAt) > StaleAfter || f.missedSince.IsZero() {
		return nil
	}
	var siblings float64
	for i := range all {
		if other := &all[i]; !other.Current.Weight.Idle && other.Fresh(now) && ctl.load.compete(c, other) {
			siblings += float64(other.lastSecond().use)
		}
	}
	waits := fmt.Sprintf("misses its SLO and waits for a CPU %.0f%% of the time", 100*c.pressure.Or(0))
	if elsewhere := total(ctl.load.recent, ctl.load.of(c.Current.CPUSet)) - siblings; elsewhere > siblings-float64(c.lastSecond().use) && elsewhere > 0.25 {
		return problem(model.ProblemHostCPU, "%s; %.2f cores go to processes that are not containers or are outside its parent cgroup, against which its weight may not count", waits, elsewhere)
	}
	if ctl.load.full(c.Current.CPUSet) {
		return problem(model.ProblemHostCPU, "%s; label a busy neighbour trimtab.class=batch, or move work away", waits)
	}
	return nil
}
