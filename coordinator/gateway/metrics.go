package gateway

import "github.com/prometheus/client_golang/prometheus"

// metrics has counters that requests add to, and reads the queues at each scrape.
type metrics struct {
	g *Gateway

	requests, refused, inner, unreachable, slots, stretches *prometheus.CounterVec
	wait                                                    *prometheus.HistogramVec
	waiting, inFlight, limit, replicas                      *prometheus.Desc
}

func newMetrics(g *Gateway) *metrics {
	const prefix = "trimtab_gateway_"
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name + "_total", Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(prefix+name, help, labels, nil)
	}
	return &metrics{
		g:           g,
		requests:    counter("requests", "New requests that have ended.", "service", "class", "outcome"),
		refused:     counter("refused", "Requests refused before they reached a service's queue.", "reason"),
		inner:       counter("inner_calls", "Calls between services, by whether they followed a plan.", "service", "plan"),
		unreachable: counter("dial_failures", "Replicas that could not be dialled.", "service"),
		slots:       counter("delay_slots", "Slots of late stages that a waiting request filled.", "service"),
		stretches:   counter("stretches", "Slots that stayed empty, and were offered to a running stage of this service.", "service"),
		wait: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "wait_seconds", Help: "Time in the queue, of requests that were admitted.", Buckets: []float64{0, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5},
		}, []string{"service", "class"}),
		waiting:  gauge("waiting", "Requests in the queue.", "service", "class"),
		inFlight: gauge("in_hand", "Requests that were admitted and have had no answer.", "service"),
		limit:    gauge("limit", "Requests that may be in flight. Absent while the service has room to spare.", "service"),
		replicas: gauge("replicas", "Ready replicas on a network of the gateway's.", "service"),
	}
}

func (m *metrics) vectors() []*prometheus.MetricVec {
	return []*prometheus.MetricVec{m.requests.MetricVec, m.refused.MetricVec, m.inner.MetricVec, m.unreachable.MetricVec, m.slots.MetricVec, m.stretches.MetricVec, m.wait.MetricVec}
}

func (m *metrics) forget(service string) {
	for _, v := range m.vectors() {
		v.DeletePartialMatch(prometheus.Labels{"service": service})
	}
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, v := range m.vectors() {
		v.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{m.waiting, m.inFlight, m.limit, m.replicas} {
		out <- desc
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	for _, v := range m.vectors() {
		v.Collect(out)
	}
	m.g.mu.Lock()
	queues := m.g.queues()
	m.g.mu.Unlock()
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for _, q := range queues {
		gauge(m.inFlight, float64(q.InFlight), q.Service)
		gauge(m.replicas, float64(q.Replicas), q.Service)
		if limit, limited := q.Limit.Get(); limited {
			gauge(m.limit, limit, q.Service)
		}
		for class, waiting := range q.Waiting {
			gauge(m.waiting, float64(waiting), q.Service, m.g.config.Classes.Names[class])
		}
	}
}
