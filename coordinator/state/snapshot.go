package state

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/placement"
	"trimtab/model/route"
	"trimtab/model/slo"
)

const problemServiceLimit model.ProblemCode = "service-limit"

// defaultQuantile is where the latency of a service with no SLO is measured.
const defaultQuantile = 0.99

// Snapshot is the whole cluster at one instant. It is read with no lock, and must not be changed.
type Snapshot struct {
	Now     time.Time
	Durable Durable
	// Replicas holds how many tasks each Swarm service should have.
	Replicas map[string]int
	// Nodes is in order of name, and includes the nodes that are gone.
	Nodes []Node
	// Services holds those that run on a live node.
	Services map[string]Service
	// Traffic holds each running container's requests, by its id.
	Traffic map[string]slo.Traffic
	// Waiters holds, by callee, the services with an SLO that wait on it.
	Waiters map[string][]model.Waiter
	// Strays lists the names in spans that match no service, or several.
	Strays     []slo.Stray
	SpanCounts slo.Counts
	// Gateways holds the latest report of each live gateway.
	Gateways []route.Report
	Problems []model.Problem
	// listed holds the Swarm's services as Docker listed them, without the labels of `trimtab manage`.
	listed []placement.Service
}

// Service is a service's measured latency, beside its objective.
type Service struct {
	SLO model.Optional[model.SLO]
	// MeasuredAt is the SLO, or for a service with none only the default quantile.
	MeasuredAt model.SLO
	slo.Measurement
	Traffic slo.Traffic
	// Unmeasured is set if the service has an SLO that nothing measures.
	Unmeasured bool
	// Share is set for a callee with no SLO. It is its latency against its share of a caller's.
	Share model.Optional[model.Latency]
	// Shortage is the latest that may still show in the latency.
	Shortage model.Optional[diagnose.Shortage]
}

// Latency returns the latency against the service's SLO, or else against its share of one.
func (s Service) Latency() model.Optional[model.Latency] {
	if slo, set := s.SLO.Get(); set {
		return s.Against(slo)
	}
	return s.Share
}

// Inventory is a snapshot of what runs where. It measures nothing, so it is cheap, and has no Services, Traffic or Waiters.
func (s *State) Inventory() *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inventory(time.Now())
}

// ServiceSnapshot is a Snapshot with no Traffic. Measuring each container apart is most of the cost of one.
func (s *State) ServiceSnapshot() *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap, _ := s.measureServices(time.Now())
	return snap
}

// Snapshot measures every service and container, so its cost grows with the cluster. A policy needs only a NodeSnapshot.
func (s *State) Snapshot() *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap, replicas := s.measureServices(time.Now())
	snap.Traffic = map[string]slo.Traffic{}
	for c := range s.running(snap.Now) {
		snap.Traffic[c.ID] = s.latency.ContainerTraffic(snap.Now, c.Service, c.ID, replicas[c.Service])
	}
	return snap
}

func (s *State) inventory(now time.Time) *Snapshot {
	return &Snapshot{
		Now:        now,
		Durable:    s.durable,
		Replicas:   s.catalog.Replicas,
		Nodes:      s.sortedNodes(),
		Strays:     s.latency.Strays(now),
		SpanCounts: s.latency.Counts(),
		Gateways:   s.liveGateways(now),
		listed:     s.sources.services,
	}
}

// measureServices also returns how many containers each service runs.
func (s *State) measureServices(now time.Time) (snap *Snapshot, replicas map[string]int) {
	snap, replicas = s.inventory(now), map[string]int{}
	slos := objectives{}
	for c := range s.running(now) {
		slos.add(c)
		replicas[c.Service]++
	}
	snap.Services, snap.Waiters = make(map[string]Service, len(replicas)), s.waitersAt(now)
	for service := range replicas {
		snap.Services[service] = s.measure(now, service, slos)
	}
	snap.Problems = route.Shedding(snap.Gateways)
	if len(replicas) > s.maxServices || now.Sub(s.overLimitAt) < slo.Window {
		snap.Problems = append(snap.Problems, model.Problem{Code: problemServiceLimit,
			Message: fmt.Sprintf("there are more than %d services, so the spans, calls, diagnoses and advice of some are left out; raise --max-services", s.maxServices)})
	}
	return snap, replicas
}

func (s *State) measure(now time.Time, service string, slos objectives) Service {
	m := Service{MeasuredAt: model.SLO{Quantile: defaultQuantile}}
	if slo, set := slos[service]; set {
		m.SLO, m.MeasuredAt, m.Unmeasured = model.Some(slo), slo, s.latency.Unmeasured(now, service)
	} else {
		m.Share = s.share(now, service)
	}
	m.Measurement, m.Traffic = s.latency.Measure(now, service, m.MeasuredAt), s.latency.ServiceTraffic(now, service)
	if shortage, seen := s.shortages[service]; seen {
		m.Shortage = model.Some(shortage)
	}
	return m
}

// Live yields the nodes that still report.
func (s *Snapshot) Live() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for i := range s.Nodes {
			if n := &s.Nodes[i]; !n.Gone(s.Now) && !yield(n) {
				return
			}
		}
	}
}

// Replaced reports whether Swarm has made up for a container that failed on a node, given how many of its service run now.
func (s *Snapshot) Replaced(n *Node, c *model.StoppedContainer, running int) bool {
	at := slices.IndexFunc(s.listed, func(l placement.Service) bool { return l.Name == c.Service })
	return at >= 0 && s.listed[at].Replaced(n.Heard.Add(c.Exited.Sub(n.Time)), running)
}

// NodeSnapshot is the part of the state that goes into one node's policy.
type NodeSnapshot struct {
	Durable Durable
	Catalog Catalog
	// Sampling and Exclusions are as in a model.Policy.
	Sampling   model.Optional[float64]
	Exclusions []string
	// Services holds those that run on the node.
	Services map[string]NodeService
	Lifts    []Lift
}

// NodeService is what the cluster knows of a service, and its agent cannot.
type NodeService struct {
	HasSLO bool
	// Latency is over all replicas, against the service's SLO or else its share of one.
	Latency model.Optional[model.Latency]
	// BySpans is set if spans decide the SLO, and not packets.
	BySpans bool
	Waiters []model.Waiter
	// Stretch is the resource stretch that a gateway asks for on this node, or zero.
	Stretch model.Healing
}

// NodeSnapshot measures the services of a report that Observe has taken in.
func (s *State) NodeSnapshot(now time.Time, report *model.Report) NodeSnapshot {
	slos := make(objectives, len(report.Containers))
	for i := range report.Containers {
		slos.add(&report.Containers[i])
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	waiters := s.waitersAt(now)
	s.latency.Expect(now, report.Containers)
	snap := NodeSnapshot{
		Durable: s.durable, Catalog: s.catalog, Sampling: s.sampling,
		Services: make(map[string]NodeService, len(report.Containers)), Lifts: s.nodes[report.Node].Lifts,
	}
	if s.sampling.Known() {
		snap.Exclusions = s.latency.Exclusions()
	}
	for i := range report.Containers {
		name := report.Containers[i].Service
		if _, done := snap.Services[name]; done {
			continue
		}
		service := NodeService{Waiters: waiters[name], Stretch: s.stretch(now, report.Node, name)}
		if objective, set := slos[name]; set {
			m := s.latency.Measure(now, name, objective)
			service.HasSLO, service.Latency, service.BySpans = true, m.Against(objective), m.Source == slo.Spans
		} else {
			service.Latency = s.share(now, name)
		}
		snap.Services[name] = service
	}
	return snap
}
