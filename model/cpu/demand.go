package cpu

import (
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// headroom is what a raised quota keeps over the busiest tick.
	headroom = 1.5
	// A quota that runs out is at least doubled, and it is lowered only by half or more, or to the declared limit.
	// Small steps would mean many writes, and each write takes a host-wide lock.
	quotaStep = 2
	// backloggedAbove is the share of a second in which a container has work, running or not, when its queue never empties.
	backloggedAbove = 0.9
	// A container that competes for CPU is busy from this share of a second, and until it has stayed under half of that for a while.
	busyAbove = 0.5
	// noticeable is the share of a second from which waiting for CPU counts.
	noticeable = 0.02
)

// demand is how much CPU a container wants, and how long it goes without.
type demand struct {
	fresh bool
	// use is over the last second. In that second it spent the share `queued` waiting for
	// a CPU, and the share `stalled` either waiting or throttled.
	use             model.Cores
	queued, stalled float64
	// backlogged is set if it never ran out of work.
	backlogged bool

	// sized is set if it is to have a quota, and quotas is the range of that.
	sized  bool
	quotas model.Range[model.Cores]
	// desired is the quota that it would have on a host with CPU to spare.
	desired allocation
}

// measureDemand is the first step. It reads use, throttling and run-queue wait.
func (p *pass) measureDemand(c *claim) {
	if c.fresh = c.Fresh(p.now) && p.load.fresh(p.now); c.fresh {
		t := c.lastSecond()
		pressure, reported := c.pressure.Get()
		if !reported && c.coarse() && t.use > margin.BusyAbove && p.load.full(c.Current.CPUSet) {
			pressure = 0.5 // Docker's stats API shows no wait, but whatever runs on full CPUs has some
		}
		throttled := min(float64(t.denied), 1)
		c.use, c.queued, c.stalled = t.use, max(pressure-throttled, 0), max(pressure, throttled)
		// Pressure is read seldom once a container stops running, so it counts only beside some use.
		working := float64(c.useUnderPressure) + c.stalled
		if c.use < margin.BusyAbove {
			working = 0
		}
		// Pressure is too low for a thread that moves between CPUs, so a backlog is quicker to begin than to end.
		c.backlogged = working >= backloggedAbove
		if lasts := working >= busyAbove && c.backloggedSince.Before(p.now.Add(-time.Second)); !c.backlogged && !lasts {
			c.backloggedSince = p.now
		}
		if working >= busyAbove && c.queued >= heavilyQueued/2 || working >= busyAbove/2 && c.busy(p.now) {
			c.busyAt = p.now
		}
	}
	if c.Active {
		if c.quotas, c.sized = p.quotaRange(c.Container); c.sized {
			c.desired = p.desiredQuota(c)
		}
	}
}

// overloaded reports whether a container has more work than it gets CPU for. The kernel averages pressure over
// the CPUs that a container has run on, so on several CPUs a long wait counts without a full second of work.
func (d demand) overloaded() bool {
	return d.backlogged && d.stalled >= float64(d.use)/10 || d.queued >= max(float64(d.use), backloggedAbove/2)
}

func (h *History) busy(now time.Time) bool { return now.Sub(h.busyAt) < latencyWindow }

// hog reports whether a container has waited for more CPU for over a second, with no quota in its way.
func (c *claim) hog(now time.Time) bool {
	return c.fresh && now.Sub(c.backloggedSince) >= time.Second && c.queued >= heavilyQueued/2 && c.lastSecond().throttled == 0
}

