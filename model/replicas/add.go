package replicas

import (
	"cmp"
	"fmt"
	"time"

	"trimtab/model"
)

const (
	// persistence is how many windows in a row must miss. Resizing in place has had its turn by then.
	persistence = 2
	// queueFrom is the number of requests in flight on each replica from which they may be waiting for a worker.
	queueFrom = 0.75
	// leastUse is the CPU from which a replica counts as working.
	leastUse = 0.05
	// surgeFrom is how full the latest seconds must find the replicas for a step to be taken on those alone.
	surgeFrom = 1.15
	// ampleSlack is the share of its objective that a service must have left over for full replicas to be no reason for more.
	ampleSlack = 0.7
	// stopWithin is how long after an update a task that goes is put down to that update.
	stopWithin = 20 * time.Second
	// A rise that did not help is tried again under retryAbove times the load, or after retryAfter if the trouble has ended in between.
	retryAbove, retryAfter = 1.5, time.Hour
)

// add returns the step to a higher count that the evidence calls for, or else a step to the present one.
func (d *decider) add() Step {
	s := &d.service
	step := Step{To: s.Count}
	for _, candidate := range []Step{d.afterRedeploy(), d.forLoad(), d.forDailyPeak()} {
		if candidate.To > step.To {
			step = candidate
		}
	}
	if step.To == s.Count {
		step = d.forMiss()
	}
	obstacle := d.futility()
	if step.Kind == ForRedeploy { // that count has been shown to help
		return step
	}
	step.To = max(min(step.To, mostGrowth*s.Count), s.Count)
	if obstacle != "" && (step.To > s.Count || d.trouble.Trouble) {
		d.Want, d.Reason, d.Obstacle = step.To, step.Reason, obstacle
		return Step{To: s.Count}
	}
	return step
}

// futility says why more replicas would not help, or is empty if they may.
func (d *decider) futility() string {
	r, t := &d.Record, &d.trouble
	if f := r.Futile; f.To > 0 {
		ended := !t.Trouble && d.replicaSize().fills(d.recent) < fullAt*float64(d.service.Count)
		grown := d.recent.Offered > retryAbove*max(f.Load.Offered, 1) || f.Load.Offered < 1 && d.recent.Demand > retryAbove*f.Load.Demand
		if grown || ended && d.now.Sub(f.Judged) > retryAfter {
			r.Futile = Step{}
		}
	}
	switch {
	case d.fault != "":
		return d.fault
	case d.now.Sub(d.lostAt) < faultLasts && d.lostAt.Sub(d.service.Changed) > stopWithin:
		return "one of its tasks has just exited"
	case t.Trouble && t.Cause == model.CauseDownstream:
		return fmt.Sprintf("it waits on %s, which more replicas would only load more", cmp.Or(t.Callee, "a callee"))
	case t.Trouble && t.Cause != model.CauseCPU && t.Cause != model.CauseNone:
		return fmt.Sprintf("it is short of %s, and not of CPU or workers", t.Cause)
	case r.Futile.To > 0:
		return fmt.Sprintf("the step %v did not help: %s", r.Futile, r.Futile.Result)
	case d.unused > 0 && d.now.Sub(d.newest) > recentSpan:
		return noTraffic(d.unused, "of its replicas")
	}
	return ""
}

func noTraffic(count int, which string) string {
	return fmt.Sprintf("no traffic reaches %d %s; clients that keep their connections open, or cache its addresses, stay with the others", count, which)
}

// afterRedeploy gives back as many of the replicas that a redeploy took away as the load still needs.
func (d *decider) afterRedeploy() Step {
	r := &d.Record
	if r.Reset == 0 {
		return Step{}
	}
	peak, whole := d.peak(d.now.Add(-recentSpan - reactWithin))
	to := min(d.replicaSize().needs(peak), r.Reset, d.allowed.Max)
	// What was learned of a replica's capacity goes with the old release, so a miss counts as well.
	// A coordinator that has just started does not know the load, and trusts the count that was found to be needed.
	if d.trouble.Trouble || !whole {
		to = min(r.Reset, d.allowed.Max)
	}
	if to <= d.service.Count && d.now.Sub(d.service.Changed) > judgeWithin {
		r.Reset = 0
	}
	return Step{To: to, Kind: ForRedeploy, Reason: fmt.Sprintf("a redeploy has reset the count, under a load of %v", peak)}
}

