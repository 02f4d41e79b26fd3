package view

import (
	"maps"
	"slices"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

// Recommend says what to declare for one service, or for all if name is empty, and what is most worth doing.
// All leaves out an agent's own container, since a limit could stall or kill the agent just when the host is full.
func (v *Views) Recommend(name string) (api.Recommendation, error) {
	snap := v.State.Snapshot()
	if name != "" {
		target, err := find(snap, name)
		if err != nil {
			return api.Recommendation{}, err
		}
		name = target.Service
	}
	states, hosts := statesOf(snap)
	for _, service := range v.State.SwarmServices() {
		if s := states[service.Name]; s != nil {
			s.Swarm, s.Load, s.ScalesReplicas = &service.Spec, v.Usage.P99(service.Name), !v.Membership.OneHost()
			s.Job = !service.Replicated && !service.Global
		}
	}
	// One service's reservation depends on those of its neighbours.
	all := v.Usage.Advise(states)
	advice.FitReservations(all, hosts)
	asked := slices.DeleteFunc(all, func(s advice.Service) bool {
		if name == "" {
			return states[s.Service].Containers[0].Agent
		}
		return s.Service != name
	})
	answer := api.Recommendation{Suggestions: advice.Suggest(asked, states), Services: asked}
	for _, s := range answer.Services {
		answer.Saved.CPU += s.CPU.Saved
		answer.Saved.Memory += s.Memory.Saved
	}
	return answer, nil
}

// statesOf describes the services on the live nodes, by name, and those nodes.
func statesOf(snap *state.Snapshot) (map[string]*advice.State, []advice.Host) {
	states, hosts := map[string]*advice.State{}, map[*state.Node]advice.Host{}
	for _, container := range instancesOf(snap) {
		if container.State == api.StateUnknown {
			continue
		}
		s := states[container.Service]
		if s == nil {
			m := snap.Services[container.Service]
			l, measured := m.Latency().Get()
			s = &advice.State{MissingSLO: measured && l.Slack() < 0, Failing: m.Failing(), Serving: m.Traffic.Total > 0, Removed: container.removed}
			states[container.Service] = s
		}
		s.Containers = append(s.Containers, container.ContainerReport)
		host, seen := hosts[container.node]
		if !seen {
			host = advice.Host{CPU: model.Cores(len(container.node.Host.CPUs.CPUs())), Memory: container.node.Host.Memory}
		}
		host.Services = append(host.Services, container.Service)
		if hosts[container.node] = host; host.CPU > 0 {
			s.HostCPUs = model.LimitOf(min(host.CPU, s.HostCPUs.Or(host.CPU)))
		}
		s.HostMemory = model.Some(min(host.Memory, s.HostMemory.Or(host.Memory)))
	}
	return states, slices.Collect(maps.Values(hosts))
}
