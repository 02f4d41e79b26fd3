package coordinator

import (
	"trimtab/model"
	"trimtab/model/headroom"
)

// objectives lists, by service, its own SLO and those of the callers that wait on it.
func (v view) objectives() map[string][]headroom.Objective {
	all := map[string][]headroom.Objective{}
	for service, m := range v.services {
		if slo, set := m.slo.Get(); set {
			own := headroom.Objective{Service: service, Target: slo.Target}
			if l, measured := m.latency().Get(); measured {
				own.Slack = model.Some(l.Slack())
			}
			all[service] = append(all[service], own)
		}
		for _, w := range v.waiters[service] {
			all[service] = append(all[service], headroom.Objective{Service: w.Service, Target: w.Latency.SLO.Target, Slack: model.Some(w.Latency.Slack())})
		}
	}
	return all
}

// cores is the CPU that a node's containers can have in all.
func (n *node) cores() model.Optional[model.Cores] {
	cpus := model.Cores(len(n.Host.CPUs.CPUs()))
	if cpus == 0 {
		return model.Optional[model.Cores]{}
	}
	return model.Some(min(cpus, n.Ceiling.Or(cpus)))
}
