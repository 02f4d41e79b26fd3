package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// A service is taken to be full once its tail passes fullAt of the SLO. It is then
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
	// openAfter is how long a limit outlasts the last request that it held back.
	openAfter = 30 * time.Second
	// baseHalfLife makes a window that holds requests back, and yet misses, try fewer again.
	baseHalfLife = 3 * time.Second
)

// window finds how many requests a service can have in hand and stay inside its SLO.
// In a full service latency is proportional to that number (Little's law), so one
// slow spell says what the number should have been.
//
// A service can also be slow with room to spare, and holding requests back would then turn
// a miss into an outage. Load slows every request, so the typical latency tells the two apart.
type window struct {
	// limit is unknown, and nothing waits, until the service has been full.
	limit model.Optional[float64]
	// base is the typical latency with no crowding, in nanoseconds.
	base float64
	// usual is the mean number in hand in the last spell.
	usual float64
	// first is the first of the spells in a row that have cut the limit.
	first spell

	began, lastHeld time.Duration
	samples         []sample
	// streak counts the latest samples in a row that point to a flood.
	streak int
}

// sample is the nanoseconds that a request took, and how many shared the service with it, itself included.
type sample struct{ took, inHand float64 }

// spell sums up some samples. Typical is the geometric mean of the quicker two thirds, which a slow tail does not move.
type spell struct{ inHand, typical, tail float64 }

func (w *window) full(inHand int) bool {
	limit, limited := w.limit.Get()
	return limited && float64(inHand) >= math.Round(limit)
}

func (w *window) age(now time.Duration) {
	if now-w.lastHeld > openAfter {
		w.limit, w.first = model.Optional[float64]{}, spell{}
	}
}

// watch takes the number in hand at an arrival, and their mean age. A service that works on
// all of a flood at once answers none of it for a long time, so answers alone would tell too late.
func (w *window) watch(now time.Duration, inHand int, age time.Duration, slo model.SLO) {
	piledUp := float64(inHand) > pileUp*max(w.usual, 2)
	if w.base > 0 && !w.limit.Known() && piledUp && float64(age) > max(crowding*w.base, heldTo/2*float64(slo.Target)) {
		w.limit, w.lastHeld = model.Some(float64(inHand)), now
	}
}

// observe takes a request that has ended, and how many are in hand now.
func (w *window) observe(now time.Duration, latest sample, inHand int, slo model.SLO) {
	// In a flood answers lag far behind, so what counts is how long a request let in now would take.
	if w.streak++; latest.took <= crowding*w.base || latest.took*max(float64(inHand)/latest.inHand, 1) <= fullAt*float64(slo.Target) {
		w.streak = 0
	}
	w.samples = append(w.samples, latest)
	n, lasted, alarmed := len(w.samples), now-w.began, w.base > 0 && w.streak >= leastSamples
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
	target := fullAt * objective
	if held || alarmed {
		target = heldTo * objective
	}

	// Room is the factor by which the number in hand could change. Near 1 it is mostly chance, so only its root is acted on.
	switch room := max(target/s.tail, crowding*w.base/s.typical); {
	case !limited && s.inHand < alone: // they came one at a time, so it is not load that slowed them
		w.first = spell{}
	case room >= 1 && alarmed:
		w.limit, w.lastHeld = model.Some(min(s.inHand*room, w.limit.Or(math.Inf(1)))), now-1
	case room >= 1:
		if w.first = (spell{}); held {
			w.limit = model.Some(min(limit, s.inHand+1)*min(math.Sqrt(room), 2) + 0.1)
		} else if limited {
			w.limit = model.Some(max(limit, s.inHand*room))
		}
	case limited && w.first.inHand > 0 && s.inHand <= max(0.6*w.first.inHand, 1) && s.typical > 0.85*w.first.typical && s.typical < 1.5*w.first.typical:
		// Fewer made it no faster, so this is its pace for now.
		if w.limit = model.Some(crowding * max(w.first.inHand, limit)); s.typical > 2*crowding*w.base {
			w.limit = model.Optional[float64]{} // at so different a pace, what it can have in hand is unknown
		}
		w.base, w.first = s.typical, spell{}
	default:
		if w.first.inHand == 0 || s.typical >= 1.5*w.first.typical {
			w.first = s
		}
		should := s.inHand * max(min(math.Sqrt(room), 1.5*room), 0.25)
		w.limit, w.lastHeld = model.Some(max(min(should, w.limit.Or(should)), 1)), now-1
	}
}
