package coordinator

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/explain"
	"trimtab/model/latency"
)

// The coordinator's own problems.
const (
	problemAmbiguousSpans model.ProblemCode = "ambiguous-trace-name"
	problemServiceLimit   model.ProblemCode = "service-limit"
)

// defaultQuantile is where a service without an SLO is measured.
const defaultQuantile = 0.99

// view is the cluster at one instant. Reports never change once they are in,
// so it is read without a lock.
type view struct {
	now      time.Time
	nodes    []node
	services map[string]measured
	// traffic is by container id.
	traffic  map[string]latency.Traffic
	strays   []latency.Stray
	counts   latency.Counts
	state    state
	problems []model.Problem
	learned  *lessons
	gateways []api.Gateway
	// replicas holds how many tasks each Swarm service should have.
	replicas map[string]int
	// waiters is by callee.
	waiters map[string][]model.Waiter
}

// measured is a service's latency beside its objective.
type measured struct {
	slo model.Optional[model.SLO]
	// at is the objective, or else only the default quantile.
	at model.SLO
	latency.Measurement
	traffic latency.Traffic
	// replicas counts its running containers.
	replicas int
	// unmeasured is set if it has an SLO that nothing measures.
	unmeasured bool
	// share stands in for an SLO in a callee that has none.
	share    model.Optional[model.Latency]
	shortage model.Optional[explain.Shortage]
}

func (c *Coordinator) view() view {
	waiters := c.waiters(time.Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	now, learned := time.Now(), c.learning.latest.Load()
	v := view{
		now:      now,
		nodes:    slices.SortedFunc(maps.Values(c.nodes), func(a, b node) int { return cmp.Compare(a.Node, b.Node) }),
		services: map[string]measured{},
		traffic:  map[string]latency.Traffic{},
		strays:   c.tracker.Strays(now),
		counts:   c.tracker.Counts(),
		state:    c.state,
		problems: slices.Concat(c.store.problems(), c.untokened, learned.problems(now), c.gateways.problems(now)),
		learned:  learned,
		gateways: c.gateways.describe(now),
		replicas: c.catalog.replicas,
		waiters:  waiters,
	}
	slos := objectives{}
	for n := range v.live() {
		slos.add(n.Containers)
		for i := range n.Containers {
			service := n.Containers[i].Service
			v.services[service] = measured{at: model.SLO{Quantile: defaultQuantile}, replicas: v.services[service].replicas + 1}
		}
	}
	for n := range v.live() {
		for i := range n.Containers {
			service, id := n.Containers[i].Service, n.Containers[i].ID
			v.traffic[id] = c.tracker.ContainerTraffic(now, service, id, v.services[service].replicas)
		}
	}
	for service, m := range v.services {
		if slo, set := slos[service]; set {
			m.slo, m.at, m.unmeasured = model.Some(slo), slo, c.tracker.Unmeasured(now, service)
		} else {
			m.share = c.share(now, learned, service)
		}
		m.Measurement, m.traffic = c.tracker.Measure(now, service, m.at), c.tracker.ServiceTraffic(now, service)
		if shortage, seen := c.shortages[service]; seen {
			m.shortage = model.Some(shortage)
		}
		v.services[service] = m
	}
	if now.Sub(c.lastOverLimit) < latency.Window {
		v.problems = append(v.problems, model.Problem{Code: problemServiceLimit,
			Message: fmt.Sprintf("more than %d services send spans, so the spans of some are not counted; raise --max-services", c.maxServices)})
	}
	return v
}

// live yields the nodes that still report.
func (v view) live() iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for i := range v.nodes {
			if n := &v.nodes[i]; !n.gone(v.now) && !yield(n) {
				return
			}
		}
	}
}

func (c *Coordinator) status() api.Status {
	s := c.view().status()
	if c.member != nil {
		c.member.describe(&s)
	}
	return s
}

func (v view) status() api.Status {
	s := api.Status{
		Nodes:      []api.Node{},
		Spans:      api.Spans{SpanCounts: model.SpanCounts{Rejected: v.learned.counts.Rejected}, Unmatched: []api.Unmatched{}},
		Containers: []api.Container{},
		Pauses:     v.active(v.state.Pauses, ""),
		Pins:       []api.Pin{},
		Gateways:   v.gateways,
		Problems:   api.List(slices.Clone(v.problems)),
	}
	for _, service := range slices.Sorted(maps.Keys(v.state.Pins)) {
		s.Pins = append(s.Pins, api.Pin{Service: service, Pin: v.state.Pins[service]})
	}
	objectives := v.objectives()
	for _, n := range v.nodes {
		described := api.Node{
			Name: n.Node, State: api.NodeAlive, Mode: n.Mode, LastReport: n.heard, Host: n.Host, Problems: api.List(n.Problems),
			Epoch: n.Epoch, Revision: n.Revision, CPU: api.NodeCPU{Capacity: n.cores()},
		}
		described.Host.Gaps = api.List(n.Host.Gaps)
		if n.gone(v.now) {
			described.State, described.Problems = api.NodeGone, []model.Problem{}
		} else {
			described.CPU.Used, described.Headroom = n.recentUse.Used(v.now), n.recentUse.Estimate(v.now, &n.Report, objectives)
			s.Pauses = append(s.Pauses, v.active(n.Pauses, n.Node)...)
		}
		s.Nodes = append(s.Nodes, described)
		s.Spans.Accepted += n.SpanCounts.Accepted
		s.Spans.Rejected += n.SpanCounts.Rejected
	}
	for _, c := range v.instances() {
		s.Containers = append(s.Containers, v.describe(c.node.Node, c.ContainerReport, c.State))
	}
	slices.SortStableFunc(s.Containers, func(a, b api.Container) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Name, b.Name))
	})
	for _, stray := range v.strays {
		if len(stray.Candidates) > 0 {
			s.Problems = append(s.Problems, model.Problem{Code: problemAmbiguousSpans, Message: explain.Ambiguity(stray)})
		} else {
			s.Spans.Unmatched = append(s.Spans.Unmatched, api.Unmatched{Name: stray.Name, Spans: stray.Spans})
		}
	}
	return s
}