// forLoad adds replicas when the present ones are nearly full. It does not wait for the SLO to be missed, and needs none.
func (d *decider) forLoad() Step {
	size, count, load := d.replicaSize(), float64(d.service.Count), d.recent
	switch surge := d.latest; {
	case size.fills(surge) > surgeFrom*count && surge.Growth > 0:
		load = surge
	case size.fills(load) <= fullAt*count || size.fills(surge) <= fullAt*count:
		return Step{}
	case d.starting && !d.trouble.Trouble: // many programs use all the CPU that they can get while they start
		return Step{}
	case d.trouble.Slack.Or(0) > ampleSlack:
		return Step{}
	}
	if d.resizable {
		return Step{}
	}
	filled := max(size.fills(load), d.fillsAtTarget())
	reason := fmt.Sprintf("a load of %v fills %.1f replicas; %v", load, filled, size)
	if d.trouble.Trouble {
		reason += "; " + d.trouble.Reason
	}
	return Step{To: countFor(filled), Kind: ForLoad, Reason: reason}
}

// enlarge returns the pending rise with a higher count, if the load has outgrown it before its tasks are ready. A surge is met
// within seconds, when part of what was measured is still from before it.
func (d *decider) enlarge() Step {
	step, count, size := d.Record.Step, d.service.Count, d.replicaSize()
	waiting := step.To == count && d.Running >= step.From && d.Running < count
	if !waiting || d.latest.Growth <= 0 || size.fills(d.latest) <= fullAt*float64(count) || d.futility() != "" {
		return Step{To: count}
	}
	step.To = max(min(size.needs(d.latest), mostGrowth*step.From), count)
	step.Reason = fmt.Sprintf("the load has risen to %v, which fills %.1f replicas; %v", d.latest, size.fills(d.latest), size)
	return step
}

// fillsAtTarget is for clients that each wait for an answer before they ask again. They never offer more than is served, so their
// demand shows only in the latency, which falls in proportion to the count.
func (d *decider) fillsAtTarget() float64 {
	slo, set := d.service.Labels.SLO.Get()
	l := d.latest
	if steady := l.Offered < 1.05*l.Served && d.recent.Offered < 1.05*d.recent.Served; !set || !steady || !d.trouble.Trouble || d.draining() {
		return 0
	}
	return float64(d.service.Count) * l.latency() / slo.Target.Seconds()
}

// draining reports whether the service may only be working off a backlog, as it does for a while after replicas have been added.
func (d *decider) draining() bool {
	justAdded := d.Record.Step.To > 0 && d.newest.After(d.Record.Step.Time) && d.now.Sub(d.newest) < recentSpan+settleFor
	return justAdded || d.latest.Growth < 0 || d.recent.Growth < -0.02*d.recent.Served
}

// forMiss adds replicas when the SLO is missed although the replicas have quota left: their hosts are full, or their workers are all busy.
func (d *decider) forMiss() Step {
	t, l, count := &d.trouble, d.latest, float64(d.service.Count)
	step := Step{To: d.service.Count, Kind: ForMiss}
	switch {
	case t.windows < persistence || d.resizable || d.draining():
		return step
	// With no latency to go by, a wait for CPU counts only beside some work. An idle or starting task waits too.
	case !t.Slack.Known() && l.InFlight < queueFrom*count && (d.starting || l.CPU < leastUse*model.Cores(count)):
		return step
	case t.Cause == model.CauseCPU:
		step.Reason = fmt.Sprintf("%s; its range or its host has no more CPU to give, under a load of %v", t.Reason, l)
	case l.Served >= 1 && l.InFlight >= queueFrom*count:
		step.Reason = fmt.Sprintf("%s; %.1f requests are in flight on each replica, at %.0f a second in all, so they seem to wait for a worker",
			t.Reason, l.InFlight/count, l.Offered)
	default:
		return step
	}
	filled := count
	if l.Served >= 1 {
		served := max(l.Served, d.recent.Served)
		filled = count * max(l.Offered/served, 1)
		// A host that is full now may have room a minute later, so a miss for CPU says something lasting of a replica only if removals keep causing it.
		if t.Cause != model.CauseCPU || d.justRemoved() && d.Record.Caution > 0 {
			step.Capacity = served / count
		}
	}
	// A latency that no queue causes does not fall with the count, so it sizes a step only once the service is known to be able to keep up.
	if d.calmCost.Known() || t.Cause == model.CauseCPU {
		filled = max(filled, d.fillsAtTarget())
	}
	step.To = countFor(filled)
	return step
}

// forDailyPeak adds the replicas that the service has needed at this time of day.
func (d *decider) forDailyPeak() Step {
	cpu, due := d.service.Daily.Get()
	if !due {
		return Step{}
	}
	load, size := Load{Demand: cpu}, d.replicaSize()
	if cost, known := d.calmCost.Get(); known && cost > 0 {
		load.Offered = float64(cpu) / cost
	}
	return Step{To: size.needs(load), Kind: ForDaily, Reason: fmt.Sprintf("its daily peak of %v is about to begin; %v", load, size)}
}
