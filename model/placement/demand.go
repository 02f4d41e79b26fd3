package placement

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
	"trimtab/model/internal/stats"
)

const (
	hours = 24
	// leastWatched is how much of an hour must be sampled for the hour to count.
	leastWatched = 30 * time.Second
	longestGap   = 10 * time.Second
	// recency is the weight of a whole new hour against the same hour of earlier days.
	recency = 0.5
)

// useScale counts CPU use in buckets that are 5% apart.
var useScale = stats.Scale{Base: float64(margin.BusyAbove), Ratio: 1.05}

// Demand is what a service uses through the day. It is stored as JSON.
type Demand struct {
	Hours [hours]model.Optional[Hour] `json:"hours"`
	Open  Tally                       `json:"open"`
	// Series has the demand of all replicas together.
	Series Series `json:"series,omitzero"`
}

// Hour is the demand in one hour of the day. CPU is that of all replicas together, so it stays true when the service is scaled.
// Memory is that of one.
type Hour struct {
	Mean   model.Cores `json:"mean"`
	P99    model.Cores `json:"p99"`
	Memory model.Bytes `json:"memory"`
}

// Tally sums up the samples of the present hour.
type Tally struct {
	Last    time.Time     `json:"last"`
	Watched time.Duration `json:"watched"`
	Samples int           `json:"samples"`
	Sum     model.Cores   `json:"sum"`
	// Steps counts the samples that were not idle, on useScale.
	Steps  stats.Histogram `json:"steps"`
	Memory model.Bytes     `json:"memory"`
}

// Observe takes in one second of one of a service's replicas.
func (d *Demand) Observe(now time.Time, c *model.ContainerReport, replicas int) {
	usage, sampled := c.Usage.Get()
	if !sampled || c.Starting {
		return
	}
	// Start a new tally with each hour. One that is too short to count carries over into the next hour.
	if d.Open.Watched >= leastWatched && !now.Truncate(time.Hour).Equal(d.Open.Last.Truncate(time.Hour)) {
		d.Hours, d.Open = d.hours(), Tally{}
	}
	t := &d.Open
	t.Watched += stats.Covered(t.Last, now, longestGap)
	cpu := usage.CPU * model.Cores(max(replicas, 1))
	if c.Managed && c.Labels.Class == model.Batch {
		cpu = 0 // it gets only what is left over, wherever it is
	}
	t.Last, t.Samples, t.Sum, t.Memory = now, t.Samples+1, t.Sum+cpu, max(t.Memory, usage.Memory)
	// A task on a full host uses less than it wants, which would flatten the peaks that matter most. So its use is raised by the
	// share of time that it waited, other than for its own quota. That at most doubles it.
	d.Series.observe(now, cpu*model.Cores(1+min(max(usage.CPUPressure.Or(0)-usage.Throttled, 0), 1)))
	if cpu > margin.BusyAbove {
		t.Steps.Add(int(math.Round(useScale.Position(float64(cpu)))), 1)
	}
}

func (t *Tally) quantile(q float64) model.Cores {
	return model.Cores(t.Steps.Highest(useScale, int((1-q)*float64(t.Samples))))
}

// hours returns the stored hours with the present one blended in, weighted by how much of it has been seen.
func (d *Demand) hours() [hours]model.Optional[Hour] {
	all, t := d.Hours, &d.Open
	if t.Watched < leastWatched {
		return all
	}
	at := t.Last.UTC().Hour()
	latest := Hour{t.Sum / model.Cores(max(t.Samples, 1)), t.quantile(0.99), t.Memory}
	h, weight := all[at].Or(latest), recency*min(t.Watched.Hours(), 1)
	blend := func(old, next model.Cores) model.Cores { return old + (next-old)*model.Cores(weight) }
	all[at] = model.Some(Hour{
		blend(h.Mean, latest.Mean), blend(h.P99, latest.P99),
		max(latest.Memory, h.Memory+model.Bytes(float64(latest.Memory-h.Memory)*weight)),
	})
	return all
}

// Load returns what each of so many replicas demands: its mean in each hour, and its samples in a window.
//
// A sample counts up to the peak that recurs, so one burst alone moves nothing, and a missing sample counts as its hour's mean. A
// service that is too new for the window could peak at any of its moments, so it has its own recurring peak at all of them.
func (d *Demand) Load(w *Window, replicas int) model.Optional[Load] {
	load, known := d.curve(func(h Hour) model.Cores { return h.Mean }).Get()
	if !known {
		return model.Optional[Load]{}
	}
	read, peak := d.Series.read(w)
	level := slices.Min(load.CPU[:])
	if !peak.Known() && w.Span > 0 {
		own := NewWindow(w.end, []*Demand{d})
		_, ownPeak := d.Series.read(&own)
		level = ownPeak.Or(0).cores()
	}
	load.Samples.Fill(func(n int) model.Cores {
		sample, mean := read[n/partSamples][n%partSamples], load.CPU[w.hourOf(w.slots[n/partSamples][n%partSamples])]
		switch {
		case w.Span == 0:
			return level
		case !peak.Known():
			return max(level, mean)
		case sample == missing:
			return mean
		}
		return min(sample, peak.Or(0)).cores()
	})
	each := load.cpuTimes(1 / model.Cores(max(replicas, 1)))
	each.Memory = load.Memory
	return model.Some(each)
}

// P99 returns the p99 of all replicas together in each hour, or the mean where that is more. It has no samples.
func (d *Demand) P99() model.Optional[Load] {
	return d.curve(func(h Hour) model.Cores { return max(h.Mean, h.P99) })
}

// curve returns one figure for each hour. An hour that has not been seen gets the mean of the others.
func (d *Demand) curve(cpu func(Hour) model.Cores) model.Optional[Load] {
	var load Load
	var sum, seen model.Cores
	all := d.hours()
	for at := range all {
		if h, known := all[at].Get(); known {
			load.CPU[at], load.Memory = cpu(h), max(load.Memory, h.Memory)
			sum, seen = sum+load.CPU[at], seen+1
		}
	}
	if seen == 0 {
		return model.Optional[Load]{}
	}
	for at := range all {
		if !all[at].Known() {
			load.CPU[at] = sum / seen
		}
	}
	return model.Some(load)
}
