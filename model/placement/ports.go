package placement

import "slices"

// OnOldPorts returns the ids of the tasks that the service's latest update has left on the ports that it had before. Swarm keeps
// a task that differs from its spec only in its constraints, as a moved one does, and does not then compare their ports.
func (s *Service) OnOldPorts() (ids []string) {
	for _, t := range s.Tasks {
		if s.PortsChanged && t.Wanted && !slices.Equal(t.Constraints, s.Rules.Constraints) {
			ids = append(ids, t.ID)
		}
	}
	return ids
}
