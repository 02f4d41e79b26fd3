package spans

import (
	"log/slog"
	"net"
	"net/http"
	"testing"
)

type fakeConn struct {
	net.Conn
	from   net.IP
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.from, Port: 1} }
func (c *fakeConn) LocalAddr() net.Addr  { return &net.TCPAddr{} }

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

func TestAFloodOfConnectionsClosesOnlyItsOwn(t *testing.T) {
	const most = 10
	limit := newConnectionLimit(most, slog.New(slog.DiscardHandler))
	var all []*fakeConn
	connect := func(host byte) *fakeConn {
		conn := &fakeConn{from: net.IPv4(192, 0, 2, host)}
		all = append(all, conn)
		limit.track(conn, http.StateNew)
		return conn
	}
	early, busy := connect(1), connect(2)
	for range 10 * most {
		connect(2)
		limit.track(busy, http.StateActive)
	}
	late := connect(3)
	if early.closed || busy.closed || late.closed {
		t.Errorf("closed: the early one %v, the busy one %v, the late one %v", early.closed, busy.closed, late.closed)
	}
	open := 0
	for _, conn := range all {
		if !conn.closed {
			open++
		}
		limit.track(conn, http.StateClosed)
	}
	if open != most || len(limit.open)+len(limit.byAge)+limit.count.Total() != 0 {
		t.Errorf("%d were open, and %d are still tracked", open, len(limit.open))
	}
}
