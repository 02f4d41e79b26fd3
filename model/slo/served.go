package slo

import (
	"time"

	"trimtab/model"
)

// Served holds the durations of the requests that entered a service. Its zero value is empty.
type Served struct {
	succeeded, failed Durations
	// refused requests have no duration.
	refused int
	stalled time.Duration
}

// AddTimings takes in the requests that packets show to have ended.
func (s *Served) AddTimings(t *model.Timings) {
	s.succeeded.addBins(t.Succeeded)
	s.failed.addBins(t.Failed)
	s.refused += max(t.Refused, 0)
}

// AddOverdue counts unanswered requests as failures. They will be counted again when they end, so call it only on a temporary sum.
func (s *Served) AddOverdue(o Overdue) {
	s.failed.addBins(o.Ages)
	s.stalled = max(s.stalled, o.Stalled)
}

// Add takes in the span by which a request entered.
func (s *Served) Add(span *model.Span) { s.like(span).Add(span.Duration.Or(0)) }

func (s *Served) like(span *model.Span) *Durations {
	if span.Failed {
		return &s.failed
	}
	return &s.succeeded
}

// Count is how many requests there are.
func (s *Served) Count() int { return s.succeeded.count + s.failed.count + s.refused }

// Seconds is the sum of their durations.
func (s *Served) Seconds() float64 { return s.succeeded.sum + s.failed.sum }

// Measure returns their latency at an SLO's quantile. It leaves out requests that failed
// within the target. Observed is known from least requests, or from fewer that show a miss.
// An SLO with no target measures all requests, and is never missed. During a stall the latency is at least its wait.
func (s *Served) Measure(slo model.SLO, least int) Measurement {
	timed := &s.succeeded
	if s.failed.count > 0 {
		timed = &Durations{}
		timed.merge(&s.succeeded)
		timed.addOver(slo.Target, s.failed.sketch)
	}
	m := Measurement{Requests: Requests{Total: s.Count(), Failed: s.failed.count + s.refused, Stalled: s.stalled}}
	if slo.Target > 0 {
		for _, count := range over(slo.Target, timed.sketch) {
			m.Slow += count
		}
	}
	m.Fast = timed.count - m.Slow
	if timed.count >= least || m.Misses(slo) || s.stalled > 0 {
		m.Observed = model.Some(max(timed.At(slo.Quantile), s.stalled))
	}
	return m
}

func (s *Served) merge(other *Served) {
	s.succeeded.merge(&other.succeeded)
	s.failed.merge(&other.failed)
	s.refused += other.refused
}

func (s *Served) clear() {
	s.succeeded.clear()
	s.failed.clear()
	s.refused, s.stalled = 0, 0
}

// Measurement is a service's latency at the quantile of an SLO.
type Measurement struct {
	Requests
	// Observed is within 1% of what spans say and 4% of what packets do. It is unknown with too few requests.
	Observed model.Optional[time.Duration]
	Source   Source
	// Spans counts the service's entry spans, whether or not they decide.
	Spans int
	// Untimed says why packets do not show its requests, if they do not and that is known.
	Untimed string
}

// Against compares the measurement with the SLO that it was taken for. While requests are failing, the result is a miss or is
// unknown, since such a service is not inside its SLO.
func (m Measurement) Against(slo model.SLO) model.Optional[model.Latency] {
	observed, known := m.Observed.Get()
	missed := m.Misses(slo)
	if !known || m.Failing() && !missed {
		return model.Optional[model.Latency]{}
	}
	return model.Some(model.Latency{SLO: slo, Observed: observed, Inconclusive: observed > slo.Target && !missed})
}
