package sizing

import (
	"fmt"
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// growMargin is how close need may come to the quota before it is raised,
	// and shrinkBelow how far under it the target must be before it is lowered.
	// Between them lies the dead band, which matters more than usual here: every
	// write refills the kernel's bucket.
	growMargin  = 1.1
	shrinkBelow = 0.85
	shrinkStep  = 0.9
	// holdAfterRaise keeps a quota up for the next burst.
	holdAfterRaise = 5 * time.Second
	// tightSlack is the share of the SLO under which more headroom is kept.
	tightSlack = 0.2
)

// cpuRange returns the quota's bounds, with Start at the baseline.
func (c *Container) cpuRange(host *Host) (model.Range[model.Cores], bool) {
	r, limited := c.Labels.CPURange(c.Info.Declared)
	r.Max = min(r.Max, host.capacity(), c.Ceiling.Or(r.Max))
	r.Min = min(r.Min, r.Max)
	r.Start = r.Clamp(c.Policy.Baseline.Or(r.Start))
	return r.Hold(c.Policy.Pin.CPU), limited
}

// burstCap is the most burst that the container is given. The kernel refuses a
// quota below the burst, so more than the declared limit would keep systemd from
// writing that back. Half of it leaves an operator room to cut with `docker
// update`, which only a container that may run lean goes without.
func (c *Container) burstCap(host *Host) model.Cores {
	r, limited := c.Labels.CPURange(c.Info.Declared)
	if !limited || !host.Facts.Has(model.ControlBurst) {
		return 0
	}
	declared := min(c.Info.Declared.CPU.Or(r.Start), host.capacity())
	if c.Policy.Latency.Known() {
		return margin.RoundDown(declared)
	}
	return margin.RoundDown(declared / 2)
}

// burst returns the burst that goes with a quota. Flat use has no need of one,
// which leaves `docker update` free to clamp a runaway container to any quota.
func (c *Container) burst(host *Host, quota model.Cores) model.Cores {
	// One that is mostly throttled banks nothing, but each write would hand it a burst.
	if throttled, _ := c.cpu.throttling(); host.FastLoopOff || throttled >= int64(second/2) {
		return 0
	}
	if c.cpu.full() && !c.cpu.quiet() && !c.coarse() {
		flatBelow := model.Cores(1.25)
		if c.Current.Burst == 0 {
			flatBelow = 1.6
		}
		if c.cpu.peak < flatBelow*c.cpu.mean(window) {
			return 0
		}
	}
	return min(quota, c.burstCap(host))
}

// headroom is the factor kept over need.
func (c *Container) headroom() model.Cores {
	latency, measured := c.Policy.Latency.Get()
	switch {
	case c.coarse():
		return 2 // a second's mean hides the peaks inside it
	case c.yielding():
		return 1.15
	case measured && latency.Slack() < tightSlack:
		return 1.6
	case measured && c.Current.Burst == 0 && !c.cpu.quiet():
		return 1.15 // with no burst, the target covers its busiest tick anyway
	}
	return 1.3
}

// short reports whether the container ran out of quota in its latest sample.
// Its use shows that up to a period sooner than the kernel's count does, and
// the count can still be moving for a period that a raise has already mended.
func (c *Container) short(quota model.Cores) bool {
	t := c.cpu.ago(0)
	return t.need >= 0.95*quota || t.throttled > 0 && (t.use >= 0.7*quota || c.since(c.last.Time, model.KnobCPU) > 2*max(c.interval, Tick))
}

// A wish is the quota that a container would have on a host with CPU to spare.
type wish struct {
	quota model.Cores
	// word gives the reason. Most wishes come to nothing, so it is left for later.
	word func() why
}

func (c *Container) wish(now time.Time, host *Host, r model.Range[model.Cores]) wish {
	quota, limited := c.Current.CPU.Get()
	// A period other than Docker's default reads back a hair off what was written.
	if !limited || math.Abs(float64(r.Clamp(quota)-quota)) > 0.001 {
		return wish{r.Clamp(c.Current.CPU.Or(r.Start)), func() why {
			return c.asked(model.KnobCPU, fmt.Sprintf("its labels and the host allow %v to %v", r.Min, r.Max))
		}}
	}
	if w := c.wishBaseline(now, host, r, quota); w.quota != quota || host.FastLoopOff {
		return w
	}
	// A sample is acted on once, and only if it was taken after the last change.
	if !c.fresh(now) || c.since(c.last.Time, model.KnobCPU) < c.interval/2 {
		return wish{quota: quota}
	}
	if c.lean() {
		return c.wishLean(now, host, r, quota)
	}
	if w := c.wishMore(host, r, quota); w.quota > quota {
		return w
	}
	return c.wishLess(now, host, r, quota)
}