func (v view) active(pauses model.Pauses, node string) []api.Pause {
	list := []api.Pause{}
	for _, p := range pauses.Active(v.now) {
		list = append(list, api.Pause{Pause: p, Node: node})
	}
	return list
}

func (v view) describe(node string, c model.ContainerReport, state model.RunState) api.Container {
	d := api.Container{
		ID: c.ID, Name: c.Name, Node: node, Service: c.Service, ShortName: c.ShortName,
		Managed: c.Managed, Paused: c.Paused, Class: c.Labels.Class, State: state,
		CPU:      api.Resource[model.Cores]{Limit: c.Limits.CPU, Declared: c.Declared.CPU},
		Memory:   api.Resource[model.Bytes]{Limit: c.Limits.Memory, Declared: c.Declared.Memory},
		Pinned:   api.List(slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Pinned, c.Pin.Knobs()))))),
		Problems: api.List(c.Problems),
	}
	if state == model.StateRunning {
		m, traffic := v.services[c.Service], v.traffic[c.ID]
		if traffic.Untimed != "" && m.Source == latency.Wire && !m.Misses(m.at) && !m.Failing() {
			// The other replicas' packets do not show that this one is inside its SLO.
			m.Measurement = latency.Measurement{Spans: m.Spans, Untimed: traffic.Untimed}
		}
		d.Latency, d.Traffic = m.describe(), describeTraffic(traffic)
		if m.slo.Known() && !m.Observed.Known() && !m.Failing() {
			d.NotMeasured = explain.WhyUnmeasured(&c, m.Measurement, v.strays)
		} else if !d.Traffic.Known() {
			d.NotMeasured = traffic.Untimed
		}
	}
	if c.Disk.Wait.Known() || c.DiskCapped {
		d.Disk = &api.Disk{DiskUse: c.Disk, Limits: c.Limits.Disk.ByDevice(), Capped: c.DiskCapped}
	}
	if usage, known := c.Usage.Get(); known {
		d.CPU.Used, d.Memory.Used, d.Throttled = model.Some(usage.CPU), model.Some(usage.Memory), model.Some(usage.Throttled)
	}
	return d
}

func milliseconds(d time.Duration) model.Optional[float64] {
	return model.Some(float64(d.Microseconds()) / 1000)
}

func describeTraffic(t latency.Traffic) model.Optional[api.Traffic] {
	if t.Source == "" {
		return model.Optional[api.Traffic]{}
	}
	d := api.Traffic{Source: t.Source, Rate: t.Rate, ErrorRate: t.ErrorRate()}
	if t.P50.Known() {
		d.P50MS, d.P99MS = milliseconds(t.P50.Or(0)), milliseconds(t.P99.Or(0))
	}
	return model.Some(d)
}

func (m measured) describe() model.Optional[api.Latency] {
	d := api.Latency{Percentile: m.at.Percentile(), Requests: m.Total, Spans: m.Spans, ErrorRate: m.ErrorRate()}
	if m.Source != "" {
		d.Source = model.Some(m.Source)
	} else if m.share.Known() {
		d.Source = model.Some(latency.Spans)
	}
	if observed, known := m.Observed.Get(); known {
		d.ObservedMS = milliseconds(observed)
	}
	if m.slo.Known() {
		d.TargetMS = milliseconds(m.at.Target)
	}
	if l, known := m.latency().Get(); known {
		d.Percentile, d.ObservedMS, d.TargetMS = l.SLO.Percentile(), milliseconds(l.Observed), milliseconds(l.SLO.Target)
		d.Slack, d.ShareOf = model.Some(l.Slack()), l.ShareOf
	}
	if !d.ObservedMS.Known() && !d.TargetMS.Known() && !m.Failing() {
		return model.Optional[api.Latency]{}
	}
	return model.Some(d)
}

// latency is against the service's SLO, or else its share of one.
func (m measured) latency() model.Optional[model.Latency] {
	if slo, set := m.slo.Get(); set {
		return m.Against(slo)
	}
	return m.share
}
