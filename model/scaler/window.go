package scaler

import (
	"time"

	"trimtab/model"
)

const (
	// minRequests is the fewest that give a window a latency.
	minRequests = 3
	// defaultQuantile is where a service with no objective is measured.
	defaultQuantile = 0.99
)

// window is what one service went through in one frame.
type window struct {
	end time.Time
	// kernel is that of the replica that was shortest, since one is enough to make a tail.
	kernel
	// requests is per second and replica, of those that were traced.
	requests model.Optional[float64]
	// objective is the service's SLO or its share of one, and has no Observed.
	objective model.Optional[model.Latency]
	// took is its latency, and waited the part of that spent on calls.
	took, waited model.Optional[time.Duration]
}

// kernel is what the kernel saw of one container. Memory is at its peak, and the rest are means.
type kernel struct {
	quota model.Limit[model.Cores]
	// busiest is the use in the busiest second.
	cpu, busiest model.Cores
	throttled    float64
	cpuPressure  model.Optional[float64]

	memoryLimit                    model.Limit[model.Bytes]
	memory, unreclaimable, charged model.Bytes
	memoryPressure                 model.Optional[float64]
	// refaults is in bytes a second.
	refaults model.Optional[float64]
	killed   bool

	// bandwidth is the share of its ceiling that traffic takes.
	bandwidth model.Optional[float64]
	direction model.Knob
	ceiling   model.Bitrate
}

// latency is known if the service has an objective, and was measured.
func (w *window) latency() model.Optional[model.Latency] {
	l, set := w.objective.Get()
	if l.Observed = w.took.Or(0); set && w.took.Known() {
		return model.Some(l)
	}
	return model.Optional[model.Latency]{}
}

func (w *window) quantile() float64 {
	if objective, set := w.objective.Get(); set {
		return objective.SLO.Quantile
	}
	return defaultQuantile
}

// time fills in what spans show.
func (w *window) time(t *tally, length time.Duration) {
	if t.served.Count() > 0 {
		w.requests = model.Some(float64(t.served.Count()) / length.Seconds() / float64(len(t.replicas)))
	}
	if t.served.Count() < minRequests {
		return
	}
	took := t.served.At(w.quantile())
	if w.took = model.Some(took); t.calls.Count() > 0 {
		// Many short calls show in the sum, and a few long ones in the quantile.
		share := min(t.calls.Seconds()/t.served.Seconds(), 1)
		w.waited = model.Some(min(max(time.Duration(share*float64(took)), t.calls.At(w.quantile())), took))
	}
}
