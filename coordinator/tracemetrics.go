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
	late, orders, yielded, offered            *prometheus.Desc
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
		orders:      describe("healing_services", "Services on a node that have a part in healing.", "node", "rule"),
		yielded:     describe("healing_yielded_cores", "Quota that waiting services have given up.", "node"),
		offered:     describe("healing_offered_cores", "Yielded quota that is offered to other containers.", "node"),
	}
}

func (m traceCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.traces, m.refused, m.spans, m.types, m.volatility, m.late, m.orders, m.yielded, m.offered} {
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
		services := map[model.Rule]float64{}
		for _, order := range n.healing.Orders {
			services[order.Rule]++
		}
		for _, rule := range []model.Rule{model.RuleYield, model.RuleDelaySlot, model.RuleStretch} {
			out <- gauge(m.orders, services[rule], n.Node, string(rule))
		}
		out <- gauge(m.yielded, float64(n.healing.Yielded), n.Node)
		out <- gauge(m.offered, float64(n.healing.Offered), n.Node)
	}
}
