package placement

import (
	"slices"
	"time"

	"trimtab/model"
)

const (
	// A daily peak is an hour whose mean use is peakAbove times that of the hour before. Replicas are ready for it from readyFor
	// before it begins until as long after, by when the load itself shows what is needed.
	peakAbove = 1.2
	readyFor  = 10 * time.Minute
)

// DailyPeak returns the CPU that all replicas together use in the daily peak that begins about now, if one does. It takes a whole day of history.
func (d *Demand) DailyPeak(now time.Time) model.Optional[model.Cores] {
	hour := now.Round(time.Hour)
	if now.Sub(hour).Abs() > readyFor || slices.Contains(d.Hours[:], model.Optional[Hour]{}) {
		return model.Optional[model.Cores]{}
	}
	at := hour.UTC().Hour()
	if before, during := d.Hours[(at+hours-1)%hours].Or(Hour{}), d.Hours[at].Or(Hour{}); during.Mean > peakAbove*before.Mean {
		return model.Some(during.Mean)
	}
	return model.Optional[model.Cores]{}
}

// Holds counts how many tasks with a need fit in r, up to more than any service may have.
func (r Resources) Holds(need Resources) int {
	return int(max(min(float64(r.CPU/max(need.CPU, 1e-3)), float64(r.Memory/max(need.Memory, 1)), 1000), 0))
}

// RoomFor counts how many more tasks of a service the nodes can take, up to most. Each must meet the service's rules and
// reservations, and find what it needs among what its node has spare at present. spare is by node id, and a node that is not in it has nothing.
func (c Cluster) RoomFor(serviceID string, need Resources, spare map[string]Resources, most int) (tasks int) {
	b := newLayout(c)
	at := slices.IndexFunc(b.workloads, func(t *workload) bool { return t.ID == serviceID })
	if at < 0 {
		return 0
	}
	t := b.workloads[at]
	for _, h := range b.hosts {
		for left := spare[h.ID].Holds(need); left > 0 && tasks < most && b.admits(t, h); left-- {
			h.put(t, 1)
			tasks++
		}
	}
	return tasks
}

// ScalingHold says why a service's count must not be changed now, or is empty if it may be.
func (s *Service) ScalingHold(moves Log) string {
	moving := moves.Migration != nil && moves.Migration.ServiceID == s.ID || slices.ContainsFunc(moves.Queue, func(r Record) bool { return r.ServiceID == s.ID })
	switch {
	case moving || s.Override != "" || s.OverrideInRollback:
		return "one of its tasks is being moved"
	case s.RollingOut:
		return "it is in a rollout"
	// Swarm counts a removed task that it would not restart as a replica, so any update would remove a second one.
	case s.LimitedRestarts && slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.Removed }):
		return "a task that was removed has yet to stop"
	case s.Outdated:
		return "any update would make Swarm replace its tasks, until its next deploy"
	}
	return ""
}
