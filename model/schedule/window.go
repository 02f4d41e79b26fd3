package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// A tail past fullAt of the SLO calls for fewer requests in hand. A full service is
	// held to heldTo of it, which leaves the rest for the queue.
	fullAt, heldTo = 0.7, 0.45
	// crowding is how many times its base a service's typical latency must be, to blame load for its tail.
	crowding = 2
	// pileUp is how many times the usual number in hand is a sign of a flood.
	pileUp = 4
	// alone is the mean number in hand under which requests have not met.
	alone = 1.5
	// A spell of samples is judged at spellSamples, and from leastSamples if it is urgent.
	leastSamples, spellSamples, maxSpellSamples = 6, 32, 1024
	// openAfter is how long a limit lasts once the service keeps up with its requests.
	openAfter = 3 * time.Second
	// calmSLOs is the same for a probe, in SLOs.
	calmSLOs = 2
	// baseHalfLife makes a window that holds requests back, and yet misses, try fewer again.
	baseHalfLife = 3 * time.Second
)

// window finds how many requests a service can have in hand and stay inside its SLO.
// In a full service latency is proportional to that number (Little's law), so one
// slow spell says what the number should have been.
//
// A service can also be slow with room to spare, and holding requests back would then turn
// a miss into an outage. So a limit begins only when the SLO is being missed, or when a surge
// of requests has slowed them all, and it begins as a probe. See overload.go.
type window struct {
	// limit is unknown, and nothing waits, until the service has been full.
	limit model.Optional[float64]
	// base is the typical latency with no crowding, in nanoseconds.
	base float64
	// recent is the typical latency of the last spell with no limit, crowded or not.
	recent float64
	// usual is the mean number in hand in the last spell.
	usual float64
	// first is the first of the spells in a row that have cut the limit.
	first spell

	began, lastHeld time.Duration
	samples         []sample
	// streak counts the latest samples in a row that point to a flood.
	streak int

	arrivals arrivalRate
	budget   errorBudget
	// missing is set while the service's own answers break its SLO.
	missing bool
	// probe is set until the limit has been shown to help.
	probe *probe
	// mean is a moving average of the samples.
	mean sample
	// quickAmong is how many were in hand ahead of the latest request to be answered at the recent pace.
	quickAmong float64
	// lastBehind is the latest time at which the service had more requests than it could answer inside the SLO.
	lastBehind time.Duration
}

// sample is the nanoseconds that a request took, how many shared the service with it, and how
// many were in hand as it was let in. Both counts include the request itself.
type sample struct {
	took, inHand, ahead float64
	admitted            time.Duration
}

// spell sums up some samples. Typical is the geometric mean of the quicker two thirds, which a slow tail does not move.
type spell struct{ inHand, typical, tail float64 }

func (w *window) full(inHand int) bool {
	limit, limited := w.limit.Get()
	return limited && float64(inHand) >= math.Round(limit)
}

// lift ends the limit.
func (w *window) lift() {
	if w.probe != nil && w.probe.n > 0 {
		w.recent = w.probe.typical()
	}
	w.limit, w.first, w.probe = model.Optional[float64]{}, spell{}, nil
}

// hold sets the limit. A new one starts as a probe.
func (w *window) hold(now time.Duration, limit float64) {
	if !w.limit.Known() {
		w.probe, w.lastBehind = &probe{began: now}, now
	}
	w.limit, w.lastHeld = model.Some(limit), now-1
}

// arrive takes a new request and the mean age of those in hand. It lifts a limit that the service no longer needs.
func (w *window) arrive(now, age time.Duration, slo model.SLO) {
	if w.arrivals.add(now, slo); age > slo.Target {
		w.lastBehind = now
	}
	calm := max(openAfter, calmSLOs*slo.Target)
	if w.probe != nil {
		calm = calmSLOs * slo.Target
	}
	if w.limit.Known() && now-w.lastBehind > calm {
		w.lift()
	}
}

// flooded reports whether requests surge, and none of the crowd has lately been answered quickly.
func (w *window) flooded(inHand int) bool {
	return w.arrivals.surging() && w.quickAmong < float64(inHand)/2
}

// conclude ends a probe that has run out of time. It takes weaker evidence than before.
func (w *window) conclude() {
	if w.missing || w.probe.crowded() > decisive*2/3 {
		w.probe = nil
	} else {
		w.lift()
	}
}

// watch takes the number in hand at an arrival, and their mean age. A service that works on
// all of a flood at once answers none of it for a long time, so answers alone would tell too late.
func (w *window) watch(now time.Duration, inHand int, age time.Duration, slo model.SLO) {
	piledUp := float64(inHand) > pileUp*max(w.usual, 2)
	if w.base == 0 || w.limit.Known() || !piledUp || float64(age) <= max(crowding*w.base, heldTo/2*float64(slo.Target)) {
		return
	}
	if age > slo.Target && float64(inHand) > w.budget.left() {
		w.budget.exhaust(now)
		w.missing = true
	}
	if w.missing || w.flooded(inHand) && float64(age) > crowding*w.recent {
		w.hold(now, float64(inHand))
		w.lastHeld = now
	}
}

