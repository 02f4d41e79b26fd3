package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"trimtab/tracing/internal/queue"
)

// ErrQueueFull is why a backend does not take a batch.
var ErrQueueFull = errors.New("the queue for the backend is full")

// result is what became of a batch, or of one attempt to send it.
type result int

const (
	resultSent result = iota
	resultRetried
	// resultFailed is a batch that the backend will never take.
	resultFailed
	// resultRefused is a batch whose sender was told to send it again.
	resultRefused
	// resultDropped is a datagram that found the queue full, or a batch that was left at a stop.
	resultDropped
)

var resultNames = [...]string{"sent", "retried", "failed", "refused", "dropped"}

// backend is the Destination of a protocol that is forwarded: a queue, and the means to send what is in it.
type backend struct {
	protocol string
	queue    *queue.Queue
	// whenFull is the result for a batch that finds no room in the queue.
	whenFull result
	log      *slog.Logger
	send     func(context.Context, queue.Batch) error
	results  [len(resultNames)]atomic.Int64
	logs     [len(resultNames)]rate.Sometimes
	// notBefore is the time that the backend's last Retry-After named.
	notBefore   atomic.Pointer[time.Time]
	lastFailure atomic.Pointer[failure]
}

type failure struct {
	err error
	at  time.Time
}

// transientError is a failure after which a batch is sent again.
type transientError struct {
	error
	// after is the pause that the backend asked for, if any.
	after time.Duration
	// attempts bounds the attempts where the batch itself may be at fault. Zero is no bound.
	attempts int
}

func (b *backend) Offer(batch queue.Batch) bool {
	queued := b.queue.Offer(batch)
	if !queued {
		b.note(b.whenFull, ErrQueueFull)
	}
	return queued
}

// deliver sends a batch until the backend has taken or rejected it, or ctx ends. Once draining has ended, it retries
// every 250 ms with no backoff, to get as much out as it can before the stop.
func (b *backend) deliver(ctx, draining context.Context, batch queue.Batch) {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, min(2*pause, longestPause) {
		if until := b.notBefore.Load(); until != nil {
			sleep(ctx, time.Until(*until))
		}
		if ctx.Err() != nil {
			b.results[resultDropped].Add(1)
			return
		}
		err := b.send(ctx, batch)
		if err == nil {
			b.results[resultSent].Add(1)
			return
		}
		transient, again := errors.AsType[transientError](err)
		if !again || transient.attempts > 0 && attempt >= transient.attempts {
			b.note(resultFailed, err)
			return
		}
		b.note(resultRetried, err)
		if transient.after > 0 {
			b.notBefore.Store(new(time.Now().Add(min(transient.after, longestRetryAfter))))
		}
		sleep(ctx, firstPause)
		sleep(draining, pause-firstPause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// note counts a failure. It logs each kind of result at most once in 10 s.
func (b *backend) note(what result, err error) {
	total, message := b.results[what].Add(1), "spans are not forwarded yet, and will be sent again"
	if what != resultRetried {
		message = "spans were not forwarded"
		b.lastFailure.Store(&failure{fmt.Errorf("%s batches for the backend were %s, %d so far: %w", b.protocol, resultNames[what], total, err), time.Now()})
	}
	b.logs[what].Do(func() {
		b.log.Warn(message, "protocol", b.protocol, "result", resultNames[what], "error", err, "total", total)
	})
}
