// Package outbox is the agent's bounded send queue. It holds the latest report, with the actions, spans and packet
// readings that the coordinator has not received, and exchanges them for a policy. Whatever does not fit is dropped and
// counted, so an absent coordinator never blocks the agent.
package outbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/model/slo"
)

const (
	// ExchangeTimeout bounds one exchange of a report for a policy.
	ExchangeTimeout = 5 * time.Second
	// Past maxWaitingActions the oldest actions are dropped. The agent's log still has them.
	maxWaitingActions = 10_000
	// A span counts as spanOverhead bytes plus its names. Senders share maxWaitingSpanBytes, and one sender alone may
	// have some 55,000 spans waiting.
	maxWaitingSpanBytes, spanOverhead = 24 * model.MiB, 200
	// lossShownFor is how long the status shows that spans or readings were dropped.
	lossShownFor = 5 * time.Minute
	// With flushAtSpans waiting, a report is sent at once and not at the next second.
	flushAtSpans = 5_000
	// A reading is dropped once it is maxReadingAge older than the newest.
	maxReadingAge = 30 * time.Second
	// maxWaitingBins bounds the waiting readings at some 8 MiB, which is 12 MiB of JSON and far less once gossip
	// has compressed it. A reading, a port and a peer each count as entryBins.
	maxWaitingBins, entryBins = 500_000, 10
)

// Uplink is a connection to the coordinator.
type Uplink interface {
	Exchange(context.Context, model.Report) (model.Policy, error)
}

// Outbox holds what the coordinator has not yet received. It is safe for concurrent use, but for one exchange at a time.
type Outbox struct {
	latest atomic.Pointer[model.Report]
	wake   chan struct{}
	tried  atomic.Bool
	// sampling and exclusions come from the last policy. Only Exchange uses them, so they need no lock.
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
	// readings holds the oldest first.
	readings        []model.PacketReading
	lastReadingLoss time.Time

	// These count what never reached the coordinator.
	DroppedSpans, DroppedActions, DroppedReadings atomic.Int64
}

// New returns an empty Outbox.
func New() *Outbox {
	return &Outbox{wake: make(chan struct{}, 1), spans: map[model.Sender][]model.Span{}}
}

// Post replaces the report to send, and wakes Run. The caller must not change r afterwards.
func (o *Outbox) Post(r *model.Report) {
	o.latest.Store(r)
	o.Flush()
}

// Latest returns the last report that was posted, or nil.
func (o *Outbox) Latest() *model.Report { return o.latest.Load() }

// Tried reports whether the first exchange has ended, in success or not.
func (o *Outbox) Tried() bool { return o.tried.Load() }

// Flush makes Run send the latest report now.
func (o *Outbox) Flush() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// AddAction queues an action for the coordinator's history.
func (o *Outbox) AddAction(a model.Action) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepActions(append(o.actions, a))
}

func (o *Outbox) keepActions(actions []model.Action) {
	offered := len(actions)
	o.actions = actions[max(len(actions)-maxWaitingActions, 0):]
	o.DroppedActions.Add(int64(offered - len(o.actions)))
}

// HasRoom reports whether a sender's next batch should be accepted. It says no well before AddSpans would drop spans,
// since an accepted batch is acknowledged whole.
func (o *Outbox) HasRoom(sender model.Sender) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.spanBytes.Admits(sender, maxWaitingSpanBytes-o.spanBytes.Of(sender))
}

// AddSpans queues a batch from one sender. It keeps all of the batch or none, so that traces stay whole.
func (o *Outbox) AddSpans(spans []model.Span) {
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
	if o.spanCount += len(spans); o.spanCount >= flushAtSpans {
		o.Flush()
	}
}

func (o *Outbox) dropSpans(count int, cause string) {
	if count > 0 {
		o.DroppedSpans.Add(int64(count))
		o.lastLoss, o.lossCause = time.Now(), cause
	}
}

// SpanLoss returns an error if accepted spans were dropped in the last 5 minutes.
func (o *Outbox) SpanLoss() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.lastLoss) >= lossShownFor {
		return nil
	}
	return fmt.Errorf("%d accepted spans were not measured, the last because %s", o.DroppedSpans.Load(), o.lossCause)
}

// Run exchanges each posted report for a policy, which it passes to onPolicy, until ctx ends.
func (o *Outbox) Run(ctx context.Context, uplink Uplink, onPolicy func(model.Policy)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		if o.latest.Load() == nil {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, ExchangeTimeout)
		if policy, err := o.Exchange(attempt, uplink); err == nil {
			onPolicy(policy)
		}
		cancel()
		o.tried.Store(true)
	}
}

// Exchange sends the latest report. If that fails, the actions and readings wait for the next report. The spans are
// dropped, since the coordinator would later take them for newer than they are.
func (o *Outbox) Exchange(ctx context.Context, uplink Uplink) (model.Policy, error) {
	report := *o.latest.Load()
	o.mu.Lock()
	bySender, taken := o.spans, o.spanCount
	report.Actions, o.actions = o.actions, nil
	report.Packets, o.readings = o.readings, nil
	o.spans, o.spanCount, o.spanBytes = map[model.Sender][]model.Span{}, 0, fair.Usage[model.Bytes]{}
	o.mu.Unlock()

	for _, spans := range bySender {
		// Each sender is sampled separately, so that one which makes up names cannot crowd out the others' sketches.
		if share, thinned := o.sampling.Get(); thinned {
			var sketches []model.Sketch
			spans, sketches = slo.Sample(spans, share, o.exclusions)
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

// Err returns the error of the latest exchange, or nil.
func (o *Outbox) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastErr
}

// AddReadings queues packet readings, which must be newer than those that wait.
func (o *Outbox) AddReadings(readings []model.PacketReading) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepReadings(append(o.readings, readings...))
}

// keepReadings keeps the newest readings that fit maxReadingAge and maxWaitingBins.
func (o *Outbox) keepReadings(readings []model.PacketReading) {
	first, bins := len(readings), 0
	for ; first > 0; first-- {
		r := &readings[first-1]
		if bins += binsOf(r); bins > maxWaitingBins || readings[len(readings)-1].Time.Sub(r.Time) > maxReadingAge {
			o.DroppedReadings.Add(int64(first))
			o.lastReadingLoss = time.Now()
			break
		}
	}
	o.readings = slices.Delete(readings, 0, first)
}

func binsOf(r *model.PacketReading) int {
	bins := entryBins
	add := func(t *model.Timings) { bins += entryBins + len(t.Succeeded) + len(t.Failed) + len(t.Unanswered) }
	for i := range r.Ports {
		add(&r.Ports[i].Timings)
	}
	for i := range r.Calls {
		add(&r.Calls[i].Timings)
	}
	return bins
}

// ReadingLoss returns an error if packet readings were dropped in the last 5 minutes.
func (o *Outbox) ReadingLoss() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.lastReadingLoss) >= lossShownFor {
		return nil
	}
	return fmt.Errorf("%d readings of packets, each a second of one container's requests, were dropped while they waited for the coordinator", o.DroppedReadings.Load())
}
