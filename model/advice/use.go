package advice

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/daily"
	"trimtab/model/internal/margin"
	"trimtab/model/internal/stats"
)

const (
	day      = 24 * time.Hour
	keptDays = 14
	// longestGap is the most time between two samples that still counts as watched.
	longestGap = 10 * time.Second
	// leastOfAnHourWatched is how much of an hour must be watched before it counts. In less, a single spike would pass for the p99.
	leastOfAnHourWatched = 10 * time.Minute

	// A throttled container is taken to need hiddenFactor times its quota. Where 100 ms peaks are not sampled, they are taken to be
	// coarseFactor times the second's mean.
	hiddenFactor = 1.5
	coarseFactor = 2
)

// needScale counts CPU needs in buckets that are 5% apart.
var needScale = stats.Scale{Base: float64(margin.BusyAbove), Ratio: 1.05}

// Use is what the containers of one service have used, day by day. It is stored as JSON.
type Use struct {
	Last time.Time `json:"last"`
	// LastKill is when the limit behind an OOM kill was last recorded.
	LastKill time.Time `json:"last_kill,omitzero"`
	Days     []Day     `json:"days"`
	Hour     Hour      `json:"hour"`
	// lastSample is when its latency was last sampled.
	lastSample time.Time
}

// Day is the highest use of one day.
type Day struct {
	daily.Peak
	// Watched is the time covered by samples.
	Watched time.Duration `json:"watched"`
	CPU     Demand        `json:"cpu"`
	// KilledAt is the highest memory limit that killed a process, or zero if none did.
	KilledAt  model.Bytes `json:"killed_at,omitzero"`
	Latencies Latencies   `json:"latencies,omitzero"`
}

// Demand is a container's CPU over an hour, or the highest of several hours.
type Demand struct {
	// Need is the quota that would have carried 99 in 100 busy seconds unthrottled.
	Need model.Cores `json:"need"`
	// Guessed is set if throttling hid the real need.
	Guessed bool        `json:"guessed"`
	Mean    model.Cores `json:"mean"`
}

// Hour is the hour of samples that is still being counted.
type Hour struct {
	Watched   time.Duration `json:"watched"`
	Samples   int           `json:"samples"`
	Sum       model.Cores   `json:"sum"`
	Throttled int           `json:"throttled"`
	// Needs counts the busy seconds by the quota that each needed, on needScale.
	Needs stats.Histogram `json:"needs"`
}

// Observe takes in one second of one container.
func (u *Use) Observe(now time.Time, c *model.ContainerReport) {
	usage, sampled := c.Usage.Get()
	if !sampled {
		return
	}
	d := daily.Today(&u.Days, now, keptDays)
	gap := stats.Covered(u.Last, now, longestGap)
	u.Last, d.Watched = now, d.Watched+gap
	held := max(usage.Unreclaimable, usage.UnreclaimablePeak)
	d.Raise(max(usage.Memory, usage.MemoryPeak, held), held)

	// A runtime that is loading takes all the CPU there is, and can do with less.
	if !c.Starting {
		u.Hour.add(gap, usage, c)
	}
	if u.Hour.Watched >= time.Hour {
		d.CPU, u.Hour = d.CPU.higher(u.Hour.demand()), Hour{}
	}
}

// ObserveKills counts an OOM kill at the container's own limit as a peak at that limit, since samples seldom catch such a peak.
// Reports repeat their kills, so it reports whether this one was new.
func (u *Use) ObserveKills(now time.Time, kills model.OOMKills) (changed bool) {
	limit, own := kills.Limit.Get()
	if !own {
		return false
	}
	d := daily.Today(&u.Days, now, keptDays)
	if limit <= d.KilledAt {
		return false
	}
	d.Raise(limit, limit)
	d.KilledAt, u.LastKill = limit, now
	return true
}

func (h *Hour) add(gap time.Duration, usage model.Usage, c *model.ContainerReport) {
	h.Watched, h.Samples, h.Sum = h.Watched+gap, h.Samples+1, h.Sum+usage.CPU
	need := usage.CPUPeak.Or(coarseFactor * usage.CPU)
	// Throttling hides the need only if it lasts. Where the agent raises the quota at once, the report already has the raised one.
	lasting := !c.Managed || c.Paused || slices.ContainsFunc(c.Problems, func(p model.Problem) bool { return p.Cause() == model.CauseCPU })
	switch quota, limited := c.Limits.CPU.Get(); {
	case limited && usage.Throttled > 0 && lasting:
		h.Throttled++
		need = max(need, hiddenFactor*quota)
		// A quota that Trimtab holds under the declared limit is no evidence against that limit.
		if c.Limits.CPU.Below(c.Declared.CPU) {
			need = min(need, c.Declared.CPU.Or(need))
		}
	case limited:
		// A sample straddles two periods, so it can show more than either was given.
		need = min(need, quota+c.Limits.Burst)
	}
	if need > margin.BusyAbove {
		h.Needs.Add(int(math.Ceil(needScale.Position(float64(need)))), 1)
	}
}

func (h *Hour) demand() Demand {
	outliers := h.Needs.Count() / 100
	return Demand{Need: model.Cores(h.Needs.Highest(needScale, outliers)), Guessed: h.Throttled > outliers, Mean: h.Sum / model.Cores(max(h.Samples, 1))}
}

func (d Demand) higher(other Demand) Demand {
	if other.Need > d.Need {
		d.Need, d.Guessed = other.Need, other.Guessed
	}
	d.Mean = max(d.Mean, other.Mean)
	return d
}

// Watched is the time that the kept days cover.
func (u *Use) Watched() (watched time.Duration) {
	for i := range u.Days {
		watched += u.Days[i].Watched
	}
	return watched
}

// SafeMemory is the least that a memory limit may be cut to.
func (u *Use) SafeMemory(heap model.Bytes) model.Bytes { return u.peak().safeMemory(heap) }

func (d Day) safeMemory(heap model.Bytes) model.Bytes {
	return margin.SafeLimit(max(d.WorkingSet, heap))
}

// Expired reports whether the record can be dropped: the service has been gone for 14 days, or for an hour if it was barely watched.
func (u *Use) Expired(now time.Time) bool {
	away := now.Sub(u.Last)
	return now.Sub(u.LastKill) > keptDays*day && (away > keptDays*day || away > time.Hour && u.Watched() < leastWatched)
}

// peak sums up the kept days as one.
func (u *Use) peak() Day {
	peak := Day{Peak: daily.Highest(u.Days), Watched: u.Watched()}
	for _, d := range u.Days {
		peak.CPU, peak.KilledAt = peak.CPU.higher(d.CPU), max(peak.KilledAt, d.KilledAt)
	}
	if u.Hour.Watched >= leastOfAnHourWatched || peak.CPU == (Demand{}) {
		peak.CPU = peak.CPU.higher(u.Hour.demand())
	}
	return peak
}
