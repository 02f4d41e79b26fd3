// Package gateway is an HTTP reverse proxy with admission control. Package admission says which request goes next.
//
// A request is identified in identify.go, waits in admit.go until decisions.go wakes it, and is
// sent on in forward.go. answer.go returns the answer. The routing table comes in through
// report.go and backends.go, and verify.go checks that an address is still its replica's.
// planner.go holds all that --gateway-with adds.
package gateway

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

// Order says whether requests may overtake each other at a service that is not full.
type Order string

// The orders, by their names in --gateway-order.
const (
	// ShortFirst defers long requests that would delay short ones.
	ShortFirst Order = "short-first"
	// ByArrival sends every request on as it comes.
	ByArrival Order = "arrival"
)

// Config sets up a gateway. Classes, the bounds, Log and Metrics are required.
type Config struct {
	Node    string
	Classes route.Classes
	// Rules must have passed their Check against Classes.
	Rules route.Rules
	// Trusted are the clients whose class and forwarding headers count.
	Trusted    []netip.Prefix
	Discipline admission.Discipline
	// Order is ShortFirst if it is empty.
	Order Order
	// ByCost makes a class's weight count predicted CPU time, and not requests.
	ByCost bool
	// With turns on mechanisms of v-MLP, and Without takes some of those away.
	With, Without []vmlp.Mechanism
	// MaxWaiting bounds each queue, and MaxRequests all that are open, streams included.
	MaxWaiting, MaxRequests int
	// Drain is how long open requests get after a stop.
	Drain time.Duration
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Secret encrypts tickets. Gateways that share it recognize the inner calls of each other's requests.
	Secret string
	// Tickets is TicketsAuto if it is empty.
	Tickets TicketPolicy
	// Verifiers check replicas' addresses. With none, a new connection needs an up-to-date table.
	Verifiers []Verifier
	// DryRun admits every request at once.
	DryRun bool

	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Gateway is an http.Handler.
type Gateway struct {
	config     Config
	began      time.Time
	tickets    *tickets
	transports *transports
	metrics    *metrics
	errorLog   *log.Logger
	open       atomic.Int64
	// reportNow has the next report sent early.
	reportNow chan struct{}
	// newTargets has new addresses verified at once.
	newTargets chan struct{}

	// mu is never held across I/O.
	mu        sync.Mutex
	admission *admission.Controller
	planner   planner
	directory directory
	// live holds the new requests that are open, by their ids.
	live   map[uint64]*call
	lastID uint64
	// openBy counts the open new requests of each untrusted client.
	openBy map[netip.Prefix]int
	// timer calls advance at wakeAt.
	timer     *time.Timer
	wakeAt    time.Duration
	reporting reporting
	// Until unknownCallsUntil every service counts as making calls, because one came through a virtual IP, which hides its caller.
	unknownCallsUntil time.Duration
	// sawInnerCall is set once an inner call has come.
	sawInnerCall, draining bool
}

// New returns a gateway that knows no service yet.
func New(config Config) (*Gateway, error) {
	if config.Secret == "" {
		config.Secret = rand.Text()
	}
	tickets, err := newTickets(config.Secret)
	if err != nil {
		return nil, fmt.Errorf("make the key for the gateway's tickets: %w", err)
	}
	g := &Gateway{
		config: config, began: time.Now(), tickets: tickets, newTargets: make(chan struct{}, 1),
		errorLog:  slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug), // any client can cause these
		reportNow: make(chan struct{}, 1), live: map[uint64]*call{}, openBy: map[netip.Prefix]int{}, wakeAt: admission.Never,
	}
	g.admission, g.planner = newAdmission(g)
	g.transports = newTransports(g.dial)
	g.directory.Directory = route.NewDirectory(nil)
	g.timer = time.AfterFunc(admission.Never, g.advance)
	g.metrics = newMetrics(g)
	if err := config.Metrics.Register(g.metrics); err != nil {
		return nil, fmt.Errorf("register the gateway's metrics: %w", err)
	}
	return g, nil
}

func (g *Gateway) now() time.Duration { return time.Since(g.began) }

// Serve takes requests until ctx ends, and then drains. It closes the listener.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener, source Source) error {
	serving, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cutOff()
	loops.Go(func() { g.reportLoop(serving, source) })
	loops.Go(func() { g.verifyTargets(serving) })

	server := &http.Server{
		Handler: g, TLSConfig: g.config.TLS, Protocols: new(http.Protocols), ErrorLog: g.errorLog,
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return serving },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	defer g.transports.close()
	defer server.Close()

	failed := make(chan error, 1)
	go func() {
		if g.config.TLS != nil {
			failed <- server.ServeTLS(listener, "", "")
		} else {
			failed <- server.Serve(listener)
		}
	}()
	g.config.Log.Info("gateway started", "addr", listener.Addr().String())
	select {
	case err := <-failed:
		return fmt.Errorf("serve the gateway on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	return g.drain(serving, server)
}

// drain keeps listening for as long as requests are in flight, since their inner calls
// are yet to come. New requests are refused meanwhile.
func (g *Gateway) drain(ctx context.Context, server *http.Server) error {
	ctx, cancel := context.WithTimeout(ctx, g.config.Drain)
	defer cancel()
	until := func(done func() bool) {
		for !done() && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	until(func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.draining = true
		return !g.sawInnerCall || g.queuedOrInFlight() == 0
	})
	err := server.Shutdown(ctx)
	until(func() bool { return g.open.Load() == 0 }) // Shutdown does not wait for WebSockets
	if open := g.open.Load(); open > 0 {
		g.config.Log.Warn("cutting off requests that outlasted --gateway-drain", "requests", open)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func (g *Gateway) queuedOrInFlight() (requests int) {
	for _, b := range g.directory.backends {
		requests += b.entry.Open()
	}
	return requests
}

// Healthy returns nil once the gateway has routes, until it drains.
func (g *Gateway) Healthy() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.draining:
		return errors.New(draining.text)
	case g.directory.backends == nil:
		return errors.Join(errors.New(starting.text), g.reporting.lost)
	}
	return nil
}

// ServeHTTP takes one request from its arrival to the end of its answer.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer g.open.Add(-1)
	c := &call{g: g, w: w}
	c.body, c.r = takeBody(r)
	if why := c.identify(g.open.Add(1)); why != nil {
		g.metrics.refused.WithLabelValues(why.code).Inc()
		why.answer(w)
		return
	}
	defer c.close()
	if why := c.admit(); why != nil {
		c.refuse(why)
		return
	}
	c.forward()
}
