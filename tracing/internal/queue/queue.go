// Package queue is a bounded FIFO queue of span batches, whose bytes are shared fairly among senders. A sender that
// floods it gets at most half of its capacity, so the other senders still find room.
package queue

import (
	"bytes"
	"iter"
	"sync"

	"trimtab/model"
	"trimtab/model/fair"
)

// Limiter shares a capacity among senders, as fair.Usage.Admits does. It is safe for concurrent use.
type Limiter struct {
	Capacity int64
	mu       sync.Mutex
	held     fair.Usage[int64]
}

// Acquire adds an amount to what a sender holds, unless the sender has its share already. It never waits.
func (l *Limiter) Acquire(sender model.Sender, amount int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	admitted := l.held.Admits(sender, l.Capacity)
	if admitted {
		l.held.Add(sender, amount)
	}
	return admitted
}

// Release gives back what Acquire granted.
func (l *Limiter) Release(sender model.Sender, amount int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held.Add(sender, -amount)
}

// batchOverhead is the memory that a Batch takes beside its body. It also bounds how many tiny batches can wait.
const batchOverhead = 512

// Batch is one request's or datagram's spans as they were sent: not decoded, and perhaps compressed.
type Batch struct {
	Body []byte
	// MediaType, Encoding and Via are the HTTP headers Content-Type, Content-Encoding and Via.
	MediaType, Encoding, Via string
	// From is the source's address and port, and Sender identifies that address.
	From   string
	Sender model.Sender
}

func (b Batch) size() int64 { return int64(batchOverhead + len(b.Body) + len(b.Via)) }

// Queue holds batches in order of arrival. It is safe for concurrent use.
type Queue struct {
	bytes Limiter

	mu      sync.Mutex
	changed sync.Cond
	batches []Batch
	closed  bool
}

// New returns an empty queue that holds about capacity bytes at most.
func New(capacity model.Bytes) *Queue {
	q := &Queue{bytes: Limiter{Capacity: int64(capacity)}}
	q.changed.L = &q.mu
	return q
}

// Offer queues a copy of a batch, and reports whether its sender had room. It never waits.
func (q *Queue) Offer(b Batch) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || !q.bytes.Acquire(b.Sender, b.size()) {
		return false
	}
	b.Body = bytes.Clone(b.Body)
	q.batches = append(q.batches, b)
	q.changed.Signal()
	return true
}

// All yields batches until the queue is closed and empty. Several goroutines may range over it, and each batch goes to
// one of them. A batch counts against the bound until the loop's body is done with it.
func (q *Queue) All() iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for b, found := q.next(); found; b, found = q.next() {
			more := yield(b)
			q.bytes.Release(b.Sender, b.size())
			if !more {
				return
			}
		}
	}
}

func (q *Queue) next() (b Batch, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.batches) == 0 {
		if q.closed {
			return Batch{}, false
		}
		q.changed.Wait()
	}
	b, q.batches[0] = q.batches[0], Batch{}
	q.batches = q.batches[1:]
	return b, true
}

// Close refuses further batches. All still yields those that are queued.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
