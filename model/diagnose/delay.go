package diagnose

import (
	"time"

	"trimtab/model"
)

const (
	// tailFactor is how many times the mean wait the slowest few requests wait, if waits are exponential.
	tailFactor = 3
	// quotaPeriod is the kernel's default, and so about the longest that one throttling lasts.
	quotaPeriod = 100 * time.Millisecond
	// significantFrom is the share of an SLO's target that a shortage must be estimated to take, to be a cause beside another.
	significantFrom = 0.5
	// aloneFrom is the same for a time that was measured, and that no shortage accounts for.
	aloneFrom = 0.75
)

// waitFor returns the share of the time for which some request waited for a resource.
func (k *Resources) waitFor(cause model.Cause) float64 {
	switch cause {
	case model.CauseCPU:
		return max(k.CPUPressure.Or(0), k.Throttled/2)
	case model.CauseMemory: // reclaim takes CPU, and reading back takes the disk
		return max(k.MemoryPressure.Or(0), k.diskWait.Or(0), k.waitFor(model.CauseCPU))
	case model.CauseDisk:
		return k.diskWait.Or(0)
	}
	return k.Bandwidth.Or(0)
}

// delay estimates the seconds that a resource adds to the slowest requests, which puts all resources on one scale.
//
// A queue that is not empty for a share p of the time holds p/(1-p) requests on average, and by Little's law each waits for that
// number divided by their rate. A link that is 60% full at 20 requests a second so costs 75 ms on average, and at 2,000 under 1 ms.
func (w *Window) delay(cause model.Cause) float64 {
	rate, timed := w.Rate.Get()
	if !timed {
		return 0
	}
	p := min(w.waitFor(cause), 0.99)
	estimate := tailFactor * p / (1 - p) / rate
	if cause == model.CauseCPU && w.Throttled >= 2*throttledFrom {
		// Throttling holds up every request at once, however many there are.
		estimate = max(estimate, quotaPeriod.Seconds()*min(p/w.Throttled, 1))
	}
	return min(estimate, (w.Took.Or(0) - w.onCalls().Or(0) + w.sendTime()).Seconds())
}

// sendTime is how long the mean answer takes to pass the egress ceiling. A latency ends at an answer's first byte, and so leaves it out.
func (w *Window) sendTime() time.Duration {
	rate, timed := w.Rate.Get()
	if !timed || w.direction != model.KnobEgress {
		return 0
	}
	// Traffic that is no answer, such as a backup, would otherwise pass for a huge one. Behind real answers, requests queue.
	return min(time.Duration(w.Bandwidth.Or(0)/rate*float64(time.Second)), w.Took.Or(0))
}

// significant reports whether a resource is short enough to put an SLO at risk by itself. The SLO may be a caller's.
func (s *Subject) significant(cause model.Cause, slo model.SLO) bool {
	var short bool
	switch {
	case cause == model.CauseNetwork:
		short = s.Bandwidth.Or(0) >= SevereFrom
	case cause == model.CauseMemory:
		short = s.rereading()
	case cause == model.CauseCPU && s.rereading(): // reclaim may be what burns the quota, but it starts no neighbour
		short = s.culprit(cause).service != ""
	default:
		short = s.Shortage(cause) > 0 && !s.tooSlight(cause, slo)
	}
	return short && slo.Target > 0 && s.delay(cause) >= significantFrom*slo.Target.Seconds()
}

// tooSlight reports whether a shortage of CPU cannot account for the requests that are late by an SLO.
func (s *Subject) tooSlight(cause model.Cause, slo model.SLO) bool {
	allowed := 1 - slo.Quantile
	switch {
	case cause != model.CauseCPU:
		return false
	case s.Contended():
		return s.Rate.Known() && s.waitFor(cause) < allowed && s.delay(cause) < significantFrom*slo.Target.Seconds()
	}
	// A quota that ran out in 1 period of 10 cannot have delayed every request.
	counts := s.Counts
	if slo != s.slo() {
		counts = s.Tally.served.Measure(slo, minRequests).Requests
	}
	return s.mostThrottled < SevereFrom*(float64(counts.Slow)/float64(max(counts.Fast+counts.Slow, 1))-allowed)
}

// blame is Shortage, weighed against the SLO of s.Affected. A link need not be full to count, if answers queue for it.
func (s *Subject) blame(cause model.Cause) float64 {
	switch slo := s.Affected.slo(); {
	case cause == model.CauseNetwork && s.significant(cause, slo):
		return min(s.Bandwidth.Or(0), 1)
	case s.tooSlight(cause, slo):
		return 0
	}
	return s.Shortage(cause)
}

// significantCauses lists the resources that are significant.
func (s *Subject) significantCauses(slo model.SLO) (causes []model.Cause) {
	for _, cause := range ownCauses {
		if s.significant(cause, slo) {
			causes = append(causes, cause)
		}
	}
	return causes
}

// breaksAlone reports whether a wait leaves too little of an SLO for the rest of a request.
func breaksAlone(wait time.Duration, slo model.SLO) bool {
	return slo.Target > 0 && float64(wait) >= aloneFrom*float64(slo.Target)
}
