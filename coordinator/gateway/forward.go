package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"time"

	"trimtab/model/admission"
)

const maxDials = 3

var errNoReplica = errors.New("no replica is ready")

func (c *call) forward() {
	c.outcome = "served"
	c.proxy = httputil.ReverseProxy{
		Rewrite: c.rewrite, Transport: c, ModifyResponse: c.answer, ErrorHandler: c.fail, BufferPool: c.g.transports, ErrorLog: c.g.errorLog,
	}
	w := c.w
	if c.r.Header.Get("Upgrade") != "" {
		w = upgrader{w}
	}
	if c.body != nil {
		// Otherwise net/http discards the rest of the body as the answer begins. HTTP/2 never does.
		_ = http.NewResponseController(c.w).EnableFullDuplex()
	}
	whole := false
	if !c.r.ProtoAtLeast(1, 1) {
		defer resetUnless(c.r.Context(), &whole)()
	}
	c.proxy.ServeHTTP(w, c.r) // it panics if the answer is cut
	whole = true
	c.finishUpload()
}

func (c *call) rewrite(p *httputil.ProxyRequest) {
	p.Out.URL.Scheme, p.Out.URL.User, p.Out.URL.RawQuery = "http", nil, p.In.URL.RawQuery
	setForwarding(p, c.trusted)
	p.Out.Header.Set(classHeader, c.class)
	dropTickets(p.Out.Header)
	if c.ticketed {
		c.g.tickets.write(p.Out.Header, c.ticket)
	}
}

// RoundTrip tries another replica only when one could not be dialled.
func (c *call) RoundTrip(out *http.Request) (*http.Response, error) {
	g, err := c.g, errNoReplica
	var tried []*admission.Replica
	for len(tried) < maxDials {
		var to *target
		g.mu.Lock()
		if c.replica = c.backend.pool.Take(g.now(), c.request.Weight(), c.machine, tried); c.replica != nil {
			to = c.backend.targets[targetKey{c.replica.ID, c.replica.Addr}]
		}
		g.mu.Unlock()
		if c.replica == nil {
			break
		}
		var response *http.Response
		if response, err = c.send(out, to); err == nil {
			return response, nil
		}
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" || out.Context().Err() != nil {
			break
		}
		g.mu.Lock()
		c.replica.Done(g.now(), c.request.Weight(), admission.Unreachable)
		g.mu.Unlock()
		g.metrics.unreachable.WithLabelValues(c.backend.name).Inc()
		tried, c.replica = append(tried, c.replica), nil
		if !c.planned {
			c.settle(untimed) // the time lost says nothing of how full the service is
		}
	}
	return nil, err
}

func (c *call) send(out *http.Request, to *target) (*http.Response, error) {
	a, transport := &attempt{to: to}, c.g.transports.transport(out)
	trace := &httptrace.ClientTrace{WroteHeaders: func() { a.sent.Store(true) }, Got1xxResponse: c.informed}
	var u *upload
	if transport == c.g.transports.http1 {
		if c.body != nil {
			u = &upload{request: c.r.Context(), written: make(chan struct{})}
			u.interrupt = func() { _ = http.NewResponseController(c.w).SetReadDeadline(time.Now()) }
			trace.GotFirstResponseByte = func() { u.answered.Store(true) }
			trace.WroteRequest = func(info httptrace.WroteRequestInfo) { u.wrote(info.Err) }
		}
		trace.GotConn = func(info httptrace.GotConnInfo) { info.Conn.(*duplexConn).upload.Store(u) }
	}
	request, url := out.WithContext(httptrace.WithClientTrace(context.WithValue(out.Context(), attemptKey{}, a), trace)), *out.URL
	url.Host, request.URL = to.poolKey, &url
	if request.Host == "" {
		request.Host = to.addr.String()
	}
	c.body.attach(request)
	response, err := transport.RoundTrip(request)
	c.hungUp = u.returned()
	if err == nil {
		c.upload = u
	}
	return response, err
}

// informed sees each 1xx answer before the client does.
func (c *call) informed(status int, header textproto.MIMEHeader) error {
	dropTickets(http.Header(header))
	if status == http.StatusContinue && c.body.awaited() {
		c.body.want()
	}
	return nil
}

// timing says whether the latency of a failed request counts. A fast failure does not, since it would suggest room to
// spare. One that took longer than the SLO does: where clients give up first, it is the only evidence that the service is full.
func (c *call) timing() timing {
	if c.g.now()-c.admitted > c.request.SLO {
		return timed
	}
	return untimed
}

func (c *call) fail(_ http.ResponseWriter, r *http.Request, err error) {
	c.upload = nil
	c.settle(c.timing())
	switch {
	case !c.hungUp && (r.Context().Err() != nil || c.body.cut()):
		c.refuse(left)
	case errors.Is(err, errNoReplica), errors.Is(err, errUnverified):
		c.refuse(noReplica)
	default:
		c.g.config.Log.Debug("a request failed", "service", c.backend.name, "error", err)
		c.health = admission.Failing
		c.refuse(failed)
	}
}
