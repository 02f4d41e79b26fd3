package docker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testenv"
)

func TestWhatCountsAsStopped(t *testing.T) {
	for name, tc := range map[string]struct {
		activation
		want bool
	}{
		"no socket unit":                 {activation{}, false},
		"running":                        {activation{state: "active", listening: 1}, false},
		"started again":                  {activation{state: "activating", listening: 1, ended: 2}, false},
		"waiting for its first client":   {activation{state: "inactive", listening: 1}, false},
		"its socket was started afresh":  {activation{state: "inactive", listening: 3, ended: 2}, false},
		"stopping":                       {activation{state: "deactivating", listening: 1}, true},
		"stopped":                        {activation{state: "inactive", listening: 1, ended: 2}, true},
		"killed since it would not stop": {activation{state: "failed", listening: 1, ended: 2}, true},
	} {
		if got := tc.stopped(); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestSameSocket(t *testing.T) {
	socket, link := listenAsDocker(t).Addr().String(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(socket, link); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		network, address, listen string
		want                     bool
	}{
		{"unix", link, socket, true},
		{"unix", listenAsDocker(t).Addr().String(), socket, false},
		{"unix", socket, "[::]:2375", false},
		{"tcp", "localhost:2375", "[::]:2375", true},
		{"tcp", "localhost:375", "[::]:2375", false},
	} {
		if got := sameSocket(tc.network, tc.address, tc.listen); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

// countingListener counts the connections that would start a stopped engine.
type countingListener struct {
	net.Listener
	accepted atomic.Int64
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.accepted.Add(1)
	return conn, err
}

func TestAStoppedEngineIsNotDialed(t *testing.T) {
	f := newFakeEngine(t, 1)
	socket := &countingListener{Listener: listenAsDocker(t)}
	go func() { _ = http.Serve(socket, f.server.Config.Handler) }()

	e, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	e.intervals.firstRetry, e.intervals.lastRetry = time.Millisecond, 10*time.Millisecond
	var started atomic.Bool
	var asked atomic.Int64
	e.dialer.activation = func(context.Context, string, string) (activation, error) {
		switch {
		case started.Load():
			return activation{service: "docker.service", state: "active"}, nil
		case asked.Add(1) > 10:
			return activation{}, errors.New("systemd is re-executing itself")
		}
		return activation{service: "docker.service", state: "inactive", listening: 1, ended: 2}, nil
	}

	if err := e.negotiate(t.Context()); !errors.Is(err, ErrStopped) || !errors.Is(err, ErrDown) {
		t.Fatalf("got %v, want a stopped engine", err)
	}
	snapshots, samples := record(t, e.Follow), recordStats(t, e, "c00")
	testenv.Eventually(t, "every kind of call has been tried", func() error {
		if err := e.raw(t.Context(), http.MethodGet, "/networks", nil, new([]object)); !errors.Is(err, ErrStopped) {
			t.Fatalf("got %v, want a stopped engine", err)
		}
		if asked.Load() < 40 {
			return errors.New("too few tries")
		}
		return nil
	})
	if n := socket.accepted.Load(); n > 0 {
		t.Fatalf("the socket got %d connections", n)
	}

	started.Store(true)
	snapshots.until("Follow connects", func(s Snapshot) bool { return s.Err == nil && len(s.Containers) == 1 })
	samples.until("Stats connects", func(model.Sample) bool { return true })
}
