package advice

import (
	"fmt"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/daily"
	"trimtab/model/internal/stats"
	"trimtab/model/slo"
)

const (
	// latencyEvery is how often a service's p99 is sampled.
	latencyEvery = 10 * time.Second
	// No SLO is suggested from fewer samples or requests than these.
	leastSamples, leastRequests = 4, 100
	leastLatency                = 100 * time.Microsecond
	// The usual p99 leaves out the slowest unusualShare of the time, which is 72 minutes of a day.
	unusualShare = 0.05
	sloHeadroom  = 1.5
	// leastSLO is about what a busy host's scheduler alone can add to a request.
	leastSLO = 10 * time.Millisecond
)

// latencyScale counts latencies in buckets that are 10% apart.
var latencyScale = stats.Scale{Base: float64(leastLatency), Ratio: 1.1}

// Latencies is what a day showed of a service's latency, while it was neither failing nor far slower than usual.
type Latencies struct {
	Requests float64 `json:"requests"`
	// P99 counts the samples of its p99, on latencyScale.
	P99 stats.Histogram `json:"p99"`
}

// SLO is the advice on a latency objective.
type SLO struct {
	// Label is the value to give trimtab.slo, and TargetMS is its p99. Both are unknown
	// for a service that has an SLO, and with too little evidence.
	Label    model.Optional[string]  `json:"label"`
	TargetMS model.Optional[float64] `json:"target_ms"`
	// ObservedMS is the p99 that the service usually keeps to.
	ObservedMS model.Optional[float64] `json:"observed_ms"`
	Reason     string                  `json:"reason"`
}

// ObserveTraffic samples the service's latest p99, at most once every 10 s.
func (u *Use) ObserveTraffic(now time.Time, t slo.Traffic) {
	if now.Sub(u.lastSample).Abs() < latencyEvery || t.Total < slo.MinRequests || t.Failing() || !t.P99.Known() {
		return
	}
	l := &daily.Today(&u.Days, now, keptDays).Latencies
	l.P99.Add(int(math.Ceil(latencyScale.Position(float64(max(t.P99.Or(0), leastLatency))))), 1)
	l.Requests, u.lastSample = l.Requests+t.Rate*latencyEvery.Seconds(), now
}

// usualP99 returns the p99 that the service keeps to for 95% of the time. It is unknown with too little evidence.
//
// A short observation may hold all of a day's slow minutes. So it leaves out as many as a whole day would, but never more
// than half of its samples. For the first two hours the result is therefore the median.
func (u *Use) usualP99() model.Optional[time.Duration] {
	all, requests := stats.Histogram{}, 0.0
	for _, d := range u.Days {
		requests += d.Latencies.Requests
		for bucket, count := range d.Latencies.P99 {
			all.Add(bucket, count)
		}
	}
	if samples := all.Count(); samples >= leastSamples && requests >= leastRequests {
		slowest := int(unusualShare * float64(max(samples, int(day/latencyEvery))))
		usual := all.Highest(latencyScale, min(slowest, samples/2))
		return model.Some(time.Duration(min(usual, float64(time.Hour))))
	}
	return model.Optional[time.Duration]{}
}

func adviseSLO(use *Use, peak Day, s State) SLO {
	usual, known := use.usualP99().Get()
	if !known || peak.Watched < leastWatched {
		return SLO{Reason: fmt.Sprintf("it takes a minute of traffic, and %d measured requests", leastRequests)}
	}
	a := SLO{ObservedMS: model.Some(float64(usual.Microseconds()) / 1000), Reason: "its p99 is usually within " + model.Milliseconds(usual)}
	switch {
	case slices.ContainsFunc(s.Containers, func(c model.ContainerReport) bool { return c.Labels.SLO.Known() }):
		a.Reason += "; it has an SLO already"
	case s.Containers[0].Labels.Class == model.Batch:
		a.Reason += "; batch work needs no SLO"
	default:
		ms := roundMilliseconds(max(time.Duration(peak.headroom(sloHeadroom)*float64(usual)), leastSLO))
		a.Label, a.TargetMS = model.Some(fmt.Sprintf("%.0fms", ms)), model.Some(ms)
		if peak.CPU.Guessed {
			a.Reason += "; it was throttled, so with more CPU it may keep a tighter one"
		}
	}
	return a
}

// roundMilliseconds rounds up to a number that a person would choose, such as 150 or 2000.
func roundMilliseconds(d time.Duration) float64 {
	ms := float64(d) / float64(time.Millisecond)
	unit := math.Pow10(int(math.Log10(ms)))
	steps := []float64{1, 1.5, 2, 3, 4, 5, 7.5, 10}
	at, _ := slices.BinarySearch(steps, min(ms/unit, 10))
	return steps[at] * unit
}
