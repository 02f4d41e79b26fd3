package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/incidents"
	"trimtab/coordinator/state"
	"trimtab/coordinator/view"
	"trimtab/internal/api"
	"trimtab/model"
)

// State reports on the services and the nodes, from one snapshot at each scrape.
func State(s *state.State, recorder *incidents.Recorder) prometheus.Collector {
	c := &collector{}
	services, nodes := serviceMetrics(c, recorder), nodeMetrics(c)
	c.collect = func(out scrape) {
		snap := s.Snapshot()
		services(out, snap)
		nodes(out, snap)
	}
	return c
}

// serviceMetrics reports each service's latency, traffic and problems.
func serviceMetrics(c *collector, recorder *incidents.Recorder) func(scrape, *state.Snapshot) {
	var (
		latency   = c.gauge("service_latency_seconds", "Latency over the last 30 s, at the SLO's percentile or else p99. Absent while unmeasured.", "service", "percentile")
		objective = c.gauge("service_slo_seconds", "The latency that the service's SLO allows.", "service", "percentile")
		slack     = c.gauge("service_slo_slack_ratio", "The share of the SLO left over, negative on a miss. Absent while unmeasured or failing.", "service")
		spans     = c.gauge("service_window_spans", "The service's entry spans in the last 30 s.", "service")
		requests  = c.gauge("service_window_requests", "Requests behind the service's latency.", "service")
		rate      = c.gauge("service_requests_per_second", "Requests a second over the last 30 s, by what measures them. Absent while there are none.", "service", "source")
		durations = c.gauge("service_request_duration_seconds", "The p50 and p99 of those requests, failed or not.", "service", "percentile")
		failed    = c.gauge("service_error_ratio", "The share of its requests that failed, were refused or are overdue. Absent while there are none.", "service")
		problems  = c.gauge("service_problems", "1 for each standing problem of a service, on any host.", "service", "code")
		unused    = c.counter("spans_unused_total", "Accepted spans that counted for no service.", "reason")
	)
	return func(out scrape, snap *state.Snapshot) {
		for name, service := range snap.Services {
			if service.Spans > 0 || service.SLO.Known() {
				spans(out, float64(service.Spans), name)
			}
			if service.Total > 0 || service.SLO.Known() {
				requests(out, float64(service.Total), name)
			}
			if t := service.Traffic; t.P50.Known() {
				durations(out, t.P50.Or(0).Seconds(), name, "p50")
				durations(out, t.P99.Or(0).Seconds(), name, "p99")
			}
			if service.Total > 0 {
				rate(out, service.Traffic.Rate, name, string(service.Source))
				failed(out, service.ErrorRate(), name)
			}
			if observed, measured := service.Observed.Get(); measured {
				latency(out, observed.Seconds(), name, service.MeasuredAt.Percentile())
			}
			if service.SLO.Known() {
				objective(out, service.MeasuredAt.Target.Seconds(), name, service.MeasuredAt.Percentile())
			}
			if l, measured := service.Latency().Get(); measured && service.SLO.Known() {
				slack(out, l.Slack(), name)
			}
		}

		seen := map[[2]string]bool{}
		for _, container := range view.Containers(snap) {
			for _, p := range container.Problems {
				seen[[2]string{container.Service, string(p.Code)}] = true
			}
		}
		for service := range recorder.Unstarted() {
			if _, runs := snap.Services[service]; !runs { // an incident outlasts its trouble by a minute
				seen[[2]string{service, string(model.ProblemDown)}] = true
			}
		}
		for labels := range seen {
			problems(out, 1, labels[:]...)
		}
		unused(out, float64(snap.SpanCounts.Unmatched), "unmatched")
		unused(out, float64(snap.SpanCounts.Ambiguous), "ambiguous")
		unused(out, float64(snap.SpanCounts.OverLimit), "max-services")
	}
}

// nodeMetrics reports how full each host is, and counts the nodes, pauses and pins.
func nodeMetrics(c *collector) func(scrape, *state.Snapshot) {
	var (
		nodes    = c.gauge("coordinator_nodes", "Nodes by state.", "state")
		pauses   = c.gauge("coordinator_pauses", "Pauses in force, local ones included.")
		pins     = c.gauge("coordinator_pins", "Services pinned by trimtab pin.")
		used     = c.gauge("node_cpu_used_cores", "The CPU that a host's containers used over the last 30 s.", "host")
		capacity = c.gauge("node_cpu_capacity_cores", "The CPU that a host's containers can have.", "host")
		headroom = c.gauge("node_headroom_ratio", "An estimate of how much more load fits inside a host's SLOs: 0.4 is 40% more. Absent while unknown.", "host")
	)
	return func(out scrape, snap *state.Snapshot) {
		alive := 0
		for _, n := range view.Nodes(snap) {
			if n.State != api.NodeAlive {
				continue
			}
			alive++
			if cores, known := n.CPU.Used.Get(); known {
				used(out, float64(cores), n.Name)
			}
			if cores, known := n.CPU.Capacity.Get(); known {
				capacity(out, float64(cores), n.Name)
			}
			if estimate, known := n.Headroom.Get(); known {
				headroom(out, estimate.MoreLoad, n.Name)
			}
		}
		nodes(out, float64(alive), string(api.NodeAlive))
		nodes(out, float64(len(snap.Nodes)-alive), string(api.NodeGone))
		pauses(out, float64(len(view.Pauses(snap))))
		pins(out, float64(len(snap.Durable.Pins)))
	}
}
