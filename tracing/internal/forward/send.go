package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"trimtab/tracing/internal/decode"
	"trimtab/tracing/internal/queue"
)

const (
	// zipkinServerErrorAttempts is enough to retry for about a minute. Zipkin answers 500 while its storage is down,
	// but also for a batch that it can never store. OTLP forbids retrying a 500.
	zipkinServerErrorAttempts = 20
	// refusalWait is how long a new UDP socket waits to hear that nothing listens.
	refusalWait = 100 * time.Millisecond
)

// httpSender sends batches to an HTTP backend.
type httpSender struct {
	client *http.Client
	url    *url.URL
	via    string
	// serverErrorAttempts is how often a batch is sent that gets a 500.
	serverErrorAttempts int
}

func (to httpSender) send(ctx context.Context, batch queue.Batch) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.url.String(), bytes.NewReader(batch.Body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", batch.MediaType)
	req.Header.Set("Via", strings.TrimPrefix(batch.Via+", "+to.via, ", "))
	if batch.Encoding != "" {
		req.Header.Set("Content-Encoding", batch.Encoding)
	}
	reply, err := to.client.Do(req)
	if err != nil {
		return transientError{error: err}
	}
	defer reply.Body.Close()
	why, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10)) // reading it also frees the connection
	if reply.StatusCode/100 == 2 {
		return nil
	}
	err = fmt.Errorf("%s answered %s", to.url.Redacted(), decode.Plain(reply.Status+": "+strings.TrimSpace(string(why))))
	switch reply.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return transientError{error: err, after: retryAfter(reply.Header.Get("Retry-After"))}
	case http.StatusInternalServerError:
		return transientError{error: err, attempts: to.serverErrorAttempts}
	}
	return err
}

// retryAfter reads the header of that name, which holds seconds or a date.
func retryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32)
	return time.Duration(seconds) * time.Second
}

// udpSender sends batches to a UDP backend. It dials again after an error, since the name may have a new address.
type udpSender struct {
	address string
	source  *atomic.Pointer[string]
	conn    net.Conn
}

func (d *udpSender) send(ctx context.Context, batch queue.Batch) error {
	err := d.write(ctx, batch.Body)
	if err == nil || errors.Is(err, syscall.EMSGSIZE) {
		return err
	}
	d.close()
	return transientError{error: err}
}

// write sends a datagram, and looks for the ICMP answer that says nothing listens.
// It waits for that only on a new socket, while the backend may still be down.
func (d *udpSender) write(ctx context.Context, datagram []byte) error {
	isNew := d.conn == nil
	if isNew {
		conn, err := (&net.Dialer{Timeout: sendTimeout}).DialContext(ctx, "udp", d.address)
		if err != nil {
			return err
		}
		d.conn = conn
		d.source.Store(new(conn.LocalAddr().String()))
	}
	if err := d.conn.SetWriteDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := d.conn.Write(datagram); err != nil {
		return err
	}
	if isNew {
		sleep(ctx, refusalWait)
	}
	return socketError(d.conn.(*net.UDPConn))
}

func socketError(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var code int
	if err := raw.Control(func(fd uintptr) { code, _ = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR) }); err != nil || code == 0 {
		return err
	}
	return fmt.Errorf("send to %v: %w", conn.RemoteAddr(), syscall.Errno(code))
}

func (d *udpSender) close() {
	if d.conn != nil {
		_ = d.conn.Close()
		d.conn = nil
	}
}
