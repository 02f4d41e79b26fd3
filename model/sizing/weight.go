package sizing

import (
	"fmt"
	"time"

	"trimtab/model"
)

const (
	// weightCap, in default weights, bounds how far dockerd and unlabelled
	// neighbours can be outweighed by any one container.
	weightCap = 8
	// A weight on loan comes back once the borrower has this much slack.
	slackToReturnWeight = 0.2
	lendWeightEvery     = 5 * time.Second

	// Batch work that has starved this long is lifted out of the idle class, so
	// that it can answer health checks and let go of locks.
	starvedAfter = 10 * time.Second
	liftFor      = time.Second
)

// setWeights gives each container its class's weight. While the host has CPU
// to spare, the one that is furthest past its SLO and waits for a CPU has its
// weight doubled: it then gets its turn sooner, and nobody gets less.
func (p *plan) setWeights(active []*Container, spare model.Cores) {
	var borrower *Container
	for _, c := range active {
		if spare > 0 && !p.host.FastLoopOff && p.host.fresh(p.now) && c.wantsWeight(p.now, p.host) && (borrower == nil || byUrgency(c, borrower) < 0) {
			borrower = c
		}
	}
	for _, c := range active {
		if !c.governs(p.host, model.KnobWeight, model.ControlWeight) || c.Original.Weight.Idle {
			continue
		}
		set := func(w model.Weight, reason why) { p.set(c, model.KnobWeight, model.Limits{Weight: w}, reason) }
		own := c.classWeight(p.host)
		switch {
		case own.Idle && c.Current.Weight.Idle && c.detail.starvedFor >= starvedAfter:
			set(c.scaledWeight(p.host, 0.25), why{model.RuleGrow, model.CauseCPU,
				fmt.Sprintf("starved of CPU for %v, so lifted for %v", starvedAfter, liftFor)})
		case own.Idle && c.since(p.now, model.KnobWeight, model.RuleGrow) < liftFor:
		case c == borrower:
			set(c.scaledWeight(p.host, 2*classFactor(c.Labels.Class)), why{model.RuleLend, model.CauseCPU,
				"waits for a CPU, and has the least slack on this host" + c.againstSLO()})
		case own == c.Current.Weight:
		case c.holdsWeightLoan():
			set(own, why{model.RuleRecall, model.CauseNone, "the loan of weight ends" + c.againstSLO()})
		default:
			set(own, byLabel("class "+string(c.Labels.Class)))
		}
	}
}

func (c *Container) wantsWeight(now time.Time, host *Host) bool {
	if c.slack() >= slackToReturnWeight || !c.fresh(now) || !c.governs(host, model.KnobWeight, model.ControlWeight) {
		return false
	}
	return c.holdsWeightLoan() ||
		c.slack() < 0 && c.detail.cpuPressure.Or(0) > 0.05 && c.since(now, model.KnobWeight) > lendWeightEvery
}

func (c *Container) holdsWeightLoan() bool { return c.changes[model.KnobWeight].rule == model.RuleLend }

func (c *Container) classWeight(host *Host) model.Weight {
	// runc 1.2 writes declared shares again at every update, which the kernel refuses for an idle cgroup.
	if c.Labels.Class == model.Batch && host.Facts.Has(model.ControlIdle) && !c.Info.Declared.Shares.Known() {
		return model.Weight{Idle: true}
	}
	return c.scaledWeight(host, classFactor(c.Labels.Class))
}

// scaledWeight scales from the weight that was found, since runtimes disagree
// on what Docker's default comes to on cgroup v2.
func (c *Container) scaledWeight(host *Host, factor float64) model.Weight {
	found, facts := c.Original.Weight.Shares, host.Facts
	top := max(found, min(weightCap*facts.DefaultShares, facts.MaxShares))
	return model.Weight{Shares: min(max(int(float64(found)*factor), facts.MinShares), top)}
}

func classFactor(class model.Class) float64 {
	switch class {
	case model.Gold:
		return 4
	case model.Bronze:
		return 0.5
	case model.Batch:
		return 0
	default:
		return 1
	}
}
