package slo

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestThinningKeepsTracesWholeAndLatencyExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share := SamplingShare(rapid.Float64Range(101, 1600).Draw(t, "rate"), 100).Or(1)
		// Ids that count up, or that a tracer has sampled by, must be thinned like any others.
		first, stride := rapid.Uint64().Draw(t, "first"), rapid.SampledFrom([]uint64{1, 16, 1 << 32}).Draw(t, "stride")
		const traces = 2000
		var front, back []model.Span
		for i := range uint64(traces) {
			root := model.Span{Trace: model.TraceID{High: i, Low: first + i*stride}, ID: 1, Service: "front", Duration: model.Some(time.Duration(i+1) * time.Millisecond)}
			front = append(front, root, model.Span{Trace: root.Trace, ID: 2, Parent: 1, Service: "front", Name: "inner", Duration: model.Some(time.Hour)})
			back = append(back, model.Span{Trace: model.TraceID{Low: root.Trace.Low}, ID: 3, Parent: 2, Service: "back", Name: "get", Duration: root.Duration})
		}
		now, whole, thinned := time.Unix(1e9, 0), NewTracker(2), NewTracker(2)
		kept := map[uint64]int{}
		for _, tracker := range []*Tracker{whole, thinned} {
			tracker.SetServices([]Service{{Name: "front", ShortName: "front"}, {Name: "back", ShortName: "back"}})
		}
		for _, spans := range [][]model.Span{front, back} {
			whole.Credit(now, spans)
			some, sketches := Sample(spans, share, nil)
			thinned.Credit(now, some)
			thinned.Merge(now, append(sketches, model.Sketch{Like: spans[0], Durations: []byte("damaged")}))
			for _, s := range some {
				if kept[s.Trace.Low]++; s.Sampling != model.Some(share) {
					t.Fatalf("a kept span says %v", s.Sampling)
				}
			}
		}
		for id, spans := range kept {
			if spans != 3 {
				t.Fatalf("trace %x has %d spans", id, spans)
			}
		}
		if want := share * traces; math.Abs(float64(len(kept))-want) > 7*math.Sqrt(want) {
			t.Fatalf("kept %d traces, want about %v", len(kept), want)
		}
		for _, service := range []string{"front", "back"} {
			if got, want := thinned.Measure(now, service, model.SLO{Quantile: 0.99}), whole.Measure(now, service, model.SLO{Quantile: 0.99}); got != want || got.Spans != traces {
				t.Fatalf("%s: got %+v, want %+v", service, got, want)
			}
		}
	})
}

func TestShare(t *testing.T) {
	for rate, want := range map[float64]float64{0: 1, 100: 1, 101: 0.5, 200: 0.5, 900: 0.0625} {
		if got := SamplingShare(rate, 100).Or(1); got != want {
			t.Errorf("%v spans a second: got %v, want %v", rate, got, want)
		}
	}
}
