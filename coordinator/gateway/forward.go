package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model/schedule"
)

const (
	// dialWithin is short, since the address of a dead container answers nothing at all.
	dialWithin = 1200 * time.Millisecond
	maxDials   = 3
	copyBytes  = 32 << 10
)

var (
	errNoReplica = errors.New("no replica is ready")
	errSent      = errors.New("the connection broke after the request was sent")
)

// sentKey holds, in a request's context, whether it has been written to a replica.
type sentKey struct{}

// sendOnce is asked before each attempt. Left alone, the transport repeats a GET on every idle connection that breaks under it.
func sendOnce(r *http.Request) (*url.URL, error) {
	if r.Context().Value(sentKey{}).(*atomic.Bool).Load() {
		return nil, errSent
	}
	return nil, nil
}

// wire holds the connections to replicas, and is the proxy's pool of buffers.
type wire struct {
	http1, http2 *http.Transport
	buffers      sync.Pool
}

func newWire() *wire {
	w := &wire{buffers: sync.Pool{New: func() any { return new([copyBytes]byte) }}}
	w.http1 = &http.Transport{
		Proxy:               sendOnce,
		DialContext:         (&net.Dialer{Timeout: dialWithin}).DialContext,
		MaxIdleConnsPerHost: 256, DisableCompression: true, ExpectContinueTimeout: time.Second,
		// Under the 5 s after which Node and Apache close, so that a request seldom meets a closing connection.
		IdleConnTimeout: 4 * time.Second,
	}
	w.http2 = w.http1.Clone()
	w.http2.Protocols = new(http.Protocols)
	w.http2.Protocols.SetUnencryptedHTTP2(true)
	return w
}

func (w *wire) Get() []byte  { return w.buffers.Get().(*[copyBytes]byte)[:] }
func (w *wire) Put(b []byte) { w.buffers.Put((*[copyBytes]byte)(b)) }

func (w *wire) close() {
	w.http1.CloseIdleConnections()
	w.http2.CloseIdleConnections()
}

// transport speaks HTTP/2 only for gRPC, whose servers speak nothing else. Few others take it without TLS.
func (w *wire) transport(r *http.Request) *http.Transport {
	if kind := r.Header.Get("Content-Type"); kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+") {
		return w.http2
	}
	return w.http1
}

func (c *call) forward() {
	c.outcome = "served"
	proxy := httputil.ReverseProxy{Rewrite: c.rewrite, Transport: c, BufferPool: c.g.wire, ErrorLog: c.g.errorLog, ErrorHandler: c.fail}
	proxy.ServeHTTP(c.w, c.r)
}

func (c *call) rewrite(p *httputil.ProxyRequest) {
	in, out := p.In.Header, p.Out.Header
	p.Out.URL.Scheme, p.Out.URL.User, p.Out.URL.RawQuery = "http", nil, p.In.URL.RawQuery
	if !c.trusted {
		out.Del("X-Real-Ip")
		p.SetXForwarded()
	} else {
		out["X-Forwarded-For"] = in["X-Forwarded-For"]
		p.SetXForwarded()
		for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			if values := in[name]; values != nil {
				out[name] = values
			}
		}
	}
	out.Set(classHeader, c.class)
	c.g.tickets.write(out, c.ticket)
}

// RoundTrip tries another replica only when one could not be dialled.
func (c *call) RoundTrip(out *http.Request) (*http.Response, error) {
	g, err := c.g, errNoReplica
	var tried []*schedule.Replica
	var sent atomic.Bool
	ctx := httptrace.WithClientTrace(context.WithValue(out.Context(), sentKey{}, &sent), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	for len(tried) < maxDials {
		g.mu.Lock()
		c.replica = c.backend.pool.Take(g.now(), c.machine, tried)
		g.mu.Unlock()
		if c.replica == nil {
			break
		}
		to, attempt := *out.URL, out.WithContext(ctx)
		to.Host, attempt.URL = c.replica.Addr.String(), &to
		c.body.attach(attempt)
		var response *http.Response
		if response, err = g.wire.transport(out).RoundTrip(attempt); err == nil {
			if response.StatusCode >= http.StatusBadGateway {
				c.health = schedule.Failing
			}
			// A service that fails fast is not one with room to spare.
			c.settle(response.StatusCode < http.StatusInternalServerError || c.slow())
			dropTickets(response.Header)
			return response, nil
		}
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" || out.Context().Err() != nil || c.body.begun.Load() {
			break
		}
		g.mu.Lock()
		c.replica.Done(g.now(), schedule.Unreachable)
		g.mu.Unlock()
		g.metrics.unreachable.WithLabelValues(c.backend.name).Inc()
		tried, c.replica = append(tried, c.replica), nil
		if !c.planned {
			c.settle(false) // the time lost says nothing of how full the service is
		}
	}
	return nil, err
}

func (c *call) slow() bool { return c.g.now()-c.admitted > c.request.SLO }

func (c *call) fail(_ http.ResponseWriter, r *http.Request, err error) {
	// Where clients give up before the service answers, they are all the evidence that it is full.
	switch c.settle(c.slow()); {
	case r.Context().Err() != nil || c.body.broken.Load():
		c.refuse(left)
	case errors.Is(err, errNoReplica):
		c.refuse(noReplica)
	default:
		c.g.config.Log.Debug("a request failed", "service", c.backend.name, "error", err)
		c.health = schedule.Failing
		c.refuse(failed)
	}
}
