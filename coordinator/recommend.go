package coordinator

import (
	"maps"
	"slices"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

// recommend covers one service, or all of them if name is empty.
func (c *Coordinator) recommend(name string) (api.Recommendation, error) {
	v := c.view()
	if name != "" {
		target, err := v.status().Find(name)
		if err != nil {
			return api.Recommendation{}, err
		}
		name = target.Service
	}
	services, hosts := map[string]*advice.Standing{}, map[*node]advice.Host{}
	for _, container := range v.instances() {
		if container.State == api.StateUnknown {
			continue
		}
		s := services[container.Service]
		if s == nil {
			m := v.services[container.Service]
			l, measured := m.latency().Get()
			s = &advice.Standing{MissingSLO: measured && l.Slack() < 0, Failing: m.Failing(), Removed: container.removed}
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
	all := c.ledger.advise(services)
	advice.FitReservations(all, slices.Collect(maps.Values(hosts)))
	answer := api.Recommendation{Services: slices.DeleteFunc(all, func(s advice.Service) bool { return name != "" && s.Service != name })}
	for _, s := range answer.Services {
		answer.Saved.CPU += s.CPU.Saved
		answer.Saved.Memory += s.Memory.Saved
	}
	return answer, nil
}
