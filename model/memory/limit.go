package memory

import (
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// A limit shrinks to no less than memoryStep of itself at a time, and only if its target is under memoryDeadBand of it.
	memoryStep     = 0.95
	memoryDeadBand = 0.9
	// thrashing is the share of time stalled on memory that marks a limit too
	// small for the page cache in use.
	thrashing = 0.1
	// rereading is the least rate of refaults that shows a stall to come from memory in use. Reclaiming
	// cache that is never read again, such as negative dentries, stalls too, and fills any limit.
	rereading = 256 * model.KiB
	// calmFor is how long a limit stays after it has grown, and shrinkEvery is the time between its steps down. A shorter
	// Host.ShrinkAfter shortens both.
	calmFor     = 10 * time.Minute
	shrinkEvery = time.Minute
)

func (c *Container) memoryRange() (model.Range[model.Bytes], bool) {
	r, limited := c.Labels.MemoryRange(c.Info.Declared)
	return r.Pinned(c.Policy.Pin.Memory), limited
}

// sizeMemory grows limits ahead of an OOM kill, as far as the host can back
// them, and takes back what has long gone unused.
func (p *plan) sizeMemory(all []*Container) {
	type request struct {
		*Container
		limit model.Bytes
		why
		// last is set if this is the top of the range, which is granted however little it adds.
		last bool
	}
	var requests []request
	room := p.host.memoryRoom(all)
	for _, c := range all {
		if !c.governs(p.host) {
			continue
		}
		r, limited := c.memoryRange()
		limit, _ := c.Current.Memory.Get()
		// A new container can grow on its service's history before its first sample. A cut has to wait for a sample.
		sampled := c.fresh(p.now) && c.detail.last.Detail.Known()
		switch {
		case !limited:
			p.set(c, c.Original, unlabelled)
		case !sampled && (!c.new(p.now) || !c.Current.Memory.Limited() || limit > r.Max):
		case c.Stopped && c.grown() && room.of(c) < 0 && p.host.fresh(p.now):
			p.setMemory(c, max(limit+room.of(c), c.Info.Declared.Memory.Or(0)), why{model.RuleShrink, model.CauseNone, "its host can no longer back the growth"})
		case sampled && room.excessGrowth(c) >= model.MiB:
			to := limit - room.excessGrowth(c)
			p.setMemory(c, to, why{model.RuleRecall, model.CauseNone, "its neighbours have declared the memory that it was not using"})
			room.take(c, to)
		case !c.Current.Memory.Limited() || limit > r.Max:
			// A first limit is due at once. A cut waits until the start is over.
			if c.fitsIn(r.Max) && (!c.Current.Memory.Limited() || !c.Starting(p.now)) {
				p.setMemory(c, r.Max, c.asked("trimtab.memory.max"))
			}
		case limit < pageDown(r.Min):
			requests = append(requests, request{c, r.Min, c.asked("trimtab.memory.min"), true})
		default:
			switch want, reason := c.memoryWanted(p.now, limit); {
			case want > max(limit, c.memoryBaseline(p.host, r)) && !p.host.FastLoopOff:
				requests = append(requests, request{c, min(want, r.Max), why{model.RuleGrow, model.CauseMemory, reason}, want >= r.Max})
			case limit < pageDown(c.memoryBaseline(p.host, r)) && (room.of(c) >= 0 || limit < r.Start):
				requests = append(requests, request{c, c.memoryBaseline(p.host, r), toBaseline(c.Policy.Scaling.MemoryReason), true})
			case want <= limit && sampled:
				p.shrinkMemory(c, r, limit, room.of(c) < 0)
			}
		}
	}

	if !p.host.fresh(p.now) {
		room.host.free = 0
	}
	slices.SortFunc(requests, func(a, b request) int { return byUrgency(a.Container, b.Container) })
	for _, req := range requests {
		// A container always gets its declared limit. Only growth beyond that needs room.
		had := req.Current.Memory.Or(0)
		to := min(req.limit, max(had, req.Info.Declared.Memory.Or(req.limit))+max(room.of(req.Container), 0))
		// On a nearly full host, a rise of under 2% is not worth a write on every tick.
		if pageDown(to) > had && (req.last && to == req.limit || to >= had+had/50) {
			p.setMemory(req.Container, to, req.why)
			room.take(req.Container, to)
		}
	}
}

// memoryBaseline returns the floor under the memory limit. A limit above it comes down in the usual slow steps, since a cut can
// kill.
func (c *Container) memoryBaseline(host *Host, r model.Range[model.Bytes]) model.Bytes {
	unset := r.Min
	if host.FastLoopOff {
		unset = r.Start
	}
	return r.Clamp(c.Policy.Scaling.Memory.Or(unset))
}

// toBaseline returns the justification for raising a limit to its baseline. reason is the scaler's, if it has given one.
func toBaseline(reason string) why {
	if reason == "" {
		return why{model.RuleRestore, model.CauseNone, "the fast loop is off"}
	}
	return why{model.RuleStep, model.CauseMemory, reason}
}

