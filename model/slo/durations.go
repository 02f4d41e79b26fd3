package slo

import (
	"iter"
	"time"

	"github.com/DataDog/sketches-go/ddsketch"

	"trimtab/model"
)

// Durations is a distribution of durations, kept in a DDSketch of bounded size. Its zero value is empty.
type Durations struct {
	sketch *ddsketch.DDSketch
	count  int
	sum    float64
}

// Add takes in one duration.
func (s *Durations) Add(d time.Duration) { s.add(clamp(d), 1) }

func (s *Durations) add(d time.Duration, count int) {
	if s.sketch == nil {
		s.sketch = newSketch()
	}
	must(s.sketch.AddWithCount(float64(d), float64(count)))
	s.count, s.sum = s.count+count, s.sum+float64(count)*d.Seconds()
}

func (s *Durations) addBins(bins []model.Bin) {
	for _, bin := range bins {
		if bin.Count > 0 {
			s.add(clamp(bin.Duration), bin.Count)
		}
	}
}

func (s *Durations) merge(other *Durations) {
	if other.count == 0 {
		return
	}
	if s.sketch == nil {
		s.sketch = newSketch()
	}
	must(s.sketch.MergeWith(other.sketch))
	s.count, s.sum = s.count+other.count, s.sum+other.sum
}

// addOver takes in the durations of a sketch that are longer than least.
func (s *Durations) addOver(least time.Duration, sketch *ddsketch.DDSketch) {
	for d, count := range over(least, sketch) {
		s.add(clamp(d), count)
	}
}

// over yields the bins of a sketch, which may be nil, that lie above least.
func over(least time.Duration, sketch *ddsketch.DDSketch) iter.Seq2[time.Duration, int] {
	return func(yield func(time.Duration, int) bool) {
		if sketch != nil {
			sketch.ForEach(func(value, count float64) (stop bool) {
				return time.Duration(value) > least && count >= 1 && !yield(time.Duration(value), int(count))
			})
		}
	}
}

// clear keeps the memory for reuse.
func (s *Durations) clear() {
	if s.sketch != nil {
		s.sketch.Clear()
	}
	s.count, s.sum = 0, 0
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
