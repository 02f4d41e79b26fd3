package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// dialWithin is short, since the address of a dead container answers nothing at all.
	dialWithin = 1200 * time.Millisecond
	copyBytes  = 32 << 10
)

var errSent = errors.New("the connection broke after the request was sent")

// attempt is one try at sending a request to a replica. The transport finds it in the request's context.
type attempt struct {
	to   *target
	sent atomic.Bool
}

type attemptKey struct{}

func attemptOf(ctx context.Context) *attempt { return ctx.Value(attemptKey{}).(*attempt) }

// sendOnce is the transport's Proxy hook, which runs before each write of a request. It stops the transport
// from repeating a GET on every idle connection that breaks under it.
func sendOnce(r *http.Request) (*url.URL, error) {
	if attemptOf(r.Context()).sent.Load() {
		return nil, errSent
	}
	return nil, nil
}

// transports holds the connections to replicas, and is the proxy's pool of buffers.
type transports struct {
	http1, http2 *http.Transport
	buffers      sync.Pool
}

func newTransports(dial func(context.Context, *target) (net.Conn, error)) *transports {
	w := &transports{buffers: sync.Pool{New: func() any { return new([copyBytes]byte) }}}
	w.http1 = &http.Transport{
		Proxy:               sendOnce,
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, attemptOf(ctx).to) },
		MaxIdleConnsPerHost: 256, DisableCompression: true,
		// Under the 2 s after which Gunicorn closes, and the 5 s of Node and Apache, so that a request does not meet a closing connection.
		IdleConnTimeout: 1500 * time.Millisecond,
	}
	w.http2 = w.http1.Clone()
	w.http2.Protocols = new(http.Protocols)
	w.http2.Protocols.SetUnencryptedHTTP2(true)
	return w
}

func (w *transports) Get() []byte  { return w.buffers.Get().(*[copyBytes]byte)[:] }
func (w *transports) Put(b []byte) { w.buffers.Put((*[copyBytes]byte)(b)) }

func (w *transports) close() {
	w.http1.CloseIdleConnections()
	w.http2.CloseIdleConnections()
}

// transport speaks HTTP/2 only for gRPC, whose servers speak nothing else. Few others take it without TLS.
func (w *transports) transport(r *http.Request) *http.Transport {
	if isGRPC(r.Header) {
		return w.http2
	}
	return w.http1
}

func isGRPC(h http.Header) bool {
	rest, found := strings.CutPrefix(h.Get("Content-Type"), "application/grpc")
	return found && (rest == "" || rest[0] == '+' || rest[0] == ';')
}
