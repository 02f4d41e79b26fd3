package coordinator

import (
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
	services := map[string]*advice.Standing{}
	for _, container := range v.instances() {
		if container.State == api.StateUnknown || name != "" && container.Service != name {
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
		if cpus := model.Cores(len(container.node.Host.CPUs.CPUs())); cpus > 0 {
			s.HostCPUs = model.LimitOf(min(cpus, s.HostCPUs.Or(cpus)))
		}
	}
	answer := api.Recommendation{Services: c.ledger.advise(services)}
	for _, s := range answer.Services {
		answer.Saved.CPU += s.CPU.Saved
		answer.Saved.Memory += s.Memory.Saved
	}
	return answer, nil
}
