package slo

import (
	"slices"
	"time"

	"trimtab/model"
)

const (
	// keptBatches is how many recent batches a Clock goes by.
	keptBatches = 15
	// clockMemory is how long a Clock stays valid after its last span.
	clockMemory = time.Minute
)

// Clock estimates the offset of one service's tracer clock. A span's lag, from its end to its arrival, is that offset plus the time
// to deliver it. Quickest and Usual may be called only after Note.
type Clock struct {
	// The least and the most lag in each of the latest batches, the newest last.
	least, most []time.Duration
	last        time.Time
}

// Lag returns how long ago a span ended, by its own clock.
func Lag(now time.Time, span *model.Span) time.Duration {
	const century = 100 * 365 * 24 * time.Hour // so that differences cannot overflow
	return min(max(now.Sub(span.End()), -century), century)
}

// Note takes in a span that has a start. Those that arrive at one instant are a batch.
func (c *Clock) Note(now time.Time, span *model.Span) {
	lag := Lag(now, span)
	if !now.Equal(c.last) {
		drop := max(len(c.least)+1-keptBatches, 0)
		c.least, c.most, c.last = append(slices.Delete(c.least, 0, drop), lag), append(slices.Delete(c.most, 0, drop), lag), now
	}
	newest := len(c.least) - 1
	c.least[newest], c.most[newest] = min(c.least[newest], lag), max(c.most[newest], lag)
}

// Expired reports whether the service has been silent for too long to go by.
func (c *Clock) Expired(now time.Time) bool { return now.Sub(c.last) >= clockMemory }

// Quickest is the least recent lag, which comes closest to the clock's error.
func (c *Clock) Quickest() time.Duration { return slices.Min(c.least) }

// Usual returns the median of the batches' least lags, and how much more the slowest span of a typical batch has. One span with a
// wrong time moves neither.
func (c *Clock) Usual() (offset, batching time.Duration) {
	least, most := slices.Sorted(slices.Values(c.least)), slices.Sorted(slices.Values(c.most))
	offset = least[len(least)/2]
	return offset, min(most[len(most)*3/4]-offset, LongestBatch)
}
