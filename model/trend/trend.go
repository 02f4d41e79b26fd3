// Package trend is a downsampling time series store without the I/O. It keeps 30 days of each service's use, limits,
// latency and errors, in steps that grow with age from 2 s to 20 min. Each step has a mean and a peak, so a spike of
// two seconds still shows a month later. No decision rests on it.
//
// A [Recorder] gathers samples in one head for each tier. A head that has filled its window of 15 steps becomes an
// immutable [Segment], and is rolled up into the head of the next tier. The caller stores the segments, asks [Retain]
// which to keep, and reads them through a [Query]. Start at recorder.go.
package trend

import (
	"time"

	"trimtab/model"
)

const (
	// Every is the finest step, and so how often to add samples.
	Every = 2 * time.Second
	// Longest is how far back points reach.
	Longest = 30 * 24 * time.Hour
	// Sum names the series of the managed containers together, since no service has an empty name.
	Sum = ""
)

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
	// Replicas counts the containers that run.
	Replicas model.Optional[float64] `json:"replicas"`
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

// Sample is a reading, and how the service stood against its SLO at that time.
type Sample struct {
	Reading
	Verdict Verdict
}

// Point sums up the step that begins at Time. Its own Reading holds the means of what was known.
type Point struct {
	Time time.Time `json:"time"`
	Reading
	// Peak holds the highest of each value. They need not have come at the same moment.
	Peak Reading `json:"peak"`
	// MissedSeconds is how long the service missed its SLO in the step.
	MissedSeconds float64 `json:"missed_seconds"`
}

// Span is the time from From up to To, in Unix seconds.
type Span struct{ From, To int64 }

func (s Span) overlaps(other Span) bool { return s.From < other.To && other.From < s.To }

func (s Span) contains(other Span) bool { return s.From <= other.From && other.To <= s.To }

// Tier is a resolution. Tier 0 is the finest.
type Tier int

// Coarsest is the tier that reaches back for Longest.
const Coarsest Tier = 3

// tiers holds each tier's step, and how much time it keeps, in seconds. The three coarser ones keep 2,160 steps each.
var tiers = [Coarsest + 1]struct{ step, reach int64 }{
	{int64(Every / time.Second), 10 * 60},
	{20, 12 * 3600},
	{2 * 60, 3 * 24 * 3600},
	{20 * 60, int64(Longest / time.Second)},
}

// Stored reports whether the tier's segments belong on disk. Those of the finest tier are too many and too short-lived.
func (t Tier) Stored() bool { return t > 0 }

func (t Tier) step() int64 { return tiers[t].step }

// window is the time that one segment covers. Each tier's window is a whole number of the finer tier's.
func (t Tier) window() int64 { return 15 * t.step() }
