package outbox

import (
	"context"
	"errors"
	"slices"
	"testing"

	"trimtab/model"
)

type uplinkFunc func(model.Report) (model.Policy, error)

func (f uplinkFunc) Exchange(_ context.Context, r model.Report) (model.Policy, error) { return f(r) }

func TestActionsWaitOutAnAbsentCoordinator(t *testing.T) {
	o := New()
	o.Post(&model.Report{})
	down := uplinkFunc(func(model.Report) (model.Policy, error) { return model.Policy{}, errors.New("down") })
	for i := range maxWaitingActions + 5 {
		o.AddAction(model.Action{Decision: model.Decision{To: model.Limits{ClassID: uint32(i)}}})
		if i%1000 == 0 {
			_, _ = o.Exchange(t.Context(), down)
		}
	}
	if o.Err() == nil {
		t.Error("the failure is not kept for the report")
	}
	_, err := o.Exchange(t.Context(), uplinkFunc(func(r model.Report) (model.Policy, error) {
		for i, action := range r.Actions {
			if action.To.ClassID != uint32(i+5) {
				t.Fatalf("action %d is number %d", i, action.To.ClassID)
			}
		}
		if len(r.Actions) != maxWaitingActions || o.DroppedActions.Load() != 5 {
			t.Errorf("%d actions arrive, %d counted as dropped", len(r.Actions), o.DroppedActions.Load())
		}
		return model.Policy{}, nil
	}))
	if err != nil || o.Err() != nil || len(o.actions) > 0 {
		t.Errorf("after delivery: %v, %v, %d waiting", err, o.Err(), len(o.actions))
	}
}

func TestASpanFloodIsBoundedReportedAndKeepsNobodyOut(t *testing.T) {
	const flood, service, batch, batches = 1, 2, 1000, 200
	o := New()
	o.Post(&model.Report{})
	for range batches {
		welcome := o.HasRoom(flood)
		dropped := o.DroppedSpans.Load()
		o.AddSpans(slices.Repeat([]model.Span{{Sender: flood}}, batch))
		if welcome && o.DroppedSpans.Load() > dropped {
			t.Fatal("a batch that was welcome is dropped")
		}
	}
	if o.HasRoom(flood) || !o.HasRoom(service) || o.SpanLoss() == nil || len(o.wake) == 0 || o.spanBytes.Total() > maxWaitingSpanBytes {
		t.Errorf("%v wait, with %d wake-ups and the loss %v", o.spanBytes.Total(), len(o.wake), o.SpanLoss())
	}
	o.AddSpans([]model.Span{{Sender: service}})
	_, err := o.Exchange(t.Context(), uplinkFunc(func(r model.Report) (model.Policy, error) {
		if !slices.Contains(r.Spans, model.Span{Sender: service}) || int64(len(r.Spans))+o.DroppedSpans.Load() != batch*batches+1 {
			t.Errorf("%d spans arrive, and %d are counted as dropped", len(r.Spans), o.DroppedSpans.Load())
		}
		return model.Policy{}, nil
	}))
	if err != nil || !o.HasRoom(flood) {
		t.Errorf("after delivery there is no room: %v", err)
	}
}
