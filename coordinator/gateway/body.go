package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	readAheadBytes  = 32 << 10
	readAheadWithin = 30 * time.Second
)

// body is a request's, in a form that a failed dial does not use up.
type body struct {
	// held is all of a small body. Any other is streamed.
	held   []byte
	stream io.Reader
	// begun is set once any of the stream has been taken, ended is when the last of it was, and
	// broken is set if the client let it down.
	begun, broken atomic.Bool
	ended         atomic.Pointer[time.Time]
}

// readAhead takes a small body before its request queues. Over HTTP/1.1 only then is a client seen to leave.
func (c *call) readAhead() *refusal {
	switch length := c.r.ContentLength; {
	case length == 0:
	case length < 0 || length > readAheadBytes:
		c.body.stream = c.r.Body
	default:
		control := http.NewResponseController(c.w)
		_ = control.SetReadDeadline(time.Now().Add(readAheadWithin)) // both protocols have deadlines
		c.body.held = make([]byte, length)
		if _, err := io.ReadFull(c.r.Body, c.body.held); err != nil {
			return left
		}
		_ = control.SetReadDeadline(time.Time{})
	}
	return nil
}

func (b *body) attach(out *http.Request) {
	if b.held != nil {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(b.held)), nil }
		out.Body, _ = out.GetBody()
	} else if b.stream != nil {
		out.Body = io.NopCloser(b)
	}
}

func (b *body) Read(p []byte) (int, error) {
	b.begun.Store(true)
	n, err := b.stream.Read(p)
	if errors.Is(err, io.EOF) {
		now := time.Now()
		b.ended.CompareAndSwap(nil, &now)
	} else if err != nil {
		b.broken.Store(true)
	}
	return n, err
}

// sentBy reports whether the client had sent it all by a time.
func (b *body) sentBy(t time.Time) bool {
	ended := b.ended.Load()
	return b.stream == nil || ended != nil && ended.Before(t)
}
