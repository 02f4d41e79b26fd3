package agent

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
)

const (
	exchangeTimeout = 5 * time.Second
	// What waits for the coordinator is bounded. Routine actions give way and then the
	// oldest, since the log has them too; the newest spans do, since that is quickest.
	maxWaitingActions = 10_000
	maxWaitingSpans   = 50_000
	// hurryAtSpans sends a report ahead of its second.
	hurryAtSpans = 5_000
)

// outbox holds what the coordinator has yet to hear.
type outbox struct {
	latest atomic.Pointer[model.Report]
	wake   chan struct{}
	// tried is set after the first exchange, whatever came of it.
	tried atomic.Bool
	// sampling is the last policy's. Exchanges are made one at a time.
	sampling model.Optional[float64]

	mu      sync.Mutex
	actions []model.Action
	spans   []model.Span
	lastErr error

	droppedSpans, droppedActions atomic.Int64
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1)} }

// post sends the present state. r is not changed afterwards.
func (o *outbox) post(r *model.Report) {
	o.latest.Store(r)
	o.hurry()
}

func (o *outbox) hurry() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) addAction(a model.Action) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepActions(append(o.actions, a))
}

func (o *outbox) keepActions(actions []model.Action) {
	offered := len(actions)
	if offered > maxWaitingActions {
		actions = slices.DeleteFunc(actions, model.Action.Routine)
	}
	o.actions = actions[max(len(actions)-maxWaitingActions, 0):]
	o.droppedActions.Add(int64(offered - len(o.actions)))
}

// addSpans takes a batch whole or not at all, so that traces stay whole.
func (o *outbox) addSpans(spans []model.Span) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.spans) >= maxWaitingSpans {
		o.droppedSpans.Add(int64(len(spans)))
		return
	}
	if o.spans = append(o.spans, spans...); len(o.spans) >= hurryAtSpans {
		o.hurry()
	}
}

// deliver exchanges reports for policies until ctx ends.
func (o *outbox) deliver(ctx context.Context, uplink Uplink, obey func(model.Policy)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		if o.latest.Load() == nil {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, exchangeTimeout)
		if policy, err := o.exchange(attempt, uplink); err == nil {
			obey(policy)
		}
		cancel()
		o.tried.Store(true)
	}
}

// exchange sends one report. If it fails the actions wait for the next; the
// spans do not, since they would by then pass for newer than they are.
func (o *outbox) exchange(ctx context.Context, uplink Uplink) (model.Policy, error) {
	report := *o.latest.Load()
	o.mu.Lock()
	report.Actions, report.Spans, o.actions, o.spans = o.actions, o.spans, nil, nil
	o.mu.Unlock()

	taken := len(report.Spans)
	if share, thinned := o.sampling.Get(); thinned {
		report.Spans, report.Sketches = latency.Thin(report.Spans, share)
	}

	policy, err := uplink.Exchange(ctx, report)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lastErr = err; err != nil {
		o.keepActions(slices.Concat(report.Actions, o.actions))
		o.droppedSpans.Add(int64(taken))
	} else {
		o.sampling = policy.Sampling
	}
	return policy, err
}

// err returns what went wrong with the latest exchange, if anything.
func (o *outbox) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastErr
}
