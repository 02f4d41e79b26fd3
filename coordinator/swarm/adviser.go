package swarm

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/replicas"
)

// Adviser stands in for the Autoscaler where no coordinator manages a Swarm. It says what the counts should be, and changes none.
type Adviser struct {
	State  *state.State
	Meters *learn.Meters
}

// Replicas describes the services whose containers have the label trimtab.replicas.max, in order of name.
func (a Adviser) Replicas() (all []api.Replicas) {
	now, live, services := time.Now(), a.State.LiveNodes(), map[string]replicas.Service{}
	for i := range live {
		for j := range live[i].Containers {
			if c := &live[i].Containers[j]; c.Labels.ReplicasMax.Known() && c.Labels.Enable {
				services[c.Service] = replicas.Service{
					Name: c.Service, Count: services[c.Service].Count + 1, Labels: c.Labels, Hold: "only `trimtab coordinator` on a Swarm changes counts",
				}
			}
		}
	}
	for _, s := range a.State.SwarmServices() {
		if !s.Replicated {
			delete(services, s.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		s, m, room := services[name], a.Meters.Measure(now, name), 0
		for _, spare := range spareOf(live) {
			room += spare.Holds(placement.Resources{CPU: m.CPU, Memory: m.Memory})
		}
		s.Room = model.Some(room)
		all = append(all, describeReplicas(s, replicas.Decide(now, s, m, replicas.Record{})))
	}
	return all
}

// UnpinReplicas does nothing, since no count is ever pinned.
func (Adviser) UnpinReplicas(string) (bool, error) { return false, nil }

// spareOf returns what each node has spare, by its id in Swarm or else its name.
func spareOf(live []state.Node) map[string]placement.Resources {
	spare := map[string]placement.Resources{}
	for i := range live {
		n := &live[i]
		room, known := n.Room.Get()
		if !known {
			continue
		}
		if left, capped := n.Ceiling.Get(); capped {
			for j := range n.Containers {
				left -= n.Containers[j].Usage.Or(model.Usage{}).CPU
			}
			room.CPU = min(room.CPU, left)
		}
		spare[cmp.Or(n.SwarmNode, n.Node)] = placement.Resources(room)
	}
	return spare
}

func describeReplicas(s replicas.Service, d replicas.Decision) api.Replicas {
	r := d.Record
	allowed, _ := s.Labels.ReplicaRange(r.Declared)
	described := api.Replicas{
		Service: s.Name, Count: d.Set.Or(s.Count), Declared: r.Declared, Min: allowed.Min, Max: allowed.Max, Pinned: r.Pinned,
		Want: d.Want, Reason: d.Reason, Obstacle: d.Obstacle,
	}
	if r.Step.To > 0 {
		described.Step = &r.Step
	}
	return described
}
