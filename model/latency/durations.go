package latency

import (
	"time"

	"github.com/DataDog/sketches-go/ddsketch"
)

// Durations is a distribution of bounded size. Its zero value is empty.
type Durations struct {
	sketch *ddsketch.DDSketch
	count  int
	sum    float64
}

// Add takes in one duration.
func (s *Durations) Add(d time.Duration) {
	if s.sketch == nil {
		s.sketch = newSketch()
	}
	must(s.sketch.Add(float64(clamp(d))))
	s.count, s.sum = s.count+1, s.sum+clamp(d).Seconds()
}

// Count is how many durations there are.
func (s *Durations) Count() int { return s.count }

// Seconds is their sum.
func (s *Durations) Seconds() float64 { return s.sum }

// At returns a quantile to within 1%, or zero if there are no durations.
func (s *Durations) At(quantile float64) time.Duration {
	if s.count == 0 {
		return 0
	}
	return nearestRank(s.sketch, quantile)
}
