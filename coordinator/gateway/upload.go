package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// flushWithin is the time left for the transport to flush the last bytes of a body that it has written.
const flushWithin = time.Second

// upload is the sending of one request body over HTTP/1.1.
type upload struct {
	// request ends with the client's request.
	request context.Context
	// answered is set at the first byte from the service.
	answered atomic.Bool
	// written is closed once the transport has stopped writing, and whole is set before that if it wrote everything.
	written chan struct{}
	whole   atomic.Bool
	once    sync.Once

	mu sync.Mutex
	// interrupt makes a read from the client fail. It is nil once the round trip has returned.
	interrupt   func()
	interrupted bool
}

func (u *upload) wrote(err error) {
	u.once.Do(func() {
		u.whole.Store(err == nil)
		close(u.written)
	})
}

func (u *upload) running() bool {
	if u == nil {
		return false
	}
	select {
	case <-u.written:
		return false
	default:
		return true
	}
}

// hungUp ends an upload to a service that has gone without an answer. The transport would wait for the client's next byte.
func (u *upload) hungUp() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.interrupt != nil && u.request.Err() == nil {
		u.interrupt()
		u.interrupted = true
	}
}

// returned ends the round trip, and reports whether the service hung up on it.
func (u *upload) returned() bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.interrupt = nil
	return u.interrupted
}

// duplexConn is a connection to a replica whose two directions end apart. On its own,
// http.Transport cuts the upload when the answer is complete, and drops the answer when a
// write fails. Both happen with a service that answers before it has read the body.
type duplexConn struct {
	net.Conn
	// upload is that of the request that has the connection, or nil if it has no body.
	upload atomic.Pointer[upload]
	// closing is closed once the transport has finished reading.
	closing chan struct{}
	once    sync.Once
	// reset holds a reset that a write took from the socket, and that a read would see as a clean end.
	reset atomic.Bool
}

func newDuplexConn(conn net.Conn) *duplexConn {
	return &duplexConn{Conn: conn, closing: make(chan struct{})}
}

func (c *duplexConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if u := c.upload.Load(); err != nil && u.running() {
		u.hungUp()
	}
	if errors.Is(err, io.EOF) && c.reset.Load() {
		err = syscall.ECONNRESET
	}
	return n, err
}

// Write holds back an error until any answer has been read.
func (c *duplexConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if u := c.upload.Load(); err != nil && u != nil {
		c.reset.Store(errors.Is(err, syscall.ECONNRESET))
		select {
		case <-c.closing:
		case <-u.request.Done():
		}
	}
	return n, err
}

// Close waits in the background for an upload that has outlasted its answer.
func (c *duplexConn) Close() (err error) {
	c.once.Do(func() {
		close(c.closing)
		u := c.upload.Load()
		if !u.running() || !u.answered.Load() {
			err = c.Conn.Close()
			return
		}
		go func() {
			defer c.Conn.Close()
			select {
			case <-u.written:
			case <-u.request.Done():
			}
			if u.whole.Load() {
				time.Sleep(flushWithin)
			}
		}()
	})
	return err
}

// CloseWrite passes on the end of one direction of an upgraded connection.
func (c *duplexConn) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
