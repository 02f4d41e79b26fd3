package slo

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// firstSpansWithin is how long a new service has to send its first spans.
	firstSpansWithin = LongestBatch + 3*time.Second
	// unmeasuredAfter is how much longer a service must be busy than idle, while it is
	// unmeasured, to show that its requests go unmeasured.
	unmeasuredAfter = 20 * time.Second
	// coverageMemory is how long an absent service's coverage is kept, so that it survives a redeploy.
	coverageMemory = 5 * time.Minute
)

// coverage tells a service whose SLO nothing measures from one that is only new or idle.
type coverage struct {
	first, last time.Time
	// measured is set once the service has had enough requests for a measurement.
	measured bool
	// busy is set if any of its containers has been busy since last.
	busy bool
	// unmeasured rises while the service is busy and unmeasured, and falls while it is idle.
	// Once it has reached unmeasuredAfter, only a measurement resets it.
	unmeasured time.Duration
}

// Expect takes in one host's running containers, of which those with an SLO should be measured.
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
		if t.requests(now, container.Service) >= MinRequests {
			c.measured, c.unmeasured = true, 0
		}
		c.advance(now)
	}
}

// requests counts a service's requests in the window, by the source that decides its latency.
func (t *Tracker) requests(now time.Time, service string) int {
	switch t.source(now, service) {
	case Wire:
		return t.services[service].pairing(now).paired
	case Spans:
		return t.windows[service].count(now)
	}
	return 0
}

// advance updates unmeasured about once a second, however many replicas report in that second.
func (c *coverage) advance(now time.Time) {
	elapsed := min(now.Sub(c.last), paneTime)
	switch {
	case elapsed < 900*time.Millisecond:
		return
	case c.unmeasured >= unmeasuredAfter:
	case c.busy:
		c.unmeasured += elapsed
	default:
		c.unmeasured = max(c.unmeasured-elapsed, 0)
	}
	c.last, c.busy = now, false
}

// busy reports whether a container is serving. It goes by received bytes where they are counted, since background work uses CPU too.
func busy(u model.Usage) bool {
	if traffic, counted := u.TrafficRate.Get(); counted {
		return traffic.Received > 0
	}
	return u.CPU > margin.BusyAbove
}

// Unmeasured reports whether nothing measures a service's SLO: it has never had enough
// requests, or it has gone on working without them. One that was measured and then fell idle is not unmeasured.
func (t *Tracker) Unmeasured(now time.Time, service string) bool {
	c, requests := t.coverage[service], t.requests(now, service)
	switch {
	case c == nil || requests >= MinRequests:
		return false
	case c.measured:
		return c.unmeasured >= unmeasuredAfter
	case requests > 0:
		return now.Sub(c.first) >= firstSpansWithin+Window
	}
	return now.Sub(c.first) >= firstSpansWithin
}
