package agent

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
	o := newOutbox()
	o.post(&model.Report{})
	down := uplinkFunc(func(model.Report) (model.Policy, error) { return model.Policy{}, errors.New("down") })
	for i := range maxWaitingActions + 5 {
		o.addAction(model.Action{Decision: model.Decision{To: model.Limits{ClassID: uint32(i)}}})
		if i%1000 == 0 {
			_, _ = o.exchange(t.Context(), down)
		}
	}
	if o.err() == nil {
		t.Error("the failure is not kept for the report")
	}
	_, err := o.exchange(t.Context(), uplinkFunc(func(r model.Report) (model.Policy, error) {
		for i, action := range r.Actions {
			if action.To.ClassID != uint32(i+5) {
				t.Fatalf("action %d is number %d", i, action.To.ClassID)
			}
		}
		if len(r.Actions) != maxWaitingActions || o.droppedActions.Load() != 5 {
			t.Errorf("%d actions arrive, %d counted as dropped", len(r.Actions), o.droppedActions.Load())
		}
		return model.Policy{}, nil
	}))
	if err != nil || o.err() != nil || len(o.actions) > 0 {
		t.Errorf("after delivery: %v, %v, %d waiting", err, o.err(), len(o.actions))
	}
}

func TestASpanFloodIsBoundedReportedAndKeepsNobodyOut(t *testing.T) {
	const flood, service, batch, batches = 1, 2, 1000, 200
	o := newOutbox()
	o.post(&model.Report{})
	for range batches {
		welcome := o.hasRoom(flood)
		dropped := o.droppedSpans.Load()
		o.addSpans(slices.Repeat([]model.Span{{Sender: flood}}, batch))
		if welcome && o.droppedSpans.Load() > dropped {
			t.Fatal("a batch that was welcome is dropped")
		}
	}
	if o.hasRoom(flood) || !o.hasRoom(service) || o.spanLoss() == nil || len(o.wake) == 0 || o.spanBytes.Total() > maxWaitingSpanBytes {
		t.Errorf("%v wait, with %d wake-ups and the loss %v", o.spanBytes.Total(), len(o.wake), o.spanLoss())
	}
	o.addSpans([]model.Span{{Sender: service}})
	_, err := o.exchange(t.Context(), uplinkFunc(func(r model.Report) (model.Policy, error) {
		if !slices.Contains(r.Spans, model.Span{Sender: service}) || int64(len(r.Spans))+o.droppedSpans.Load() != batch*batches+1 {
			t.Errorf("%d spans arrive, and %d are counted as dropped", len(r.Spans), o.droppedSpans.Load())
		}
		return model.Policy{}, nil
	}))
	if err != nil || !o.hasRoom(flood) {
		t.Errorf("after delivery there is no room: %v", err)
	}
}
