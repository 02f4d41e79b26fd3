package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/model"
)

// maxVolatilitySeries bounds the series whose labels come from spans.
const maxVolatilitySeries = 100

// Traces reports what is learned from traces, and the late stages that they show.
func Traces(profiler *learn.Profiler, s *state.State) prometheus.Collector {
	c := &collector{}
	var (
		traces     = c.counter("traces_assembled_total", "Traces that were assembled and learned from.")
		rejected   = c.counter("traces_rejected_total", "Traces past a limit, by the flag that sets it.", "limit")
		spans      = c.counter("trace_spans_total", "Accepted spans, by what became of them in assembly.", "outcome")
		types      = c.gauge("request_types", "Request types that are known.")
		volatility = c.gauge("request_volatility_ratio", "Volatility of the 100 most frequent request types.", "entry", "route")
		late       = c.gauge("healing_late", "1 for a service with a persistently late stage.", "service")
		stretched  = c.gauge("healing_services", "Services on a node that are offered a stretch for a late stage.", "node", "rule")
	)
	c.collect = func(out scrape) {
		learned := profiler.Snapshot()
		traces(out, float64(learned.Counts.Traces))
		for _, limit := range learn.TraceLimits {
			rejected(out, float64(learned.Rejections[limit].Traces), limit)
		}
		spans(out, float64(learned.Counts.Spans), "learned")
		spans(out, float64(learned.Counts.Duplicates), "duplicate")
		spans(out, float64(learned.Counts.Late), "late")
		spans(out, float64(learned.Counts.Rejected), "rejected")
		types(out, float64(len(learned.Profile.Requests)))
		for _, r := range learned.Profile.Requests[:min(len(learned.Profile.Requests), maxVolatilitySeries)] {
			volatility(out, r.Volatility, r.Service, r.Route)
		}
		for service := range learned.Late {
			late(out, 1, service)
		}
		for _, n := range s.LiveNodes() {
			services := map[string]bool{}
			for i := range n.Containers {
				if c := &n.Containers[i]; c.Managed && learned.Late[c.Service] != "" {
					services[c.Service] = true
				}
			}
			stretched(out, float64(len(services)), n.Node, string(model.RuleStretch))
		}
	}
	return c
}
