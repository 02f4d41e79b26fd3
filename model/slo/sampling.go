package slo

import (
	"cmp"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// maxSketches bounds what spans with made-up names can add to a report.
const maxSketches = 2000

// SamplingShare returns the share of traces that keeps a cluster's spans within a budget, both in spans a second. It is a power of a
// half, so it seldom changes. It is unknown if all can be kept.
func SamplingShare(rate, budget float64) model.Optional[float64] {
	if rate <= budget {
		return model.Optional[float64]{}
	}
	return model.Some(math.Exp2(math.Floor(math.Log2(budget / rate))))
}

// Sample keeps a share of the traces. The choice is by trace id alone, so every host keeps the same ones. It summarizes the other
// spans in sketches, so that they still count for latency. A path that begins with one of the exclusions gets a sketch of its own.
func Sample(spans []model.Span, share float64, exclusions []string) (kept []model.Span, sketches []model.Sketch) {
	batch := batch{spans: spans}
	var groups []*group
	byLike := map[model.Span]*group{}
	for _, span := range spans {
		d, timed := span.Duration.Get()
		switch {
		case uniform(span.Trace) < share:
			span.Sampling = model.Some(span.Sampling.Or(1) * share)
			kept = append(kept, span)
		case timed && !span.Stream && batch.enters(span):
			like := sketchKey(span, exclusions)
			if byLike[like] == nil {
				byLike[like] = &group{like: like}
				groups = append(groups, byLike[like])
			}
			byLike[like].durations = append(byLike[like].durations, d)
		}
	}
	for _, g := range busiest(groups) {
		var durations Durations
		for _, d := range g.durations {
			durations.Add(d)
		}
		sketch := model.Sketch{Like: g.like}
		durations.sketch.Encode(&sketch.Durations, true)
		sketches = append(sketches, sketch)
	}
	return kept, sketches
}

// group is the spans that one sketch summarizes.
type group struct {
	like      model.Span
	durations []time.Duration
	// rank counts the busier groups of the same service.
	rank int
}

// busiest keeps maxSketches groups. Each service gets its busiest before any gets a second,
// so that one with made-up operations cannot crowd out the rest.
func busiest(groups []*group) []*group {
	if len(groups) <= maxSketches {
		return groups
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(len(b.durations), len(a.durations)) })
	ranks := map[string]int{}
	for _, g := range groups {
		g.rank = ranks[g.like.Service]
		ranks[g.like.Service]++
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(a.rank, b.rank) })
	return groups[:maxSketches]
}

// uniform hashes a trace id to [0, 1). It mixes the bits, since a tracer's own sampling may go by the id too, and skips the high
// half, which some proxies drop.
func uniform(id model.TraceID) float64 {
	const odd = 0x9e3779b97f4a7c15
	x := id.Low * odd
	return float64((x^x>>32)*odd>>11) / (1 << 53)
}

// sketchKey strips a span down to the fields that decide whether it counts for latency. It keeps the names only of a span with a
// parent and no kind, since the function given to SetInner needs them.
func sketchKey(s model.Span, exclusions []string) model.Span {
	like := model.Span{Service: s.Service, Kind: s.Kind, Failed: s.Failed, RawPath: longestPrefix(&s, exclusions)}
	if d := streamDuration(&s); d > 0 {
		like.Duration = model.Some(d)
	}
	if s.Kind == model.KindUnspecified && s.Parent != 0 {
		like.Parent, like.Name, like.Method, like.Path = 1, s.Name, s.Method, s.Path
	}
	return like
}

// Merge takes in the sketches that Sample made, which arrived at now.
func (t *Tracker) Merge(now time.Time, sketches []model.Sketch) {
	batch, decoded := batch{inner: t.inner}, newSketch()
	for _, s := range sketches {
		services := t.index.fits(s.Like.Service)
		decoded.Clear()
		if len(services) != 1 || !batch.enters(s.Like) || t.services[services[0]].ignores(&s.Like) || decoded.DecodeAndMergeWith(s.Durations) != nil {
			continue
		}
		if pane := t.pane(now, services[0], int(decoded.GetCount())); pane != nil {
			pane.like(&s.Like).addOver(0, decoded)
			pane.noteKind(s.Like.Kind, int(decoded.GetCount()))
		}
	}
}
