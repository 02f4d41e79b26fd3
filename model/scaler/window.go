package scaler

import (
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/latency"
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
	// requests is per second and replica. Where spans measure it, it counts those that were traced.
	requests model.Optional[float64]
	// objective is the service's SLO or its share of one, and has no Observed.
	objective model.Optional[model.Latency]
	// took is its latency, and waited the part of that spent on calls.
	took, waited model.Optional[time.Duration]
	// waitShare is the part of its latency that packets show to go on calls. Holdup is the callee that they blame, if any.
	waitShare model.Optional[float64]
	holdup    calls.Holdup
	// counts sets its requests against the objective.
	counts latency.Requests
	// run adds the counts of the windows just before it that were over the objective too.
	run latency.Requests
}

// kernel is what the kernel saw of one container. Memory is at its peak, and the rest are means.
type kernel struct {
	quota model.Limit[model.Cores]
	// busiest is the use in the busiest second.
	cpu, busiest model.Cores
	// mostThrottled is the share of periods in the worst second.
	throttled, mostThrottled float64
	cpuPressure              model.Optional[float64]

	memoryLimit                    model.Limit[model.Bytes]
	memory, unreclaimable, charged model.Bytes
	memoryPressure                 model.Optional[float64]
	// refaults is in bytes a second.
	refaults model.Optional[float64]
	killed   bool
	// killedAt is as in a tally.
	killedAt model.Bytes

	// diskWait is a share of the time, and diskTraffic is in bytes a second.
	diskWait    model.Optional[float64]
	diskTraffic model.Bytes
	diskLimits  model.DiskLimits
	atDiskLimit bool
	// diskTaken is set if it waits for a disk that a neighbour loads more than it does.
	diskTaken bool

	// inFlight is the mean number of requests that it was serving, if they are timed.
	inFlight model.Optional[float64]

	// bandwidth is the share of its ceiling that traffic takes.
	bandwidth model.Optional[float64]
	direction model.Knob
	ceiling   model.Bitrate
}

// latency is known if the service has an objective, and was measured.
func (w *window) latency() model.Optional[model.Latency] {
	l, set := w.objective.Get()
	if !set || !w.took.Known() {
		return model.Optional[model.Latency]{}
	}
	l.Observed = w.took.Or(0)
	l.Inconclusive = w.over() && !w.counts.Misses(l.SLO) && !w.run.Misses(l.SLO)
	if w.counts.Failing() && l.Slack() >= 0 {
		return model.Optional[model.Latency]{}
	}
	return model.Some(l)
}

// onCalls is the part of its latency that went on calls, by packets or by spans. Each can miss calls that the other sees.
func (w *window) onCalls() model.Optional[time.Duration] {
	if share, timed := w.waitShare.Get(); timed && w.took.Known() {
		return model.Some(max(time.Duration(share*float64(w.took.Or(0))), w.waited.Or(0)))
	}
	return w.waited
}

// over reports whether the latency is over the objective, if only by chance.
func (w *window) over() bool {
	objective, set := w.objective.Get()
	return set && w.took.Or(0) > objective.SLO.Target
}

// slo has no target for a service with no objective.
func (w *window) slo() model.SLO {
	return w.objective.Or(model.Latency{SLO: model.SLO{Quantile: defaultQuantile}}).SLO
}

// time fills in what its requests and calls show.
func (w *window) time(t *tally, length time.Duration) {
	if t.served.Count() > 0 {
		w.requests = model.Some(float64(t.served.Count()) / length.Seconds() / float64(len(t.replicas)))
	}
	m := t.served.Measure(w.slo(), minRequests)
	w.took, w.counts = m.Observed, m.Requests
	if took, timed := w.took.Get(); timed && t.calls.Count() > 0 {
		// Many short calls show in the sum, and a few long ones in the quantile.
		share := min(t.calls.Seconds()/t.served.Seconds(), 1)
		w.waited = model.Some(min(max(time.Duration(share*float64(took)), t.calls.At(w.slo().Quantile)), took))
	}
}
