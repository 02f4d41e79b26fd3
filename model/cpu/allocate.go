package cpu

import (
	"fmt"
	"iter"
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Factors are multiples of a container's declared weight.
const (
	// leastFactor is how far a service with slack gives way.
	leastFactor = 1.0 / 16
	// A weight is rewritten only once it is off by this ratio.
	weightStep = 1.4
	// Under this lateness a service has no use for more weight. It only gives way, and in large steps, so a restless rival causes it few writes.
	ampleBelow = 0.1
	// If no weight is more than doubled, every neighbour keeps half of its share, whoever runs.
	safeFactor = 2.0
	// The neighbours' own weight leaves room above safeFactor, as weightBounds explains. Three quarters of it is used, up to mostFactor.
	// Beside idle neighbours one service thus gets at most 2.75 times its weight, and several get twice.
	roomUsed, mostFactor = 0.75, 8.0
	// A quota is not raised by less than this ratio, since that is not worth a write.
	leastRaise = 1.2
	// raiseAgainAfter keeps a restless neighbour from causing a write on every tick.
	raiseAgainAfter = 5 * time.Second
	// Batch work that has had no CPU for starvedAfter gets some weight for rescueFor, so that it can answer health checks and release locks.
	starvedAfter, rescueFor = 10 * time.Second, time.Second
)

// allocateQuota gives a container its desired quota, as far as the host allows. The declared limit is always allowed.
// Above it, a service whose SLO is at stake gets all that it desires, and any other gets only idle CPU.
func (p *pass) allocateQuota(c *claim) allocation {
	if !c.sized {
		return allocation{*c.Original, model.RuleRestore, model.CauseNone, func() string { return "no label asks for a limit" }}
	}
	g, declared := c.desired, c.quotas.Start
	quota, desired := c.Current.CPU.Or(declared), c.quotas.Clamp(g.limits.CPU.Or(0))
	idleClass := c.Current.Weight.Idle
	switch {
	// The kernel itself keeps the idle class out of its siblings' way.
	case p.FastLoopOff || idleClass && p.load.elsewhere(c.Container, p.containers) < busyAbove/2:
		return g
	case p.givesUpQuota(c):
		return quotaAllocation(c.quotas.Min, model.RuleDelaySlot, model.CauseNone, func() string {
			return "a more urgent service needs the CPU, and trimtab.cpu.min allows this"
		})
	case desired <= declared || !c.fresh:
		return g
	case c.atStake && !p.without.Stretch:
		if g.rule == model.RuleLend {
			g.rule = model.RuleStretch
		}
		if desired > quota {
			p.handedOut += desired - quota
		}
		return g
	case p.fullWith(c) && quota > declared && float64(c.use)+c.stalled > float64(declared):
		return quotaAllocation(declared, model.RuleRecall, model.CauseNone, func() string {
			if c.measured && c.objective.lateness() > 1 {
				return "its CPUs are full, and more of them would not end its miss" + c.againstSLO()
			}
			return "its CPUs are full, and no SLO of its is at stake"
		})
	case desired <= quota:
		return g
	}
	quota = max(quota, declared)
	most := p.load.spare(c.Current.CPUSet) - p.handedOut
	if !idleClass { // whose own use counts as spare already
		most += min(c.ago(0).use, quota)
	}
	most = margin.RoundDown(most)
	if most < min(desired, quota*leastRaise) || c.since(p.now, model.KnobCPU, model.RuleRecall) < raiseAgainAfter {
		most = quota
	}
	g.limits.CPU = model.LimitOf(min(desired, most))
	p.handedOut += min(desired, most) - quota
	return g
}

// fullWith reports whether a container's CPUs are full, counting its own use even if that is in the idle class.
func (p *pass) fullWith(c *claim) bool {
	utilization := p.load.utilization(c.Current.CPUSet)
	if c.Current.Weight.Idle {
		utilization += float64(c.use) / float64(max(len(p.load.of(c.Current.CPUSet)), 1))
	}
	return utilization > fullAbove
}

// givesUpQuota reports whether a container that trimtab.cpu.min allows to go under its declared limit must do so:
// a service of a higher class, or any service if it has no SLO itself, is late on full CPUs that they share.
func (p *pass) givesUpQuota(c *claim) bool {
	if c.quotas.Min == c.quotas.Start || p.without.DelaySlot {
		return false
	}
	for rival := range p.rivals(c) {
		outranks := rival.class > c.class || rival.class == c.class && !c.measured && !c.Labels.SLO.Known()
		if outranks && rival.measured && rival.feedback.proportional > 0 && rival.objective.lateness() >= atStakeFrom && c.use > c.quotas.Min && p.load.full(rival.Current.CPUSet) {
			c.feedback.gaveWayAt = p.now
		}
	}
	return p.now.Sub(c.feedback.gaveWayAt) < latencyWindow
}

// allocateWeight gives the highest rank among rivals as much weight as their neighbours can bear, and halves that
// for each step down in rank. A container with no rank has the weight of its class.
func (p *pass) allocateWeight(c *claim) allocation {
	switch {
	case c.Original.Weight.Idle:
		return allocation{}
	case c.Labels.Class == model.Batch:
		return p.batchWeight(c)
	case !c.ranked:
		return p.classWeight(c)
	}
	b := p.weightBounds(c)
	first, least, most, own := b.first, b.least, b.most, classFactor(c.Labels.Class)
	// A service that misses its SLO gives way only to a higher class.
	if c.measured && c.objective.lateness() > 1 && c.class >= first.class {
		least = max(least, min(own, 1))
	}
	factor := max(most*math.Exp2(c.rank-first.rank), least)
	if p.without.Stretch {
		factor = min(factor, own)
	}
	if p.without.DelaySlot {
		factor = max(factor, own)
	}

	// Small changes are skipped. A service with ample slack is only ever cut, and by a ratio of farApart or more.
	had := c.factor()
	settled := max(factor/had, had/factor) < weightStep
	if (!c.measured || c.objective.lateness() < ampleBelow) && p.now.Sub(c.feedback.rankingAt) >= hold {
		settled = factor > had/farApart
	}
	if had <= most && (settled && had > 0.9*least || !c.fresh) {
		return allocation{}
	}
	if factor > had {
		if c.queued < noticeable { // this is no evidence of a shortage
			return c.weightAllocation(factor, model.RuleStretch, model.CauseNone, func() string {
				if factor <= 1 {
					return "it no longer has to give way as much" + c.againstSLO()
				}
				return "its deadline is among the nearest on its CPUs" + c.againstSLO()
			})
		}
		return c.weightAllocation(factor, model.RuleStretch, model.CauseCPU, func() string {
			return fmt.Sprintf("waits for a CPU %.0f%% of the time", 100*c.queued) + c.againstSLO()
		})
	}
	return c.weightAllocation(factor, model.RuleDelaySlot, model.CauseNone, func() string {
		if c.rank >= first.rank {
			return "its neighbours must keep half of their share" + c.againstSLO()
		}
		return "gives way to " + first.Info.Service + ", which is more urgent" + c.againstSLO()
	})
}

// weightBounds holds the most urgent of some rivals, and the range of their factors.
type weightBounds struct {
	first       *claim
	least, most float64
}

// weightBounds returns the range of factors for a ranked container and its rivals.
//
// Take the part of each ranked service's weight that is above twice its original. An unranked neighbour keeps half of its share
// while those parts add up to no more than its own weight. Neighbours that are always busy pool their weights for this bound. Beside a busy neighbour with no SLO, a service gives up
// at most half of its weight, since more would go to that neighbour and not to the urgent service.
func (p *pass) weightBounds(c *claim) weightBounds {
	if b, known := p.bounds[c.pool()]; known {
		return b
	}
	first, least := c, leastFactor
	if p.now.Sub(p.load.hostBusyAt) < latencyWindow {
		least = 1 / safeFactor
	}
	ranked, lightest, hogs := c.Original.Weight.Shares, p.facts.DefaultShares, 0
	for rival := range p.rivals(c) {
		shares := rival.Original.Weight.Shares
		if rival.ranked {
			if ranked += shares; rival.rank > first.rank {
				first = rival
			}
			continue
		}
		lightest = min(lightest, shares)
		if rival.busy(p.now) {
			least = 1 / safeFactor
		}
		if rival.hog(p.now) && rival.queued >= heavilyQueued && rival.Current.CPUSet == c.Current.CPUSet && rival.factor() <= 1 {
			hogs += shares
		}
	}
	// The division is of integers on purpose, so that the bound stays the same while services come and go.
	p.bounds[c.pool()] = weightBounds{first, least, min(safeFactor+roomUsed*float64(max(lightest, hogs)/max(ranked, 1)), mostFactor)}
	return p.bounds[c.pool()]
}

// rivals yields the containers that compete with c for CPU, by weight: those under the same parent cgroup on the same CPUs, less batch work.
func (p *pass) rivals(c *claim) iter.Seq[*claim] {
	return func(yield func(*claim) bool) {
		for _, other := range p.claims {
			yields := other.Current.Weight.Idle || other.Active && other.Labels.Class == model.Batch
			if other != c && !yields && p.load.compete(c.Container, other.Container) && !yield(other) {
				return
			}
		}
	}
}

func (p *pass) classWeight(c *claim) allocation {
	factor := classFactor(c.Labels.Class)
	if c.Labels.Class == model.Bronze {
		// A bronze container too must keep half of its share, so it needs more weight when its rivals have more.
		// A paused rival that kept a raised weight counts as gold.
		gold := 0.0
		for rival := range p.rivals(c) {
			if rival.ranked {
				factor = 1
			} else if rival.Active && rival.Labels.Class == model.Gold || !rival.Active && rival.factor() > 1 {
				gold += safeFactor * float64(rival.Original.Weight.Shares)
			}
		}
		factor = max(factor, gold/(gold+roomUsed*float64(c.Original.Weight.Shares)))
	}
	// A weight that an earlier agent left is kept for the 3 s that it takes to measure the service again.
	if c.Labels.SLO.Known() && c.added < 3*second && c.Current.Weight != c.Original.Weight && c.since(p.now, model.KnobWeight) > hold && !c.Current.Weight.Idle {
		return allocation{}
	}
	if c.since(p.now, model.KnobWeight, model.RuleStretch, model.RuleDelaySlot) < math.MaxInt64 {
		return c.weightAllocation(factor, model.RuleRestore, model.CauseNone, func() string {
			if c.measured && p.now.Sub(c.feedback.withdrawnAt) < retryAfter {
				return "more weight did not help" + c.againstSLO()
			}
			return "it no longer competes for CPU with a measured SLO"
		})
	}
	return c.weightAllocation(factor, model.RuleLabel, model.CauseNone, func() string { return "class " + string(c.Labels.Class) })
}

func (p *pass) batchWeight(c *claim) allocation {
	const rescueFactor = 0.25
	byClass := func() string { return "class batch" }
	switch {
	case c.since(p.now, model.KnobWeight, model.RuleGrow) < rescueFor:
		return allocation{}
	case c.factor() < rescueFactor && c.fresh && !c.starvedSince.IsZero() && min(p.now.Sub(c.starvedSince), c.since(p.now, model.KnobWeight)) >= starvedAfter:
		return c.weightAllocation(rescueFactor, model.RuleGrow, model.CauseCPU, func() string {
			return fmt.Sprintf("starved of CPU for %v, so given some weight for %v", starvedAfter, rescueFor)
		})
	// runc 1.2 writes declared shares again at every update, which the kernel refuses for an idle cgroup.
	case !p.facts.Has(model.ControlIdle) || c.Info.Declared.Shares.Known():
		return c.weightAllocation(0, model.RuleLabel, model.CauseNone, byClass)
	}
	return allocation{model.Limits{Weight: model.Weight{Idle: true}}, model.RuleLabel, model.CauseNone, byClass}
}

func classFactor(class model.Class) float64 {
	switch class {
	case model.Gold:
		return safeFactor
	case model.Bronze:
		return 1 / safeFactor
	default:
		return 1
	}
}

// factor is the weight in force over the one that was found. Runtimes disagree on what Docker's default comes to on cgroup v2.
func (c *claim) factor() float64 {
	return float64(c.Current.Weight.Shares) / float64(max(c.Original.Weight.Shares, 1))
}

// weightAllocation rounds towards the declared weight, so that rounding breaks no bound.
func (c *claim) weightAllocation(factor float64, rule model.Rule, cause model.Cause, reason func() string) allocation {
	found := float64(c.Original.Weight.Shares)
	return allocation{model.Limits{Weight: model.Weight{Shares: int(found + math.Trunc(found*(factor-1)))}}, rule, cause, reason}
}
