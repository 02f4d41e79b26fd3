package coordinator

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/internal/gossip"
	"trimtab/model/placement"
)

type memberCollector struct {
	member *Member

	acting, members, sampling, moves, pending *prometheus.Desc
}

func newMemberCollector(m *Member) memberCollector {
	return memberCollector{
		member:   m,
		acting:   describe("coordinator_acting", "1 if this coordinator acts, 0 if it stands by."),
		members:  describe("gossip_members", "Live members by role.", "role"),
		sampling: describe("trace_sampling_ratio", "The share of traces that agents send whole."),
		moves:    describe("moves_total", "Moves that ended under this coordinator.", "outcome"),
		pending:  describe("moves_pending", "Moves that are waiting or under way."),
	}
}

func (m memberCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.acting, m.members, m.sampling, m.moves, m.pending} {
		out <- desc
	}
}

func (m memberCollector) Collect(out chan<- prometheus.Metric) {
	c := m.member.c
	out <- gauge(m.acting, float64(min(m.member.actingEpoch(), 1)))
	for _, role := range []gossip.Role{gossip.Agent, gossip.Coordinator} {
		out <- gauge(m.members, float64(len(m.member.mesh.Members(role))), string(role))
	}
	c.mu.Lock()
	sampling := c.sampling.Or(1)
	c.mu.Unlock()
	out <- gauge(m.sampling, sampling)
	if c.seat == nil {
		return
	}
	log := c.seat.last.Load().Moves
	pending := len(log.Queue)
	if log.Flight != nil {
		pending++
	}
	out <- gauge(m.pending, float64(pending))
	for _, outcome := range []placement.Outcome{placement.Moved, placement.Undone, placement.Astray, placement.Interrupted, placement.Skipped} {
		out <- counter(m.moves, c.seat.mover.count(outcome), string(outcome))
	}
}
