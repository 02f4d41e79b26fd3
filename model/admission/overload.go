package admission

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// This file holds the evidence that tells an overloaded service from one that is only slow.

const (
	// surgeFactor is how many times the usual rate of requests is a surge, of at least surgeLeast requests.
	surgeFactor, surgeLeast = 2.5, 8
	// usualOver is the number of SLOs over which the usual rate is averaged.
	usualOver = 50
	// budgetOver is the time over which a service may save up allowed misses. It starts with leastBudget of them.
	budgetOver, leastBudget = 10 * time.Second, 5
	// fullSlope is the slope that a probe expects of a full service. It is under 1 because the number in flight falls during a request as the limit is cut.
	fullSlope = 0.8
	// A probe decides once it has probeSamples, and the log odds either way reach decisive.
	probeSamples, decisive = 16, 12
	// leastSpread is the standard deviation of the log of the number in flight, under which a fit shows nothing.
	leastSpread = 0.25
	// A probe ends once a request has been parked for probeSLOs times its SLO, and for probeAtLeast.
	probeSLOs, probeAtLeast = 8, 1500 * time.Millisecond
)

// arrivalRate compares the rate of requests over the last half SLO with the usual rate.
type arrivalRate struct {
	short, long decayingRate
	last        time.Duration
}

// decayingRate is a count of events and the seconds that it covers. Both decay exponentially.
type decayingRate struct{ count, seconds float64 }

func (r *decayingRate) add(elapsed, over time.Duration) {
	kept := math.Exp(-float64(elapsed) / float64(over))
	r.count, r.seconds = r.count*kept+1, r.seconds*kept+over.Seconds()*(1-kept)
}

func (r decayingRate) perSecond() float64 { return r.count / max(r.seconds, 1e-3) }

func (a *arrivalRate) add(now time.Duration, slo model.SLO) {
	if a.long.count == 0 {
		a.last = now
	}
	a.short.add(now-a.last, max(slo.Target/2, 1))
	a.long.add(now-a.last, max(usualOver*slo.Target, 1))
	a.last = now
}

func (a *arrivalRate) usual() float64 { return a.long.perSecond() }

// surging reports whether requests surge. The very first requests count as a surge, since there is no usual rate to compare with.
func (a *arrivalRate) surging() bool {
	first := a.long.seconds < 4*a.short.seconds
	return a.short.count >= surgeLeast && (first || a.short.perSecond() > surgeFactor*a.usual())
}

// errorBudget is a token bucket of the misses that an SLO allows: a p99 earns one for every 100 answers.
type errorBudget struct {
	// saved is the number of tokens less leastBudget, so that the zero value starts with leastBudget.
	saved    float64
	lastMiss time.Duration
}

func (b *errorBudget) left() float64 { return leastBudget + b.saved }

func (b *errorBudget) exhaust(now time.Duration) { b.saved, b.lastMiss = -leastBudget-1, now }

// spend takes an answer, and reports whether the service is missing its SLO now. The bucket
// holds at most a second of requests, so that a lenient SLO does not hide an overload for long.
func (b *errorBudget) spend(now time.Duration, missed bool, perSecond float64, slo model.SLO) bool {
	allowed := 1 - slo.Quantile
	b.saved = min(b.saved+allowed, perSecond*min(allowed*budgetOver.Seconds(), 1))
	if missed {
		b.saved, b.lastMiss = max(b.saved-1, -leastBudget-1), now
	}
	return b.left() < 0 && now-b.lastMiss <= slo.Target
}

// probe tests whether a new limit helps. It fits log latency to the log of the number in flight
// at a request's admission, by least squares. The slope is 1 for a full service, and 0 for one
// that only waits for something else.
type probe struct {
	// n and the sums are those of the fit.
	n, x, y, xx, xy, yy float64
	// most is the highest number in flight at the admission of any sample.
	most float64
	// pending holds the samples that were admitted less than an SLO ago. Only the quick requests of that
	// time have ended, so counting them yet would make each cut of the limit seem to help.
	pending []sample
	lastFit time.Duration
	// limited counts the samples in the fit that were admitted after the probe began.
	limited int
	began   time.Duration
}

// add takes a sample. It skips a request during which the number in flight grew by over a quarter,
// since the number at its admission then says little about its latency.
func (p *probe) add(now time.Duration, latest sample, slo model.SLO) {
	p.most = max(p.most, latest.ahead)
	if latest.inFlight <= 1.25*latest.ahead+1 && len(p.pending) < maxWindowSamples {
		p.pending = append(p.pending, latest)
	}
	if now-p.lastFit < slo.Target/8 {
		return
	}
	p.lastFit = now
	p.pending = slices.DeleteFunc(p.pending, func(s sample) bool {
		if now-s.admitted < slo.Target {
			return false
		}
		if s.admitted > p.began {
			p.limited++
		}
		x, y := math.Log(s.ahead), math.Log(s.took)
		p.n, p.x, p.y = p.n+1, p.x+x, p.y+y
		p.xx, p.xy, p.yy = p.xx+x*x, p.xy+x*y, p.yy+y*y
		return true
	})
}

// typical is the geometric mean of the latencies.
func (p *probe) typical() float64 { return math.Exp(p.y / p.n) }

// evidence returns the log odds that the slope is fullSlope and not 0, as in a sequential probability ratio test.
func (p *probe) evidence() float64 {
	xx, xy, yy := p.xx-p.x*p.x/p.n, p.xy-p.x*p.y/p.n, p.yy-p.y*p.y/p.n
	if p.n < probeSamples || xx/p.n < leastSpread*leastSpread {
		return 0
	}
	// The variance has a floor, since a few samples may agree by chance.
	variance := max((yy-xy*xy/xx)/(p.n-2), 0.02)
	return fullSlope * (xy - fullSlope/2*xx) / variance
}
