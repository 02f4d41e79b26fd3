package incidents

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model/incident"
)

var (
	openedDesc = prometheus.NewDesc("trimtab_incidents_total", "Incidents that this coordinator has opened since it started.", []string{"kind"}, nil)
	openDesc   = prometheus.NewDesc("trimtab_incidents_open", "Incidents that still last.", []string{"kind"}, nil)
)

// Describe implements prometheus.Collector.
func (r *Recorder) Describe(out chan<- *prometheus.Desc) {
	out <- openedDesc
	out <- openDesc
}

// Collect implements prometheus.Collector.
func (r *Recorder) Collect(out chan<- prometheus.Metric) {
	open := map[incident.Kind]int{}
	for _, i := range r.Select((*incident.Incident).Open) {
		open[i.Kind]++
	}
	r.mu.Lock()
	opened := maps.Clone(r.opened)
	r.mu.Unlock()
	for _, kind := range incident.Kinds() {
		out <- prometheus.MustNewConstMetric(openedDesc, prometheus.CounterValue, float64(opened[kind]), string(kind))
		out <- prometheus.MustNewConstMetric(openDesc, prometheus.GaugeValue, float64(open[kind]), string(kind))
	}
}
