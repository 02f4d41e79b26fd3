package placement

import (
	"cmp"
	"slices"

	"trimtab/model"
)

// full is the share of a host's CPU or memory that a move does not fill it past.
const full = 0.8

// board is a cluster on which moves can be tried.
type board struct {
	// hosts are the least loaded first, and tenants by name.
	hosts   []*host
	tenants []*tenant
	byID    map[string]*host
	// measured is the same board without what spans say, on which a move must be due too.
	measured *board
}

type host struct {
	*Node
	index    int
	cores    model.Cores
	load     Load
	reserved Resources
	// peak is the share of its CPU that is demanded in its busiest hour.
	peak    float64
	tenants []*tenant
	count   map[*tenant]int
	// tasks leaves out those of global services, which every node has.
	tasks int
	// open is set if it can take a task, and all that it runs has been measured.
	open bool
}

type tenant struct {
	*Service
	index       int
	load        Load
	constraints []constraint
	unreadable  error
	// hosts has an entry for each task, in the order of their slots, and arrived those that this plan gave one.
	hosts, arrived []*host
	peers          []peer
	// suited caches suits, by the hosts' indexes.
	suited []model.Optional[bool]
}

type peer struct {
	*tenant
	share float64
}

func newBoard(c Cluster) *board {
	b := &board{byID: map[string]*host{}}
	for i := range c.Nodes {
		n := &c.Nodes[i]
		h := &host{Node: n, index: i, cores: min(n.Size.CPU, n.Ceiling.Or(n.Size.CPU)), load: n.Others, count: map[*tenant]int{}}
		h.open = n.Active && n.Watched && !n.Unmeasured && h.cores > 0 && n.Size.Memory > 0
		h.peak = h.peakWith(&Load{}, 0)
		b.hosts, b.byID[n.ID] = append(b.hosts, h), h
	}
	byName := map[string]*tenant{}
	for i := range c.Services {
		s := &c.Services[i]
		t := &tenant{Service: s, load: s.Load.Or(Flat(s.Reserved))}
		t.constraints, t.unreadable = parseConstraints(s.Rules.Constraints)
		b.tenants, byName[s.Name] = append(b.tenants, t), t
	}
	slices.SortStableFunc(b.tenants, func(x, y *tenant) int { return cmp.Compare(x.Name, y.Name) })
	for i, t := range b.tenants {
		t.index = i
		for _, id := range t.Service.hosts() {
			if h := b.byID[id]; h != nil {
				h.put(t, 1)
				h.open = h.open && t.Load.Known()
			}
		}
		for _, p := range t.Peers {
			if other := byName[p.Service]; other != nil {
				t.peers = append(t.peers, peer{other, p.Share})
			}
		}
	}
	b.sort()
	return b
}

// newPlanningBoard returns a board on which moves can also be found due.
func newPlanningBoard(c Cluster) *board {
	b := newBoard(c)
	b.measured = newBoard(c.withoutSpans())
	return b
}

func (b *board) sort() {
	slices.SortFunc(b.hosts, func(x, y *host) int {
		if x.peak != y.peak {
			return cmp.Compare(x.peak, y.peak)
		}
		return cmp.Or(cmp.Compare(x.tasks, y.tasks), cmp.Compare(x.Hostname, y.Hostname), cmp.Compare(x.ID, y.ID))
	})
}

// put adds one task to a host, or with n of -1 takes one away.
func (h *host) put(t *tenant, n int) {
	h.peak = h.peakWith(&t.load, n)
	h.load.Add(&t.load, n)
	h.reserved.CPU += t.Reserved.CPU * model.Cores(n)
	h.reserved.Memory += t.Reserved.Memory * model.Bytes(n)
	if t.Fixed == "" {
		h.tasks += n
	}
	if n > 0 {
		t.hosts = append(t.hosts, h)
	} else {
		at := len(t.hosts) - 1
		for t.hosts[at] != h {
			at--
		}
		t.hosts = slices.Delete(t.hosts, at, at+1)
	}
	switch h.count[t] += n; h.count[t] {
	case 0:
		h.tenants = slices.DeleteFunc(h.tenants, func(other *tenant) bool { return other == t })
	case n:
		h.tenants = append(h.tenants, t)
	}
}

// peakWith adds hour by hour, so services that are busy at different times fit together.
func (h *host) peakWith(load *Load, n int) float64 {
	var peak model.Cores
	for hour := range hours {
		peak = max(peak, h.load.CPU[hour]+load.CPU[hour]*model.Cores(n))
	}
	return float64(peak / max(h.cores, 1e-9))
}

func (h *host) memoryWith(more model.Bytes) float64 {
	return float64(h.load.Memory+more) / float64(max(h.Size.Memory, 1))
}

// admits reports whether Swarm would let one more task onto a host.
func (b *board) admits(t *tenant, h *host) bool {
	if t.suited == nil {
		t.suited = make([]model.Optional[bool], len(b.hosts))
	}
	if !t.suited[h.index].Known() {
		t.suited[h.index] = model.Some(t.suits(h.Node))
	}
	const slop = 1e-9
	return h.Active && t.suited[h.index].Or(false) &&
		h.reserved.CPU+t.Reserved.CPU <= h.Size.CPU+slop && h.reserved.Memory+t.Reserved.Memory <= h.Size.Memory &&
		(t.Rules.MaxPerNode == 0 || h.count[t] < t.Rules.MaxPerNode) && !h.takesPortOf(t)
}

func (h *host) takesPortOf(t *tenant) bool {
	return slices.ContainsFunc(t.Rules.HostPorts, func(port string) bool {
		return slices.ContainsFunc(h.tenants, func(other *tenant) bool { return slices.Contains(other.Rules.HostPorts, port) })
	})
}

// forces reports whether constraints can send a task from one host to another. They
// must leave the hosts of its other tasks in, and among those Swarm picks the one
// with the fewest. So a move never makes replicas share a host more than they did.
func (t *tenant) forces(from, to *host) bool {
	there := to.count[t]
	// A new task that has stopped for good can be taken away again only by excluding its host.
	return to != from && t.Rules.sameZone(from.Node, to.Node) && t.releases(from, to) &&
		(there == 0 || !t.LimitedRestarts && !slices.ContainsFunc(t.hosts, func(h *host) bool { return h != to && h.count[t] <= there }))
}

// releases reports whether Swarm can be made to stop a task on one host, once there is
// an extra one on another. Where the host cannot be excluded, it must be Swarm's own
// choice: the host with the most replicas, and of several the one with the highest slot.
func (t *tenant) releases(from, to *host) bool {
	if from.count[t] <= maxExcluded {
		return true
	}
	chosen := from
	for _, h := range t.hosts {
		if h.count[t] >= chosen.count[t] {
			chosen = h
		}
	}
	return chosen == from && from.count[t] > to.count[t]+1
}

// near is the share of a task's calls that would stay on a host.
func (t *tenant) near(h *host) (share float64) {
	for _, p := range t.peers {
		share += p.share * float64(h.count[p.tenant]) / float64(max(len(p.hosts), 1))
	}
	return share
}
