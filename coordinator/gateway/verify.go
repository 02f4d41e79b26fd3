package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/model/route"
)

const (
	// A finding lasts for less than Docker takes to give an address away and start its new owner.
	findingLasts = 50 * time.Millisecond
	// The search for a way to verify a replica backs off to seekAtMostEvery.
	seekAtMostEvery = 30 * time.Second
	verifyAtOnce    = 8
)

var errUnverified = errors.New("the address may now belong to another container")

// Verifier returns a way to check that one replica has one address. The check is never called concurrently.
type Verifier func(route.Replica, netip.Addr) func(context.Context) route.Finding

type targetKey struct {
	id   string
	addr netip.AddrPort
}

// target is one address of one replica. Docker gives the address of a container that has gone to
// another, and any table is older than that. So each new connection is verified before it is used.
type target struct {
	targetKey
	// name is the container's as the checks know it. A rename needs new checks.
	name string
	// poolKey keeps the transport from sharing connections between two owners of the address.
	poolKey string
	// listed is unset while the table has the replica only from a node that is silent.
	listed atomic.Bool
	// finding holds the latest route.Finding.
	finding atomic.Int32

	mu     sync.Mutex
	checks []func(context.Context) route.Finding
	// check is the first of checks that has found the replica. Until one has, none is believed.
	check   func(context.Context) route.Finding
	checked time.Time
	backoff time.Duration
}

func (g *Gateway) newTarget(r route.Replica, addr netip.AddrPort) *target {
	t := &target{targetKey: targetKey{r.ID, addr}, name: r.Name, poolKey: fmt.Sprintf("%x.%x:%d", sha256.Sum224([]byte(r.ID)), addr.Addr().AsSlice(), addr.Port())}
	if addr.Addr() == route.HostAddress {
		t.finding.Store(int32(route.Owned))
		return t
	}
	for _, verifier := range g.config.Verifiers {
		t.checks = append(t.checks, verifier(r, addr.Addr()))
	}
	return t
}

func (t *target) found() route.Finding { return route.Finding(t.finding.Load()) }

// seek looks for a check that can see the replica.
func (t *target) seek(ctx context.Context) {
	t.mu.Lock()
	due := t.check == nil && time.Since(t.checked) >= t.backoff
	t.mu.Unlock()
	if !due {
		return
	}
	at := slices.IndexFunc(t.checks, func(check func(context.Context) route.Finding) bool { return check(ctx) == route.Owned })
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.checked, t.backoff = time.Now(), min(max(2*t.backoff, reportEvery/2), seekAtMostEvery); at >= 0 {
		t.check = t.checks[at]
		t.finding.Store(int32(route.Owned))
	}
}

// verify returns a finding that is up to date.
func (t *target) verify(ctx context.Context) route.Finding {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.check != nil && time.Since(t.checked) >= findingLasts {
		t.finding.Store(int32(t.check(ctx)))
		t.checked = time.Now()
	}
	return t.found()
}

// dial verifies after it has connected. A replica that has the address then also had it as the connection was made.
func (g *Gateway) dial(ctx context.Context, t *target) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialWithin}).DialContext(ctx, "tcp", t.addr.String())
	if err != nil {
		return nil, err
	}
	finding := t.verify(ctx)
	g.mu.Lock()
	allowed := finding.MayConnect(t.listed.Load() && g.tableIsFresh())
	if !allowed {
		g.fillPools()
	}
	g.mu.Unlock()
	if !allowed {
		conn.Close()
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: conn.RemoteAddr(), Err: errUnverified}
	}
	return newDuplexConn(conn), nil
}

// verifyTargets runs until ctx ends. It keeps the pools to the replicas that are still there while the table cannot.
func (g *Gateway) verifyTargets(ctx context.Context) {
	for ; ctx.Err() == nil; rest(ctx, reportEvery, g.newTargets) {
		var targets []*target
		g.mu.Lock()
		fresh := g.tableIsFresh()
		for _, b := range g.directory.backends {
			targets = slices.AppendSeq(targets, maps.Values(b.targets))
		}
		g.mu.Unlock()

		var group errgroup.Group
		group.SetLimit(verifyAtOnce)
		for _, t := range targets {
			if !fresh || !t.listed.Load() || t.found() != route.Owned {
				group.Go(func() error {
					t.seek(ctx)
					t.verify(ctx)
					return nil
				})
			}
		}
		_ = group.Wait() // none fails
		g.mu.Lock()
		g.fillPools()
		g.mu.Unlock()
	}
}
