package calls

import (
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// rounding is how much longer than its request a call can seem, since both are counted in bins.
	rounding = 1.1
	// timeoutFrom is the least latency of a failed request whose client may have given up on it.
	timeoutFrom = 100 * time.Millisecond
	// strayErrors is the share of requests that may fail in a few seconds while the service still counts as well.
	strayErrors = 0.03
	// learningRate is the weight of the latest value in a history's moving averages.
	learningRate = 0.3
	// halfLife is the half-life of a history's count of calls, and of its background work.
	halfLife = time.Hour
	// shareHalfLife is the half-life of a history's peakShare.
	shareHalfLife = 2 * time.Minute
	// keepHistory is how long a history is kept after its last call.
	keepHistory  = 24 * time.Hour
	maxHistories = 2 * (maxCallees + maxAddresses)
)

// history holds moving averages of one service's calls to one callee.
type history struct {
	// background is the time, in seconds a second, of the calls that no request waits on, such as long polls. They can be recognized
	// while they are longer than every request. backgroundCall is how long one takes.
	background     float64
	backgroundCall time.Duration
	// harmlessErrors is how many calls fail each second while the service is well.
	harmlessErrors float64
	// wait is the seconds that a request waits on the callee while the service meets its SLO.
	wait model.Optional[float64]
	// inside is the share of the calls that fit within a request at such times.
	inside model.Optional[float64]
	// peakShare is the highest share of the caller's latency that the callee has had, and decays slowly. Without it, a callee that
	// is quick only because it has inherited urgency would lose that urgency.
	peakShare float64
	// calls counts the calls, and decays.
	calls float64
	last  time.Time
}

// longestRequest returns the duration of the longest request, or zero if there was none.
func (v *view) longestRequest() time.Duration { return quantile(v.served.durations(), 1) }

// cutShort reports whether requests have timed out, or none is answered. The calls made for them may then last longer than they do.
func (v *view) cutShort() bool {
	_, timedOut := cut(v.served.failed, timeoutFrom)
	return float64(timedOut.Count()) > strayErrors*float64(v.served.finished.Count()) || v.served.succeeded() == 0 && len(v.served.unanswered) > 0
}

// partition separates the calls that may have been made for a request from those that outlasted every request.
func (v *view) partition(calls tally) (inside, outside model.Histogram) {
	if v.cutShort() {
		return calls.durations(), nil
	}
	return cut(calls.durations(), time.Duration(rounding*float64(v.longestRequest())))
}

// well reports whether requests succeed, and keep to the SLO if there is one.
func (v *view) well(objective model.Optional[model.SLO]) bool {
	slo, set := objective.Get()
	failing := float64(v.served.failed.Count()) > strayErrors*float64(v.served.finished.Count())
	return !failing && !v.cutShort() && (!set || quantile(v.served.durations(), slo.Quantile) <= slo.Target)
}

func (c *caller) learn(now time.Time, v view) {
	slowly, quickly := math.Exp2(-slotLength.Seconds()/halfLife.Seconds()), math.Exp2(-slotLength.Seconds()/shareHalfLife.Seconds())
	for to, h := range c.histories {
		h.calls, h.background, h.peakShare = slowly*h.calls, slowly*h.background, quickly*h.peakShare
		if now.Sub(h.last) > keepHistory {
			delete(c.histories, to)
		}
	}
	for _, to := range v.callees() {
		if c.histories[to] == nil {
			c.histories[to] = &history{}
		}
		h := c.histories[to]
		if h.learn(now, &v, v.calls[to], c.slo); v.served.finished.Count() >= minRequests {
			e := c.edge(&v, to)
			h.peakShare = max(h.peakShare, min(e.share(), 1))
		}
	}
	if extra := len(c.histories) - maxHistories; extra > 0 {
		oldest := slices.SortedFunc(maps.Keys(c.histories), func(a, b callee) int { return c.histories[a].last.Compare(c.histories[b].last) })
		for _, to := range oldest[:extra] {
			delete(c.histories, to)
		}
	}
}

func (h *history) learn(now time.Time, v *view, calls tally, slo model.Optional[model.SLO]) {
	span := v.span.Seconds()
	h.calls, h.last = h.calls+float64(calls.begun())*slotLength.Seconds()/span, now
	inside, outside := v.partition(calls)
	// Once requests are as long as the background calls, those can no longer be recognized, and are assumed to go on.
	shown := seconds(outside, v.span) / span
	if shown > h.background || !v.cutShort() && v.longestRequest() < h.backgroundCall/2 {
		h.background = approach(h.background, shown)
	}
	if total := seconds(calls.durations(), v.span) / span; total < h.background {
		h.background = approach(h.background, total)
	}
	if len(outside) > 0 {
		h.backgroundCall = quantile(outside, 0.5)
	}
	if !v.well(slo) {
		return
	}
	h.harmlessErrors = approach(h.harmlessErrors, float64(calls.errors())/span)
	if n := v.served.finished.Count(); n >= minRequests && slo.Known() {
		wait := seconds(inside, v.span) / float64(n)
		h.wait = model.Some(approach(h.wait.Or(wait), wait))
		if timed := calls.durations().Count(); timed > 0 {
			share := float64(inside.Count()) / float64(timed)
			h.inside = model.Some(approach(h.inside.Or(share), share))
		}
	}
}

// detached reports whether healthy requests have been seen not to wait for these calls. All of them then count as background work.
func (h *history) detached() bool { return h.inside.Or(1) < leastShare }

func approach(usual, latest float64) float64 { return usual + learningRate*(latest-usual) }
