// Package state is the coordinator's in-memory state: each node's latest report, the
// services' latencies and calls, the gateways, the Swarm's services, and the pauses and pins.
//
// One [State] owns all of it under one lock, and hands out snapshots that are read with no
// lock. The package does no I/O, so a report never waits here for a disk or for Docker.
package state

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// Traces tells what whole traces have shown. Its methods are called under the state's
// lock, and must not block.
type Traces interface {
	// Share returns a callee's latency against its share of an entry service's SLO.
	Share(service string) model.Optional[model.Latency]
	// Inner reports whether a span that has no kind lies inside a stage, and so begins no request.
	Inner(model.Span) bool
}

// State is safe for concurrent use. A map or slice that it has handed out is never
// changed afterwards: it is replaced.
type State struct {
	maxServices int
	traces      Traces

	mu      sync.Mutex
	durable Durable
	// sampling is the share of traces that agents should send whole. It is unknown while they send all.
	sampling model.Optional[float64]

	nodes map[string]Node
	// sweptAt is when the nodes were last checked for silence.
	sweptAt time.Time
	// liftedAt holds when each knob was last pinned or unpinned through the API, for reportLag.
	liftedAt map[serviceKnob]time.Time

	names   serviceNames
	latency *slo.Tracker
	// shortages holds each service's latest shortage, for as long as that can show in its latency.
	shortages map[string]diagnose.Shortage
	// overLimitAt is when a span was last dropped because of maxServices.
	overLimitAt time.Time

	calls *calls.Tracker
	// waiters is the cached result of waitersAt, and waitersFound is when it was found.
	waiters      map[string][]model.Waiter
	waitersFound time.Time

	sources catalogSources
	catalog Catalog

	gateways map[string]gateway
	healings map[healingKey]healing
}

// New returns a state that knows no node yet, and measures at most maxServices services.
func New(durable Durable, maxServices int, traces Traces) *State {
	s := &State{
		maxServices: maxServices,
		traces:      traces,
		durable:     durable,
		nodes:       map[string]Node{},
		liftedAt:    map[serviceKnob]time.Time{},
		names:       newServiceNames(),
		latency:     slo.NewTracker(maxServices),
		shortages:   map[string]diagnose.Shortage{},
		calls:       calls.NewTracker(maxServices),
		gateways:    map[string]gateway{},
		healings:    map[healingKey]healing{},
	}
	s.latency.SetInner(traces.Inner)
	return s
}

// Nodes returns every node in order of name, including those that are gone.
func (s *State) Nodes() []Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sortedNodes()
}

func (s *State) sortedNodes() []Node {
	return slices.SortedFunc(maps.Values(s.nodes), func(a, b Node) int { return cmp.Compare(a.Node, b.Node) })
}

// LiveNodes returns the nodes that still report, in order of name.
func (s *State) LiveNodes() []Node {
	now := time.Now()
	return slices.DeleteFunc(s.Nodes(), func(n Node) bool { return n.Gone(now) })
}

// Names returns the present matching of the names in spans to services.
func (s *State) Names() slo.Names {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latency.Names()
}

// Sampling returns the share of traces that agents are asked to send whole.
func (s *State) Sampling() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sampling.Or(1)
}

// SetSampling sets that share. Unknown asks for every trace.
func (s *State) SetSampling(share model.Optional[float64]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sampling = share
}
