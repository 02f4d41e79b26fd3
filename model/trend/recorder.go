package trend

import (
	"cmp"
	"io"
	"math"
	"slices"
	"time"
)

// Recorder holds the samples that are not yet in a segment of every tier. It is not safe for concurrent use.
type Recorder struct {
	most  int
	heads [Coarsest + 1]head
	// sequence is the number of the latest segment.
	sequence uint64
	// dropped counts the times that a full head dropped a service.
	dropped int64
}

// head is the segment that a tier is filling. Its span means nothing while it has no series.
type head struct {
	span   Span
	series map[string]series
}

// NewRecorder returns a Recorder for at most this many services and their Sum, which carries on after the stored segments.
// The caller should then Replay those that Unrolled returns.
func NewRecorder(most int, stored []Segment) *Recorder {
	r := &Recorder{most: most + 1}
	for _, s := range stored {
		r.sequence = max(r.sequence, s.Sequence)
	}
	return r
}

// Add takes one sample of each service, and returns the segments that have become complete, with their Data.
// A jump of the clock, in either direction, completes them early.
func (r *Recorder) Add(now time.Time, samples map[string]Sample) (complete []Segment) {
	unix := now.Unix()
	for t := range Coarsest + 1 {
		if h := &r.heads[t]; len(h.series) > 0 && h.span.From/t.window() != unix/t.window() {
			complete = append(complete, r.cut(t))
		}
	}
	for name, sample := range samples {
		r.merge(0, name, series{summarize(unix, &sample)})
	}
	r.trim(0)
	return complete
}

// Flush completes the finest stored tier early, as before a stop. Replay can rebuild the coarser heads from it.
func (r *Recorder) Flush() (complete []Segment) {
	for t := range Tier(2) {
		if len(r.heads[t].series) > 0 {
			complete = append(complete, r.cut(t))
		}
	}
	return complete
}

// Dropped counts the times that a service lost samples because there were too many services.
func (r *Recorder) Dropped() int64 { return r.dropped }

// cut turns a tier's head into a segment, and rolls it up into the next tier.
func (r *Recorder) cut(t Tier) Segment {
	h := r.heads[t]
	r.heads[t] = head{}
	if t < Coarsest {
		for name, s := range h.series {
			r.merge(t+1, name, s)
		}
		r.trim(t + 1)
	}
	r.sequence++
	data := encode(h.series)
	return Segment{Sequence: r.sequence, Tier: t, Span: h.span, Size: int64(len(data)), Data: data}
}

func (r *Recorder) merge(t Tier, name string, more series) {
	h := &r.heads[t]
	if h.series == nil {
		h.span, h.series = Span{math.MaxInt64, math.MinInt64}, map[string]series{}
	}
	s := h.series[name]
	for i := range more {
		s = s.merge(&more[i], t.step())
	}
	h.series[name] = s
	h.span = Span{min(h.span.From, s[0].start), max(h.span.To, s[len(s)-1].start+t.step())}
}

// trim makes a full head keep the Sum, then the services with an SLO, and then the busiest.
func (r *Recorder) trim(t Tier) {
	all := r.heads[t].series
	if len(all) <= r.most {
		return
	}
	type claim struct {
		name string
		rank int
		work float64
	}
	claims := make([]claim, 0, len(all))
	for name, s := range all {
		c := claim{name: name, work: s.work()}
		if name == Sum {
			c.rank = 2
		} else if s.tally() != (tally{}) {
			c.rank = 1
		}
		claims = append(claims, c)
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(b.work, a.work), cmp.Compare(a.name, b.name))
	})
	for _, c := range claims[r.most:] {
		delete(all, c.name)
		r.dropped++
	}
}

// Unrolled returns the segments that no segment of a coarser tier sums up. The head that did was lost at the last stop.
func Unrolled(stored []Segment) (unrolled []Segment) {
	var coarsestLater Tier
	for _, s := range slices.Backward(stored) {
		if s.Tier < Coarsest && s.Tier >= coarsestLater {
			unrolled = append(unrolled, s)
		}
		coarsestLater = max(coarsestLater, s.Tier)
	}
	slices.Reverse(unrolled)
	return unrolled
}

// Replay rolls a stored segment up into the next tier again. It takes all that it can read, even if it returns an error.
func (r *Recorder) Replay(s Segment, data io.ReaderAt) error {
	defer r.trim(s.Tier + 1)
	return decode(data, s.Size, func(block) bool { return true }, func(name string, more series) { r.merge(s.Tier+1, name, more) })
}
