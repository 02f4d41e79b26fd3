package slo

import (
	"time"

	"trimtab/model"
)

// Source is what a latency was measured from. It is empty if nothing shows any requests.
type Source string

// The sources.
const (
	Wire  Source = "wire"
	Spans Source = "spans"
)

// scrapeRate is the most requests a second to one container that may be nothing but scrapes and probes.
const scrapeRate = 1.5

// pairing sums up how much of some containers' traffic could be paired into requests and answers.
type pairing struct {
	// paired counts the requests that were timed or refused, and hidden the turns that may hold others.
	paired, hidden int
	// covered adds up how long each container was watched.
	covered time.Duration
	// untimable is set if some port has only requests that cannot be timed.
	untimable, streams, stalled bool
	reason                      model.UnpairedReason
	// untimed is set if some container has gone untimed for longer than it takes to attach a filter.
	untimed bool
}

func (p *pairing) add(now time.Time, c *container, slo model.SLO) {
	for pane := range c.window.current(now) {
		p.paired += pane.Count() + c.refusedAtClosedPorts(pane)
		p.hidden += pane.hidden
		p.covered += pane.covered
	}
	for _, port := range c.ports {
		p.untimable = p.untimable || port.untimable(now)
	}
	p.streams, p.stalled = p.streams || c.streams, p.stalled || c.overdue(now, slo).Stalled > 0
	p.untimed = p.untimed || c.untimedFor >= waitingFor
	p.reason = max(p.reason, c.reason) // an arbitrary choice, but a stable one
}

// pairing sums up all of a service's containers. A nil service has none.
func (s *service) pairing(now time.Time) pairing {
	if s == nil {
		return pairing{}
	}
	if !s.reuses(s.pairedAt, now) {
		s.paired, s.pairedAt = pairing{}, now
		for _, c := range s.containers {
			s.paired.add(now, c, s.slo)
		}
	}
	return s.paired
}

// reuses reports whether a sum over the service's containers, made at some time, can stand for a new one.
func (s *service) reuses(made, now time.Time) bool {
	return !made.IsZero() && (made.Equal(now) || s.large() && now.Sub(made).Abs() < readingEvery/4)
}

// large reports whether the service's sums may lag its readings a little. Each node's report asks for the sums of its
// services, so one that runs on all of 1,000 nodes would otherwise have a million containers added up each second.
func (s *service) large() bool { return len(s.containers) > 32 }

// sparse reports whether the paired requests are few enough to be scrapes of a metrics port.
func (p pairing) sparse() bool { return float64(p.paired) <= scrapeRate*p.covered.Seconds() }

// partial reports whether the paired requests do not represent the service, since most of its real work could not be paired.
func (p pairing) partial() bool {
	return !p.stalled && (p.hidden > p.paired || p.untimable && p.sparse())
}

// source chooses what measures a service. Anyone may send a span, so spans decide only where packets
// cannot: when most traffic is unpaired, when a replica is not timed, when there are too few packets, and for
// a queue consumer whose packets may all be scrapes. Trouble that packets show is never hidden by spans.
func (t *Tracker) source(now time.Time, name string) Source {
	s := t.services[name]
	packets, spans, consumed := s.pairing(now), 0, 0
	for p := range t.windows[name].current(now) {
		spans, consumed = spans+p.Count(), consumed+p.consumed
	}
	seen := !packets.partial() && (packets.paired > 0 || packets.stalled)
	var bySpans bool
	switch {
	case spans == 0:
	case packets.partial(), packets.untimed && seen && spans >= MinRequests:
		bySpans = true
	case consumed > 0 && !seen, consumed >= MinRequests && packets.sparse():
		bySpans = true
	case packets.streams:
		// The service carries streams, so a span that packets did not time is probably an unmarked stream.
	default:
		bySpans = !seen || packets.paired < MinRequests && spans >= 2*MinRequests
	}
	switch {
	case bySpans && (!seen || !s.troubled(now)):
		return Spans
	case seen:
		return Wire
	}
	return ""
}

// troubled reports whether a service's packets show a miss or failures.
func (s *service) troubled(now time.Time) bool {
	m := s.sumPackets(now).Measure(s.slo, MinRequests)
	return m.Failing() || m.Misses(s.slo)
}

func (s *service) sumPackets(now time.Time) *Served {
	if !s.reuses(s.servedAt, now) {
		s.served.clear()
		s.servedAt = now
		for _, c := range s.containers {
			c.addTo(&s.served, now, s.slo)
		}
	}
	return &s.served
}

func (t *Tracker) sumSpans(now time.Time, name string) *Served {
	t.sum.clear()
	for p := range t.windows[name].current(now) {
		t.sum.merge(&p.Served)
	}
	return &t.sum
}

// Measure returns a service's latency over the window that ends at now, from the source that decides it.
func (t *Tracker) Measure(now time.Time, name string, slo model.SLO) (m Measurement) {
	s, source := t.services[name], t.source(now, name)
	switch source {
	case Wire:
		m = s.sumPackets(now).Measure(slo, MinRequests)
	case Spans:
		m = t.sumSpans(now, name).Measure(slo, MinRequests)
	}
	m.Source, m.Spans = source, t.windows[name].count(now)
	if source != Wire && s != nil {
		m.Untimed = s.whyUntimed(now)
	}
	return m
}

// whyUntimed says why packets do not show a service's requests. It is empty if there were none to show.
func (s *service) whyUntimed(now time.Time) (why string) {
	if why = s.pairing(now).whyUntimed(); why == "" {
		for _, c := range s.containers {
			why = max(why, c.untimed)
		}
	}
	return why
}

func (p pairing) whyUntimed() string {
	switch {
	case p.partial():
		return p.reason.Describe()
	case p.streams && p.paired == 0:
		return model.UnpairedStream.Describe()
	}
	return ""
}
