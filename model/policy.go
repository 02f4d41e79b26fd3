package model

import (
	"fmt"
	"maps"
	"time"
)

// Policy is all that a coordinator tells an agent: the whole desired state, so
// that a lost or repeated one does no harm.
type Policy struct {
	Version int `json:"version"`
	// Epoch rises with each coordinator that takes charge.
	Epoch    uint64                   `json:"epoch"`
	Services map[string]ServicePolicy `json:"services"`
	// Catalog holds the Lasting policy of every Swarm service and of every service with labels set, for containers that have yet to
	// start on this host. It is left out once a report has acknowledged its Revision.
	Catalog  map[string]ServicePolicy `json:"catalog,omitzero"`
	Revision uint64                   `json:"revision,omitzero"`
	Pauses   Pauses                   `json:"pauses"`
	// Sampling is the share of traces to send whole. While it is unknown all are.
	Sampling Optional[float64] `json:"sampling,omitzero"`
	// Exclusions lists every service's trimtab.slo.exclude while Sampling is known, so that sketches keep those paths apart.
	Exclusions []string `json:"exclusions,omitempty"`
	// FastLoopOff stops the agent's own adjustments, which it otherwise makes every 100 ms. CPU and memory
	// then stay at their baselines, so that the paper's policies can be compared.
	FastLoopOff bool `json:"fast_loop_off,omitzero"`
}

// For returns the policy of one service.
func (p *Policy) For(service string) ServicePolicy {
	if s, runsHere := p.Services[service]; runsHere {
		return s
	}
	return p.Catalog[service]
}

// Supersede returns the policy that an agent has after it receives p, given the one that it held. It refuses a p that is out of date
// or of an unknown version. A p without a catalog keeps the held one.
func (p Policy) Supersede(held Policy) (Policy, error) {
	switch {
	case p.Version > ExchangeVersion:
		return held, fmt.Errorf("refused a policy of version %d, above this agent's %d; upgrade the agent", p.Version, ExchangeVersion)
	case p.Epoch < held.Epoch:
		return held, fmt.Errorf("refused a policy of epoch %d, since epoch %d has been seen", p.Epoch, held.Epoch)
	case p.Epoch == held.Epoch && p.Revision < held.Revision:
		return held, fmt.Errorf("refused a policy of revision %d, since revision %d has been seen", p.Revision, held.Revision)
	}
	if p.Catalog != nil {
		return p, nil
	}
	if p.Revision == 0 && len(held.Catalog) > 0 {
		// The coordinator has yet to read the services' labels from Swarm. Keep the last known ones, so that no service becomes
		// unmanaged.
		p.Services = maps.Clone(p.Services)
		for name, s := range p.Services {
			if last, listed := held.Catalog[name]; listed {
				s.Labels = last.Labels
				p.Services[name] = s
			}
		}
	}
	// If the held catalog is not the one that p names, acknowledge no revision, so that the coordinator sends it again.
	p.Catalog = held.Catalog
	if p.Epoch != held.Epoch || p.Revision != held.Revision {
		p.Revision = 0
	}
	return p, nil
}

// ServicePolicy is what a coordinator knows of a service that one host cannot.
type ServicePolicy struct {
	// Labels are the Swarm service's and those of `trimtab manage`. They win over the containers' own.
	Labels   RawLabels `json:"labels,omitempty"`
	Outgrown Outgrown  `json:"outgrown,omitzero"`
	// Baseline is the quota that the scaler has found the service to need. The CPU controller takes it as a floor under demand. A
	// baseline under the declared limit applies only while the fast loop is off.
	Baseline Optional[Cores] `json:"baseline"`
	Scaling  Scaling         `json:"scaling,omitzero"`
	// Latency is unknown without an SLO, or without enough recent spans.
	Latency Optional[Latency] `json:"latency"`
	// BySpans is set while spans decide the service's latency, so the agent must not go by its packets.
	BySpans bool `json:"by_spans,omitzero"`
	// Ingress is Endpoint.Ingress, for a service with an SLO. The agent needs it to apply trimtab.slo.ports.
	Ingress []PublishedPort `json:"ingress,omitempty"`
	// Waiters lists the services with an SLO whose requests wait on this one, the least slack first.
	Waiters []Waiter `json:"waiters,omitempty"`
	// Sensitivity ranks, from 1 to 3, how badly the service takes a shortage.
	// While it is unknown it counts as 3.
	Sensitivity Optional[int] `json:"sensitivity"`
	// Healing is set while one of its stages is late.
	Healing Healing `json:"healing,omitzero"`
	Pin     Pin     `json:"pin,omitzero"`
	// Unpin lists the knobs on which an earlier `docker update` is to stop being a pin.
	Unpin []Knob `json:"unpin,omitempty"`
	// Lift identifies those pins exactly. An agent uses Unpin only if Lift is empty, as it is from an older coordinator.
	Lift []UpdatePin `json:"lift,omitempty"`
}

// Waiter is a service with an SLO whose requests wait on another service, directly or through
// a chain of calls, on any node. The callee inherits urgency from it.
type Waiter struct {
	Service string `json:"service"`
	Class   Class  `json:"class"`
	// Share is the part of the waiter's latency that it has lately spent waiting on the callee, from 0 to 1.
	Share float64 `json:"share"`
	// Latency is how the waiter stands against its own SLO.
	Latency Latency `json:"latency"`
}

// Outgrown records that a service has come near its declared memory limit on some host, or passed it, so that a new task can start
// with enough. Held is the most unreclaimable memory seen, and Declared the limit at the time.
type Outgrown struct {
	Declared Limit[Bytes] `json:"declared"`
	Held     Bytes        `json:"held"`
	// Killed is the highest limit at which one of its processes was OOM-killed.
	Killed Bytes     `json:"killed,omitzero"`
	At     time.Time `json:"at"`
}

// Lasting returns p without the fields that go stale when the coordinator stops answering.
func (p ServicePolicy) Lasting() ServicePolicy {
	p.Latency, p.Waiters, p.Healing, p.Unpin, p.Lift = Optional[Latency]{}, nil, Healing{}, nil, nil
	return p
}

// Scaling holds the floors that the scaler's steps put under the agent's own decisions. It sets no ceiling, so the two cannot pull
// against each other.
type Scaling struct {
	// CPU is the quota of a step that is in force. While it is set, the SLO counts as at stake. Memory is the memory baseline.
	CPU    Optional[Cores] `json:"cpu"`
	Memory Optional[Bytes] `json:"memory"`
	// Why each baseline is where it is.
	CPUReason    string `json:"cpu_reason"`
	MemoryReason string `json:"memory_reason"`
}

// Healing reports a late stage. It is an input to the CPU controller, which decides what the service gets.
type Healing struct {
	// Rule is RuleStretch, or in a gateway's report also RuleDelaySlot.
	Rule Rule `json:"rule"`
	// Cores is the quota that a gateway asks for, beyond the declared limit.
	Cores Cores `json:"cores"`
	// Reason names the late stage.
	Reason string `json:"reason"`
}
