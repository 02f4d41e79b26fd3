package tracing

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/tracing/internal/queue"
)

// These bound the memory of request bodies. At most maxRequests requests are read at once, and maxLarge of them may
// exceed smallBytes. At most maxLargeQueued are large or wait to be, which leaves slots for small requests.
const (
	smallBytes     = 128 * model.KiB
	maxRequests    = 64
	maxLarge       = 2
	maxLargeQueued = 48
	// uploadTimeout is how long a request may take to get a slot and send its body.
	uploadTimeout = 15 * time.Second
)

// uploadSlots enforces maxRequests, maxLarge and maxLargeQueued for one Receiver.
type uploadSlots struct {
	requests, large *semaphore
	largeQueue      *queue.Limiter
}

func newUploadSlots() uploadSlots {
	return uploadSlots{&semaphore{slots: maxRequests}, &semaphore{slots: maxLarge}, &queue.Limiter{Capacity: maxLargeQueued}}
}

// upload is one request whose body is being read, with the slots that it holds.
type upload struct {
	slots  uploadSlots
	limit  model.Bytes
	sender model.Sender
	// interrupt makes the request give up. It is not called once the body is received.
	interrupt func()
	received  atomic.Bool
	large     bool
	// held has a function for each slot that the request holds, which releases that slot.
	held []func()
}

func (u *upload) enter(ctx context.Context, s *semaphore) *refusal {
	leave, entered := s.enter(ctx, u)
	if !entered {
		return refuseBusy()
	}
	u.held = append(u.held, leave)
	return nil
}

func (u *upload) release() {
	for _, giveBack := range u.held {
		giveBack()
	}
}

// makeRoom returns once the request may hold size bytes.
func (u *upload) makeRoom(ctx context.Context, size int64) *refusal {
	if refused := checkSize(size, u.limit); refused != nil {
		return refused
	}
	if u.large || size <= int64(smallBytes) {
		return nil
	}
	if !u.slots.largeQueue.Acquire(u.sender, 1) {
		return refuseBusy()
	}
	u.large, u.held = true, append(u.held, func() { u.slots.largeQueue.Release(u.sender, 1) })
	return u.enter(ctx, u.slots.large)
}

func checkSize(size int64, limit model.Bytes) *refusal {
	if size <= int64(limit) {
		return nil
	}
	return refuse(tooLarge, "the span batch is over the limit of %v (%d bytes) after decompression: "+
		"send smaller batches, or raise --max-span-bytes", limit, int64(limit))
}

// read returns a request's body as it was sent.
func (u *upload) read(ctx context.Context, p payload) ([]byte, *refusal) {
	if refused := checkSize(p.length, u.limit); refused != nil {
		return nil, refused
	}
	// The body is read in three growing steps, so that room is claimed for bytes that have arrived, and not for a
	// Content-Length that may be false.
	var body bytes.Buffer
	small := min(smallBytes, u.limit)
	for _, most := range []model.Bytes{small, max(small, u.limit/16), u.limit} {
		if _, err := body.ReadFrom(io.LimitReader(p.body, int64(most)+1-int64(body.Len()))); err != nil {
			return nil, refuseUnread(err)
		}
		if body.Len() <= int(most) {
			break
		}
		if refused := u.makeRoom(ctx, int64(body.Len())); refused != nil {
			return nil, refused
		}
		expected := int(p.length)
		if p.length < 0 && most >= u.limit/16 {
			expected = int(u.limit) + 1 // doubling up to there would take four times as much
		}
		body.Grow(max(0, expected-body.Len()) + bytes.MinRead)
	}
	if p.length >= 0 && int64(body.Len()) != p.length {
		return nil, refuse(malformed, "read span batch: %d bytes came, and %d were announced", body.Len(), p.length)
	}
	return body.Bytes(), nil
}

// inflate undoes a content encoding. It measures before it allocates, so a
// gzip bomb costs no memory.
func (u *upload) inflate(ctx context.Context, body []byte, encoding string) ([]byte, *refusal) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip":
	default:
		return nil, refuse(unsupported, "the encoding %.40q is not supported: use gzip or none", encoding)
	}
	var size int64
	zr, err := gzip.NewReader(bytes.NewReader(body))
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(zr, int64(u.limit)+1))
	}
	if err != nil {
		return nil, refuse(malformed, "decompress span batch as gzip: %v", err)
	}
	if refused := u.makeRoom(ctx, size); refused != nil {
		return nil, refused
	}
	batch := make([]byte, size)
	if err = zr.Reset(bytes.NewReader(body)); err == nil {
		_, err = io.ReadFull(zr, batch)
	}
	if err != nil {
		return nil, refuse(malformed, "decompress span batch as gzip: %v", err)
	}
	return batch, nil
}

// payload is a batch that has yet to be read. Its length is -1 if unknown.
type payload struct {
	body     io.Reader
	length   int64
	encoding string
}
