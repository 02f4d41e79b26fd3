package trend

import (
	"io"
	"slices"
	"time"
)

// mostPoints is about as many as a chart can show. A longer range gets a longer step.
const mostPoints = 720

// Range is a time that a user asks about.
type Range struct{ From, To time.Time }

// Query gathers the answer for one range. It starts with what the Recorder holds, and the caller has it Read each of its
// Segments. It shares nothing with the Recorder, so the reading needs no lock.
type Query struct {
	Segments []Segment

	span Span
	tier Tier
	step int64
	// charts tells whose points are wanted, and tallies whose attainment.
	charts, tallies func(name string) bool

	points     series
	attainment map[string]tally
}

// Chart starts a query for one service's points and attainment.
func (r *Recorder) Chart(now time.Time, within Range, segments []Segment, service string) *Query {
	only := func(name string) bool { return name == service }
	return r.query(now, within, segments, only, only)
}

// Attainments starts a query for the attainment of every SLO.
func (r *Recorder) Attainments(now time.Time, within Range, segments []Segment) *Query {
	return r.query(now, within, segments, func(string) bool { return false }, func(string) bool { return true })
}

func (r *Recorder) query(now time.Time, within Range, segments []Segment, charts, tallies func(string) bool) *Query {
	// Points after now are from a clock that has since been set back.
	span := Span{max(within.From.Unix(), now.Add(-Longest).Unix()), min(within.To.Unix(), now.Unix()) + 1}
	q := &Query{span: span, tier: r.finestFor(now, span, segments), charts: charts, tallies: tallies, attainment: map[string]tally{}}
	steps := (span.To - 1 - span.From) / q.tier.step()
	q.step = q.tier.step() * max((steps+mostPoints-1)/mostPoints, 1)
	// The first step is whole, so that it does not change from one query to the next.
	q.span.From -= q.span.From % q.tier.step()

	for _, s := range segments {
		if s.Tier == q.tier && s.Span.overlaps(q.span) {
			q.Segments = append(q.Segments, s)
		}
	}
	for _, h := range r.heads[:q.tier+1] {
		for name, s := range h.series {
			q.take(name, s)
		}
	}
	return q
}

// finestFor returns the finest tier that reaches back to the start of a span. A tier falls short of
// its usual reach after a restart, or when the disk's bound has cost it segments.
func (r *Recorder) finestFor(now time.Time, span Span, segments []Segment) Tier {
	held := slices.Clone(segments)
	for t, h := range r.heads {
		if len(h.series) > 0 {
			held = append(held, Segment{Tier: Tier(t), Span: h.span})
		}
	}
	for t := range Coarsest {
		lacks := span
		for _, s := range held {
			if s.Tier <= t {
				lacks.To = min(lacks.To, s.Span.From)
			}
		}
		fillsIn := func(s Segment) bool {
			return s.Tier > t && lacks.From < lacks.To && s.Span.To > lacks.From && s.Span.From+s.Tier.step() <= lacks.To
		}
		if now.Unix()-span.From <= tiers[t].reach && !slices.ContainsFunc(held, fillsIn) {
			return t
		}
	}
	return Coarsest
}

// Read takes in one of the query's Segments. It takes all that it can read, even if it returns an error.
func (q *Query) Read(s Segment, data io.ReaderAt) error {
	return decode(data, s.Size, func(b block) bool {
		switch {
		case q.charts(b.name):
			return true
		case !q.tallies(b.name) || b.tally == tally{}:
			return false
		case q.span.contains(s.Span):
			q.count(b.name, b.tally) // the index says all that is wanted
			return false
		default:
			return true
		}
	}, q.take)
}

func (q *Query) take(name string, s series) {
	if !q.tallies(name) {
		return
	}
	for i := range s {
		if s[i].start < q.span.From || s[i].start >= q.span.To {
			continue
		}
		q.count(name, s[i].tally)
		if q.charts(name) {
			q.points = q.points.merge(&s[i], q.step)
		}
	}
}

func (q *Query) count(name string, t tally) {
	if t != (tally{}) {
		q.attainment[name] = q.attainment[name].plus(t)
	}
}

// Points returns a Chart's points, the oldest first, and the time between them.
func (q *Query) Points() (points []Point, step time.Duration) {
	points = make([]Point, len(q.points))
	for i := range points {
		points[i] = q.points[i].point()
	}
	return points, time.Duration(q.step) * time.Second
}

// Attainment returns that of each service that was asked about, and had an SLO in the range.
func (q *Query) Attainment() map[string]Attainment {
	all := make(map[string]Attainment, len(q.attainment))
	for name, t := range q.attainment {
		all[name] = t.attainment()
	}
	return all
}
