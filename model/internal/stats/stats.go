// Package stats holds the running statistics that several subjects keep: a mean, a logarithmic histogram, and the
// time that samples cover.
package stats

import (
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// Mean is a running arithmetic mean. Its zero value has no samples.
type Mean struct {
	sum   float64
	count int
}

// Add adds one sample.
func (m *Mean) Add(x float64) { m.sum, m.count = m.sum+x, m.count+1 }

// Count returns the number of samples.
func (m Mean) Count() int { return m.count }

// Value returns the mean, which is unknown without samples.
func (m Mean) Value() model.Optional[float64] {
	if m.count == 0 {
		return model.Optional[float64]{}
	}
	return model.Some(m.sum / float64(m.count))
}

// Scale is a logarithmic scale on which bucket n has the value Base × Ratio^n. Stored histograms
// hold only bucket numbers, so a scale that is in use cannot change.
type Scale struct{ Base, Ratio float64 }

// Position returns the bucket number of x, for the caller to round.
func (s Scale) Position(x float64) float64 { return math.Log(x/s.Base) / math.Log(s.Ratio) }

// Histogram counts samples by their bucket on a Scale.
type Histogram map[int]int

// Add adds count samples to a bucket.
func (h *Histogram) Add(bucket, count int) {
	if *h == nil {
		*h = Histogram{}
	}
	(*h)[bucket] += count
}

// Count returns the number of samples.
func (h Histogram) Count() (total int) {
	for _, count := range h {
		total += count
	}
	return total
}

// Highest returns the highest sample after leaving out the top outliers, or zero if none is left.
// With 1,000 samples, leaving out 10 gives the p99.
func (h Histogram) Highest(s Scale, outliers int) float64 {
	for _, bucket := range slices.Backward(slices.Sorted(maps.Keys(h))) {
		if outliers -= h[bucket]; outliers < 0 {
			return s.Base * math.Pow(s.Ratio, float64(bucket))
		}
	}
	return 0
}

// Covered returns the time between two consecutive samples. It is zero if that is longer
// than longestGap, as when no agent ran, or if the clock was set back.
func Covered(previous, now time.Time, longestGap time.Duration) time.Duration {
	if gap := now.Sub(previous); gap > 0 && gap <= longestGap {
		return gap
	}
	return 0
}
