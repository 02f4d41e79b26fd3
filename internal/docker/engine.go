// Package docker is the adapter for the Docker Engine API. It tells which containers run, what was declared for them
// and, where cgroups cannot be read, what they use. On a manager it also describes the Swarm. It returns model values,
// and writes only to record a raised memory limit, to move a task, and to keep Trimtab's own configs.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/client"
	"golang.org/x/sys/unix"
)

// intervals holds every timeout and period, so that tests can shorten them.
type intervals struct {
	// call bounds one request, and the silence of a stats stream.
	call time.Duration
	// slow is how long one inspection may hold up others.
	slow time.Duration
	// relist bounds how long a dropped start or die event goes unnoticed.
	relist time.Duration
	// Retries wait twice as long each time, from firstRetry up to lastRetry.
	firstRetry, lastRetry time.Duration
}

// Engine is a connection to one Docker engine. It is safe for concurrent use.
type Engine struct {
	intervals intervals
	// api is replaced on reconnecting, since a client can lower its API version but never raise it.
	api    atomic.Pointer[client.Client]
	dialer dialer
	// rawTransport carries the calls that bypass the client library: see raw.
	rawTransport http.Transport

	mu        sync.Mutex
	refreshes map[string]struct{}
	refreshed chan struct{}
}

// Open prepares to reach the engine that DOCKER_HOST names, as the docker CLI
// would, and does not dial it. Follow connects whenever the engine is up.
func Open() (*Engine, error) {
	e := &Engine{
		intervals: intervals{
			call: 20 * time.Second, slow: time.Second, relist: 30 * time.Second,
			firstRetry: 100 * time.Millisecond, lastRetry: 3 * time.Second,
		},
		dialer:    dialer{activation: askSystemd},
		refreshes: map[string]struct{}{},
		refreshed: make(chan struct{}, 1),
	}
	e.rawTransport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return e.api.Load().Dialer()(ctx) }
	api, err := e.newClient()
	if err != nil {
		return nil, err
	}
	e.api.Store(api)
	return e, nil
}

// Connect is Open for a caller that needs the engine to be up.
func Connect(ctx context.Context) (*Engine, error) {
	e, err := Open()
	if err != nil {
		return nil, err
	}
	if err := e.negotiate(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Engine) newClient() (*client.Client, error) {
	var network, address string
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return e.dialer.dial(ctx, network, address) }
	api, err := client.NewClientWithOpts(client.FromEnv, func(api *client.Client) error {
		// Over TCP the transport may dial a proxy, so only a Unix socket's address is fixed.
		if network, address, _ = strings.Cut(api.DaemonHost(), "://"); network == "tcp" {
			dial = e.dialer.dial
		}
		return client.WithDialContext(dial)(api)
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("connect to Docker: %w; check DOCKER_HOST and DOCKER_CERT_PATH", err)
	case network != "unix" && network != "tcp":
		return nil, fmt.Errorf("connect to Docker at %s: only unix:// and tcp:// are supported; run Trimtab on that host", api.DaemonHost())
	}
	return api, nil
}

// Ping reports whether the engine answers, with the error that Connect would give.
func Ping(ctx context.Context) error {
	e, err := Connect(ctx)
	if err != nil {
		return err
	}
	return e.Close()
}

// Close releases idle connections. Follow and Stats end with their contexts.
func (e *Engine) Close() error {
	e.rawTransport.CloseIdleConnections()
	return e.api.Load().Close()
}

// negotiate agrees on an API version. No one version suits every engine, and an engine that restarts may have been
// upgraded.
func (e *Engine) negotiate(ctx context.Context) error {
	api, err := e.newClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
	defer cancel()
	ping, err := api.Ping(ctx)
	if err != nil {
		api.Close()
		return fmt.Errorf("connect to Docker at %s: %w", api.DaemonHost(), e.diagnose(ctx, err))
	}
	api.NegotiateAPIVersionPing(ping)
	e.api.Swap(api).Close()
	return nil
}

// ErrDown matches a failure to connect that starting the engine would fix.
var ErrDown = errors.New("the engine is down")

type downError struct{ error }

func (e downError) Unwrap() []error { return []error{e.error, ErrDown} }

// diagnose dials again to learn why a connection failed, since the client gives the same error for a missing socket and
// a dead one.
func (e *Engine) diagnose(ctx context.Context, failure error) error {
	if down, refused := errors.AsType[downError](failure); refused {
		return down
	}
	if errors.Is(failure, context.DeadlineExceeded) {
		return downError{fmt.Errorf("no answer (%w); see whether `docker info` hangs too", context.DeadlineExceeded)}
	}
	network, address, _ := strings.Cut(e.api.Load().DaemonHost(), "://")
	conn, err := e.dialer.dial(ctx, network, address)
	switch {
	case err == nil:
		conn.Close()
		if errors.Is(failure, io.EOF) || errors.Is(failure, unix.ECONNRESET) || errors.Is(failure, unix.EPIPE) {
			return downError{errors.New("it closed the connection, as it does when it stops or fails to start; see its log")}
		}
	case errors.Is(err, ErrDown):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return downError{errors.New("the socket does not exist; start Docker, or set DOCKER_HOST to its socket")}
	case errors.Is(err, fs.ErrPermission):
		return errors.New("permission denied; run as root, or as a member of the docker group")
	case errors.Is(err, unix.ECONNREFUSED):
		return downError{errors.New("connection refused; start Docker, or set DOCKER_HOST to where it listens")}
	}
	return failure
}

// backoff is exponential backoff between retries.
type backoff struct {
	intervals intervals
	last      time.Duration
}

func (b *backoff) reset() { b.last = 0 }

// wait returns when a retry is due or early receives, and false if ctx ended.
func (b *backoff) wait(ctx context.Context, early <-chan struct{}) bool {
	b.last = min(max(2*b.last, b.intervals.firstRetry), b.intervals.lastRetry)
	select {
	case <-time.After(b.last):
	case <-early:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// notify signals on a channel with room for one, unless a signal is waiting.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
