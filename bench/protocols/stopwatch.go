package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/bench/protocols/result"
	"trimtab/internal/load"
)

// A stopwatch follows one session's requests at its socket. The kernel stamps each packet as it
// arrives, so these times leave out the client's own work and its wait for a CPU.
type stopwatch struct {
	mu sync.Mutex
	// wrote is when the latest write began, and first and last are when the bytes after it arrived.
	wrote, first, last time.Time
}

func (s *stopwatch) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	var errOption error
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { errOption = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) })
	}
	if err = errors.Join(err, errOption); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &stampedConn{Conn: conn, read: raw.Read, watch: s}, nil
}

type stampedConn struct {
	net.Conn
	read  func(func(fd uintptr) bool) error
	watch *stopwatch
}

func (c *stampedConn) Write(p []byte) (int, error) {
	c.watch.mu.Lock()
	c.watch.wrote, c.watch.first = time.Now(), time.Time{}
	c.watch.mu.Unlock()
	return c.Conn.Write(p)
}

// Read takes an answer's first byte alone, since a read has only the stamp of its last packet.
func (c *stampedConn) Read(p []byte) (n int, err error) {
	s := c.watch
	errWait := c.read(func(fd uintptr) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		size := len(p)
		if s.first.IsZero() {
			size = min(size, 1)
		}
		control := make([]byte, unix.CmsgSpace(16))
		var stamped int
		if n, stamped, _, _, err = unix.Recvmsg(int(fd), p[:size], control, 0); n > 0 && stamped > 0 {
			stamp := control[unix.CmsgLen(0):]
			s.last = time.Unix(int64(binary.NativeEndian.Uint64(stamp)), int64(binary.NativeEndian.Uint64(stamp[8:])))
			if s.first.IsZero() {
				s.first = s.last
			}
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = errors.Join(errWait, err); err == nil && n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// laps collects the times of one server's requests from the stopwatches of its sessions.
type laps struct {
	mu                sync.Mutex
	done, last, first []time.Duration
}

// add takes in the request that a session has just ended. One with no stamped packet is left out.
func (l *laps) add(s *stopwatch) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.first.IsZero() {
		l.done, l.last, l.first = append(l.done, now.Sub(s.wrote)), append(l.last, s.last.Sub(s.wrote)), append(l.first, s.first.Sub(s.wrote))
	}
}

func (l *laps) p99() result.FromWrite {
	of := func(all []time.Duration) time.Duration { return load.Quantile(slices.Sorted(slices.Values(all)), 0.99) }
	return result.FromWrite{Done: of(l.done), LastByte: of(l.last), FirstByte: of(l.first)}
}
