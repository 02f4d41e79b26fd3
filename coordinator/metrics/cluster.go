package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/membership"
	"trimtab/coordinator/swarm"
	"trimtab/internal/gossip"
	"trimtab/model/placement"
)

// Members reports on a cluster that gossips.
func Members(g *membership.Gossip) prometheus.Collector {
	c := &collector{}
	var (
		acting   = c.gauge("coordinator_acting", "1 if this coordinator acts, 0 if it stands by.")
		members  = c.gauge("gossip_members", "Live members by role.", "role")
		sampling = c.gauge("trace_sampling_ratio", "The share of traces that agents send whole.")
	)
	c.collect = func(out scrape) {
		acting(out, oneIf(g.ActingEpoch() != 0))
		for _, role := range []gossip.Role{gossip.Agent, gossip.Coordinator} {
			members(out, float64(len(g.Mesh.Members(role))), string(role))
		}
		sampling(out, g.State.Sampling())
	}
	return c
}

// Moves counts the moves of Swarm tasks.
func Moves(mover *swarm.Mover) prometheus.Collector {
	c := &collector{}
	var (
		moves   = c.counter("moves_total", "Moves that ended under this coordinator.", "outcome")
		pending = c.gauge("moves_pending", "Moves that are waiting or under way.")
	)
	c.collect = func(out scrape) {
		waiting, ended := mover.Stats()
		pending(out, float64(waiting))
		for _, outcome := range []placement.Outcome{placement.Moved, placement.Undone, placement.Misplaced, placement.Interrupted, placement.Skipped} {
			moves(out, float64(ended[outcome]), string(outcome))
		}
	}
	return c
}
