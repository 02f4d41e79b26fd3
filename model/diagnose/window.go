package diagnose

import (
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/slo"
)

const (
	// minRequests is the fewest requests that give a window a latency.
	minRequests = 3
	// defaultQuantile is the quantile at which a service with no objective is measured.
	defaultQuantile = 0.99
)

// Window is what was measured of one service in one window.
type Window struct {
	End time.Time
	// Resources are those of the most starved replica.
	Resources
	// Rate is in requests a second for each replica. Where spans measure it, it counts only the traced ones.
	Rate model.Optional[float64]
	// Objective is the service's SLO or its share of one. Its Observed is not set.
	Objective model.Optional[model.Latency]
	// Took is its latency at the objective's quantile, and Waited the part of that which spans show to go on calls.
	Took, Waited model.Optional[time.Duration]
	// waitShare is the part of its latency that packets show to go on calls, and bottleneck is the callee that they blame, if any.
	waitShare  model.Optional[float64]
	bottleneck calls.Bottleneck
	// Counts sorts its requests into fast, slow and failed.
	Counts slo.Requests
	// run is the sum of the consecutive windows that were over the objective, up to this one.
	run slo.Requests
	// likely is the diagnosis of a borderline miss, or nil.
	likely *Diagnosis
}

// Resources is what the kernel measured of one container in one window. Memory figures are peaks, and the rest are means.
type Resources struct {
	Quota model.Limit[model.Cores]
	// PeakCPU is the use in the busiest second.
	CPU, PeakCPU model.Cores
	// Throttled is the share of periods that ran out of quota, and mostThrottled is that of the worst second.
	Throttled, mostThrottled float64
	CPUPressure              model.Optional[float64]

	MemoryLimit                    model.Limit[model.Bytes]
	Memory, unreclaimable, Charged model.Bytes
	MemoryPressure                 model.Optional[float64]
	// Refaults is the reclaimed memory that was read back, in bytes a second.
	Refaults model.Optional[float64]
	killed   bool
	// KilledAt is the highest memory limit at which the service had a recent OOM kill, or zero.
	KilledAt model.Bytes

	// diskWait is a share of the time, and diskTraffic is in bytes a second.
	diskWait    model.Optional[float64]
	diskTraffic model.Bytes
	diskLimits  model.DiskLimits
	atDiskLimit bool
	// diskTaken is set if it waits for a disk that a neighbour loads more than it does.
	diskTaken bool

	// inFlight is the mean number of requests that it was serving, if they are timed.
	inFlight model.Optional[float64]

	// Bandwidth is the share of its ceiling that traffic takes, in the fuller direction.
	Bandwidth model.Optional[float64]
	direction model.Knob
	ceiling   model.Bitrate
}

// Latency returns the latency against the objective. It is unknown without one, with too few requests, and while requests fail fast.
func (w *Window) Latency() model.Optional[model.Latency] {
	l, set := w.Objective.Get()
	if !set || !w.Took.Known() {
		return model.Optional[model.Latency]{}
	}
	l.Observed = w.Took.Or(0)
	l.Inconclusive = w.over() && !w.Counts.Misses(l.SLO) && !w.run.Misses(l.SLO)
	if w.Counts.Failing() && l.Slack() >= 0 {
		return model.Optional[model.Latency]{}
	}
	return model.Some(l)
}

// onCalls is the part of its latency that went on calls, by packets or by spans. Each can miss calls that the other sees.
func (w *Window) onCalls() model.Optional[time.Duration] {
	if share, timed := w.waitShare.Get(); timed && w.Took.Known() {
		return model.Some(max(time.Duration(share*float64(w.Took.Or(0))), w.Waited.Or(0)))
	}
	return w.Waited
}

// over reports whether the latency is over the objective, if only by chance.
func (w *Window) over() bool {
	objective, set := w.Objective.Get()
	return set && w.Took.Or(0) > objective.SLO.Target
}

// slo returns the objective's SLO, or one with no target if there is no objective.
func (w *Window) slo() model.SLO {
	return w.Objective.Or(model.Latency{SLO: model.SLO{Quantile: defaultQuantile}}).SLO
}

// measure fills in what the service's requests and calls show.
func (w *Window) measure(t *Tally, length time.Duration) {
	if t.served.Count() > 0 {
		w.Rate = model.Some(float64(t.served.Count()) / length.Seconds() / float64(len(t.Replicas)))
	}
	m := t.served.Measure(w.slo(), minRequests)
	w.Took, w.Counts = m.Observed, m.Requests
	if took, timed := w.Took.Get(); timed && t.calls.Count() > 0 {
		// Many short calls show in the sum, and a few long ones in the quantile.
		share := min(t.calls.Seconds()/t.served.Seconds(), 1)
		w.Waited = model.Some(min(max(time.Duration(share*float64(took)), t.calls.At(w.slo().Quantile)), took))
	}
}

// CalleeWait returns the time spent on calls as a multiple of the objective, so that services can be compared.
func (w *Window) CalleeWait() model.Optional[float64] {
	l, measured := w.Latency().Get()
	if waited, calls := w.onCalls().Get(); measured && calls {
		return model.Some(float64(waited) / float64(l.SLO.Target))
	}
	return model.Optional[float64]{}
}
