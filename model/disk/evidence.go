package disk

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/slo"
)

const (
	// evidenceFor bounds how long a second's requests count.
	evidenceFor = 10 * time.Second
	// leastWait is the least share of its time that a service waits for disk before a cap is first set.
	leastWait = 0.02
	// raiseUpTo is the share of its target that a service's latency may reach as a cap is raised.
	// An SLO that is held at its edge is missed half of the time.
	raiseUpTo = 0.85
)

// condition orders services from the one that asks least of a cap to the one that asks most.
type condition int

const (
	// The zero condition is that of a service with no requests.
	_ condition = iota
	// slowOtherwise is one that misses its SLO for another reason than the disk.
	slowOtherwise
	holding
	// undecided is one with too few requests yet to show that a higher cap is safe.
	undecided
	// missing is one that misses its SLO because of the disk.
	missing
)

// verdict is how one service stands.
type verdict struct {
	condition condition
	service   string
	latency   model.Latency
	// active is set if it has just had requests that a cap may have protected.
	active bool
	// ratio is latency over its target, and headroom how many times longer it could safely be.
	ratio, headroom float64
	// late is the share of requests over the target, and cost how long the SLO takes to allow that many.
	late float64
	cost time.Duration
	// wait is the share of the time for which it waited for disk.
	wait float64
}

// evidence holds a service's latest seconds, the oldest first.
type evidence struct {
	usedAt  time.Time
	seconds []second
}

type second struct {
	at        time.Time
	durations model.Histogram
	wait      float64
}

// judge adds a container's latest second, if it counts, and returns the verdict.
func (e *evidence) judge(now time.Time, c *Container, changedAt time.Time, capped, counts bool) verdict {
	var v verdict
	if objective, timed := c.SLO.Get(); timed {
		latest := second{at: now, wait: c.Use.Wait.Or(0)}
		for _, t := range c.Requests {
			latest.durations = slices.Concat(latest.durations, t.Succeeded, t.Failed)
			// A request that is still inside its target has no latency yet.
			latest.durations = append(latest.durations, slices.DeleteFunc(slices.Clone(t.Unanswered), func(b model.Bin) bool { return b.Duration <= objective.Target })...)
		}
		e.seconds = slices.DeleteFunc(e.seconds, func(s second) bool { return now.Sub(s.at) >= evidenceFor })
		if counts {
			e.seconds = append(e.seconds, latest)
		}
		v = e.byRequests(objective, capped)
		if v.active = len(latest.durations) > 0; !v.active && (v.condition == missing || v.condition == slowOtherwise) {
			v.condition = undecided
		}
	} else {
		v = byReport(c, now.Sub(changedAt) >= slo.Window)
	}
	v.service = c.Service
	waitsForCPU := c.CPUWait >= 0.25 && c.CPUWait > 2*v.wait
	if v.condition == missing && (waitsForCPU || c.Use.AtLimit(c.Current.Disk)) {
		v.condition = slowOtherwise
	}
	return v
}

// byRequests looks for a miss in ever longer runs of the latest seconds, so that a sudden one shows at once and a slight one in the end.
func (e *evidence) byRequests(slo model.SLO, capped bool) verdict {
	var r run
	for _, s := range slices.Backward(e.seconds) {
		r.add(s, slo.Target)
		allowed := float64(r.requests) * (1 - slo.Quantile)
		chance := 1.5 * math.Sqrt(allowed)
		if capped && r.seconds >= 5 {
			chance = 0
		}
		if r.late >= 2 && float64(r.late) > allowed+chance {
			v := r.verdict(slo)
			v.cost = time.Duration(float64(r.late) / max(allowed, 0.01) * float64(r.seconds) * float64(time.Second))
			// The wait for disk must be enough to account for the time by which requests were late.
			v.condition = slowOtherwise
			if v.wait > 0 && v.wait >= min(r.excess.Seconds()/float64(r.seconds)/3, 0.25) {
				v.condition = missing
			}
			return v
		}
	}
	if r.requests == 0 {
		return verdict{}
	}
	v := r.verdict(slo)
	// A p99 from a few hundred requests is usually too low, so the margin is then wider. A batch is 100 requests at p99.
	switch batches := float64(r.requests) * (1 - slo.Quantile); {
	case batches >= 4 || r.seconds >= 5:
		v.condition, v.headroom = holding, raiseUpTo/v.ratio
	case batches >= 0.8 && r.requests >= 20:
		v.condition, v.headroom = holding, 0.65/v.ratio
	default:
		v.condition = undecided
	}
	return v
}

// byReport judges by the coordinator's window, once that lies wholly after the cap's latest change.
func byReport(c *Container, settled bool) verdict {
	l := c.Reported.Or(model.Latency{})
	v := verdict{condition: undecided, latency: l, active: true, ratio: ratio(l), wait: c.Use.Wait.Or(0)}
	switch {
	case settled && l.Slack() < 0 && v.wait < leastWait:
		v.condition, v.late = slowOtherwise, 1
	case settled && l.Slack() < 0:
		v.condition, v.late, v.cost = missing, 1, slo.Window
	case settled:
		v.condition, v.headroom = holding, raiseUpTo/v.ratio
	}
	return v
}

func ratio(l model.Latency) float64 { return max(float64(l.Observed)/float64(l.SLO.Target), 0.01) }

// run sums consecutive seconds.
type run struct {
	durations               model.Histogram
	seconds, requests, late int
	// excess is the time by which the late requests passed their target.
	excess time.Duration
	wait   float64
}

func (r *run) add(s second, target time.Duration) {
	r.durations, r.seconds, r.wait = append(r.durations, s.durations...), r.seconds+1, r.wait+s.wait
	for _, bin := range s.durations {
		if r.requests += bin.Count; bin.Duration > target {
			r.late, r.excess = r.late+bin.Count, r.excess+time.Duration(bin.Count)*(bin.Duration-target)
		}
	}
}

// verdict fills in all but the condition.
func (r *run) verdict(slo model.SLO) verdict {
	slices.SortFunc(r.durations, func(a, b model.Bin) int { return cmp.Compare(a.Duration, b.Duration) })
	l, below := model.Latency{SLO: slo}, 0
	for _, bin := range r.durations {
		if float64(below) < slo.Quantile*float64(r.requests) {
			l.Observed, below = bin.Duration, below+bin.Count
		}
	}
	return verdict{latency: l, ratio: ratio(l), late: float64(r.late) / float64(r.requests), wait: r.wait / float64(r.seconds)}
}
