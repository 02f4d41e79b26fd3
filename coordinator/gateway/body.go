package gateway

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// At most readAheadBytes of a waiting request's body are read, in at most readAheadChunks reads.
	readAheadBytes, readAheadChunks = 32 << 10, 32
	// continueWithin is how long a service has to answer "Expect: 100-continue". Some never do.
	continueWithin = time.Second
)

// body streams a request's body and trailers to the service.
type body struct {
	in *http.Request
	// trailer is the outgoing request's. Its values are filled in as the body ends.
	trailer http.Header

	// ahead carries what was read while the request waited. aheadErr is set before it is closed.
	ahead    chan []byte
	aheadErr error
	unread   []byte

	// wanted is closed once the client should send the body. It is nil unless the client waits to be told.
	wanted chan struct{}
	want   func()

	// reads counts the reads from the client, and ended is when the last of them returned.
	reads atomic.Int64
	ended atomic.Pointer[time.Time]
	// broken is set if a read from the client failed.
	broken atomic.Bool
}

// takeBody returns the request's body, or nil if it has none, and the request to pass on. That
// is a copy, since net/http writes the trailers into the original whenever the body ends.
func takeBody(r *http.Request) (*body, *http.Request) {
	if r.ContentLength == 0 {
		return nil, r
	}
	b, copied := &body{in: r, trailer: http.Header{}}, *r
	copied.Trailer = nil
	copyTrailers(b.trailer, r.Trailer)
	if r.ProtoAtLeast(1, 1) && strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
		b.wanted = make(chan struct{})
		b.want = sync.OnceFunc(func() { close(b.wanted) })
	}
	return b, &copied
}

// readAhead starts on the body of a request that has to wait. Over HTTP/1.1, a client is
// seen to leave only once its body has been read.
func (b *body) readAhead() {
	if b == nil || b.wanted != nil || b.in.ProtoMajor != 1 || b.in.ContentLength > readAheadBytes {
		return
	}
	ahead, size := make(chan []byte, readAheadChunks), b.in.ContentLength
	b.ahead = ahead
	if size < 0 {
		size = readAheadBytes
	}
	go func() {
		defer close(ahead)
		free := make([]byte, size)
		for reads := 0; reads < readAheadChunks && len(free) > 0 && b.aheadErr == nil; reads++ {
			var n int
			n, b.aheadErr = b.readClient(free)
			ahead <- free[:n]
			free = free[n:]
		}
	}()
}

func (b *body) attach(out *http.Request) {
	if b == nil {
		return
	}
	out.Body, out.Trailer = io.NopCloser(b), b.trailer
	if len(b.trailer) > 0 {
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"} // no other form has trailers in HTTP/1.1
	}
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.awaited() {
		select {
		case <-b.wanted:
		case <-time.After(continueWithin):
			b.want()
		case <-b.in.Context().Done():
			return 0, b.in.Context().Err()
		}
	}
	for len(b.unread) == 0 && b.ahead != nil {
		var more bool
		if b.unread, more = <-b.ahead; !more {
			b.ahead = nil
		}
	}
	switch {
	case len(b.unread) > 0:
		n = copy(p, b.unread)
		b.unread = b.unread[n:]
	case b.aheadErr != nil:
		err = b.aheadErr
	default:
		n, err = b.readClient(p)
	}
	if errors.Is(err, io.EOF) {
		copyTrailers(b.trailer, b.in.Trailer)
	}
	return n, err
}

func (b *body) readClient(p []byte) (int, error) {
	n, err := b.in.Body.Read(p)
	b.reads.Add(1)
	if errors.Is(err, io.EOF) {
		now := time.Now()
		b.ended.CompareAndSwap(nil, &now)
	} else if err != nil {
		b.broken.Store(true)
	}
	return n, err
}

// awaited reports whether the client is still waiting for 100 Continue.
func (b *body) awaited() bool {
	if b == nil || b.wanted == nil {
		return false
	}
	select {
	case <-b.wanted:
		return false
	default:
		return true
	}
}

func (b *body) unfinished() bool { return b != nil && b.ended.Load() == nil }

func (b *body) cut() bool { return b != nil && b.broken.Load() }

// sentBy reports whether the client had sent the whole body by a time.
func (b *body) sentBy(t time.Time) bool {
	return b == nil || !b.unfinished() && b.ended.Load().Before(t)
}
