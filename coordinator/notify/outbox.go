package notify

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model/incident"
	"trimtab/model/notice"
)

const (
	// The wait after a failure doubles from firstRetry to lastRetry.
	firstRetry = 5 * time.Second
	lastRetry  = 5 * time.Minute
	// maxHung bounds the attempts that have timed out and still hold a connection.
	maxHung = 8
)

// Delivery is how one receiver has fared since the daemon started.
type Delivery struct {
	Receiver Receiver
	// Sent and Failed count attempts. Queued and Dropped count incidents.
	Sent, Failed, Queued, Dropped int
	// Failure is that of the latest attempt, and FailingSince is when the first in a row failed.
	Failure      error
	FailingSince time.Time
}

// outbox is one receiver's queue. It has a goroutine of its own, so no receiver waits for another.
type outbox struct {
	receiver Receiver
	host     string
	log      *slog.Logger
	wake     chan struct{}
	// changed is called after each attempt.
	changed func()
	// restored is set if it began with a stored queue.
	restored bool
	// unfinished counts the attempts whose service has not returned.
	unfinished atomic.Int32

	mu sync.Mutex
	// inFlight is being sent. It goes back to the head of the queue if that fails.
	inFlight, queue []incident.Incident
	delivery        Delivery
}

func (o *outbox) add(news []incident.Incident) {
	o.mu.Lock()
	o.merge(o.queue, news)
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// merge sets the queue. The caller holds the lock.
func (o *outbox) merge(older, newer []incident.Incident) {
	var dropped int
	o.queue, dropped = notice.Merge(older, newer)
	o.delivery.Dropped += dropped
}

// snapshot returns what has not been delivered, and the counts.
func (o *outbox) snapshot() ([]incident.Incident, Delivery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	waiting, _ := notice.Merge(o.inFlight, o.queue)
	d := o.delivery
	d.Receiver, d.Queued = o.receiver, len(waiting)
	return waiting, d
}

// run delivers until ctx ends. An attempt that is under way then goes on until sending ends.
func (o *outbox) run(ctx, sending context.Context) {
	for retry := firstRetry; ctx.Err() == nil; {
		wake, due := o.wake, (<-chan time.Time)(nil)
		if o.deliver(sending) {
			retry = firstRetry
		} else {
			wake, due = nil, time.After(retry)
			retry = min(2*retry, lastRetry)
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-due:
		}
	}
}

// deliver sends the whole queue as one message, and reports whether it is rid of it.
func (o *outbox) deliver(ctx context.Context) bool {
	o.mu.Lock()
	batch := o.queue
	o.inFlight, o.queue = batch, nil
	o.mu.Unlock()
	if len(batch) == 0 {
		return true
	}
	err := o.attempt(ctx, notice.Compose(time.Now(), o.host, batch))
	if wasFailing := o.settle(err); err == nil {
		o.log.Info("sent a notification", "receiver", o.receiver.String(), "incidents", len(batch))
	} else if !wasFailing {
		o.log.Warn("a notification failed, and will be tried again", "receiver", o.receiver.String(), "error", err)
	}
	o.changed()
	return err == nil
}

func (o *outbox) attempt(ctx context.Context, message notice.Message) error {
	if o.unfinished.Load() >= maxHung {
		return errors.New("it holds earlier connections open, and answers none")
	}
	o.unfinished.Add(1)
	return o.receiver.send(ctx, message, func() { o.unfinished.Add(-1) })
}

// settle records the outcome of an attempt.
func (o *outbox) settle(err error) (wasFailing bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasFailing = o.delivery.Failure != nil
	if err == nil {
		o.delivery.Sent++
	} else {
		o.delivery.Failed++
		o.merge(o.inFlight, o.queue)
		if !wasFailing {
			o.delivery.FailingSince = time.Now()
		}
	}
	o.inFlight, o.delivery.Failure = nil, err
	return wasFailing
}
