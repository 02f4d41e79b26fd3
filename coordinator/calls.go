package coordinator

import (
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/calls"
)

// waitersEvery is the least time between two searches for who waits on whom. Every node needs the same answer.
const waitersEvery = time.Second / 2

// callStore guards what packets show of the calls between services. No other lock is taken under its own.
type callStore struct {
	mu        sync.Mutex
	tracker   *calls.Tracker
	waiters   map[string][]model.Waiter
	waitersAt time.Time
}

func (s *callStore) observe(now time.Time, report *model.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.Observe(now, report)
}

func (s *callStore) setEndpoints(endpoints map[string]model.Endpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.SetEndpoints(endpoints)
}

func (s *callStore) pairs() []calls.Pair {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker.Pairs()
}

func (s *callStore) graph() api.Graph {
	s.mu.Lock()
	defer s.mu.Unlock()
	return api.Graph{Edges: s.tracker.Graph(time.Now())}
}

// Holdup is for the scaler.
func (s *callStore) Holdup(service string, slo model.SLO) (calls.Holdup, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker.Holdup(time.Now(), service, slo)
}

// WaitShare is for the scaler.
func (s *callStore) WaitShare(service string, slo model.SLO) model.Optional[float64] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker.WaitShare(time.Now(), service, slo)
}

// waiters returns, by callee, the services with an SLO that wait on it. The map never changes.
func (c *Coordinator) waiters(now time.Time) map[string][]model.Waiter {
	s := c.calls
	s.mu.Lock()
	waiters, fresh := s.waiters, now.Sub(s.waitersAt) < waitersEvery
	s.mu.Unlock()
	if fresh {
		return waiters
	}
	latencies, entries := c.entryLatencies(), map[string]model.Waiter{}
	for _, n := range c.liveNodes() {
		for i := range n.Containers {
			// A service that has not opted in lends no urgency, just as it has none of its own.
			if container := &n.Containers[i]; container.Labels.Enable {
				if l, measured := latencies[container.Service]; measured {
					entries[container.Service] = model.Waiter{Service: container.Service, Class: container.Labels.Class, Latency: l}
				}
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiters, s.waitersAt = s.tracker.Waiters(now, slices.Collect(maps.Values(entries))), now
	return s.waiters
}

// graphOf returns the service map, or the part of it that calls or is called by one service.
func (c *Coordinator) graphOf(name string) (api.Graph, error) {
	graph := c.calls.graph()
	if name == "" {
		return graph, nil
	}
	target, err := c.status().Find(name)
	graph.Edges = slices.DeleteFunc(graph.Edges, func(e calls.Edge) bool { return e.Caller != target.Service && e.Callee != target.Service })
	return graph, err
}
