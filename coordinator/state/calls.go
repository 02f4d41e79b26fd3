package state

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
)

// waitersEvery is how long the search for who waits on whom is cached. Every node needs the same answer. The search
// covers the whole cluster, so past 250 nodes it is repeated less often.
func waitersEvery(nodes int) time.Duration {
	return min(max(time.Second/2, time.Duration(nodes)*2*time.Millisecond), 2*time.Second)
}

// waitersAt returns, by callee, the services with an SLO that wait on it. The caller holds mu.
func (s *State) waitersAt(now time.Time) map[string][]model.Waiter {
	if now.Sub(s.waitersFound) < waitersEvery(len(s.nodes)) {
		return s.waiters
	}
	latencies, entries := s.latencies(now), map[string]model.Waiter{}
	for c := range s.running(now) {
		// An unmanaged service has no urgency of its own, and so passes none on to its callees.
		if l, measured := latencies[c.Service]; measured && c.Labels.Enable {
			entries[c.Service] = model.Waiter{Service: c.Service, Class: c.Labels.Class, Latency: l}
		}
	}
	s.waiters, s.waitersFound = s.calls.Waiters(now, slices.Collect(maps.Values(entries))), now
	return s.waiters
}

// CallGraph returns the calls between services that packets have lately shown.
func (s *State) CallGraph() []calls.Edge {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls.Graph(time.Now())
}

// CallPairs returns the services that have called each other in the last day, for placement.
func (s *State) CallPairs() []calls.Pair {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls.Pairs()
}

// Bottleneck returns the callee that accounts for a service's slow or failed requests, if one does.
func (s *State) Bottleneck(service string, slo model.SLO) (calls.Bottleneck, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls.Bottleneck(time.Now(), service, slo)
}

// WaitShare returns the share of a service's latency that it spends waiting on its callees.
func (s *State) WaitShare(service string, slo model.SLO) model.Optional[float64] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls.WaitShare(time.Now(), service, slo)
}
