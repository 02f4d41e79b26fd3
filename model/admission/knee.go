package admission

import (
	"math"
	"time"

	"trimtab/model"
)

const (
	// levels bounds the knee. A replica that takes this many long requests at once has no need of a limit.
	levels = 64
	// slowFactor is how many times slower requests must be at the knee than below it.
	slowFactor = 1.5
	// A level counts from leastWeight samples, and keeps about the last mostWeight.
	leastWeight, mostWeight = 12, 128
	// The knee is found again after reviewSamples samples and reviewEvery, and older samples then keep reviewKeeps of their weight.
	reviewSamples, reviewEvery, reviewKeeps = 16, 500 * time.Millisecond, 0.97
)

// kneeFinder finds the knee of a latency curve: the lowest level of load at which requests are
// clearly slower than at the levels below. A level is a number of long requests for each replica,
// so the knee of a replica with four workers is 4, and that of a replica with one core is 1 or 2.
//
// A limit hides the levels above it. So once their samples have faded the
// knee rises by one level at each review, until requests are slow again.
type kneeFinder struct {
	// knee is unknown while load slows no request.
	knee     model.Optional[int]
	byLevel  [levels]moments
	samples  int
	reviewed time.Duration
}

// moments holds weighted samples as their count, their sum and the sum of their squares.
type moments struct{ weight, sum, squares float64 }

func (m moments) plus(o moments) moments {
	return moments{m.weight + o.weight, m.sum + o.sum, m.squares + o.squares}
}

func (m moments) times(f float64) moments { return moments{f * m.weight, f * m.sum, f * m.squares} }
func (m moments) mean() float64           { return m.sum / m.weight }

// slowerThan compares the logs of slowdowns. The difference must be large, and three standard errors too.
func (m moments) slowerThan(base moments) bool {
	if m.weight < leastWeight || base.weight < leastWeight {
		return false
	}
	variance := max(base.squares/base.weight-base.mean()*base.mean(), 0)
	return m.mean()-base.mean() > max(math.Log(slowFactor), 3*math.Sqrt(variance/m.weight+variance/base.weight))
}

// add takes a request that was admitted at a level, and took slowdown times its cost.
func (k *kneeFinder) add(now time.Duration, level int, slowdown float64) {
	m, x := &k.byLevel[min(level, levels-1)], math.Log(slowdown)
	if *m = m.plus(moments{1, x, x * x}); m.weight > mostWeight {
		*m = m.times(mostWeight / m.weight)
	}
	if k.samples++; k.samples >= reviewSamples && now-k.reviewed >= reviewEvery {
		k.samples, k.reviewed = 0, now
		k.review()
	}
}

func (k *kneeFinder) review() {
	// A knee must also be true of all the levels above it together, or one unlucky level would do.
	var from [levels + 1]moments
	for level := levels - 1; level >= 0; level-- {
		k.byLevel[level] = k.byLevel[level].times(reviewKeeps)
		from[level] = from[level+1].plus(k.byLevel[level])
	}
	var below moments
	for level, m := range k.byLevel {
		if m.slowerThan(below) && from[level].slowerThan(below) {
			k.knee = model.Some(level)
			return
		}
		below = below.plus(m)
	}
	if next := k.knee.Or(levels) + 1; next < levels {
		k.knee = model.Some(next)
	} else {
		k.knee = model.Optional[int]{}
	}
}
