package scaler

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
)

const (
	// keptBatches is how many reports a clock is judged by.
	keptBatches = 15
	// clockMemory is how long it outlasts its last span.
	clockMemory = time.Minute
)

// clock relates the times in one service's spans to those of their arrival. It
// goes by what is usual, so that a span with a wrong time costs only itself.
type clock struct {
	// The least and the most lag in each of the latest batches, the newest last.
	least, most []time.Duration
	last        time.Time
	// offset is the clock's error plus the quickest delivery, and batching how much slower the slowest is.
	offset, batching time.Duration
}

func lagOf(now time.Time, span *model.Span) time.Duration {
	const century = 100 * 365 * 24 * time.Hour // so that differences cannot overflow
	return min(max(now.Sub(span.Start.Add(span.Duration.Or(0))), -century), century)
}

// note takes in the lag of a span. Those that arrive at one instant are a batch.
func (c *clock) note(now time.Time, lag time.Duration) {
	if !now.Equal(c.last) {
		drop := max(len(c.least)+1-keptBatches, 0)
		c.least, c.most, c.last = append(slices.Delete(c.least, 0, drop), lag), append(slices.Delete(c.most, 0, drop), lag), now
	}
	newest := len(c.least) - 1
	c.least[newest], c.most[newest] = min(c.least[newest], lag), max(c.most[newest], lag)
}

// set works out the offset and the batching, once a batch has been noted.
func (c *clock) set() {
	least, most := slices.Sorted(slices.Values(c.least)), slices.Sorted(slices.Values(c.most))
	c.offset = least[len(least)/2]
	c.batching = min(most[len(most)*3/4]-c.offset, latency.LongestBatch)
}

// ended returns when a span ended by the clock of now. If its own time makes no sense, that is now.
func (c *clock) ended(now time.Time, span *model.Span) time.Time {
	if late := lagOf(now, span) - c.offset; late > 0 && late <= latency.LongestBatch {
		return now.Add(-late)
	}
	return now
}
