package slo

import (
	"cmp"
	"time"

	"trimtab/model"
)

// OwnContainer is why the container that an agent runs in is not timed. That is no gap in what is measured.
const OwnContainer = "it is the agent's own container"

// Traffic describes the requests to a container or a service in the window.
type Traffic struct {
	Requests
	// Source is empty if no request was seen.
	Source Source
	// Rate is in requests a second.
	Rate float64
	// P50 and P99 are of all requests that have a duration, failed or not. During a stall P99 is at least its wait.
	P50, P99 model.Optional[time.Duration]
	// Untimed says why packets do not show the requests, if that is known.
	Untimed string
}

func (s *Served) traffic(source Source, covered time.Duration) Traffic {
	unstalled := *s
	unstalled.stalled = 0
	return Traffic{
		Requests: Requests{Total: s.Count(), Failed: s.failed.count + s.refused, Stalled: s.stalled},
		Source:   source, Rate: float64(s.Count()) / max(covered, readingEvery).Seconds(),
		P50: unstalled.Measure(model.SLO{Quantile: 0.5}, 1).Observed, P99: s.Measure(model.SLO{Quantile: 0.99}, 1).Observed,
	}
}

// ServiceTraffic returns the traffic of all a service's containers together.
func (t *Tracker) ServiceTraffic(now time.Time, name string) Traffic {
	s := t.services[name]
	switch t.source(now, name) {
	case Spans:
		return t.sumSpans(now, name).traffic(Spans, t.spansCover(now, name))
	case Wire:
		var covered time.Duration
		for _, c := range s.containers {
			var p pairing
			p.add(now, c, s.slo)
			covered = max(covered, p.covered)
		}
		// When one replica replaces another, the service was watched for longer than either was.
		if len(s.containers) > 1 {
			covered = max(covered, min(now.Sub(s.first), Window-paneTime))
		}
		return s.sumPackets(now).traffic(Wire, covered)
	}
	return Traffic{}
}

// spansCover is the time in which the spans in a service's window came.
func (t *Tracker) spansCover(now time.Time, name string) (covered time.Duration) {
	if s := t.services[name]; s != nil {
		covered = min(now.Sub(s.first), Window-paneTime)
	}
	for p := range t.windows[name].current(now) {
		covered = max(covered, now.Sub(p.opened))
	}
	return covered
}

// ContainerTraffic returns one container's traffic. A span does not tell which replica served it, so
// where spans decide, each of the service's running replicas has its latency and an equal part of its rate.
func (t *Tracker) ContainerTraffic(now time.Time, name, id string, replicas int) (traffic Traffic) {
	s := t.services[name]
	if s == nil || s.containers[id] == nil {
		return traffic
	}
	c := s.containers[id]
	var p pairing
	p.add(now, c, s.slo)
	switch {
	case t.source(now, name) == Spans:
		traffic = t.ServiceTraffic(now, name)
		traffic.Rate /= float64(max(replicas, 1))
	case !p.partial() && (p.paired > 0 || p.stalled):
		t.sum.clear()
		c.addTo(&t.sum, now, s.slo)
		return t.sum.traffic(Wire, p.covered)
	}
	traffic.Untimed = cmp.Or(c.untimed, p.whyUntimed())
	return traffic
}
