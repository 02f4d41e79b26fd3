package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/learn"
	"trimtab/model/scaler"
)

// Scaler reports the baselines, and how far the scaler's learning has come.
func Scaler(s *learn.Scaler) prometheus.Collector {
	c := &collector{}
	var (
		cpu     = c.gauge("service_baseline_cpu_cores", "The CPU baseline. Absent while the declared limit stands in.", "service")
		memory  = c.gauge("service_baseline_memory_bytes", "The memory baseline. Absent while the declared limit stands in.", "service")
		steps   = c.counter("scaler_steps_total", "Steps of the scaler, by what came of them.", "outcome")
		windows = c.gauge("scaler_windows", "Labelled windows in the history.", "violation")
		trusted = c.gauge("scaler_model_trusted", "1 while a model is in use.")
		f1      = c.gauge("scaler_f1_ratio", "F1 on later windows, when the trusted model was last judged.", "predictor")
	)
	c.collect = func(out scrape) {
		baselines, trust, outcomes := s.Stats()
		for _, b := range baselines {
			if cores, set := b.CPU.Get(); set {
				cpu(out, float64(cores), b.Service)
			}
			if bytes, set := b.Scaling.Memory.Get(); set {
				memory(out, float64(bytes), b.Service)
			}
		}
		for _, outcome := range []scaler.Outcome{scaler.Helped, scaler.Eased, scaler.StillShort, scaler.Undone, scaler.Unchecked, scaler.Needed, scaler.Withdrawn} {
			steps(out, float64(outcomes[outcome]), string(outcome))
		}
		windows(out, float64(trust.Violations), "true")
		windows(out, float64(trust.Windows-trust.Violations), "false")
		trusted(out, oneIf(trust.Trusted))
		if score, judged := trust.F1.Get(); judged {
			f1(out, score, "model")
			f1(out, trust.EvidenceF1.Or(0), "evidence")
		}
	}
	return c
}
