package coordinator

import (
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/internal/api"
	"trimtab/model"
)

// collector works its metrics out at each scrape, so an unscraped coordinator
// pays nothing and a service that goes takes its series along.
type collector struct {
	coordinator *Coordinator

	latency, objective, slack, spans *prometheus.Desc
	unused, nodes, pauses, pins      *prometheus.Desc
	requests, rate, durations        *prometheus.Desc
	errors, problems, failures       *prometheus.Desc

	nodeUsed, nodeCapacity, headroom *prometheus.Desc
}

func newCollector(c *Coordinator) collector {
	return collector{
		coordinator: c,
		latency:     describe("service_latency_seconds", "Latency over the last 30 s, at the SLO's percentile or else p99. Absent while unmeasured.", "service", "percentile"),
		objective:   describe("service_slo_seconds", "The latency that the service's SLO allows.", "service", "percentile"),
		slack:       describe("service_slo_slack_ratio", "The share of the SLO left over, negative on a miss. Absent while unmeasured or failing.", "service"),
		spans:       describe("service_window_spans", "The service's entry spans in the last 30 s.", "service"),
		requests:    describe("service_window_requests", "Requests behind the service's latency.", "service"),
		rate:        describe("service_requests_per_second", "Requests a second over the last 30 s, by what measures them. Absent while there are none.", "service", "source"),
		durations:   describe("service_request_duration_seconds", "The p50 and p99 of those requests, failed or not.", "service", "percentile"),
		errors:      describe("service_error_ratio", "The share of its requests that failed, were refused or are overdue. Absent while there are none.", "service"),
		problems:    describe("service_problems", "1 for each standing problem of a service, on any host.", "service", "code"),
		unused:      describe("spans_unused_total", "Accepted spans that counted for no service.", "reason"),
		nodes:       describe("coordinator_nodes", "Nodes by state.", "state"),
		pauses:      describe("coordinator_pauses", "Pauses in force, local ones included."),
		pins:        describe("coordinator_pins", "Services pinned by trimtab pin."),
		failures:    describe("coordinator_store_failures_total", "Failed writes of the coordinator's store."),

		nodeUsed:     describe("node_cpu_used_cores", "The CPU that a host's containers used over the last 30 s.", "host"),
		nodeCapacity: describe("node_cpu_capacity_cores", "The CPU that a host's containers can have.", "host"),
		headroom:     describe("node_headroom_ratio", "An estimate of how much more load fits inside a host's SLOs: 0.4 is 40% more. Absent while unknown.", "host"),
	}
}

func (m collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.latency, m.objective, m.slack, m.spans, m.requests, m.rate, m.durations, m.errors, m.problems, m.unused, m.nodes, m.pauses, m.pins, m.failures, m.nodeUsed, m.nodeCapacity, m.headroom} {
		out <- desc
	}
}

func (m collector) Collect(out chan<- prometheus.Metric) {
	v := m.coordinator.view()

	for name, service := range v.services {
		if service.Spans > 0 || service.slo.Known() {
			out <- gauge(m.spans, float64(service.Spans), name)
		}
		if service.Total > 0 || service.slo.Known() {
			out <- gauge(m.requests, float64(service.Total), name)
		}
		if t := service.traffic; t.P50.Known() {
			out <- gauge(m.durations, t.P50.Or(0).Seconds(), name, "p50")
			out <- gauge(m.durations, t.P99.Or(0).Seconds(), name, "p99")
		}
		if service.Total > 0 {
			out <- gauge(m.rate, service.traffic.Rate, name, string(service.Source))
			out <- gauge(m.errors, service.ErrorRate(), name)
		}
		if observed, measured := service.Observed.Get(); measured {
			out <- gauge(m.latency, observed.Seconds(), name, service.at.Percentile())
		}
		if service.slo.Known() {
			out <- gauge(m.objective, service.at.Target.Seconds(), name, service.at.Percentile())
		}
		if l, measured := service.latency().Get(); measured && service.slo.Known() {
			out <- gauge(m.slack, l.Slack(), name)
		}
	}

	problems := map[[2]string]bool{}
	for _, c := range v.instances() {
		for _, p := range c.Problems {
			problems[[2]string{c.Service, string(p.Code)}] = true
		}
	}
	for labels := range problems {
		out <- gauge(m.problems, 1, labels[:]...)
	}

	m.collectHeadroom(out, v)

	gone, pauses := 0, len(v.state.Pauses.Active(v.now))
	for _, n := range v.nodes {
		if n.gone(v.now) {
			gone++
		} else {
			pauses += len(n.Pauses.Active(v.now))
		}
	}
	out <- gauge(m.nodes, float64(len(v.nodes)-gone), string(api.NodeAlive))
	out <- gauge(m.nodes, float64(gone), string(api.NodeGone))
	out <- gauge(m.pauses, float64(pauses))
	out <- gauge(m.pins, float64(len(v.state.Pins)))
	out <- counter(m.unused, v.counts.Unmatched, "unmatched")
	out <- counter(m.unused, v.counts.Ambiguous, "ambiguous")
	out <- counter(m.unused, v.counts.OverLimit, "max-services")
	out <- counter(m.failures, m.coordinator.store.failures.Load())
}

func (m collector) collectHeadroom(out chan<- prometheus.Metric, v view) {
	objectives := v.objectives()
	for n := range v.live() {
		if used, known := n.recentUse.Used(v.now).Get(); known {
			out <- gauge(m.nodeUsed, float64(used), n.Node)
		}
		if cores, known := n.cores().Get(); known {
			out <- gauge(m.nodeCapacity, float64(cores), n.Node)
		}
		if estimate, known := n.recentUse.Estimate(v.now, &n.Report, objectives).Get(); known {
			out <- gauge(m.headroom, estimate.MoreLoad, n.Node)
		}
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("trimtab_"+name, help, labels, nil)
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, valid(labels)...)
}

func counter(desc *prometheus.Desc, value int64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), valid(labels)...)
}

// valid cuts long values short, and mends those that are not UTF-8, on which the client
// library panics. Values stay distinct, since two equal series would fail the whole scrape.
func valid(labels []string) []string {
	for i, label := range labels {
		if !utf8.ValidString(label) {
			label = fmt.Sprintf("%s-%08x", strings.ToValidUTF8(label, "\uFFFD"), crc32.ChecksumIEEE([]byte(label)))
		}
		labels[i] = model.BoundName(label)
	}
	return labels
}
