package coordinator

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model/scaler"
)

// scalerCollector reports the baselines, and how far learning has come.
type scalerCollector struct {
	scaling *scaling

	cpu, memory, steps, windows, trusted, f1 *prometheus.Desc
}

func newScalerCollector(s *scaling) scalerCollector {
	return scalerCollector{
		scaling: s,
		cpu:     describe("service_baseline_cpu_cores", "The CPU baseline. Absent while the declared limit stands in.", "service"),
		memory:  describe("service_baseline_memory_bytes", "The memory baseline. Absent while the declared limit stands in.", "service"),
		steps:   describe("scaler_steps_total", "Steps of the scaler, by what came of them.", "outcome"),
		windows: describe("scaler_windows", "Labelled windows in the history.", "violation"),
		trusted: describe("scaler_model_trusted", "1 while a model is in use."),
		f1:      describe("scaler_f1_ratio", "F1 on later windows, when the trusted model was last judged.", "predictor"),
	}
}

func (m scalerCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.cpu, m.memory, m.steps, m.windows, m.trusted, m.f1} {
		out <- desc
	}
}

func (m scalerCollector) Collect(out chan<- prometheus.Metric) {
	baselines, trust, steps := m.scaling.figures()
	for _, b := range baselines {
		if cpu, set := b.CPU.Get(); set {
			out <- gauge(m.cpu, float64(cpu), b.Service)
		}
		if memory, set := b.Scaling.Memory.Get(); set {
			out <- gauge(m.memory, float64(memory), b.Service)
		}
	}
	for _, outcome := range []scaler.Outcome{scaler.Helped, scaler.Eased, scaler.StillShort, scaler.Undone, scaler.Unchecked} {
		out <- counter(m.steps, steps[outcome], string(outcome))
	}
	out <- gauge(m.windows, float64(trust.Violations), "true")
	out <- gauge(m.windows, float64(trust.Windows-trust.Violations), "false")
	trusted := 0.0
	if trust.Trusted {
		trusted = 1
	}
	out <- gauge(m.trusted, trusted)
	if f1, judged := trust.F1.Get(); judged {
		out <- gauge(m.f1, f1, "model")
		out <- gauge(m.f1, trust.EvidenceF1.Or(0), "evidence")
	}
}
