package sizing

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Requests arrive at random, so covering a service's busiest tick takes about
// twice its mean use. A service with SLO slack to spend is kept lean: its quota
// covers nine ticks in ten, and the tenth gets a nudge.
const (
	leanSlack = 0.2
	// nudgeBy can be small, since the write itself refills the kernel's bucket.
	nudgeBy = 1.05
	// leanOverMean keeps flat use, which has no busy ticks, clear of its quota.
	leanOverMean = 1.15
	// spikeBelow is the most that two ticks use, in quotas, when they are only chance.
	spikeBelow     = 1.4
	holdAfterNudge = 2 * time.Second
)

func (c *Container) lean() bool {
	latency, measured := c.Policy.Latency.Get()
	return measured && latency.Slack() >= leanSlack && !c.coarse() && !c.yielding() && c.cpu.usual > margin.BusyAbove
}

func (c *Container) leanNeed() model.Cores {
	return max(c.cpu.usual, leanOverMean*c.cpu.mean(window))
}

// spike reports whether a shortage looks like chance. A step in demand shows
// itself by outrunning a nudge on the very next tick.
func (c *Container) spike(quota model.Cores) bool {
	return !c.justRaised() || c.cpu.mean(2) < spikeBelow*quota && c.cpu.ago(0).denied < quota/2
}

func (c *Container) justRaised() bool {
	return c.since(c.last.Time, model.KnobCPU, model.RuleGrow, model.RuleLend) <= Tick*3/2
}
