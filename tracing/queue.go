package tracing

import (
	"bytes"
	"iter"
	"sync"

	"trimtab/model"
	"trimtab/model/fair"
)

// quota shares a capacity among senders, as fair.Usage.Admits does. It is safe for concurrent use.
type quota struct {
	capacity int64
	mu       sync.Mutex
	held     fair.Usage[int64]
}

func (q *quota) take(sender model.Sender, amount int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	admitted := q.held.Admits(sender, q.capacity)
	if admitted {
		q.held.Add(sender, amount)
	}
	return admitted
}

func (q *quota) giveBack(sender model.Sender, amount int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held.Add(sender, -amount)
}

// parcelOverhead is what a parcel takes beside its body. It also bounds how many tiny ones can wait.
const parcelOverhead = 512

// parcel is a batch as it was sent.
type parcel struct {
	body                []byte
	mediaType, encoding string
	via, from           string
	sender              model.Sender
}

func (p parcel) size() int64 { return int64(parcelOverhead + len(p.body) + len(p.via)) }

// queue holds parcels in order, within a bound on bytes that senders share.
type queue struct {
	bytes quota

	mu      sync.Mutex
	changed sync.Cond
	parcels []parcel
	closed  bool
}

func newQueue(capacity model.Bytes) *queue {
	q := &queue{bytes: quota{capacity: int64(capacity)}}
	q.changed.L = &q.mu
	return q
}

// offer queues a copy of a parcel if its sender has room. It never waits.
func (q *queue) offer(p parcel) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || !q.bytes.take(p.sender, p.size()) {
		return false
	}
	p.body = bytes.Clone(p.body)
	q.parcels = append(q.parcels, p)
	q.changed.Signal()
	return true
}

// all yields parcels until the queue is closed and empty. Several goroutines may
// share them. A parcel counts against the bound until the loop's body is done with it.
func (q *queue) all() iter.Seq[parcel] {
	return func(yield func(parcel) bool) {
		for p, found := q.next(); found; p, found = q.next() {
			more := yield(p)
			q.bytes.giveBack(p.sender, p.size())
			if !more {
				return
			}
		}
	}
}

func (q *queue) next() (p parcel, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.parcels) == 0 {
		if q.closed {
			return parcel{}, false
		}
		q.changed.Wait()
	}
	p, q.parcels[0] = q.parcels[0], parcel{}
	q.parcels = q.parcels[1:]
	return p, true
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
