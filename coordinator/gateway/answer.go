package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"trimtab/model/admission"
)

const (
	grpcStatus = "Grpc-Status"
	// flushAfter is the longest that part of an answer of known length is buffered. Other answers are flushed at once.
	flushAfter = 10 * time.Millisecond
	// An upload that goes on after its answer is ended when it pauses for longer than one of these. The last two
	// are short, because until then the client has not seen the end of the answer, and may be waiting for it.
	pauseAnswered, pauseAccepted, pauseRefused = time.Minute, 5 * time.Second, 250 * time.Millisecond
)

// answer takes the service's headers, before the client gets them.
func (c *call) answer(response *http.Response) error {
	dropTickets(response.Header)
	c.recordHealth(response)
	if response.StatusCode == http.StatusSwitchingProtocols {
		c.upload = nil
		return nil
	}
	response.Body = &answerBody{response.Body, c, response}

	accepted, http1 := response.StatusCode < http.StatusMultipleChoices, c.r.ProtoMajor == 1
	if accepted && c.body.awaited() {
		c.w.WriteHeader(http.StatusContinue) // the service means to read the body, and has not said so
		c.body.want()
	}
	c.closeIfUnread()
	if _, typed := response.Header["Content-Type"]; !typed {
		c.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	if http1 && (len(response.Trailer) > 0 || c.awaitsStatus) {
		response.Header.Del("Content-Length") // only a chunked answer can have trailers
	}
	if response.ContentLength > 0 {
		c.proxy.FlushInterval = flushAfter
	}
	switch {
	case http1 && response.Header.Get("Content-Length") != "", http1 && response.StatusCode == http.StatusNoContent:
		c.maxPause = pauseAnswered
	case accepted:
		c.maxPause = pauseAccepted
	default:
		c.maxPause = pauseRefused
	}
	return nil
}

// recordHealth notes what an answer's headers show of the replica, and settles the call. A gRPC call may yet fail in its trailers.
func (c *call) recordHealth(response *http.Response) {
	status := response.Header.Get(grpcStatus)
	c.awaitsStatus = status == "" && response.StatusCode == http.StatusOK && isGRPC(c.r.Header)
	if c.awaitsStatus {
		c.settle(provisional)
		if c.request.SLO > 0 {
			c.streaming = time.AfterFunc(c.request.SLO/4, c.learn) // a call that lasts did not fail fast
		}
		return
	}
	if c.health = admission.HealthOf(response.StatusCode, status); c.health == admission.Healthy {
		c.settle(timed)
	} else {
		c.settle(c.timing())
	}
}

// closeIfUnread ends an HTTP/1.1 connection after an answer that begins before the request
// has ended. The rest of the body must not be taken for the next request.
func (c *call) closeIfUnread() {
	if c.r.ProtoMajor == 1 && (c.body.unfinished() || c.hungUp) {
		c.w.Header().Set("Connection", "close")
	}
}

// answerBody watches how an answer ends.
type answerBody struct {
	io.ReadCloser
	call     *call
	response *http.Response
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	switch c := b.call; {
	case errors.Is(err, io.EOF):
		dropTickets(b.response.Trailer)
		if status := b.response.Trailer.Get(grpcStatus); status != "" {
			c.health = admission.HealthOf(b.response.StatusCode, status)
		} else if c.awaitsStatus {
			c.health = admission.Failing
		}
		if c.awaitsStatus && (c.health == admission.Healthy || c.timing() == timed) {
			c.learn()
		}
	case err != nil && c.r.Context().Err() == nil && !c.body.cut():
		c.health = admission.Failing
	}
	return n, err
}

// finishUpload goes on sending the body to a service that has finished its answer first.
func (c *call) finishUpload() {
	if !c.upload.running() || c.body.awaited() {
		return
	}
	_ = http.NewResponseController(c.w).Flush() // a client that has gone ends the request
	for reads := int64(-1); reads < c.body.reads.Load(); {
		reads = c.body.reads.Load()
		select {
		case <-c.upload.written:
			return
		case <-c.r.Context().Done():
			return
		case <-time.After(c.maxPause):
		}
	}
}

// connKey holds the client's connection in a request's context.
type connKey struct{}

// resetUnless makes the client's connection end with a reset, unless whole is set when the
// returned function is called. In HTTP/1.0 a plain close would pass for the end of the answer.
func resetUnless(ctx context.Context, whole *bool) func() {
	conn := ctx.Value(connKey{})
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return func() {}
	}
	// These calls fail only on a connection that is already closed.
	_ = tcp.SetLinger(0)
	return func() {
		if *whole {
			_ = tcp.SetLinger(-1)
		} else {
			_ = tcp.Close()
		}
	}
}

// upgrader keeps the bytes that a client sent right behind its request to upgrade. httputil.ReverseProxy would drop them.
type upgrader struct{ http.ResponseWriter }

func (u upgrader) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u upgrader) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	return upgradedConn{conn, io.MultiReader(bytes.NewReader(early), conn)}, buffered, nil
}

type upgradedConn struct {
	net.Conn
	reader io.Reader
}

func (c upgradedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (c upgradedConn) CloseWrite() error          { return closeWrite(c.Conn) }
