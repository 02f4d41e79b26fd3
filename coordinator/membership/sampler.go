package membership

import (
	"time"

	"trimtab/coordinator/state"
	"trimtab/model/slo"
)

const resampleEvery = 5 * time.Second

// Sampler sets the share of traces that agents send whole, so that the spans that cross
// the network stay near a rate. If agents take in 40,000 spans a second and the rate is
// 10,000, each is asked for about a quarter of its traces.
type Sampler struct {
	State *state.State
	// Rate is in spans a second, from all agents together.
	Rate int

	// accepted holds each node's count of accepted spans at the last resampling.
	accepted  map[string]int64
	resampled time.Time
}

// Step sets the share every 5 s. It goes by the spans that agents accept, before they leave any out.
func (s *Sampler) Step() {
	since := time.Since(s.resampled)
	if since < resampleEvery {
		return
	}
	var spans int64
	accepted := map[string]int64{}
	for _, n := range s.State.LiveNodes() {
		accepted[n.Node] = n.SpanCounts.Accepted
		if before, known := s.accepted[n.Node]; known {
			spans += max(n.SpanCounts.Accepted-before, 0)
		}
	}
	s.accepted, s.resampled = accepted, time.Now()
	s.State.SetSampling(slo.SamplingShare(float64(spans)/since.Seconds(), float64(s.Rate)))
}
