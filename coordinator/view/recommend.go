package view

import (
	"maps"
	"slices"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

// Recommend says what limits to declare for one service, or for all if name is empty.
func (v *Views) Recommend(name string) (api.Recommendation, error) {
	snap := v.State.Snapshot()
	if name != "" {
		target, err := find(snap, name)
		if err != nil {
			return api.Recommendation{}, err
		}
		name = target.Service
	}
	services, hosts := map[string]*advice.State{}, map[*state.Node]advice.Host{}
	for _, container := range instancesOf(snap) {
		if container.State == api.StateUnknown {
			continue
		}
		s := services[container.Service]
		if s == nil {
			m := snap.Services[container.Service]
			l, measured := m.Latency().Get()
			s = &advice.State{MissingSLO: measured && l.Slack() < 0, Failing: m.Failing(), Removed: container.removed}
			services[container.Service] = s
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
	}
	// One service's reservation depends on those of its neighbours.
	all := v.Usage.Advise(services)
	advice.FitReservations(all, slices.Collect(maps.Values(hosts)))
	answer := api.Recommendation{Services: slices.DeleteFunc(all, func(s advice.Service) bool { return name != "" && s.Service != name })}
	for _, s := range answer.Services {
		answer.Saved.CPU += s.CPU.Saved
		answer.Saved.Memory += s.Memory.Saved
	}
	return answer, nil
}
