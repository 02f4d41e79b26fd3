package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/model/latency"
)

const (
	exchangeTimeout = 5 * time.Second
	// What waits for the coordinator is bounded. The oldest actions give way, since the log has them too.
	maxWaitingActions = 10_000
	// Spans take spanOverhead each, names aside. Senders share maxWaitingSpanBytes,
	// so one alone may have some 55,000 spans waiting.
	maxWaitingSpanBytes, spanOverhead = 24 * model.MiB, 200
	// lossShownFor keeps dropped spans and readings in the status.
	lossShownFor = 5 * time.Minute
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
	sampling   model.Optional[float64]
	exclusions []string

	mu        sync.Mutex
	actions   []model.Action
	spans     map[model.Sender][]model.Span
	spanCount int
	spanBytes fair.Usage[model.Bytes]
	lastErr   error
	// lastLoss is when spans were last dropped, and lossCause why.
	lastLoss  time.Time
	lossCause string
	// readings wait oldest first.
	readings        []model.PacketReading
	lastReadingLoss time.Time

	droppedSpans, droppedActions, droppedReadings atomic.Int64
}

func newOutbox() *outbox {
	return &outbox{wake: make(chan struct{}, 1), spans: map[model.Sender][]model.Span{}}
}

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
	o.actions = actions[max(len(actions)-maxWaitingActions, 0):]
	o.droppedActions.Add(int64(offered - len(o.actions)))
}

// hasRoom reports whether a sender's next batch is welcome. It says no well before
// addSpans must drop any, since a batch is acknowledged whole.
func (o *outbox) hasRoom(sender model.Sender) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.spanBytes.Admits(sender, maxWaitingSpanBytes-o.spanBytes.Of(sender))
}

// addSpans takes one sender's spans whole or not at all, so that traces stay whole.
func (o *outbox) addSpans(spans []model.Span) {
	sender := spans[0].Sender
	var size model.Bytes
	for i := range spans {
		size += spanOverhead + spans[i].TextBytes()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.spanBytes.Admits(sender, maxWaitingSpanBytes) {
		o.dropSpans(len(spans), "one sender had too many waiting; sample fewer traces, or send smaller batches")
		return
	}
	o.spanBytes.Add(sender, size)
	o.spans[sender] = append(o.spans[sender], spans...)
	if o.spanCount += len(spans); o.spanCount >= hurryAtSpans {
		o.hurry()
	}
}

func (o *outbox) dropSpans(count int, cause string) {
	if count > 0 {
		o.droppedSpans.Add(int64(count))
		o.lastLoss, o.lossCause = time.Now(), cause
	}
}

// spanLoss tells of accepted spans that were lately dropped, if any were.
func (o *outbox) spanLoss() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.lastLoss) >= lossShownFor {
		return nil
	}
	return fmt.Errorf("%d accepted spans were not measured, the last because %s", o.droppedSpans.Load(), o.lossCause)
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

// exchange sends one report. If it fails the actions and readings wait for the next;
// the spans do not, since they would by then pass for newer than they are.
func (o *outbox) exchange(ctx context.Context, uplink Uplink) (model.Policy, error) {
	report := *o.latest.Load()
	o.mu.Lock()
	bySender, taken := o.spans, o.spanCount
	report.Actions, o.actions = o.actions, nil
	report.Packets, o.readings = o.readings, nil
	o.spans, o.spanCount, o.spanBytes = map[model.Sender][]model.Span{}, 0, fair.Usage[model.Bytes]{}
	o.mu.Unlock()

	for _, spans := range bySender {
		// Each sender is thinned apart, so that made-up names take no other's sketches.
		if share, thinned := o.sampling.Get(); thinned {
			var sketches []model.Sketch
			spans, sketches = latency.Thin(spans, share, o.exclusions)
			report.Sketches = append(report.Sketches, sketches...)
		}
		report.Spans = append(report.Spans, spans...)
	}

	policy, err := uplink.Exchange(ctx, report)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lastErr = err; err != nil {
		o.keepActions(slices.Concat(report.Actions, o.actions))
		o.keepReadings(slices.Concat(report.Packets, o.readings))
		o.dropSpans(taken, "the coordinator could not be reached")
	} else {
		o.sampling, o.exclusions = policy.Sampling, policy.Exclusions
	}
	return policy, err
}

// err returns what went wrong with the latest exchange, if anything.
func (o *outbox) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastErr
}
