package placement

import (
	"math"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
	"trimtab/model/internal/stats"
	"trimtab/model/profile"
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

// Load is what something demands of a host: CPU for each hour of the day in UTC, and memory.
type Load struct {
	CPU    [hours]model.Cores
	Memory model.Bytes
}

// Add adds other n times, which may be negative.
func (l *Load) Add(other *Load, n int) {
	for h := range l.CPU {
		l.CPU[h] += other.CPU[h] * model.Cores(n)
	}
	l.Memory += other.Memory * model.Bytes(n)
}

// Flat returns a load that is the same in every hour.
func Flat(r Resources) (l Load) {
	for h := range l.CPU {
		l.CPU[h] = r.CPU
	}
	l.Memory = r.Memory
	return l
}

// Demand is what a service uses through the day. It is stored as JSON.
type Demand struct {
	Hours [hours]model.Optional[Hour] `json:"hours"`
	Open  Tally                       `json:"open"`
}

// Hour is the demand in one hour of the day. CPU is that of all replicas together, so it stays true when the service is scaled.
// Memory is that of one.
type Hour struct {
	Mean   model.Cores `json:"mean"`
	P50    model.Cores `json:"p50"`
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
		*d = Demand{Hours: d.hours()}
	}
	t := &d.Open
	t.Watched += stats.Covered(t.Last, now, longestGap)
	cpu := usage.CPU * model.Cores(max(replicas, 1))
	if c.Managed && c.Labels.Class == model.Batch {
		cpu = 0 // it gets only what is left over, wherever it is
	}
	t.Last, t.Samples, t.Sum, t.Memory = now, t.Samples+1, t.Sum+cpu, max(t.Memory, usage.Memory)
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
	latest := Hour{t.Sum / model.Cores(max(t.Samples, 1)), t.quantile(0.5), t.quantile(0.99), t.Memory}
	h, weight := all[at].Or(latest), recency*min(t.Watched.Hours(), 1)
	blend := func(old, next model.Cores) model.Cores { return old + (next-old)*model.Cores(weight) }
	all[at] = model.Some(Hour{
		blend(h.Mean, latest.Mean), blend(h.P50, latest.P50), blend(h.P99, latest.P99),
		max(latest.Memory, h.Memory+model.Bytes(float64(latest.Memory-h.Memory)*weight)),
	})
	return all
}

// Load returns what each of so many replicas reserves: the mean if volatility is low
// or unknown, the median if it is mid, and the p99 if it is high. None is below the
// mean, since the median of work that comes in bursts is nothing.
func (d *Demand) Load(band profile.Band, replicas int) model.Optional[Load] {
	var load Load
	var sum, seen model.Cores
	all := d.hours()
	for at := range all {
		h, known := all[at].Get()
		if !known {
			continue
		}
		cpu := h.Mean
		switch band {
		case profile.BandMid:
			cpu = max(cpu, h.P50)
		case profile.BandHigh:
			cpu = max(cpu, h.P99)
		}
		load.CPU[at], load.Memory = cpu/model.Cores(max(replicas, 1)), max(load.Memory, h.Memory)
		sum, seen = sum+load.CPU[at], seen+1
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
