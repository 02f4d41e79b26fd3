package election

import (
	"context"

	"trimtab/coordinator/state"
	"trimtab/model/incident"
)

// SharedIncidents returns the incidents in the cluster state. They are not known before Swarm has any.
func (l *Lease) SharedIncidents() ([]incident.Incident, bool) {
	shared := l.Stored().Incidents
	return shared, len(shared) > 0
}

// ShareIncidents replaces the incidents in the cluster state.
func (l *Lease) ShareIncidents(ctx context.Context, shared []incident.Incident) error {
	return l.Update(ctx, func(s *ClusterState) { s.Incidents = shared })
}

// AwaitStore does not wait, since Swarm has what must last.
func (*Lease) AwaitStore() {}

// SharedIncidents knows none, since there is no other coordinator.
func (Standalone) SharedIncidents() ([]incident.Incident, bool) { return nil, false }

// ShareIncidents does nothing.
func (Standalone) ShareIncidents(context.Context, []incident.Incident) error { return nil }

// AwaitStore waits up to 2 s for a write that holds all that was saved so far. The status tells of a disk that is slow or fails.
func (s Standalone) AwaitStore() { _, _ = s.Commit(func(*state.Durable) {}) }
