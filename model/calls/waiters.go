package calls

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// leastShare is the least part of a service's latency that makes it a waiter.
	leastShare = 0.05
	maxWaiters = 4
)

// Waiters returns, for each callee, those of the entries that wait on it directly or through other services,
// the least slack first. An entry's own Share is ignored.
func (t *Tracker) Waiters(now time.Time, entries []model.Waiter) map[string][]model.Waiter {
	edges, waiters := map[string][]edge{}, map[string][]model.Waiter{}
	edgesOf := func(service string) []edge {
		if _, done := edges[service]; !done {
			edges[service] = t.edges(now, service)
		}
		return edges[service]
	}
	for _, entry := range entries {
		for service, share := range shares(entry, edgesOf) {
			entry.Share = share
			waiters[service] = append(waiters[service], entry)
		}
	}
	for service, all := range waiters {
		slices.SortFunc(all, func(a, b model.Waiter) int {
			return cmp.Or(cmp.Compare(a.Latency.Slack(), b.Latency.Slack()), cmp.Compare(a.Service, b.Service))
		})
		waiters[service] = all[:min(len(all), maxWaiters)]
	}
	return waiters
}

// shares finds the largest product of shares along any chain from the entry, by Dijkstra's algorithm.
func shares(entry model.Waiter, edgesOf func(service string) []edge) map[string]float64 {
	settled, open := map[string]float64{}, map[string]float64{entry.Service: 1}
	for len(open) > 0 {
		service := slices.MaxFunc(slices.Collect(maps.Keys(open)), func(a, b string) int { return cmp.Compare(open[a], open[b]) })
		settled[service] = open[service]
		delete(open, service)
		for _, e := range edgesOf(service) {
			if _, done := settled[e.to.service]; done || e.to.service == "" {
				continue
			}
			share := min(e.share(), 1)
			if !e.history.detached() {
				share = max(share, e.history.peakShare)
			}
			if entry.Latency.Slack() < 0 {
				// A callee can cause the tail, or a queue, while it takes only a small share of all latency.
				if h := e.bottleneck(entry.Latency.SLO); h.Fault == Slow || h.Fault == Frozen {
					share = max(share, h.Share)
				}
			}
			if share *= settled[service]; share >= leastShare {
				open[e.to.service] = max(open[e.to.service], share)
			}
		}
	}
	delete(settled, entry.Service)
	return settled
}
