package gateway

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

// keepEmptyFor is how long requests for a service that has left the table get 503, and not 404.
const keepEmptyFor = 5 * time.Minute

const problemGateway model.ProblemCode = "gateway"

// backend is a service with what the gateway has learned of it. All but its name is under the gateway's lock.
type backend struct {
	name string
	route.Backend
	entry *admission.Entry
	pool  admission.Pool
	// listed is when a table last had the service.
	listed time.Duration
	// targets are the replicas' addresses on the gateway's networks.
	targets map[targetKey]*target
	shed    route.RecentCount
	// The service counts as making calls through this gateway until callsUntil.
	callsUntil time.Duration
}

type directory struct {
	*route.Directory
	// backends is nil until the first table has come.
	backends map[string]*backend
	// replicas holds the service at each address that is in use.
	replicas map[netip.Addr]*backend
	// networks are the gateway's own, and shared those of them on which it reaches a replica.
	networks, shared []netip.Prefix
}

// isNeighbour reports whether a client is on a network of the application's, as is the source of a call
// through a virtual IP. A network's first address is the host's, from which published ports are relayed.
func (d *directory) isNeighbour(client netip.Addr) bool {
	return slices.ContainsFunc(d.shared, func(n netip.Prefix) bool { return n.Contains(client) && client != n.Addr().Next() })
}

func (d *directory) find(host string, insider bool, from *backend) *backend {
	var origin *route.Backend
	if from != nil {
		origin = &from.Backend
	}
	if found := d.Find(host, insider, origin); found != nil {
		return d.backends[found.Service]
	}
	return nil
}

// setTable replaces the routes. Requests that are open go on as they began.
func (g *Gateway) setTable(t route.Table) error {
	networks, err := ownNetworks()
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now, before := g.now(), g.directory.backends
	d := directory{backends: map[string]*backend{}, networks: networks}
	var listed []*route.Backend
	for _, next := range t.Backends {
		b := before[next.Service]
		if b == nil {
			b = &backend{name: next.Service, entry: g.admission.NewEntry()}
		}
		next.Kinds = slices.DeleteFunc(slices.Clone(next.Kinds), func(k vmlp.Kind) bool { return !k.Valid() })
		b.Backend, b.listed = next, now
		if !g.config.DryRun {
			b.entry.SLO = next.SLO
			b.entry.Converge(next.SharedLimit)
		}
		d.backends[b.name], listed = b, append(listed, &b.Backend)
		g.setTargets(b, networks)
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		switch b := before[name]; {
		case d.backends[name] != nil:
		case now-b.listed < keepEmptyFor:
			b.targets = nil
			b.Replicas, d.backends[name], listed = nil, b, append(listed, &b.Backend)
		default:
			g.metrics.forget(name)
		}
	}
	d.Directory = route.NewDirectory(listed)
	g.directory = d
	g.fillPools()
	g.planner.setCluster(now, t.Cluster)
	return nil
}

// setTargets replaces a backend's targets, and keeps what is known of the addresses that stay.
func (g *Gateway) setTargets(b *backend, networks []netip.Prefix) {
	before := b.targets
	b.targets = map[targetKey]*target{}
	for _, r := range b.Replicas {
		for _, addr := range r.Reachable(networks) {
			t := before[targetKey{r.ID, addr}]
			if t == nil || t.name != r.Name {
				t = g.newTarget(r, addr)
				signal(g.newTargets)
			}
			t.listed.Store(!r.Unconfirmed)
			b.targets[t.targetKey] = t
		}
	}
}

// fillPools gives each service the replicas that may be chosen now. It is called under the lock.
func (g *Gateway) fillPools() {
	d, fresh := &g.directory, g.tableIsFresh()
	d.replicas, d.shared = map[netip.Addr]*backend{}, nil
	for _, b := range d.backends {
		var replicas []admission.Replica
		for _, r := range b.Replicas {
			t := b.bestTarget(r, fresh)
			if t == nil {
				continue
			}
			replicas = append(replicas, admission.Replica{ID: r.ID, Addr: t.addr, Machine: r.Node})
			for _, n := range d.networks {
				if ip := t.addr.Addr(); n.Contains(ip) && ip != model.HostAddress {
					d.replicas[ip] = b
					if !slices.Contains(d.shared, n) {
						d.shared = append(d.shared, n)
					}
				}
			}
		}
		b.pool.Set(replicas)
		b.entry.Replicas = len(replicas)
	}
}

// bestTarget returns the address at which to reach a replica, or nil. It prefers one that has been verified, which one on Swarm's ingress network never is.
func (b *backend) bestTarget(r route.Replica, fresh bool) (best *target) {
	for _, addr := range r.Addrs {
		switch t := b.targets[targetKey{r.ID, addr}]; {
		case t == nil:
		case t.found() == route.Owned:
			return t
		case best == nil && t.found().MayChoose(!r.Unconfirmed, fresh):
			best = t
		}
	}
	return best
}

func (d *directory) problems(fresh bool) (messages []string) {
	for _, name := range slices.Sorted(maps.Keys(d.backends)) {
		b, apart, unverified := d.backends[name], 0, 0
		for _, r := range b.Replicas {
			switch t := b.bestTarget(r, fresh); {
			case r.Unconfirmed:
			case len(r.Reachable(d.networks)) == 0:
				apart++
			case t != nil && !t.found().MayConnect(fresh):
				unverified++
			}
		}
		if apart > 0 {
			messages = append(messages, fmt.Sprintf("%d of the %d replicas of %s share no network with the gateway; attach both to one", apart, len(b.Replicas), name))
		}
		if unverified > 0 {
			messages = append(messages, fmt.Sprintf("%d replicas of %s get no new connections until there are routes, since their addresses cannot be verified; "+
				"run the gateway on the host or on a user-defined network", unverified, name))
		}
	}
	return append(messages, d.Clashes...)
}

func ownNetworks() (networks []netip.Prefix, _ error) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the gateway's own networks: %w", err)
	}
	for _, addr := range addrs {
		if network, err := netip.ParsePrefix(addr.String()); err == nil {
			networks = append(networks, network.Masked())
		}
	}
	return networks, nil
}
