package state

import (
	"time"

	"trimtab/model"
	"trimtab/model/slo"
)

// objectives holds the SLO of each service that has one.
type objectives map[string]model.SLO

// add keeps the stricter SLO where replicas differ, as they do during a rollout.
func (o objectives) add(c *model.ContainerReport) {
	slo, set := c.Labels.SLO.Get()
	held, seen := o[c.Service]
	if set && (!seen || slo.Target < held.Target || slo.Target == held.Target && slo.Quantile > held.Quantile) {
		o[c.Service] = slo
	}
}

// Latencies returns the latency of each service that has an SLO of its own, and is measured.
func (s *State) Latencies() map[string]model.Latency {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latencies(time.Now())
}

func (s *State) latencies(now time.Time) map[string]model.Latency {
	slos := objectives{}
	for c := range s.running(now) {
		slos.add(c)
	}
	all := make(map[string]model.Latency, len(slos))
	for service, slo := range slos {
		if l, measured := s.latency.Measure(now, service, slo).Against(slo).Get(); measured {
			all[service] = l
		}
	}
	return all
}

// share returns a callee's latency against its share of an entry service's SLO. Whole traces
// are few and late, so a callee that has requests of its own misses its share only if those
// confirm it. Where packets measure the callee they give its latency, and traces only its share.
func (s *State) share(now time.Time, service string) model.Optional[model.Latency] {
	l, has := s.traces.Share(service).Get()
	if !has {
		return model.Optional[model.Latency]{}
	}
	own := s.latency.Measure(now, service, l.SLO)
	if own.Source == slo.Wire {
		l.Observed = own.Observed.Or(min(l.Observed, l.SLO.Target))
	}
	if own.Total > 0 {
		l.Inconclusive = l.Observed > l.SLO.Target && !own.Misses(l.SLO)
	}
	if own.Failing() && l.Slack() >= 0 {
		return model.Optional[model.Latency]{} // failing quickly is no pass
	}
	return model.Some(l)
}
