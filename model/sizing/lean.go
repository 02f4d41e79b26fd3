package sizing

import (
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Requests arrive at random, so covering a service's busiest tick takes about
// twice its mean use. A service that meets its SLO is kept lean instead: its
// quota sits just over the mean, its burst carries the busy ticks, and when the
// burst is nearly spent it is topped up, before the kernel has to throttle it.
const (
	// leanOver is how many ticks the mean is taken over, and leanAfter how many it needs.
	leanOver, leanAfter = 5 * second, 3 * second
	// topUpBy can be small, since the write itself refills the kernel's bucket.
	topUpBy model.Cores = 0.01
	// topUpBelow is the share of the burst that is left when that happens.
	topUpBelow = 0.2
	trimBelow  = 0.95
	// risenAbove is the last second's use, in targets, at which the mean is taken to lag behind a step.
	risenAbove = 1.25
	// stepAbove is the demand, in quotas, that a top-up cannot carry.
	stepAbove = 2
	// oneWait is the demand that a single request shows by waiting for the next period.
	oneWait model.Cores = 0.3

	// The margin over the mean, in standard deviations of a tick's use. It widens
	// as slack falls from ampleSlack to none, and with each setback.
	leastMargin, marginAtNoSlack, marginPerSetback = 0.1, 1.5, 0.75
	ampleSlack                                     = 0.3

	// A miss is a setback if the container was throttled while lean in the time
	// that latency is measured over.
	setbackWithin = 30 * time.Second
	forgiveAfter  = 10 * time.Minute
	maxSetbacks   = 4
)

// leaning is what a container has shown of running lean.
type leaning struct {
	// bank is the burst that the kernel still holds for it, which no file shows.
	bank  model.Cores
	spent bool

	throttledAt, setbackAt time.Time
	// setbacks keep an SLO that bears no throttling from being missed over and over.
	setbacks int
}

func (c *Container) lean() bool {
	return c.Policy.Latency.Known() && c.slack() >= 0 && c.Current.Burst > 0 && c.cpu.serving() && !c.coarse() && !c.yielding()
}

func (c *Container) observeLean() {
	l, t, now := &c.leaning, c.cpu.ago(0), c.last.Time
	left := l.bank + c.Current.CPU.Or(0) - t.use
	l.bank, l.spent = min(max(left, 0), c.Current.Burst), left < topUpBelow*c.Current.Burst

	switch {
	case c.lean() && t.throttled > 0:
		l.throttledAt = now
	case c.slack() < 0 && now.Sub(l.throttledAt) < setbackWithin:
		l.setbacks, l.setbackAt, l.throttledAt = min(l.setbacks+1, maxSetbacks), now, time.Time{}
	case l.setbacks > 0 && now.Sub(l.setbackAt) >= forgiveAfter:
		l.setbacks, l.setbackAt = l.setbacks-1, now
	}
}

// refill records a write of the quota or the burst.
func (l *leaning) refill(burst model.Cores) { l.bank, l.spent = burst, false }

func (c *Container) leanNeed() model.Cores {
	mean, deviation := c.cpu.spread(leanOver)
	deviations := leastMargin + marginAtNoSlack*max(1-c.slack()/ampleSlack, 0) + marginPerSetback*float64(c.leaning.setbacks)
	return mean + deviation*model.Cores(deviations)
}

func (c *Container) wishLean(now time.Time, host *Host, r model.Range[model.Cores], quota model.Cores) wish {
	target := c.target(host, r)
	floor := target
	if recent := c.cpu.mean(second); recent > risenAbove*target {
		floor = margin.RoundUp(recent)
	}
	to := func(quota model.Cores, rule model.Rule, because string) wish {
		return wish{r.Clamp(quota), func() why {
			mean, deviation := c.cpu.spread(leanOver)
			return why{rule, model.CauseNone, fmt.Sprintf("%suses %v ± %v a period%s", because, mean, deviation, c.againstSLO())}
		}}
	}
	switch spent := c.leaning.spent || c.cpu.ago(0).throttled > 0 && c.short(quota); {
	case spent && c.stepped(quota):
		return c.relieve(r, quota)
	case spent:
		// Use that lasts must show in the quota, or top-ups would get round the rules for loans.
		return to(max(margin.RoundUp(max(quota+topUpBy, c.cpu.mean(second))), target), model.RuleTopUp, "its burst is nearly spent, and it ")
	case target > quota*growMargin && c.Policy.Healing.Cores > 0:
		return c.heal(target)
	case c.cpu.full() && quota < c.quietFloor(host, r):
		return c.keepQuiet(host, r, quota)
	case floor < quota*trimBelow && c.cpu.added >= leanAfter && !c.Starting(now) && c.since(now, model.KnobCPU) >= time.Second:
		return to(max(floor, margin.RoundDown((quota+target)/2)), model.RuleTrim, "")
	}
	return wish{quota: quota}
}

// Freeze returns what must be done before an active container is paused. A lean quota is too
// little once the top-ups stop, so it gets the usual headroom, as far as the container owns that.
func Freeze(host *Host, c *Container) []model.Decision {
	r, limited := c.cpuRange(host)
	if !limited || !c.lean() || !c.governs(host, model.KnobCPU, model.ControlQuota) {
		return nil
	}
	p := plan{host: host}
	if quota := r.Clamp(min(margin.RoundUp(c.cpu.need*c.headroom()), c.owned(r))); quota > c.Current.CPU.Or(quota) {
		p.setQuota(c, wish{quota, func() why {
			return why{model.RuleGrow, model.CauseNone, "paused, so it gets enough to do without top-ups"}
		}})
	}
	return p.decisions
}

// stepped reports whether demand has outrun a raise on the very next tick, which chance seldom does.
func (c *Container) stepped(quota model.Cores) bool {
	t := c.cpu.ago(0)
	return c.justRaised() && t.use+t.denied >= stepAbove*quota+oneWait
}

func (c *Container) justRaised() bool {
	return c.since(c.last.Time, model.KnobCPU, model.RuleGrow, model.RuleLend, model.RuleTopUp) <= Tick*3/2
}
