package latency

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// firstSpansWithin is how long a new service has to send its first spans.
	firstSpansWithin = LongestBatch + 3*time.Second
	// untracedAfter is how much longer a service must be busy than idle, while it is
	// unmeasured, to show that its requests go untraced.
	untracedAfter = 20 * time.Second
	// coverageMemory lets a service's coverage outlast a redeploy.
	coverageMemory = 5 * time.Minute
)

// coverage tells a service whose SLO nothing measures from one that is only new or idle.
type coverage struct {
	first, last time.Time
	// measured is set once the service has had enough spans for a measurement.
	measured bool
	// busy is set if any of its containers has been busy since last.
	busy bool
	// untraced rises while the service is busy and unmeasured, and falls while it is idle.
	// Once it has reached untracedAfter, only a measurement resets it.
	untraced time.Duration
}

// Expect takes in one host's running containers, of which those with an SLO should have spans.
func (t *Tracker) Expect(now time.Time, containers []model.ContainerReport) {
	for i := range containers {
		container := &containers[i]
		if !container.Labels.SLO.Known() {
			continue
		}
		c := t.coverage[container.Service]
		if c == nil {
			c = &coverage{first: now, last: now}
			t.coverage[container.Service] = c
		}
		c.busy = c.busy || busy(container.Usage.Or(model.Usage{}))
		if t.windows[container.Service].count(now) >= MinSpans {
			c.measured, c.untraced = true, 0
		}
		c.advance(now)
	}
}

// advance counts about a second at a time, however many replicas report in it.
func (c *coverage) advance(now time.Time) {
	elapsed := min(now.Sub(c.last), paneTime)
	switch {
	case elapsed < 900*time.Millisecond:
		return
	case c.untraced >= untracedAfter:
	case c.busy:
		c.untraced += elapsed
	default:
		c.untraced = max(c.untraced-elapsed, 0)
	}
	c.last, c.busy = now, false
}

// busy goes by traffic where that is counted, since background work uses CPU too.
func busy(u model.Usage) bool {
	if traffic, counted := u.TrafficRate.Get(); counted {
		return traffic.Received > 0
	}
	return u.CPU > margin.BusyAbove
}

// Untraced reports whether nothing measures a service's SLO: it has never had enough
// spans, or it has gone on working without them. One that was measured and then fell idle is not untraced.
func (t *Tracker) Untraced(now time.Time, service string) bool {
	c, spans := t.coverage[service], t.windows[service].count(now)
	switch {
	case c == nil || spans >= MinSpans:
		return false
	case c.measured:
		return c.untraced >= untracedAfter
	case spans > 0:
		return now.Sub(c.first) >= firstSpansWithin+Window
	}
	return now.Sub(c.first) >= firstSpansWithin
}