func (c *Container) wishMore(host *Host, r model.Range[model.Cores], quota model.Cores) wish {
	switch t := c.cpu.ago(0); {
	case c.short(quota):
		return c.relieve(r, quota)
	case c.cpu.quiet() && quota < r.Start && t.use > quota/2:
		return c.grow(r, r.Start, func() string { return fmt.Sprintf("woke from a quiet spell and used %v", t.use) })
	case c.cpu.need*growMargin > quota:
		return c.grow(r, max(c.cpu.need*c.headroom(), quota*growMargin), func() string {
			return fmt.Sprintf("needed %v in the last 10 s, close to its limit", c.cpu.need)
		})
	case c.Policy.Healing.Cores > 0 && c.target(host, r) > quota*growMargin:
		return c.heal(c.target(host, r))
	}
	return c.keepQuiet(host, r, quota)
}

func (c *Container) grow(r model.Range[model.Cores], to model.Cores, evidence func() string) wish {
	return wish{r.Clamp(margin.RoundUp(to)), func() why { return why{model.RuleGrow, model.CauseCPU, evidence() + c.againstSLO()} }}
}

// relieve answers a shortage. Throttling hides demand, but the time spent
// throttled bounds it from above, and the container's baseline is due to it at once.
func (c *Container) relieve(r model.Range[model.Cores], quota model.Cores) wish {
	t := c.cpu.ago(0)
	guess := min(max((t.use+t.denied)*c.headroom(), 1.5*quota), 3*quota)
	if c.coarse() || c.justRaised() {
		guess = max(guess, c.owned(r)) // a low baseline must not keep it from what it declared
	}
	return c.grow(r, max(guess, r.Start), c.shortage)
}

func (c *Container) heal(to model.Cores) wish {
	return wish{to, func() why { return why{c.Policy.Healing.Rule, model.CauseCPU, c.Policy.Healing.Reason} }}
}

func (c *Container) keepQuiet(host *Host, r model.Range[model.Cores], quota model.Cores) wish {
	if floor := c.quietFloor(host, r); c.cpu.full() && quota < floor {
		return wish{floor, func() why {
			return why{model.RuleGrow, model.CauseNone, "gone quiet, so it keeps enough for its next requests"}
		}}
	}
	return wish{quota: quota}
}

func (c *Container) wishLess(now time.Time, host *Host, r model.Range[model.Cores], quota model.Cores) wish {
	target := c.target(host, r)
	switch {
	case target > shrinkBelow*quota || !c.cpu.full() || c.Starting(now) || c.since(now, model.KnobCPU) < time.Second:
		return wish{quota: quota}
	case c.yielding():
		return wish{target, func() why { return why{model.RuleYield, model.CauseDownstream, c.Policy.Healing.Reason} }}
	// Use during a miss says little: a queue elsewhere may be holding work back.
	case c.slack() < 0 || c.since(now, model.KnobCPU, model.RuleGrow, model.RuleLend) < holdAfterRaise:
		return wish{quota: quota}
	}
	return wish{max(target, margin.RoundDown(quota*shrinkStep)), func() why {
		return why{model.RuleShrink, model.CauseNone, fmt.Sprintf("needed at most %v in the last 10 s", c.cpu.need) + c.againstSLO()}
	}}
}

// target is the quota that recent use calls for, plus what healing offers.
func (c *Container) target(host *Host, r model.Range[model.Cores]) model.Cores {
	need := c.cpu.need * c.headroom()
	switch {
	case c.lean():
		need = c.leanNeed()
	case c.burst(host, r.Max) == 0:
		need = max(need, c.cpu.peak*growMargin) // need counts on a burst
	}
	return r.Clamp(max(margin.RoundUp(need+c.Policy.Healing.Cores), c.quietFloor(host, r), c.heldAt(r)))
}

func (c *Container) yielding() bool { return c.Policy.Healing.Rule == model.RuleYield }

// quietFloor is the least quota while there is too little traffic to size by.
// With its burst, it gives a first request all that the baseline would have.
func (c *Container) quietFloor(host *Host, r model.Range[model.Cores]) model.Cores {
	if !c.cpu.quiet() {
		return r.Min
	}
	if c.coarse() {
		return r.Start // the wake-up would be seen a second late
	}
	return r.Clamp(margin.RoundUp(max(r.Start/2, r.Start-c.burstCap(host))))
}

// shortage words the kernel's evidence that quota ran out.
func (c *Container) shortage() string {
	if throttled, periods := c.cpu.throttling(); throttled > 0 {
		return fmt.Sprintf("throttled in %d of the last %d periods", throttled, periods)
	}
	return fmt.Sprintf("used %v in one period, which exhausts its quota", c.cpu.ago(0).use)
}
