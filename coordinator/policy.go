package coordinator

import (
	"slices"
	"time"

	"trimtab/model"
)

// policy is the whole desired state of the agent that sent a report. It joins the state's
// measurements with the scaler's baselines, the profiler's findings and the operator's pins.
func (c *Coordinator) policy(now time.Time, report *model.Report) model.Policy {
	node, learned, baselines := c.state.NodeSnapshot(now, report), c.profiler.Snapshot(), c.leader.Baselines(report.Containers)
	catalog := node.Catalog
	policy := model.Policy{
		Version:     model.ExchangeVersion,
		Epoch:       node.Durable.Epoch,
		Revision:    catalog.Revision,
		Services:    map[string]model.ServicePolicy{},
		Pauses:      node.Durable.Pauses.Active(now),
		Sampling:    node.Sampling,
		Exclusions:  node.Exclusions,
		FastLoopOff: c.scaler.FastLoopOff(),
	}
	// The catalog is large, so it is sent only until a report acknowledges it.
	if report.Epoch != policy.Epoch || report.Revision != policy.Revision {
		policy.Catalog = catalog.Policies
	}

	for name, service := range node.Services {
		p, listed := catalog.Policies[name]
		levels, scaled := baselines[name]
		p.Baseline, p.Scaling = levels.CPU, levels.Scaling
		p.Latency, p.BySpans, p.Waiters = service.Latency, service.BySpans, service.Waiters
		if service.HasSLO {
			p.Ingress = catalog.Endpoints[name].Ingress
		}
		// A gateway's resource stretch names its cores, and so wins over a late stage that traces show.
		p.Healing = service.Stretch
		if reason := learned.Late[name]; reason != "" && p.Healing.Rule == "" {
			p.Healing = model.Healing{Rule: model.RuleStretch, Reason: reason}
		}
		sensitivity, traced := learned.Sensitivity[name]
		if traced {
			p.Sensitivity = model.Some(sensitivity)
		}
		// A service is left out if there is nothing to say of it.
		if listed || scaled || traced || service.HasSLO || p.Latency.Known() || len(p.Waiters) > 0 || p.Healing.Rule != "" {
			policy.Services[name] = p
		}
	}

	amend := func(name string, change func(*model.ServicePolicy)) {
		p, has := policy.Services[name]
		if !has {
			p = catalog.Policies[name]
		}
		change(&p)
		policy.Services[name] = p
	}
	// Every node gets every pin, so that a new container is pinned from its start.
	for name, pin := range node.Durable.Pins {
		amend(name, func(p *model.ServicePolicy) { p.Pin = pin })
	}
	for _, lift := range node.Lifts {
		amend(lift.Service, func(p *model.ServicePolicy) {
			// Agents of earlier releases read only Unpin.
			p.Lift, p.Unpin = append(p.Lift, lift.UpdatePin), append(p.Unpin, lift.Knob)
			p.Unpin = slices.DeleteFunc(model.Knobs(), func(k model.Knob) bool { return !slices.Contains(p.Unpin, k) })
		})
	}
	return policy
}
