package profile

import "math"

const (
	// reserveQuantile stands for the SLO's percentile, which a profile does not know.
	reserveQuantile   = 0.99
	minReserveSamples = 30
)

// Reserve is how long a stage of a request in this band is booked for.
func (b Band) Reserve(own Distribution) Millis {
	switch b {
	case BandHigh:
		return own.P99
	case BandMid:
		return own.P50
	}
	return own.Mean
}

// reserve looks the further back, the more volatile the request is.
func (r *Request) reserve() {
	for i := range r.Stages {
		s := &r.Stages[i]
		latest := max(int(math.Ceil(r.Volatility*reserveQuantile*float64(len(s.history)))), minReserveSamples)
		s.Reserve, s.history = r.Band.Reserve(summarize(s.history[max(len(s.history)-latest, 0):])), nil
	}
}
