package sizing

import (
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// lendAgainAfter keeps a restless neighbour from causing a write on every tick.
	// It doubles with each deep recall in a row, up to maxDoublings times.
	lendAgainAfter = 250 * time.Millisecond
	maxDoublings   = 5
	// Recalls further apart than inARow do not count together.
	inARow = 15 * time.Second
)

// recallStreak counts loans that did not last.
type recallStreak struct {
	last      time.Time
	doublings int
}

func (s *recallStreak) add(now time.Time, d model.Decision) {
	if d.Knob != model.KnobCPU || d.Rule != model.RuleRecall || d.To.CPU.Or(0) > d.From.CPU.Or(0)*2/3 {
		return
	}
	if now.Sub(s.last) > inARow {
		s.doublings = -1
	}
	s.last, s.doublings = now, min(s.doublings+1, maxDoublings)
}

func (s *recallStreak) waiting(now time.Time) bool {
	return now.Sub(s.last) < lendAgainAfter<<s.doublings
}

// claim is a wish for more than the container owns.
type claim struct {
	*Container
	wish
	owned model.Cores
}

// sizeCPU sets every quota and returns the idle CPU that is left. Up to what it
// owns a container gets what it wishes. Beyond that comes the resource
// stretch: loans out of what neighbours leave idle, worked out afresh on each
// tick, so that one ends as soon as its lender is back.
func (p *plan) sizeCPU(active []*Container) (spare model.Cores) {
	spare = p.host.lendable()
	var claims []claim
	for _, c := range active {
		if !c.governs(p.host, model.KnobCPU, model.ControlQuota) {
			continue
		}
		r, limited := c.cpuRange(p.host)
		if !limited {
			p.set(c, model.KnobCPU, c.Original, unlabelled)
			continue
		}
		w := c.wish(p.now, p.host, r)
		// An owner who is taking back its own will use more than the last tick shows.
		owned := c.owned(r)
		switch had := c.Current.CPU.Or(owned); {
		case had >= owned || !c.short(had):
		case c.lean(): // it runs close to its quota all the time, so only what it asks for counts
			spare -= max(min(w.quota, owned)-had, 0)
		default:
			spare -= owned - had
		}
		// The kernel itself keeps the idle class out of everyone's way.
		if w.quota <= owned || c.Current.Weight.Idle {
			p.setQuota(c, w)
		} else {
			claims = append(claims, claim{c, w, owned})
		}
	}

	slices.SortFunc(claims, func(a, b claim) int { return byUrgency(a.Container, b.Container) })
	for _, cl := range claims {
		granted := p.grant(cl, max(spare, 0))
		p.setQuota(cl.Container, granted)
		// Borrowers seldom peak together, so a loan counts for what is drawn on it.
		drawn := granted.quota
		if !cl.short(cl.Current.CPU.Or(0)) {
			drawn = min(drawn, max(cl.cpu.ago(0).use, cl.cpu.mean(second)))
		}
		spare -= max(drawn-cl.owned, 0)
	}
	return spare
}

// grant cuts a claim down to what the host can spare.
func (p *plan) grant(cl claim, spare model.Cores) wish {
	had := cl.Current.CPU.Or(cl.owned)
	most := max(margin.RoundDown(cl.owned+spare), cl.owned)
	switch {
	case !p.host.fresh(p.now):
		most = max(had, cl.owned)
	case cl.since(p.now, model.KnobCPU, model.RuleRecall) < lendAgainAfter || cl.recalls.waiting(p.now):
		most = min(most, max(had, cl.owned))
	}

	if cl.quota > most {
		// The dead band, for noise in the host's counters. The reserve covers it.
		noise := min(had/10, p.host.capacity()*reserve/4)
		switch {
		case most > cl.owned && most > had-noise && most < had*growMargin && had <= cl.quota:
			return wish{quota: had}
		case most < had:
			return wish{most, func() why {
				return why{model.RuleRecall, model.CauseNone, fmt.Sprintf("loan recalled: neighbours leave %v cores to lend", spare)}
			}}
		}
	}
	quota := min(cl.quota, most)
	if quota <= max(had, cl.owned) {
		return wish{quota, cl.word}
	}
	return wish{quota, func() why {
		w := cl.word()
		if w.rule == model.RuleGrow {
			w.rule = model.RuleLend
		}
		return w
	}}
}

// setQuota decides on a quota, and on the burst that goes with it.
func (p *plan) setQuota(c *Container, w wish) {
	to := model.Limits{CPU: model.LimitOf(w.quota), Burst: c.burst(p.host, w.quota)}
	switch {
	case to.CPU != c.Current.CPU:
		reason := w.word()
		// The write fills the burst at the lender's cost. The reserve covers a small loan's.
		if lent := c.Current.CPU.Or(0) - w.quota; reason.rule == model.RuleRecall && lent > p.host.capacity()*reserve/2 {
			to.Burst = 0
		}
		p.set(c, model.KnobCPU, to, reason)
	case to.Burst == c.Current.Burst || !c.fresh(p.now) || c.since(p.now, model.KnobCPU) < time.Second:
	case p.host.FastLoopOff:
		p.set(c, model.KnobCPU, to, why{model.RuleShrink, model.CauseNone, "the fast loop is off"})
	case to.Burst > c.Current.Burst:
		p.set(c, model.KnobCPU, to, why{model.RuleGrow, model.CauseNone, "unused quota is banked for its spikes"})
	default:
		p.set(c, model.KnobCPU, to, why{model.RuleShrink, model.CauseNone, "its use has no spikes that need more"})
	}
}

// borrowed is how much of the container's latest use was on loan.
func (c *Container) borrowed(now time.Time, host *Host) model.Cores {
	r, limited := c.cpuRange(host)
	quota := c.Current.CPU.Or(0)
	if !limited || quota <= c.owned(r) || !c.governs(host, model.KnobCPU, model.ControlQuota) {
		return 0
	}
	use := c.cpu.ago(0).use
	// A slow source shows a new loan being drawn only later than the host does.
	// Meanwhile the rise must not be taken for a neighbour's.
	if c.coarse() && c.since(now, model.KnobCPU, model.RuleLend) < 2*c.interval {
		use = quota
	}
	return max(use-c.owned(r), 0)
}
