package election

import (
	"context"

	"trimtab/coordinator/state"
	"trimtab/model/incident"
)

// SharedIncidents is what the cluster state says of incidents.
type SharedIncidents struct {
	List []incident.Incident
	// Own is set if this node's coordinator wrote the list.
	Own bool
	// Epoch is the latest that any coordinator has claimed.
	Epoch uint64
}

// SharedIncidents goes by the cluster state as it was last read.
func (l *Lease) SharedIncidents() SharedIncidents {
	stored := l.Stored()
	return SharedIncidents{stored.Incidents, stored.IncidentsBy == l.config.Node, stored.Epoch}
}

// ShareIncidents replaces the incidents in the cluster state.
func (l *Lease) ShareIncidents(ctx context.Context, shared []incident.Incident) error {
	return l.Update(ctx, func(s *ClusterState) { s.Incidents, s.IncidentsBy = shared, l.config.Node })
}

// AwaitStore does not wait, since Swarm has what must last.
func (*Lease) AwaitStore() {}

// SharedIncidents knows none, since there is no other coordinator.
func (Standalone) SharedIncidents() SharedIncidents { return SharedIncidents{} }

// ShareIncidents does nothing.
func (Standalone) ShareIncidents(context.Context, []incident.Incident) error { return nil }

// AwaitStore waits up to 2 s for a write that holds all that was saved so far. The status tells of a disk that is slow or fails.
func (s Standalone) AwaitStore() { _, _ = s.Commit(func(*state.Durable) {}) }
