package calls

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// blamedFrom is the share of a service's slow or failed requests that a callee must account for to be blamed.
	blamedFrom = 0.5
	// blockedFrom is the share of the time that a worker must wait on calls for the queue behind it to make most of the latency.
	blockedFrom = 0.6
	// grownBy is how many times its usual length a wait must be to count as having grown.
	grownBy = 1.5
)

// Fault is what is wrong with a callee, as its caller sees it.
type Fault string

// The faults.
const (
	Slow     Fault = "slow"
	Frozen   Fault = "frozen"
	Refusing Fault = "refusing"
	Failing  Fault = "failing"
)

// Describe returns the fault as a clause that follows "which".
func (f Fault) Describe() string {
	switch f {
	case Frozen:
		return "does not answer"
	case Refusing:
		return "refuses connections"
	case Failing:
		return "answers with errors"
	}
	return "is slow"
}

// Bottleneck is a callee that accounts for a service's slow or failed requests.
type Bottleneck struct {
	// Callee is a service, or an address and port if External is set.
	Callee   string
	External bool
	Fault    Fault
	// Share is how much of the trouble it accounts for, up to 1.
	Share float64
	// Wait is how long one call to it takes for the requests above the SLO's quantile, if they made the longest calls.
	// Own is how long even a quick request spends on no call at all. It is zero if it cannot be told from a queue behind the calls.
	Wait, Own time.Duration
	// Direct is set if single calls are long enough to account for it. Otherwise it rests on sums and counts,
	// which calls in parallel can inflate, and a plain shortage of the service's own is the better cause.
	Direct bool
	// Evidence is a clause, such as "its slow calls to db take 310 ms".
	Evidence string
}

// edge is the calls to one callee in a view.
type edge struct {
	*view
	to      callee
	calls   tally
	history history
	// inside holds the calls that may have been made for a request, and hidden is the seconds of background work among them.
	inside model.Histogram
	hidden float64
}

// edges returns a service's latest calls, by callee. It leaves out the pooled callees, and calls to the service's own replicas.
func (t *Tracker) edges(now time.Time, service string) (all []edge) {
	c := t.callers[service]
	if c == nil {
		return nil
	}
	v := t.latest(now, c)
	if len(v.served.durations()) == 0 {
		return nil
	}
	for _, to := range v.callees() {
		if to == (callee{}) || to.service == service {
			continue
		}
		all = append(all, c.edge(&v, to))
	}
	return all
}

func (c *caller) edge(v *view, to callee) edge {
	e := edge{view: v, to: to, calls: v.calls[to]}
	if h := c.histories[to]; h != nil {
		e.history = *h
	}
	inside, outside := v.partition(e.calls)
	e.inside, e.hidden = inside, max(e.history.background*v.span.Seconds()-seconds(outside, v.span), 0)
	if e.history.detached() {
		e.hidden = seconds(inside, v.span)
	}
	return e
}

// waited is the seconds that requests can have spent on some of the calls.
func (e *edge) waited(calls model.Histogram) float64 {
	all := seconds(e.inside, e.span)
	if all <= e.hidden {
		return 0
	}
	return seconds(calls, min(e.longestRequest(), e.span)) * (1 - e.hidden/all)
}

// share is the part of all requests' latency that went on the callee. Calls in parallel can take it above 1.
func (e *edge) share() float64 {
	return e.waited(e.inside) / max(seconds(e.served.durations(), e.span), time.Nanosecond.Seconds())
}

// WaitShare returns the part of a service's latency that goes on calls: of all its requests, or of its
// slow ones if that is more. It is unknown unless both requests and calls were timed.
func (t *Tracker) WaitShare(now time.Time, service string, slo model.SLO) model.Optional[float64] {
	var overall, ofSlow float64
	timed := false
	for _, e := range t.edges(now, service) {
		overall, ofSlow = overall+e.share(), max(ofSlow, e.longCalls(slo).Share)
		timed = timed || len(e.calls.durations()) > 0
	}
	if !timed {
		return model.Optional[float64]{}
	}
	return model.Some(min(max(overall, ofSlow), 1))
}

