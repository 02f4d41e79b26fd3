package slo

import (
	"math"
	"time"

	"trimtab/model"
)

const (
	// significance is the chance below which a count is not put down to luck.
	significance = 0.01
	// ToleratedErrors is the share of requests that may fail without that being a problem.
	ToleratedErrors = 0.01
)

// Requests counts a service's requests against the target of an SLO.
//
// A failed request that took longer than the target counts as slow. One that failed
// sooner says nothing of how long an answer takes, and so counts for neither side.
type Requests struct {
	// Fast requests succeeded within the target, and Slow ones took longer than it.
	Fast, Slow int
	// Total is all of them, and Failed those that ended in an error, however soon, or are overdue.
	Total, Failed int
	// Stalled is the longest wait on a port that has stopped answering. A stall is a miss and a failure however few requests it
	// holds up, since a client that waits for its answer sends no more.
	Stalled time.Duration
}

// Plus adds two counts.
func (r Requests) Plus(other Requests) Requests {
	return Requests{r.Fast + other.Fast, r.Slow + other.Slow, r.Total + other.Total, r.Failed + other.Failed, max(r.Stalled, other.Stalled)}
}

// Misses reports whether more requests were slow than chance would give a service that
// meets its SLO. For p90 that takes 3 of 5, 8 of 30, or 124 of 1,000.
func (r Requests) Misses(slo model.SLO) bool {
	return slo.Target > 0 && r.Stalled > slo.Target || exceeds(r.Slow, r.Fast+r.Slow, 1-slo.Quantile)
}

// Failing reports whether significantly more than ToleratedErrors of the requests failed.
func (r Requests) Failing() bool { return r.Stalled > 0 || exceeds(r.Failed, r.Total, ToleratedErrors) }

// ErrorRate is the share of the requests that failed, or zero if there were none.
func (r Requests) ErrorRate() float64 { return float64(r.Failed) / float64(max(r.Total, 1)) }

// exceeds is a one-sided binomial test of whether k events in n trials show a rate above p.
// A single event never does.
func exceeds(k, n int, p float64) bool {
	if k < 2 || float64(k) <= p*float64(n) {
		return false
	}
	logFactorial := func(x int) float64 {
		y, _ := math.Lgamma(float64(x + 1))
		return y
	}
	term := math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p))
	tail := 0.0
	// Above the mean each term is smaller than the last, so the sum can end early.
	for ; k <= n && term > tail*1e-9; k++ {
		tail += term
		term *= float64(n-k) / float64(k+1) * p / (1 - p)
	}
	return tail < significance
}
