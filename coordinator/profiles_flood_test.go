package coordinator

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
)

func TestAServiceIsLearnedBesideAFloodOfMadeUpNames(t *testing.T) {
	// The flood comes from an address of its own, or through the same collector as the services.
	for _, sender := range []model.Sender{7, 0} {
		synctest.Test(t, func(t *testing.T) {
			r, made := newTraffic(open(t, t.TempDir())), uint64(0)
			flood := func() {
				report := shop()
				for range 6000 {
					made++
					name := fmt.Sprintf("%c%c%c", 'g'+made%20, 'g'+made/20%20, 'g'+made/400%20)
					report.Spans = append(report.Spans, model.Span{
						Trace: model.TraceID{High: 1, Low: made}, ID: 1, Service: name[:2], Name: name, Sender: sender,
						Kind: model.KindServer, Start: time.Now(), Duration: model.Some(ms),
					})
				}
				r.exchange(report)
			}
			for range 4 {
				flood()
			}
			r.batch = 4 // so that the flood comes between a trace's spans
			for range 4 {
				r.run(1)
				flood()
			}
			r.settle()
			requests := r.profile().Requests
			i := slices.IndexFunc(requests, func(r profile.Request) bool { return r.Name() == "web /cart" })
			if i < 0 {
				t.Fatalf("from sender %d: web is not among %d request types", sender, len(requests))
			}
			if got := requests[i]; got.Count < 35 || got.Partial > 0 || !slices.Equal(got.Services(), []string{"db", "web"}) {
				t.Errorf("from sender %d: got %d traces, %d partial, through %v", sender, got.Count, got.Partial, got.Services())
			}
		})
	}
}
