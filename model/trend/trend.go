// Package trend is a round-robin time series store for the dashboard's charts. It keeps a day of each service's use, limits and
// latency, in steps that grow with age from 2 s to 5 min. A service takes at most 60 KiB. No decision rests on it.
package trend

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// Every is the finest step, and so how often to add readings.
const Every = 2 * time.Second

// Longest is how far back points reach.
const Longest = 24 * time.Hour

var resolutions = [...]struct{ step, reach time.Duration }{{Every, 10 * time.Minute}, {20 * time.Second, time.Hour}, {5 * time.Minute, Longest}}

// Reading is one service at one time, summed over its containers.
type Reading struct {
	// CPU is in cores, and Memory in bytes.
	CPU        Amounts                 `json:"cpu"`
	Memory     Amounts                 `json:"memory"`
	ObservedMS model.Optional[float64] `json:"observed_ms"`
	TargetMS   model.Optional[float64] `json:"target_ms"`
	// Rate is in requests a second, and ErrorRate is the share of them that failed.
	Rate      model.Optional[float64] `json:"rate"`
	ErrorRate model.Optional[float64] `json:"error_rate"`
}

// Amounts are sums over containers. Each is unknown if it is unknown or unlimited for any container.
type Amounts struct {
	Used     model.Optional[float64] `json:"used"`
	Limit    model.Optional[float64] `json:"limit"`
	Declared model.Optional[float64] `json:"declared"`
}

// Plus returns the sum of two containers' amounts.
func (a Amounts) Plus(b Amounts) Amounts {
	sum := func(x, y model.Optional[float64]) model.Optional[float64] {
		if !x.Known() || !y.Known() {
			return model.Optional[float64]{}
		}
		return model.Some(x.Or(0) + y.Or(0))
	}
	return Amounts{sum(a.Used, b.Used), sum(a.Limit, b.Limit), sum(a.Declared, b.Declared)}
}

const fields = 10

func (r *Reading) fields() [fields]*model.Optional[float64] {
	return [...]*model.Optional[float64]{
		&r.CPU.Used, &r.CPU.Limit, &r.CPU.Declared, &r.Memory.Used, &r.Memory.Limit, &r.Memory.Declared, &r.ObservedMS, &r.TargetMS, &r.Rate, &r.ErrorRate,
	}
}

// Point is the mean of the readings in the step that begins at Time.
type Point struct {
	Time time.Time `json:"time"`
	Reading
}

// slot is a Point in a quarter of the space.
type slot struct {
	unix   uint32
	counts [fields]uint8
	means  [fields]float32
}

func (s *slot) add(r Reading) {
	for i, field := range r.fields() {
		if x, known := field.Get(); known && s.counts[i] < 255 {
			s.counts[i]++
			s.means[i] += (float32(x) - s.means[i]) / float32(s.counts[i])
		}
	}
}

func (s *slot) point() Point {
	p := Point{Time: time.Unix(int64(s.unix), 0).UTC()}
	for i, field := range p.fields() {
		if s.counts[i] > 0 {
			*field = model.Some(float64(s.means[i]))
		}
	}
	return p
}

type series struct {
	last  time.Time
	slots [len(resolutions)][]slot
}

// Store holds the series of a bounded number of services.
type Store struct {
	most   int
	series map[string]*series
}

// NewStore returns a Store for at most this many services.
func NewStore(most int) *Store { return &Store{most, map[string]*series{}} }

// Add takes the readings of all running services. The series of other services stay for a day, or until the store is full.
func (b *Store) Add(now time.Time, readings map[string]Reading) {
	newcomers := slices.DeleteFunc(slices.Sorted(maps.Keys(readings)), func(name string) bool { return b.series[name] != nil })
	crowded := len(b.series)+len(newcomers) > b.most
	maps.DeleteFunc(b.series, func(name string, s *series) bool {
		_, runs := readings[name]
		return !runs && (crowded || now.Sub(s.last) > Longest)
	})
	for _, name := range newcomers[:min(len(newcomers), b.most-len(b.series))] {
		b.series[name] = new(series)
	}
	for name, r := range readings {
		if s := b.series[name]; s != nil {
			s.add(now, r)
		}
	}
}

func (s *series) add(now time.Time, r Reading) {
	s.last = now
	for i, resolution := range resolutions {
		unix, slots := uint32(now.Truncate(resolution.step).Unix()), s.slots[i]
		if len(slots) == 0 || slots[len(slots)-1].unix != unix {
			// After the clock has been set back, some slots are in the future.
			stale := func(s slot) bool { return s.unix >= unix || unix-s.unix > uint32(resolution.reach.Seconds()) }
			slots = append(slices.DeleteFunc(slots, stale), slot{unix: unix})
		}
		slots[len(slots)-1].add(r)
		s.slots[i] = slots
	}
}

// Points returns a service's points over the last since, the oldest first, at the finest step that reaches back so far.
func (b *Store) Points(now time.Time, service string, since time.Duration) (points []Point, step time.Duration) {
	i := 0
	for i < len(resolutions)-1 && resolutions[i].reach < since {
		i++
	}
	if s := b.series[service]; s != nil {
		for _, slot := range s.slots[i] {
			if p := slot.point(); now.Sub(p.Time) < since+resolutions[i].step {
				points = append(points, p)
			}
		}
	}
	return points, resolutions[i].step
}