// Bottleneck returns the callee that accounts for most of a service's latest trouble, and whether that is half of it or more.
// It does not judge whether there is trouble. The SLO at stake may be that of a service further up the chain.
// With an SLO that has no target, only failed and unanswered requests count.
func (t *Tracker) Bottleneck(now time.Time, service string, slo model.SLO) (Bottleneck, bool) {
	var worst, minor Bottleneck
	edges := t.edges(now, service)
	for _, e := range edges {
		switch h := e.bottleneck(slo); {
		case h.Share < blamedFrom:
			if h.Wait > minor.Wait {
				minor = h
			}
		case worst.Share == 0, h.Direct && !worst.Direct, h.Direct == worst.Direct && h.Share > worst.Share:
			worst = h
		}
	}
	if worst.Share == 0 {
		worst = t.stalledCallee(now, service)
	}
	blamed := worst.Share > 0
	if !blamed {
		worst = minor
	}
	if worst.Direct {
		worst.Own = ownTime(edges)
	}
	return worst, blamed
}

// ownTime returns the time that the quickest quarter of a service's requests spend on no call. They have hardly queued.
func ownTime(edges []edge) time.Duration {
	const quick = 0.25
	served := edges[0].served.durations()
	ofQuick, share := quantile(served, quick), 1.0
	for _, e := range edges {
		ofQuick, share = ofQuick-quantile(e.inside, quick), share-e.share()
	}
	// A request may make several calls to one callee, which only the sums show.
	mean := share * seconds(served, edges[0].span) / float64(served.Count())
	return max(min(ofQuick, time.Duration(mean*float64(time.Second))), 0)
}

// stalledCallee finds a frozen callee whose calls cannot be seen to be unanswered, as under TLS. The callee's own packets still show
// its unread requests. It is blamed if the service usually waits on it, and has requests waiting too.
func (t *Tracker) stalledCallee(now time.Time, service string) Bottleneck {
	c := t.callers[service]
	if c == nil {
		return Bottleneck{}
	}
	if v := t.latest(now, c); !v.cutShort() {
		return Bottleneck{}
	}
	for _, to := range slices.SortedFunc(maps.Keys(c.histories), compareCallees) {
		h, other := c.histories[to], t.callers[to.service]
		if other == nil || other == c || h.detached() || h.peakShare < leastShare/10 {
			continue
		}
		if v := t.view(now, other, recent); v.served.succeeded() == 0 && len(v.served.unanswered) > 0 {
			return Bottleneck{Callee: to.service, Fault: Frozen, Share: blamedFrom,
				Evidence: fmt.Sprintf("%v has left a request unanswered for %s", to, model.Milliseconds(quantile(v.served.unanswered, 1)))}
		}
	}
	return Bottleneck{}
}

// bottleneck tries each way in which a callee can hold up its caller. If none accounts for enough to blame it, the result is
// that of its long calls, which may be the zero value.
func (e *edge) bottleneck(slo model.SLO) Bottleneck {
	long := e.longCalls(slo)
	if long.Share < blamedFrom {
		for _, test := range []func(model.SLO) Bottleneck{e.failedCalls, e.manyCalls, e.blockedWorkers} {
			if h := test(slo); h.Share >= blamedFrom {
				return e.complete(h, slo)
			}
		}
	}
	if long.Share == 0 {
		return Bottleneck{}
	}
	return e.complete(long, slo)
}

// complete adds to the result of a test what is the same for every test.
func (e *edge) complete(h Bottleneck, slo model.SLO) Bottleneck {
	tail := max(int(math.Ceil((1-slo.Quantile)*float64(e.served.durations().Count()))), 1)
	h.Wait = time.Duration(e.waited(longest(e.inside, tail)) / float64(tail) * float64(time.Second))
	h.Callee, h.External, h.Share = e.to.String(), e.to.service == "", min(h.Share, 1)
	if h.Fault == Slow && e.calls.succeeded() == 0 && len(e.calls.durations()) > 0 {
		h.Fault, h.Evidence = Frozen, fmt.Sprintf("its calls to %v have had no answer after %s", e.to, model.Milliseconds(quantile(e.inside, 1)))
	}
	return h
}

// slowRequests returns the requests over the target, and at least those from the SLO's quantile up. With no SLO, it returns the ones
// that timed out or still wait.
func (e *edge) slowRequests(slo model.SLO) model.Histogram {
	if slo.Target == 0 {
		_, timedOut := cut(e.served.failed, timeoutFrom)
		return merge(timedOut, e.served.unanswered)
	}
	all := e.served.durations()
	_, slow := cut(all, min(slo.Target, quantile(all, slo.Quantile)-1))
	return slow
}

