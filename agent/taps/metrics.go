package taps

import "github.com/prometheus/client_golang/prometheus"

// step is the label of trimtab_agent_tap_errors_total: the operation that failed.
type step string

const (
	stepLoad   step = "load"
	stepAttach step = "attach"
	stepRead   step = "read"
	stepClose  step = "close"
)

type metrics struct {
	taps   prometheus.Gauge
	errors *prometheus.CounterVec
}

func newMetrics() *metrics {
	m := &metrics{
		taps: prometheus.NewGauge(prometheus.GaugeOpts{Name: "trimtab_agent_taps", Help: "Network namespaces in which packets are timed."}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "trimtab_agent_tap_errors_total", Help: "Failures to load, attach, read or close a packet filter.",
		}, []string{"step"}),
	}
	for _, s := range []step{stepLoad, stepAttach, stepRead, stepClose} {
		m.errors.WithLabelValues(string(s))
	}
	return m
}

func (m *metrics) failed(s step) { m.errors.WithLabelValues(string(s)).Inc() }

// Collectors returns the Follower's metrics.
func (f *Follower) Collectors() []prometheus.Collector {
	return []prometheus.Collector{f.metrics.taps, f.metrics.errors}
}
