package latency

import (
	"math"
	"time"

	"github.com/DataDog/sketches-go/ddsketch"

	"trimtab/model"
)

// maxSketches bounds what spans with made-up names can add to a report.
const maxSketches = 2000

// Share returns the share of traces that keeps a cluster's spans within a budget,
// both in spans a second. It is a power of a half, so it seldom changes.
func Share(rate, budget float64) model.Optional[float64] {
	if rate <= budget {
		return model.Optional[float64]{}
	}
	return model.Some(math.Exp2(math.Floor(math.Log2(budget / rate))))
}

// Thin keeps a share of the traces. The choice is by trace id alone, so every host
// keeps the same ones. The other spans still count for latency, through sketches.
func Thin(spans []model.Span, share float64) (kept []model.Span, sketches []model.Sketch) {
	batch := batch{spans: spans}
	var likes []model.Span
	durations := map[model.Span]*ddsketch.DDSketch{}
	for _, span := range spans {
		d, timed := span.Duration.Get()
		switch {
		case draw(span.Trace) < share:
			span.Sampling = model.Some(span.Sampling.Or(1) * share)
			kept = append(kept, span)
		case timed && batch.enters(span):
			like := likeness(span)
			if durations[like] == nil {
				if len(likes) == maxSketches {
					continue
				}
				durations[like], likes = newSketch(), append(likes, like)
			}
			must(durations[like].Add(float64(clamp(d))))
		}
	}
	for _, like := range likes {
		sketch := model.Sketch{Like: like}
		durations[like].Encode(&sketch.Durations, true)
		sketches = append(sketches, sketch)
	}
	return kept, sketches
}

// draw spreads ids over [0, 1). It mixes them, since a tracer's own sampling may
// go by the id too, and skips the high half, which some hops drop.
func draw(id model.TraceID) float64 {
	const odd = 0x9e3779b97f4a7c15
	x := id.Low * odd
	return float64((x^x>>32)*odd>>11) / (1 << 53)
}

// likeness keeps a span's names only where it takes whole traces to tell if it begins a visit.
func likeness(s model.Span) model.Span {
	if s.Kind != model.KindUnspecified || s.Parent == 0 {
		return model.Span{Service: s.Service, Kind: model.KindServer}
	}
	return model.Span{Service: s.Service, Parent: 1, Name: s.Name, Method: s.Method, Path: s.Path}
}

// Merge takes in the sketches that Thin made, which arrived at now.
func (t *Tracker) Merge(now time.Time, sketches []model.Sketch) {
	batch := batch{inner: t.inner}
	for _, s := range sketches {
		services := t.index.fits(s.Like.Service)
		t.sum.Clear()
		if len(services) != 1 || !batch.enters(s.Like) || t.sum.DecodeAndMergeWith(s.Durations) != nil {
			continue
		}
		if pane := t.pane(now, services[0], int64(t.sum.GetCount())); pane != nil {
			_ = pane.MergeWith(t.sum) // one of another accuracy is left out
		}
	}
}
