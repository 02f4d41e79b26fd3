package placement

import "slices"

// maxExcluded is the most tasks of a service that a node may have if a move is to exclude it.
// Swarm stops all tasks on an excluded node when its leader changes, or the node's record does.
// With the move's extra replica, losing two leaves one under the count.
const maxExcluded = 2

func (t Task) healthy() bool { return t.Wanted && t.State == Running && t.Health != Failing }

// confirmed reports whether Swarm wants exactly so many tasks, and agents have seen each of them healthy.
func (s *Service) confirmed(count int) bool {
	return len(s.hosts()) == count &&
		!slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.Wanted && (!t.healthy() || t.Health == Unreported) })
}

// scaleDown is what Swarm would find if the service were scaled down by one.
type scaleDown struct {
	// healthy counts the slots with a healthy task.
	healthy int
	// targeted is set if a slot has a task without a node, or two tasks. Swarm removes such
	// a slot before any other, and first one in which nothing runs, for which free is set.
	// Otherwise it takes a task off the node that has the most, however healthy that task is.
	targeted, free bool
}

func (s *Service) scaleDown() (d scaleDown) {
	slots := map[int][]Task{}
	for _, t := range s.Tasks {
		if t.Wanted {
			slots[t.Slot] = append(slots[t.Slot], t)
		}
	}
	for _, tasks := range slots {
		if slices.ContainsFunc(tasks, Task.healthy) {
			d.healthy++
		}
		if len(tasks) > 1 || tasks[0].Node == "" {
			d.targeted = true
			d.free = d.free || !slices.ContainsFunc(tasks, func(t Task) bool { return t.State == Running })
		}
	}
	return d
}

// restoration returns the order that removes the override, or no order for as long as that could leave fewer than least healthy
// replicas.
func (s *Service) restoration(least int) Order {
	if d := s.scaleDown(); s.Surged && !d.free && d.healthy-1 < least {
		return Order{}
	}
	return Order{Restore: true, Revert: s.Override == Check && s.RollingOut && s.Revertible}
}

// Cleanup returns the next order for an override that belongs to no move. It is the zero Order while that must wait.
func (s *Service) Cleanup() Order { return s.restoration(s.Replicas - 1) }

func occurrences(nodes []string, node string) (count int) {
	for _, id := range nodes {
		if id == node {
			count++
		}
	}
	return count
}

// mustExclude reports whether a node has to be excluded, and can be, for a scale-down to take a task off it.
// Swarm stops no task on a cordoned node for breaking a constraint, so such a node can be excluded however many it has.
func (s *Service) mustExclude(node string, cordoned bool) bool {
	hosts := s.hosts()
	count := occurrences(hosts, node)
	return count > 0 && (cordoned || count <= maxExcluded) &&
		slices.ContainsFunc(hosts, func(other string) bool { return other != node && occurrences(hosts, other) >= count })
}
