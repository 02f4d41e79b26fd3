package profile

import "math"

const (
	// reserveQuantile is used in place of the SLO's percentile, which a profile does not know.
	reserveQuantile   = 0.99
	minReserveSamples = 30
)

// Reserve is the time to set aside for a stage of a request in this band: the p99 of its own time for high volatility,
// the median for mid, and the mean for low.
func (b Band) Reserve(own Distribution) Millis {
	switch b {
	case BandHigh:
		return own.P99
	case BandMid:
		return own.P50
	}
	return own.Mean
}

// setReserves sets each stage's Reserve from its latest own times. The more volatile the request is, the more of the
// history it uses: about half at a volatility of 0.5, and always at least 30 samples.
func (r *Request) setReserves() {
	for i := range r.Stages {
		s := &r.Stages[i]
		latest := max(int(math.Ceil(r.Volatility*reserveQuantile*float64(len(s.history)))), minReserveSamples)
		s.Reserve, s.history = r.Band.Reserve(summarize(s.history[max(len(s.history)-latest, 0):])), nil
	}
}