// longCalls tests whether single calls explain the slow requests, by pairing each slow request with one of the longest calls.
func (e *edge) longCalls(slo model.SLO) Bottleneck {
	slow := e.slowRequests(slo)
	if len(slow) == 0 {
		return Bottleneck{}
	}
	calls := longest(e.inside, slow.Count())
	return Bottleneck{
		Fault: Slow, Share: e.waited(calls) / seconds(slow, e.span), Direct: true,
		Evidence: fmt.Sprintf("its slowest calls to %v take %s", e.to, model.Milliseconds(quantile(calls, 0.5))),
	}
}

// failedCalls tests whether failed calls explain the failed requests. A refused connection that is retried makes a request slow
// instead.
func (e *edge) failedCalls(slo model.SLO) Bottleneck {
	failures := float64(e.calls.errors()) - e.history.harmlessErrors*e.span.Seconds()
	failed, refusing := float64(e.served.failed.Count()), e.calls.refused > e.calls.failed.Count()
	h := Bottleneck{Fault: Failing, Evidence: fmt.Sprintf("%d of its %d calls to %v failed", e.calls.errors(), e.calls.begun(), e.to)}
	if refusing {
		h.Fault, h.Evidence = Refusing, fmt.Sprintf("%d of its connections to %v were refused", e.calls.refused, e.to)
	}
	_, late := cut(e.served.durations(), slo.Target)
	if slo.Target == 0 {
		late = nil
	}
	// Account for the failed requests or the slow ones, whichever there are more of.
	switch slow := float64(late.Count()); {
	case failures < minRequests:
	case failed > 0 && failed >= slow:
		h.Share = failures / failed
	case refusing && slow > 0 && failures >= 0.9*slow:
		h.Share = failures / slow
	}
	return h
}

// grown reports whether requests wait longer on the callee than they did while the SLO held, if it ever has.
func (e *edge) grown() bool {
	return e.waited(e.inside)/float64(e.served.durations().Count()) >= grownBy*e.history.wait.Or(0)
}

// manyCalls tests whether the slow requests make several calls each, none of them long.
func (e *edge) manyCalls(slo model.SLO) Bottleneck {
	slow, all := e.slowRequests(slo), e.served.durations()
	if len(slow) == 0 || !e.grown() {
		return Bottleneck{}
	}
	waited, slowTime, slowShare := e.waited(e.inside), seconds(slow, e.span), float64(slow.Count())/float64(all.Count())
	// The slow requests wait at least their share of the total, and at least what is left if the fast ones did nothing but wait.
	least := waited * slowShare
	if inParallel := e.share() > rounding; !inParallel {
		least = max(least, waited-(seconds(all, e.span)-slowTime))
	} else if slowShare < blamedFrom && !e.history.wait.Known() {
		return Bottleneck{}
	}
	return Bottleneck{Fault: Slow, Share: least / slowTime, Evidence: fmt.Sprintf("it makes %.1f calls to %v for each request, of %s each",
		float64(e.inside.Count())/float64(all.Count()), e.to, model.Milliseconds(quantile(e.inside, 0.5)))}
}

// blockedWorkers tests whether a service's few workers are all waiting on calls, so that most of its latency is the queue behind
// them.
func (e *edge) blockedWorkers(slo model.SLO) Bottleneck {
	blocked, served := seconds(e.inside, e.span)-e.hidden, float64(e.served.succeeded())
	if slo.Target == 0 && served > 0 || float64(e.inside.Count()) < blamedFrom*served {
		return Bottleneck{}
	}
	// Any busy service has a call under way all the time. So the wait must be well above its usual length, or one call must break the SLO.
	significant := quantile(e.inside, 0.5) >= slo.Target
	if usual, known := e.history.wait.Get(); known {
		significant = blocked/max(served, 1) >= max(grownBy*usual, slo.Target.Seconds()/10)
	}
	busy := blocked / e.span.Seconds() / float64(max(e.replicas, 1))
	if !significant || busy < blockedFrom || blocked < e.hidden {
		return Bottleneck{}
	}
	return Bottleneck{Fault: Slow, Share: busy,
		Evidence: fmt.Sprintf("its calls to %v take %s, and requests queue behind them", e.to, model.Milliseconds(quantile(e.inside, 0.5)))}
}
