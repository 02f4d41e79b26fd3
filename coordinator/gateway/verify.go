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

	"trimtab/model"
	"trimtab/model/route"
)

const (
	// ownershipLasts is how long a check's result is reused. Docker takes longer to give an address away and start its new owner.
	ownershipLasts = 50 * time.Millisecond
	// maxBackoff is the longest wait between searches for a way to verify a replica.
	maxBackoff   = 30 * time.Second
	verifyAtOnce = 8
)

var errUnverified = errors.New("the address may now belong to another container")

// Verifier returns a way to check that one replica has one address. The check is never called concurrently.
type Verifier func(route.Replica, netip.Addr) func(context.Context) route.Ownership

type targetKey struct {
	id   string
	addr netip.AddrPort
}

// target is one address of one replica. Docker gives the address of a container that has gone to
// another, and the table may be older than that. So each new connection is verified before it is used.
type target struct {
	targetKey
	// name is the container's as the checks know it. A rename needs new checks.
	name string
	// poolKey keeps the transport from sharing connections between two owners of the address.
	poolKey string
	// listed is unset while the table has the replica only from a node that is silent.
	listed atomic.Bool
	// ownership holds the latest route.Ownership.
	ownership atomic.Int32

	mu     sync.Mutex
	checks []func(context.Context) route.Ownership
	// check is the first of checks that has found the replica. Until one has, none is believed.
	check   func(context.Context) route.Ownership
	checked time.Time
	backoff time.Duration
}

func (g *Gateway) newTarget(r route.Replica, addr netip.AddrPort) *target {
	t := &target{targetKey: targetKey{r.ID, addr}, name: r.Name, poolKey: fmt.Sprintf("%x.%x:%d", sha256.Sum224([]byte(r.ID)), addr.Addr().AsSlice(), addr.Port())}
	if addr.Addr() == model.HostAddress {
		t.ownership.Store(int32(route.Owned))
		return t
	}
	for _, verifier := range g.config.Verifiers {
		t.checks = append(t.checks, verifier(r, addr.Addr()))
	}
	return t
}

func (t *target) found() route.Ownership { return route.Ownership(t.ownership.Load()) }

// findCheck looks for a check that can see the replica.
func (t *target) findCheck(ctx context.Context) {
	t.mu.Lock()
	due := t.check == nil && time.Since(t.checked) >= t.backoff
	t.mu.Unlock()
	if !due {
		return
	}
	at := slices.IndexFunc(t.checks, func(check func(context.Context) route.Ownership) bool { return check(ctx) == route.Owned })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checked, t.backoff = time.Now(), min(max(2*t.backoff, reportEvery/2), maxBackoff)
	if at >= 0 {
		t.check = t.checks[at]
		t.ownership.Store(int32(route.Owned))
	}
}

// verify checks the address, unless it was checked within ownershipLasts.
func (t *target) verify(ctx context.Context) route.Ownership {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.check != nil && time.Since(t.checked) >= ownershipLasts {
		t.ownership.Store(int32(t.check(ctx)))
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
	ownership := t.verify(ctx)
	g.mu.Lock()
	allowed := ownership.MayConnect(t.listed.Load() && g.tableIsFresh())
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

// verifyTargets checks addresses until ctx ends, so that replicas which have gone leave the pools even while the table is stale.
func (g *Gateway) verifyTargets(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, reportEvery, g.newTargets) {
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
					t.findCheck(ctx)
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
