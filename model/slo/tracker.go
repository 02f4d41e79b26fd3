// Package slo measures each service's latency over a sliding window of 30 s, and says whether it meets its SLO. A Tracker takes
// in the timings of packets (packets.go) and spans (spans.go), and source.go chooses which of them decides.
package slo

import (
	"time"

	"trimtab/model"
)

const (
	// Window is how long a request counts at most. It runs from the arrival of its
	// span or reading, since the clocks of tracers and agents may be anywhere.
	Window = 30 * time.Second
	// LongestBatch is how late a span may come from a clock that is right.
	LongestBatch = 12 * time.Second
	// MinRequests is the fewest requests that make a measurement, unless fewer already show a miss.
	MinRequests = 10
	// DefaultMaxServices is the usual bound on the services that are measured.
	DefaultMaxServices = 2000
)

// Tracker measures services' latency. It is not safe for concurrent use.
type Tracker struct {
	maxServices int
	index       index
	inner       func(model.Span) bool
	// services holds the services that agents report, which bounds it. forgotten is when it was last pruned.
	services  map[string]*service
	forgotten time.Time
	// windows holds the spans, by service.
	windows map[string]*window
	// refused counts the spans, since refusedSince, of the services that got no window because the table was full.
	refused      map[string]int
	refusedSince time.Time
	coverage     map[string]*coverage
	strays       []Stray
	counts       Counts
	sum          Served // scratch space for Measure
}

// Counts are totals of the spans that could not be used.
type Counts struct {
	Unmatched int64
	Ambiguous int64
	// OverLimit counts spans of services beyond the tracker's bound.
	OverLimit int64
}

// NewTracker returns a tracker that keeps the spans of at most maxServices at a time.
func NewTracker(maxServices int) *Tracker {
	return &Tracker{maxServices: maxServices, services: map[string]*service{}, windows: map[string]*window{}, refused: map[string]int{}, coverage: map[string]*coverage{}}
}

// SetServices replaces the services that spans are matched to. Measurements
// outlive it, so a restart of a service's only container loses none.
func (t *Tracker) SetServices(services []Service) { t.index = newIndex(services) }

// SetInner supplies a function that knows, from whole traces, whether a span with a parent and no kind is nested in another of the
// same service. One batch often lacks the parent, and so cannot tell.
func (t *Tracker) SetInner(inner func(model.Span) bool) { t.inner = inner }

// Counts returns the totals since the tracker was made.
func (t *Tracker) Counts() Counts { return t.counts }