// desiredQuota rises at once on throttling, holds, and returns to the declared limit.
// The scaler's baseline and a gateway's request are floors under it.
func (p *pass) desiredQuota(c *claim) allocation {
	declared := c.quotas.Start
	quota, baseline := c.Current.CPU.Or(declared), c.Policy.Baseline.Or(declared)
	if p.FastLoopOff {
		return p.baselineQuota(c, quota, baseline)
	}
	baseline = max(baseline, c.Policy.Scaling.CPU.Or(0))
	peak, whole := c.quotaPeak.get()
	enough := max(margin.RoundUp(peak*headroom), baseline, declared)
	if c.coarse() {
		enough = max(enough, margin.RoundUp(peak*quotaStep)) // a second's mean hides the peaks inside it
	}

	switch late := c.Policy.Healing; {
	case !c.fresh:
	case c.exhausted(quota):
		// Throttling hides demand, but the time spent throttled bounds it from above.
		t := c.ago(0)
		to := min(max((t.use+t.denied)*headroom, quotaStep*quota), quotaStep*quotaStep*quota)
		return quotaAllocation(max(margin.RoundUp(to), baseline), model.RuleLend, model.CauseCPU, func() string { return c.shortage() + c.againstSLO() })
	case baseline > max(quota, declared):
		return quotaAllocation(baseline, model.RuleStep, model.CauseCPU, func() string { return c.Policy.Scaling.CPUReason })
	case declared+late.Cores > max(quota, declared):
		return quotaAllocation(margin.RoundUp(declared+late.Cores), model.RuleStretch, model.CauseCPU, func() string { return late.Reason })
	case whole && c.since(p.now, model.KnobCPU) >= hold && enough < quota && (enough == declared || enough <= quota/quotaStep):
		return quotaAllocation(enough, model.RuleShrink, model.CauseNone, func() string {
			return fmt.Sprintf("used at most %v in the last %.0f minutes", peak, hold.Minutes()) + c.againstSLO()
		})
	}
	return quotaAllocation(max(quota, declared), model.RuleRestore, model.CauseNone, func() string { return "no more urgent service needs its CPU" })
}

// baselineQuota is the quota while the scaler alone sizes it.
func (p *pass) baselineQuota(c *claim, quota, baseline model.Cores) allocation {
	reason := func() string { return c.Policy.Scaling.CPUReason }
	switch {
	case !c.fresh || c.Starting && baseline < min(quota, c.quotas.Start):
		return quotaAllocation(quota, model.RuleRestore, model.CauseNone, reason)
	case reason() == "":
		return quotaAllocation(baseline, model.RuleRestore, model.CauseNone, func() string { return "the fast loop is off" })
	case baseline < quota:
		return quotaAllocation(baseline, model.RuleShrink, model.CauseNone, reason)
	}
	return quotaAllocation(baseline, model.RuleStep, model.CauseCPU, reason)
}

func quotaAllocation(quota model.Cores, rule model.Rule, cause model.Cause, reason func() string) allocation {
	return allocation{model.Limits{CPU: model.LimitOf(quota)}, rule, cause, reason}
}

// exhausted reports whether the latest sample ran out of the present quota. Use shows that up to a period
// sooner than the kernel's count does, and the count can still move for a period that a raise has already mended.
func (h *History) exhausted(quota model.Cores) bool {
	t, age := h.ago(0), h.since(h.last.Time, model.KnobCPU)
	settled := age > 2*max(h.interval, Tick)
	return age >= h.interval/2 && (t.use >= 0.95*quota || t.throttled > 0 && (settled || t.use >= 0.7*quota))
}

// shortage words the kernel's evidence that quota ran out.
func (h *History) shortage() string {
	if t := h.lastSecond(); t.throttled > 0 {
		return fmt.Sprintf("throttled in %d of the last %d periods", t.throttled, t.periods)
	}
	return fmt.Sprintf("used %v in one period, which exhausts its quota", h.ago(0).use)
}

// Undercut reports whether the container is being throttled without using up
// its quota, which suggests that something else has given the kernel a lower one.
func (h *History) Undercut(limit model.Limit[model.Cores]) bool {
	// Nine tenths of a throttled period's quota must show as use. The kernel hands
	// it to CPUs in slices of 5 ms, so one of those may be missing besides.
	const spent, slice = 0.9, model.Cores(5*time.Millisecond) / model.Cores(Tick)
	quota, limited := limit.Get()
	if !limited || h.ago(0).throttled == 0 {
		return false
	}
	// Ticks from before the last change ran under another quota.
	ticks := min(int(h.since(h.last.Time, model.KnobCPU)/Tick), h.added, second) - 1
	due, used := model.Cores(0), h.ago(0).use
	for i := range ticks {
		if h.ago(i).throttled > 0 {
			due += quota
		}
		// A period that ends in one tick began in the one before.
		if used += h.ago(i + 1).use; used+slice < spent*due {
			return true
		}
	}
	return false
}
