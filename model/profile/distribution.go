package profile

import (
	"math"
	"slices"
	"time"
)

// Millis is a time in milliseconds.
type Millis float64

func millis(d time.Duration) Millis { return Millis(d) / Millis(time.Millisecond) }

// Duration converts m to a time.Duration.
func (m Millis) Duration() time.Duration {
	return time.Duration(math.Round(float64(m) * float64(time.Millisecond)))
}

// Distribution summarizes times. With no Samples, they are unknown.
type Distribution struct {
	Samples int    `json:"samples"`
	Mean    Millis `json:"mean_ms"`
	Min     Millis `json:"min_ms"`
	P10     Millis `json:"p10_ms"`
	P50     Millis `json:"p50_ms"`
	P90     Millis `json:"p90_ms"`
	P99     Millis `json:"p99_ms"`
	Max     Millis `json:"max_ms"`
}

// summarize returns the distribution of times, which it sorts in place.
func summarize(times []Millis) Distribution {
	if len(times) == 0 {
		return Distribution{}
	}
	slices.Sort(times)
	at := func(q float64) Millis {
		i, part := math.Modf(q * float64(len(times)-1))
		low, high := times[int(i)], times[min(int(i)+1, len(times)-1)]
		return toMicros(low + (high-low)*Millis(part))
	}
	var sum Millis
	for _, t := range times {
		sum += t
	}
	return Distribution{len(times), toMicros(sum / Millis(len(times))), at(0), at(0.1), at(0.5), at(0.9), at(0.99), at(1)}
}

// toMicros rounds to whole microseconds, the precision that every span format has.
func toMicros(m Millis) Millis { return Millis(math.Round(float64(m)*1000) / 1000) }

// moments are a running mean and variance. The fields' names are part of the stored history.
type moments struct {
	Count          int
	Mean, Variance float64
}

// add takes in a value, unless it is NaN. The moments are exact for the first memory values. After that they are
// exponentially weighted, so old values fade.
func (m *moments) add(x float64, memory int) {
	if math.IsNaN(x) {
		return
	}
	m.Count = min(m.Count+1, memory)
	weight, off := 1/float64(m.Count), x-m.Mean
	m.Mean += weight * off
	m.Variance = (1 - weight) * (m.Variance + weight*off*off)
}

// At interpolates the quantile q. Given a uniform random q, it draws a sample.
func (d Distribution) At(q float64) Millis {
	knots := [...]float64{0, 0.1, 0.5, 0.9, 0.99, 1}
	values := [...]Millis{d.Min, d.P10, d.P50, d.P90, d.P99, d.Max}
	for i := 1; i < len(knots); i++ {
		if q < knots[i] {
			return values[i-1] + (values[i]-values[i-1])*Millis(max(0, q-knots[i-1])/(knots[i]-knots[i-1]))
		}
	}
	return d.Max
}
