package schedule

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// serviceShare is the part of the SLO that may pass inside the service. The rest is for the queue.
	serviceShare = 0.7
	// A spell of samples is judged at spellSamples, or at once when spellSlow of them were slow.
	spellSamples, spellSlow = 32, 3
	maxSpellSamples         = 1024
	// openAfter is how long a limit outlasts the last request that it held back.
	openAfter = 30 * time.Second
	// floorHalfLife makes the window find out again whether latency follows load.
	floorHalfLife = 30 * time.Second
)

// window finds how many requests a service can have in hand and stay inside its SLO.
// In a full service latency is proportional to that number (Little's law), so one
// slow spell says what the number should have been.
type window struct {
	// limit is unknown, and nothing waits, until the service has been slow.
	limit model.Optional[float64]
	// floor is latency that fewer requests did not lower. Holding more back would only turn a miss into an outage.
	floor   float64
	floorAt time.Duration
	// first is the first of the slow spells in a row.
	first spell

	began, lastHeld time.Duration
	samples         []time.Duration
	inHand, slow    int
}

type spell struct{ inHand, latency float64 }

func (w *window) full(inHand int) bool {
	limit, limited := w.limit.Get()
	return limited && float64(inHand) >= math.Round(limit)
}

// target is the most latency that counts as fast, in nanoseconds.
func (w *window) target(slo model.SLO) float64 {
	return max(serviceShare*float64(slo.Target), 1.5*w.floor)
}

// age lets what was learned under other conditions run out.
func (w *window) age(now time.Duration) {
	if now-w.lastHeld > openAfter {
		w.limit, w.first = model.Optional[float64]{}, spell{}
	}
}

// observe takes a request that was let in with inHand others, itself included.
func (w *window) observe(now, admitted time.Duration, inHand int, slo model.SLO) {
	// One that was let in under an earlier, higher limit says nothing of the present one.
	if w.limit.Known() && admitted < w.began && float64(inHand) > 1.5*w.limit.Or(0)+1 {
		return
	}
	took := now - admitted
	w.samples, w.inHand = append(w.samples, took), w.inHand+inHand
	if float64(took) > w.target(slo) {
		w.slow++
	}
	n, lasted := len(w.samples), now-w.began
	alarming := w.slow >= spellSlow && float64(w.slow) > 2*(1-slo.Quantile)*float64(n)
	// A low limit lets few samples through, and must not be slow to rise for that.
	starved := w.lastHeld >= w.began && lasted >= 4*slo.Target && n >= spellSlow
	if alarming || starved || n >= spellSamples && lasted >= slo.Target || n >= maxSpellSamples {
		slices.Sort(w.samples)
		w.judge(now, spell{float64(w.inHand) / float64(n), float64(w.samples[int(slo.Quantile*float64(n-1))])}, slo)
		w.began, w.samples, w.inHand, w.slow = now, w.samples[:0], 0, 0
	}
}

func (w *window) judge(now time.Duration, s spell, slo model.SLO) {
	w.floor, w.floorAt = min(w.floor*math.Exp2(-float64(now-w.floorAt)/float64(floorHalfLife)), s.latency), now
	room := w.target(slo) / max(s.latency, 1)
	limit, limited := w.limit.Get()
	switch {
	case room >= 1:
		// The added part evens out the shares of gateways that do not know of each other.
		if w.first = (spell{}); limited && w.lastHeld >= w.began {
			w.limit = model.Some(limit*min(math.Sqrt(room), 2) + 0.05)
		} else if limited {
			w.limit = model.Some(max(limit, s.inHand*room))
		}
	case w.first.inHand > 0 && (s.inHand <= w.first.inHand/2 || s.inHand < 1.5) && s.latency > 0.85*w.first.latency && 2*w.slow > len(w.samples):
		w.floor, w.limit, w.first = s.latency, model.Some(max(w.first.inHand, limit)+1), spell{}
	default:
		if w.first.inHand == 0 {
			w.first = s
		}
		if room > 0.5 && limited {
			room = math.Sqrt(room) // a near miss may be chance
		}
		w.limit, w.lastHeld = model.Some(max(min(s.inHand, w.limit.Or(s.inHand))*max(room, 0.25), 1)), now-1
		if limited && s.inHand < limit/2 {
			w.limit = model.Some(max(limit/2, 1))
		}
	}
}
