package swarm

import (
	"context"
	"maps"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/memory"
	"trimtab/model/placement"
)

// Checkpointer stores in Swarm what the acting coordinator has learned, and a successor could
// not learn again in time: the baselines, the memory limits that services have outgrown, and
// the number of agents that report, which settles an election between two that cannot talk.
type Checkpointer struct {
	Lease       *election.Lease
	State       *state.State
	Scaler      *learn.Scaler
	MaxServices int
}

// Step writes to Swarm only if something has changed.
func (c Checkpointer) Step(ctx context.Context) error {
	last, live := c.Lease.Stored(), c.State.LiveNodes()
	outgrown := learnOutgrown(time.Now().UTC(), last.Outgrown, c.State.SwarmServices(), live, c.MaxServices)
	if maps.Equal(c.Scaler.Baselines(), last.Baselines) && maps.Equal(outgrown, last.Outgrown) && len(live) == last.Agents {
		return nil
	}
	return c.Lease.Update(ctx, func(s *election.ClusterState) {
		s.Baselines, s.Outgrown, s.Agents = c.Scaler.Baselines(), outgrown, len(live)
	})
}

// learnOutgrown adds the memory use and the OOM kills that nodes report to what is known of at most limit services.
func learnOutgrown(now time.Time, known map[string]model.Outgrown, services []placement.Service, live []state.Node, limit int) map[string]model.Outgrown {
	declared := map[string]model.Limit[model.Bytes]{}
	for i := range services {
		declared[services[i].Name] = services[i].Declared.Memory
	}
	outgrown := map[string]model.Outgrown{}
	for service, o := range known {
		// A service that has been removed may be about to be deployed again, so its entry stays.
		if declaredNow, deployed := declared[service]; !memory.Lapsed(now, o) && (!deployed || declaredNow == o.Declared) {
			outgrown[service] = o
		}
	}
	note := func(service string, o model.Outgrown) {
		if before, listed := outgrown[service]; o != before && o.Declared == declared[service] && (listed || len(outgrown) < limit) {
			outgrown[service] = o
		}
	}
	for _, n := range live {
		for i := range n.Containers {
			c := &n.Containers[i]
			note(c.Service, memory.NoteOutgrown(now, outgrown[c.Service], c))
		}
		for _, kills := range n.OOMKills {
			note(kills.Service, memory.NoteKills(now, outgrown[kills.Service], declared[kills.Service], kills))
		}
	}
	return outgrown
}
