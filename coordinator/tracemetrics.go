package coordinator

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
)

// maxVolatilitySeries bounds the series whose labels come from spans.
const maxVolatilitySeries = 100

// traceCollector reports what is learned from traces, and what is done about it.
type traceCollector struct {
	coordinator *Coordinator

	traces, refused, spans, types, volatility *prometheus.Desc
	late, orders                              *prometheus.Desc
}

func newTraceCollector(c *Coordinator) traceCollector {
	return traceCollector{
		coordinator: c,
		traces:      describe("traces_assembled_total", "Traces that were assembled and learned from."),
		refused:     describe("traces_rejected_total", "Traces past a limit, by the flag that sets it.", "limit"),
		spans:       describe("trace_spans_total", "Accepted spans, by what became of them in assembly.", "outcome"),
		types:       describe("request_types", "Request types that are known."),
		volatility:  describe("request_volatility_ratio", "Volatility of the 100 most frequent request types.", "entry", "route"),
		late:        describe("healing_late", "1 for a service with a persistently late stage.", "service"),
		orders:      describe("healing_services", "Services on a node that are offered a stretch for a late stage.", "node", "rule"),
	}
}

func (m traceCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.traces, m.refused, m.spans, m.types, m.volatility, m.late, m.orders} {
		out <- desc
	}
}

func (m traceCollector) Collect(out chan<- prometheus.Metric) {
	l := m.coordinator.learning.latest.Load()
	out <- counter(m.traces, l.counts.Traces)
	for _, limit := range traceLimits {
		out <- counter(m.refused, l.refusals[limit].traces, limit)
	}
	out <- counter(m.spans, l.counts.Spans, "learned")
	out <- counter(m.spans, l.counts.Duplicates, "duplicate")
	out <- counter(m.spans, l.counts.Late, "late")
	out <- counter(m.spans, l.counts.Rejected, "rejected")
	out <- gauge(m.types, float64(len(l.profile.Requests)))
	for _, r := range l.profile.Requests[:min(len(l.profile.Requests), maxVolatilitySeries)] {
		out <- gauge(m.volatility, r.Volatility, r.Service, r.Route)
	}
	for service := range l.Late {
		out <- gauge(m.late, 1, service)
	}
	for _, n := range m.coordinator.liveNodes() {
		late := map[string]bool{}
		for i := range n.Containers {
			if c := &n.Containers[i]; c.Managed && l.Late[c.Service] != "" {
				late[c.Service] = true
			}
		}
		out <- gauge(m.orders, float64(len(late)), n.Node, string(model.RuleStretch))
	}
}
