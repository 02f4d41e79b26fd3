package gateway

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/route"
	"trimtab/model/schedule"
)

// lingerFor is how long a service with no container is answered for with 503, and not 404.
const lingerFor = 5 * time.Minute

const problemGateway model.ProblemCode = "gateway"

// backend is a service with what the gateway has learned of it. All but its name is under the gateway's lock.
type backend struct {
	name string
	route.Backend
	entry  *schedule.Entry
	pool   schedule.Pool
	listed time.Duration
}

type directory struct {
	*route.Directory
	// backends is nil until the first table has come.
	backends map[string]*backend
	replicas map[netip.Addr]*backend
	problems []string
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
	d := directory{backends: map[string]*backend{}, replicas: map[netip.Addr]*backend{}}
	var listed []*route.Backend
	for _, next := range t.Backends {
		b := before[next.Service]
		if b == nil {
			b = &backend{name: next.Service, entry: g.scheduler.NewEntry()}
		}
		next.Kinds = slices.DeleteFunc(slices.Clone(next.Kinds), func(k schedule.Kind) bool { return !k.Sound() })
		if b.Backend, b.listed = next, now; !g.config.DryRun {
			b.entry.SLO = next.SLO
			b.entry.Agree(next.Accord)
		}
		d.backends[b.name], listed = b, append(listed, &b.Backend)
		d.connect(b, networks)
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		switch b := before[name]; {
		case d.backends[name] != nil:
		case now-b.listed < lingerFor:
			b.pool.Set(nil)
			b.Replicas, d.backends[name], listed = nil, b, append(listed, &b.Backend)
		default:
			g.metrics.forget(name)
		}
	}
	d.Directory = route.NewDirectory(listed)
	d.problems = append(d.problems, d.Clashes...)
	g.directory = d
	g.scheduler.SetCluster(now, t.Cluster)
	return nil
}

func (d *directory) connect(b *backend, networks []netip.Prefix) {
	var replicas []schedule.Replica
	for _, r := range b.Replicas {
		if addr, ok := r.Reachable(networks); ok {
			replicas = append(replicas, schedule.Replica{Addr: addr, Machine: r.Node})
			if !addr.Addr().IsLoopback() {
				d.replicas[addr.Addr()] = b
			}
		}
	}
	if b.pool.Set(replicas); len(replicas) < len(b.Replicas) {
		d.problems = append(d.problems, fmt.Sprintf("%d of the %d replicas of %s share no network with the gateway; attach both to one", len(b.Replicas)-len(replicas), len(b.Replicas), b.name))
	}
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
