package coordinator

import (
	"time"

	"trimtab/model"
	"trimtab/model/latency"
	"trimtab/model/scaler"
)

// latencies holds the services that have an SLO of their own and are measured.
type latencies map[string]model.Latency

// cluster is what package heal needs to know of the services.
type cluster struct {
	latency.Names
	latencies latencies
}

func (c cluster) Latency(service string) model.Optional[model.Latency] {
	if l, measured := c.latencies[service]; measured {
		return model.Some(l)
	}
	return model.Optional[model.Latency]{}
}

// entryLatencies measures the services on every live node.
func (c *Coordinator) entryLatencies() latencies {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, slos := time.Now(), objectives{}
	for _, n := range c.nodes {
		if !n.gone(now) {
			slos.add(n.Containers)
		}
	}
	all := make(latencies, len(slos))
	for service, slo := range slos {
		if l, measured := c.tracker.Measure(now, service, slo).Against(slo).Get(); measured {
			all[service] = l
		}
	}
	return all
}

// policy covers the services that run on one node.
func (c *Coordinator) policy(now time.Time, report *model.Report) model.Policy {
	learned := c.learning.latest.Load()
	slos := make(objectives, len(report.Containers))
	slos.add(report.Containers)
	baselines, waiters := c.baselines(report.Containers), c.waiters(now)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.tracker.Expect(now, report.Containers)
	policy := model.Policy{
		Version: model.ExchangeVersion, Epoch: c.state.Epoch, Revision: c.catalog.revision,
		Services: make(map[string]model.ServicePolicy, len(slos)),
		Pauses:   c.state.Pauses.Active(now), Sampling: c.sampling, FastLoopOff: c.scaling.fastLoopOff,
	}
	if c.sampling.Known() {
		policy.Exclusions = c.tracker.Exclusions()
	}
	if report.Epoch != policy.Epoch || report.Revision != policy.Revision {
		policy.Catalog = c.catalog.services
	}
	for i := range report.Containers {
		service := report.Containers[i].Service
		if _, done := policy.Services[service]; done {
			continue
		}
		p, listed := c.catalog.services[service]
		levels, moved := baselines[service]
		p.Baseline, p.Scaling, p.Waiters = levels.CPU, levels.Scaling, waiters[service]
		p.Healing = c.gateways.stretch(now, report.Node, service, learned.healing(service))
		slo, labelled := slos[service]
		if labelled {
			m := c.tracker.Measure(now, service, slo)
			p.Latency, p.BySpans, p.Ingress = m.Against(slo), m.Source == latency.Spans, c.catalog.endpoints[service].Ingress
		} else {
			p.Latency = c.share(now, learned, service)
		}
		s, traced := learned.Sensitivity[service]
		if traced {
			p.Sensitivity = model.Some(s)
		}
		if listed || moved || labelled || traced || p.Latency.Known() || len(p.Waiters) > 0 || p.Healing.Rule != "" {
			policy.Services[service] = p
		}
	}
	// Every node gets every pin, so that a new container is held from its start.
	for service, pin := range c.state.Pins {
		p, runsHere := policy.Services[service]
		if !runsHere {
			p = c.catalog.services[service]
		}
		p.Pin = pin
		policy.Services[service] = p
	}
	return policy
}

// baselines returns those for one node. In a Swarm, an agent hears only of those that Swarm has stored.
func (c *Coordinator) baselines(containers []model.ContainerReport) map[string]scaler.Levels {
	if c.seat == nil {
		return c.scaling.orders(containers)
	}
	stored := c.seat.last.Load().Baselines
	return scaler.OrdersFrom(func(service string) scaler.Kept { return stored[service] }, containers)
}

// healing tells the CPU controller of a service's late stage.
func (l *lessons) healing(service string) model.Healing {
	if reason := l.Late[service]; reason != "" {
		return model.Healing{Rule: model.RuleStretch, Reason: reason}
	}
	return model.Healing{}
}

// share returns a callee's latency against its share of an entry's SLO.
func (l *lessons) share(service string) model.Optional[model.Latency] {
	if share, has := l.Shares[service]; has {
		return model.Some(share)
	}
	return model.Optional[model.Latency]{}
}

// share is lessons.share, held to the rules of an SLO. Whole traces lag and are few, so a
// callee is over its share only if its own requests confirm that, where it has any.
// Where packets measure it, they give its latency, and traces only its share.
func (c *Coordinator) share(now time.Time, learned *lessons, service string) model.Optional[model.Latency] {
	l, has := learned.share(service).Get()
	if !has {
		return model.Optional[model.Latency]{}
	}
	own := c.tracker.Measure(now, service, l.SLO)
	if own.Source == latency.Wire {
		l.Observed = own.Observed.Or(min(l.Observed, l.SLO.Target))
	}
	if own.Total > 0 {
		l.Inconclusive = l.Observed > l.SLO.Target && !own.Misses(l.SLO)
	}
	if own.Failing() && l.Slack() >= 0 {
		return model.Optional[model.Latency]{}
	}
	return model.Some(l)
}

// objectives holds the SLO of each service that has one.
type objectives map[string]model.SLO

// add keeps the stricter SLO where replicas differ, as they do during a rollout.
func (o objectives) add(containers []model.ContainerReport) {
	for i := range containers {
		slo, set := containers[i].Labels.SLO.Get()
		if !set {
			continue
		}
		held, seen := o[containers[i].Service]
		if !seen || slo.Target < held.Target || slo.Target == held.Target && slo.Quantile > held.Quantile {
			o[containers[i].Service] = slo
		}
	}
}
