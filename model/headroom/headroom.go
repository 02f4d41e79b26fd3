// Package headroom estimates how much more load a host can take before an SLO is missed for lack of CPU.
//
// It treats the host as a priority queue in which the tighter SLO goes first. If a service and
// those ahead of it keep their CPUs busy for a share u of the time, its latency grows as 1/(1-u).
// It then reaches its SLO when load has grown by slack × (1-u)/u. With half of its SLO to spare and
// CPUs that are half busy, that is 50% more load. The estimate assumes that every service's load
// grows alike, and knows nothing of memory, disks or locks.
package headroom

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// minSeconds is the least use that an estimate rests on.
	minSeconds = 10
	// minBusy is the least share of some limit in use. From less, an estimate would be a guess.
	minBusy = 0.05
	// maxBusy is the share of a CPU that can be used for good.
	maxBusy = 0.95
	// idleUse is the use in cores under which a service with no measured latency is taken to have no requests.
	idleUse = 0.01
)

// Estimate is the room on one host.
type Estimate struct {
	// MoreLoad is how far the load on every service could grow: 0.4 is 40% more. It is 0 while an SLO is missed.
	MoreLoad float64 `json:"more_load"`
	// LimitedBy is the service whose SLO would be missed first, or empty if the CPUs would fill first.
	LimitedBy string `json:"limited_by"`
}

// Objective is an SLO that a container's work counts towards: its service's own, or that of a caller that waits on it.
type Objective struct {
	Service string
	Target  time.Duration
	// Slack is unknown while the latency is not measured.
	Slack model.Optional[float64]
}

// Measured returns the objective behind a latency. Too few requests to call a miss say nothing of its slack either.
func Measured(service string, l model.Latency) Objective {
	o := Objective{Service: service, Target: l.SLO.Target}
	if !l.Inconclusive {
		o.Slack = model.Some(l.Slack())
	}
	return o
}

// competitor is a container that does not give way to the others.
type competitor struct {
	use        series
	cpus       model.CPUSet
	quota      model.Limit[model.Cores]
	objectives []Objective
	// deadline is the tightest of its objectives' targets.
	deadline time.Duration
}

// Estimate returns the room on the host of a report. objectives is by service. The result is unknown if the host has no
// measured SLO, if a busy service's SLO is not measured, or if there is too little use to go by.
func (r Recent) Estimate(now time.Time, report *model.Report, objectives map[string][]Objective) model.Optional[Estimate] {
	seconds := r.since(now)
	if len(seconds) < minSeconds || report.Host.CPUs == "" {
		return model.Optional[Estimate]{}
	}
	competitors := competitorsOf(seconds, report, objectives)
	b := bound{Estimate: Estimate{MoreLoad: math.Inf(1)}}
	var pools []model.CPUSet
	for _, t := range competitors {
		if !slices.Contains(pools, t.cpus) {
			pools = append(pools, t.cpus)
		}
		for _, o := range t.objectives {
			if !o.Slack.Known() && t.use.mean() >= idleUse {
				return model.Optional[Estimate]{}
			}
			if quota, limited := t.quota.Get(); limited {
				b.byObjective(o, t.use, float64(quota))
			}
		}
	}
	for _, cpus := range pools {
		b.byPool(competitors, cpus, report.Ceiling)
	}
	if !b.measured || b.busiest < minBusy && b.MoreLoad > 0 {
		return model.Optional[Estimate]{}
	}
	return model.Some(b.Estimate)
}

func competitorsOf(seconds []second, report *model.Report, objectives map[string][]Objective) (competitors []competitor) {
	for i := range report.Containers {
		c := &report.Containers[i]
		if c.Managed && c.Labels.Class == model.Batch {
			continue
		}
		t := competitor{use: make(series, len(seconds)), cpus: c.Declared.CPUSet, quota: c.Limits.CPU, objectives: objectives[c.Service], deadline: math.MaxInt64}
		if t.cpus == "" {
			t.cpus = report.Host.CPUs
		}
		if allowed, limited := c.Labels.CPURange(c.Declared); limited && c.Managed && !c.Paused {
			t.quota = model.LimitOf(allowed.Max)
		}
		for n, s := range seconds {
			t.use[n] = float64(s.use[c.ID])
		}
		for _, o := range t.objectives {
			t.deadline = min(t.deadline, o.Target)
		}
		competitors = append(competitors, t)
	}
	return competitors
}

// bound keeps the least room that any limit leaves.
type bound struct {
	Estimate
	// measured is set once an SLO has been looked at, and busiest is the highest share of a limit in use.
	measured bool
	busiest  float64
}

func (b *bound) lower(busy, moreLoad float64, service string) {
	b.busiest = max(b.busiest, busy)
	if moreLoad = max(moreLoad, 0); moreLoad < b.MoreLoad {
		b.Estimate = Estimate{moreLoad, service}
	}
}

// byObjective takes the use that goes before or with a service's. A burst that is shorter
// than a few times the target is absorbed by the queue, so use is averaged over that long.
func (b *bound) byObjective(o Objective, use series, cores float64) {
	if slack, known := o.Slack.Get(); known {
		busy := max(use.busiest(5*o.Target)/cores, 1e-6)
		b.measured = true
		b.lower(busy, max(slack, 0)*(1-busy)/busy, o.Service)
	}
}

// byPool looks at the competitors that cannot run outside a set of CPUs.
func (b *bound) byPool(competitors []competitor, cpus model.CPUSet, ceiling model.Limit[model.Cores]) {
	all := cpus.CPUs()
	cores := min(float64(len(all)), float64(ceiling.Or(model.Cores(len(all)))))
	inside := slices.DeleteFunc(slices.Clone(competitors), func(t competitor) bool {
		return t.cpus != cpus && slices.ContainsFunc(t.cpus.CPUs(), func(cpu int) bool { return !slices.Contains(all, cpu) })
	})
	// useUpTo sums the competitors whose deadline is no later than a target. Many share a target.
	sums := map[time.Duration]series{}
	useUpTo := func(target time.Duration) series {
		if sums[target] == nil {
			sums[target] = make(series, len(inside[0].use))
			for _, t := range inside {
				if t.deadline <= target {
					sums[target].add(t.use)
				}
			}
		}
		return sums[target]
	}
	for _, t := range inside {
		for _, o := range t.objectives {
			b.byObjective(o, useUpTo(o.Target), cores)
		}
	}
	busy := max(useUpTo(math.MaxInt64).mean()/cores, 1e-6)
	b.lower(busy, maxBusy/busy-1, "")
}
