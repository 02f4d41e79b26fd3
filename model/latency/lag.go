package latency

import (
	"time"

	"trimtab/model"
)

const (
	// LongestBatch is how late a span may come from a clock that is right.
	LongestBatch = 12 * time.Second
	// lagMemory is how long a clock's error is believed, between once and twice.
	lagMemory = time.Minute
)

// Lag relates the clock of a service's spans to that of their arrival.
type Lag struct {
	// The times from a span's end to its arrival, since from and in the spell before.
	least, most [2]time.Duration
	from, last  time.Time
}

func lagOf(now time.Time, span *model.Span) time.Duration {
	return now.Sub(span.Start.Add(span.Duration.Or(0)))
}

// Note takes in a span that has a start, and arrived at now.
func (l *Lag) Note(now time.Time, span *model.Span) {
	lag := lagOf(now, span)
	switch {
	case l.last.IsZero():
		l.least, l.most, l.from = [2]time.Duration{lag, lag}, [2]time.Duration{lag, lag}, now
	case now.Sub(l.from) >= lagMemory:
		l.least, l.most, l.from = [2]time.Duration{lag, l.least[0]}, [2]time.Duration{lag, l.most[0]}, now
	}
	l.least[0], l.most[0], l.last = min(l.least[0], lag), max(l.most[0], lag), now
}

// Ended returns when a span that was just noted ended, by the clock of now.
func (l *Lag) Ended(now time.Time, span *model.Span) time.Time {
	return now.Add(-l.beyondLeast(lagOf(now, span)))
}

// Least is the clock's error plus the quickest delivery.
func (l *Lag) Least() time.Duration { return min(l.least[0], l.least[1]) }

// Batching is how much longer than the quickest the slowest delivery took.
func (l *Lag) Batching() time.Duration { return l.beyondLeast(max(l.most[0], l.most[1])) }

// beyondLeast is bounded, since replicas' clocks may disagree by any amount.
func (l *Lag) beyondLeast(lag time.Duration) time.Duration {
	return time.Duration(min(float64(lag)-float64(l.Least()), float64(LongestBatch)))
}

// Stale reports whether the spans have stopped.
func (l *Lag) Stale(now time.Time) bool { return now.Sub(l.last) >= lagMemory }
