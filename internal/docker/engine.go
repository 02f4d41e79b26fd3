// Package docker is Trimtab's one view of a Docker engine: which containers
// run, what was declared for them and, as a fallback, what they use; and on a
// manager, the Swarm. It yields model values, and writes only to record grown
// memory, to move a task and to keep Trimtab's own configs.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/client"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// pace holds every interval, so that tests can shorten them.
type pace struct {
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
	pace pace
	// api is replaced on reconnecting, since a client's version can only fall.
	api    atomic.Pointer[client.Client]
	dialer dialer
	// rawTransport carries the calls that go round the client.
	rawTransport http.Transport

	mu        sync.Mutex
	refreshes map[string]struct{}
	refreshed chan struct{}
}

// Open prepares to reach the engine that DOCKER_HOST names, as the docker CLI
// would, and does not dial it. Follow connects whenever the engine is up.
func Open() (*Engine, error) {
	e := &Engine{
		pace: pace{
			call: 20 * time.Second, slow: time.Second, relist: 30 * time.Second,
			firstRetry: 100 * time.Millisecond, lastRetry: 3 * time.Second,
		},
		dialer:    dialer{activation: askSystemd},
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

// Ping returns what Connect would fail with.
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

// negotiate agrees on an API version. None suits every engine, and one that
// restarts may have been upgraded.
func (e *Engine) negotiate(ctx context.Context) error {
	api, err := e.newClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, e.pace.call)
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

// ErrDown matches a failure to connect that starting the engine would mend.
var ErrDown = errors.New("the engine is down")

type downError struct{ error }

func (e downError) Unwrap() []error { return []error{e.error, ErrDown} }

// diagnose dials again to learn the cause, which the client words alike for a
// missing socket and a dead one.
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

// Info describes an engine.
type Info struct {
	ID, Name, Version string
	// APIVersion is the one in use, which may be below the engine's own.
	APIVersion   string
	DataRoot     string
	CgroupDriver string
	CPUs         int
	Memory       model.Bytes
	// Local is set if its containers run on this kernel, so that their process
	// ids mean something here.
	Local    bool
	Rootless bool
	Swarm    Membership
}

// Membership is an engine's place in a Swarm. It is zero outside one.
type Membership struct {
	// Member is set from the moment of joining, before the rest is known.
	Member  bool
	Manager bool
	NodeID  string
	// Addr and Managers are IP addresses, with no port.
	Addr     string
	Managers []string

	// starting says why the rest may yet change by itself, and is nil once it will not.
	starting error
}

func membership(s swarm.Info) Membership {
	m := Membership{
		Member:  s.LocalNodeState != swarm.LocalNodeStateInactive && s.LocalNodeState != "",
		Manager: s.ControlAvailable, NodeID: s.NodeID, Addr: s.NodeAddr,
	}
	for _, peer := range s.RemoteManagers {
		if host, _, err := net.SplitHostPort(peer.Addr); err == nil {
			m.Managers = append(m.Managers, host)
		}
	}
	listedAsManager := slices.ContainsFunc(s.RemoteManagers, func(p swarm.Peer) bool { return p.NodeID == s.NodeID })
	switch {
	case s.LocalNodeState == swarm.LocalNodeStateLocked:
		m.starting = fmt.Errorf("%w: it is locked; run `docker swarm unlock`", ErrSwarmStarting)
	case m.Member && s.LocalNodeState != swarm.LocalNodeStateActive, listedAsManager && !m.Manager:
		m.starting = fmt.Errorf("%w: this node has yet to rejoin it; see `docker info`", ErrSwarmStarting)
	}
	return m
}

// Info asks the engine about itself.
func (e *Engine) Info(ctx context.Context) (Info, error) {
	ctx, cancel := context.WithTimeout(ctx, e.pace.call)
	defer cancel()
	api := e.api.Load()
	info, err := api.Info(ctx)
	if err != nil {
		return Info{}, fmt.Errorf("describe Docker at %s: %w", api.DaemonHost(), err)
	}
	var kernel unix.Utsname
	if err := unix.Uname(&kernel); err != nil {
		return Info{}, fmt.Errorf("read the kernel's release: %w", err)
	}
	return Info{
		ID: info.ID, Name: info.Name, Version: info.ServerVersion, APIVersion: api.ClientVersion(),
		DataRoot: info.DockerRootDir, CgroupDriver: info.CgroupDriver, CPUs: info.NCPU, Memory: model.Bytes(info.MemTotal),
		// Docker Desktop has a local socket too, but a kernel of its own.
		Local:    strings.HasPrefix(api.DaemonHost(), "unix://") && info.KernelVersion == unix.ByteSliceToString(kernel.Release[:]),
		Rootless: slices.Contains(info.SecurityOptions, "name=rootless"),
		Swarm:    membership(info.Swarm),
	}, nil
}

// backoff spaces out retries.
type backoff struct {
	pace pace
	last time.Duration
}

func (b *backoff) reset() { b.last = 0 }

// wait returns when a retry is due or early receives, and false if ctx ended.
func (b *backoff) wait(ctx context.Context, early <-chan struct{}) bool {
	b.last = min(max(2*b.last, b.pace.firstRetry), b.pace.lastRetry)
	select {
	case <-time.After(b.last):
	case <-early:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// nudge signals on a channel with room for one, unless a signal is waiting.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