// observe takes a request that has ended, and how many are now in hand and waiting.
func (w *window) observe(now time.Duration, latest sample, inHand, waiting int, slo model.SLO) {
	w.weigh(now, latest, inHand, waiting, slo)
	slow := crowding * w.base
	if !w.limit.Known() && !w.missing {
		slow = crowding * max(w.base, w.recent)
	}
	// In a flood answers lag far behind, so what counts is how long a request let in now would take.
	if w.streak++; latest.took <= slow || latest.took*max(float64(inHand)/latest.inHand, 1) <= fullAt*float64(slo.Target) {
		w.streak = 0
	}
	w.samples = append(w.samples, latest)
	n, lasted := len(w.samples), now-w.began
	alarmed := w.base > 0 && w.streak >= leastSamples && (w.limit.Known() || w.missing || w.flooded(inHand))
	// A low limit lets few samples through, and must not be slow to rise for that.
	starved := w.lastHeld >= w.began && lasted >= 2*slo.Target
	switch {
	case alarmed:
		w.judge(now, sum(w.samples[n-leastSamples:], slo.Quantile), float64(slo.Target), true)
	case n >= leastSamples && (w.base == 0 || starved), n >= spellSamples && lasted >= slo.Target, n >= maxSpellSamples:
		w.judge(now, sum(w.samples, slo.Quantile), float64(slo.Target), false)
	default:
		return
	}
	w.began, w.samples, w.streak = now, w.samples[:0], 0
}

// weigh adds a sample to the evidence of overload, and ends a probe that has its answer.
func (w *window) weigh(now time.Duration, latest sample, inHand, waiting int, slo model.SLO) {
	w.missing = w.budget.spend(now, latest.took > float64(slo.Target), w.arrivals.usual(), slo)
	w.mean.took += (latest.took - w.mean.took) / 16
	w.mean.inHand += (latest.inHand - w.mean.inHand) / 16
	// By Little's law, this is how long a full service would take if all that wait were let in.
	behind := float64(inHand+waiting)*w.mean.took/w.mean.inHand > float64(slo.Target)
	if behind || w.missing {
		w.lastBehind = now
	}
	quick := latest.took <= crowding*w.recent
	if quick {
		w.quickAmong = latest.ahead
	}
	if w.probe == nil {
		return
	}
	switch w.probe.add(now, latest, slo); {
	case behind && w.probe.crowded() > decisive:
		w.probe = nil
	case w.probe.limited >= leastSamples && w.probe.crowded() < -decisive:
		w.base = max(w.base, w.probe.typical()/crowding)
		w.lift()
	case !w.missing && quick && latest.ahead > 2*pileUp && latest.ahead >= w.probe.most:
		w.lift() // the crowd did not slow this one
	}
}

func sum(samples []sample, quantile float64) (s spell) {
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.took, b.took) })
	quicker := len(samples) * 2 / 3
	for i, one := range samples {
		if s.inHand += one.inHand / float64(len(samples)); i < quicker {
			s.typical += math.Log(one.took) / float64(quicker)
		}
	}
	s.typical, s.tail = math.Exp(s.typical), samples[int(math.Ceil(quantile*float64(len(samples)-1)))].took
	return s
}

// noFasterThan reports whether a spell had far fewer in hand than an earlier one, at about the same latency.
func (s spell) noFasterThan(first spell) bool {
	return first.inHand > 0 && s.inHand <= max(0.6*first.inHand, 1) && s.typical > 0.85*first.typical && s.typical < 1.5*first.typical
}

func (w *window) judge(now time.Duration, s spell, objective float64, alarmed bool) {
	limit, limited := w.limit.Get()
	held := limited && w.lastHeld >= w.began
	w.usual = s.inHand
	switch {
	case w.base == 0 && s.tail > fullAt*objective:
		w.base = min(s.typical, objective/16) // it may have been full from the start, which fewer will show
	case w.base == 0 || s.typical < w.base/crowding:
		w.base = s.typical
	case s.typical < w.base || s.inHand < alone:
		w.base += (s.typical - w.base) / 4
	case held && s.tail > heldTo*objective:
		w.base *= math.Exp2(-float64(now-w.began) / float64(baseHalfLife))
	}
	if !limited && !alarmed {
		if w.recent = s.typical; !w.missing {
			return
		}
	}
	target := fullAt * objective
	if held || alarmed {
		target = heldTo * objective
	}

	// While a flood drains, answers are slow because of the crowd that they came in with.
	draining := w.probe != nil && w.missing && w.arrivals.surging()

	// Room is the factor by which the number in hand could change. Near 1 it is mostly chance, so only its root is acted on.
	switch room := max(target/s.tail, crowding*w.base/s.typical); {
	case !limited && s.inHand < alone: // they came one at a time, so it is not load that slowed them
		w.first = spell{}
	case held && s.inHand < alone && s.typical > 2*crowding*w.recent:
		w.lift() // it has slowed down for some other reason
		w.base, w.recent = s.typical, s.typical
	case room >= 1 && alarmed:
		w.hold(now, min(s.inHand*room, w.limit.Or(math.Inf(1))))
	case room >= 1 && held && w.probe != nil && w.probe.crowded() <= decisive:
		w.limit = model.Some(max(0.7*limit, 1)) // a steady limit would give the probe nothing to compare
	case room >= 1:
		if w.first = (spell{}); held {
			w.limit = model.Some(min(limit, s.inHand+1)*min(math.Sqrt(room), 2) + 0.1)
		} else if limited {
			w.limit = model.Some(max(limit, s.inHand*room))
		}
	case limited && s.noFasterThan(w.first) && !draining:
		// Fewer made it no faster, so this is its pace for now.
		if w.limit = model.Some(crowding * max(w.first.inHand, limit)); s.typical > 2*crowding*w.base {
			w.lift() // at so different a pace, what it can have in hand is unknown
		}
		w.base, w.first = s.typical, spell{}
	default:
		if w.first.inHand == 0 || s.typical >= 1.5*w.first.typical {
			w.first = s
		}
		should := s.inHand * max(min(math.Sqrt(room), 1.5*room), 0.25)
		w.hold(now, max(min(should, w.limit.Or(should)), 1))
	}
}
