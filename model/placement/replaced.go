package placement

import "time"

// Replaced reports whether Swarm has made up for a task that failed at some time, given how many tasks of the service run now.
//
// Any node may take over a replica. A global service's task is replaced only on its own node, whose agent then stops listing the
// failed one. It no longer counts once the service has been updated, which starts a task on every node that should have one.
func (s *Service) Replaced(failed time.Time, running int) bool {
	if s.Global {
		return !s.RollingOut && s.Deployed.After(failed)
	}
	return running >= max(s.Replicas, 1)
}