// memoryWanted returns a higher limit and its reason, or zero if the container needs no more.
func (c *Container) memoryWanted(now time.Time, limit model.Bytes) (model.Bytes, string) {
	d := &c.detail
	soon, peak, killed := c.heldSoon(), c.peak().Unreclaimable, c.killedAt()
	switch {
	case afterKill(killed) > max(limit, max(soon, peak).Times(margin.GrowTo)):
		return afterKill(killed), fmt.Sprintf("its service was OOM-killed at a limit of %v", killed)
	case soon > limit.Times(margin.GrowAbove) && soon >= peak:
		reason := fmt.Sprintf("holds %v that cannot be reclaimed", d.held)
		if d.growth >= model.MiB {
			reason += fmt.Sprintf(", and is growing by %v/s", d.growth)
		}
		return margin.GrownLimit(soon), reason
	case peak > limit.Times(margin.GrowAbove):
		return margin.GrownLimit(peak), fmt.Sprintf("its service has held %v in the last 7 days", peak)
	case d.memoryPressure.Or(0) > thrashing && d.refaultRate.Or(rereading) >= rereading &&
		c.last.Memory > limit.Times(0.9) && c.since(now) > 2*time.Second:
		return limit.Times(1.25).CeilMiB(), fmt.Sprintf("stalled on memory %.0f%% of the time", 100*d.memoryPressure.Or(0))
	}
	return 0, ""
}

// heldSoon extrapolates unreclaimable memory by at least 500 ms, which allows for several samples being late.
func (c *Container) heldSoon() model.Bytes {
	return c.detail.held + c.detail.growth.Times(max(5*Tick, 3*c.CPU.Interval()).Seconds())
}

// new reports whether the container has yet to be sampled twice. One whose samples have ceased is not new.
func (c *Container) new(now time.Time) bool {
	return c.Stopped || c.CPU.Interval() == 0 && now.Sub(c.Info.Started) <= staleAfter
}

func (p *plan) shrinkMemory(c *Container, r model.Range[model.Bytes], limit model.Bytes, hostShort bool) {
	if c.Peaks == nil || c.Starting(p.now) {
		return
	}
	peak := c.peak().WorkingSet
	// A runtime fills its heap sooner or later, and needs memory outside it too.
	floor := margin.SafeLimit(max(peak, c.Info.Heap))
	baseline := c.memoryBaseline(p.host, r)
	if hostShort {
		baseline = min(baseline, r.Start) // on a full host, even the scaler's growth goes back if it is unused
	}
	floor = max(floor, baseline)
	if !hostShort {
		floor = max(floor, min(afterKill(c.killedAt()), r.Max))
	}
	if c.Peaks.Watched < p.host.ShrinkAfter {
		floor = max(floor, r.Start)
	}
	calm := min(calmFor, p.host.ShrinkAfter)
	// The dead band does not stop a limit from returning to where it started.
	worthIt := floor < limit.Times(memoryDeadBand) || floor == r.Start && pageDown(floor) < limit
	settled := hostShort && limit > r.Start || c.since(p.now, model.RuleGrow, model.RuleStep) >= calm && c.Peaks.Watched >= calm
	if worthIt && settled && c.since(p.now) >= min(shrinkEvery, calm/10) && c.detail.memoryPressure.Or(0) < thrashing/10 {
		p.setMemory(c, max(floor, limit.Times(memoryStep)/model.MiB*model.MiB),
			why{model.RuleShrink, model.CauseNone, fmt.Sprintf("its peak in the last 7 days is %v", peak)})
	}
}

// fitsIn reports whether the limit could be imposed now with no risk of an OOM kill.
func (c *Container) fitsIn(limit model.Bytes) bool {
	needs := c.detail.held
	if c.Current.Memory.Limited() {
		needs = max(needs, c.peak().Unreclaimable)
	}
	return needs <= limit.Times(margin.GrowAbove) && c.Info.Heap < limit
}

// KeepsOutgrowing returns the memory that a container needs, if it has passed its original limit twice in the last 10 minutes. It
// may fit at this instant, just after a garbage collection, and yet would be killed at its next peak.
func (c *Container) KeepsOutgrowing(now time.Time) model.Optional[model.Bytes] {
	if e := c.detail.excursions; now.Sub(e.previous) < calmFor {
		return model.Some(e.peak.Times(1.1).CeilMiB())
	}
	return model.Optional[model.Bytes]{}
}

// setMemory decides on a new memory limit, and keeps the swap allowance as it was declared.
func (p *plan) setMemory(c *Container, limit model.Bytes, w why) {
	p.set(c, model.Limits{Memory: model.LimitOf(pageDown(limit)), Swap: c.Original.Swap}, w)
}

// pageDown rounds to the largest page size in use, so that a limit reads back
// as it was written.
func pageDown(b model.Bytes) model.Bytes { return b &^ (64*model.KiB - 1) }
