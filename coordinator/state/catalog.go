package state

import (
	"maps"
	"reflect"
	"slices"

	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/scaler"
)

// Catalog describes every Swarm service, and every other service on which `trimtab manage` has set labels. All agents get it,
// so that a new container has its service's labels and baseline from its first moment on any node.
type Catalog struct {
	// Revision rises when Policies changes. It is zero until it is known whether there is a Swarm.
	Revision uint64
	// Policies holds the lasting part of each service's policy, unless that is empty.
	Policies map[string]model.ServicePolicy
	// Replicas holds how many tasks each service should have.
	Replicas map[string]int
	// Endpoints holds each service's virtual IPs and published ports.
	Endpoints map[string]model.Endpoint
	// services holds the Swarm's services, with the labels of `trimtab manage` merged in.
	services []placement.Service
}

// catalogSources is what the catalog is built from.
type catalogSources struct {
	// surveyed is set once services has been set. It is then empty outside a Swarm.
	surveyed  bool
	services  []placement.Service
	baselines map[string]scaler.SharedBaseline
	outgrown  map[string]model.Outgrown
}

// Catalog returns the latest catalog.
func (s *State) Catalog() Catalog {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.catalog
}

// SwarmServices returns the Swarm's services as they were last listed, without their tasks. Their labels include those of
// `trimtab manage`.
func (s *State) SwarmServices() []placement.Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.catalog.services
}

// SetSwarmServices builds the catalog from a new list of the Swarm's services. Outside a Swarm there are none.
func (s *State) SetSwarmServices(services []placement.Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources.surveyed, s.sources.services = true, services
	s.buildCatalog()
}

// SetStoredLimits gives the catalog the baselines and outgrown memory limits that Swarm has stored.
func (s *State) SetStoredLimits(baselines map[string]scaler.SharedBaseline, outgrown map[string]model.Outgrown) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := !maps.Equal(baselines, s.sources.baselines) || !maps.Equal(outgrown, s.sources.outgrown)
	s.sources.baselines, s.sources.outgrown = baselines, outgrown
	if changed && s.sources.surveyed {
		s.buildCatalog()
	}
}

func (s *State) buildCatalog() {
	next := Catalog{Revision: s.catalog.Revision, Policies: map[string]model.ServicePolicy{}, Replicas: map[string]int{}, Endpoints: map[string]model.Endpoint{}}
	for name, set := range s.durable.Labels {
		next.Policies[name] = model.ServicePolicy{Labels: set}
	}
	next.services = slices.Clone(s.sources.services)
	for i := range next.services {
		service := &next.services[i]
		s.durable.Relabel(service)
		next.Replicas[service.Name], next.Endpoints[service.Name] = service.Replicas, service.Endpoint
		p := model.ServicePolicy{Outgrown: s.sources.outgrown[service.Name]}
		if len(service.Labels) > 0 {
			p.Labels = service.Labels
		}
		// A baseline lapses when the operator declares other limits.
		if kept := s.sources.baselines[service.Name]; kept.Declared == (scaler.Declared{CPU: service.Declared.CPU, Memory: service.Declared.Memory}) {
			p.Baseline, p.Scaling = kept.CPU, kept.Scaling
		}
		if !reflect.ValueOf(p).IsZero() {
			next.Policies[service.Name] = p
		}
	}
	if !reflect.DeepEqual(next.Policies, s.catalog.Policies) {
		next.Revision++
	}
	s.catalog = next
	s.calls.SetEndpoints(next.Endpoints)
}
