package placement

import (
	"cmp"
	"slices"

	"trimtab/model"
)

// full is the share of a host's CPU or memory that a move must not fill it past.
const full = 0.8

// slop absorbs the rounding in sums of CPU.
const slop = 1e-9

// layout is a mutable copy of a cluster, on which moves are tried.
type layout struct {
	// hosts are the least loaded first, and workloads by name.
	hosts     []*host
	workloads []*workload
	byID      map[string]*host
	// swapsTried counts the swaps that a plan has looked at. With noSwaps it looks at none.
	swapsTried int
	noSwaps    bool
	// unattended is set if no operator approves the moves.
	unattended bool
}

type host struct {
	*Node
	index    int
	cores    model.Cores
	load     Load
	reserved Resources
	maxima   maxima
	// peak and need are shares of its CPU, from its maxima. fullness is the larger of need and of its memory's share.
	peak, need, fullness float64
	workloads            []*workload
	count                map[*workload]int
	// tasks leaves out those of global services, which every node has.
	tasks int
	// open is set if it can take a task, and all that it runs has been measured.
	open bool
	// leaving is set while it is being emptied, or is taken to be lost.
	leaving bool
	// examined is set once a plan has looked for moves off it, until it gains or loses a task.
	examined bool
}

// workload is a service in a layout.
type workload struct {
	*Service
	index       int
	load        Load
	maxima      maxima
	constraints []constraint
	unreadable  error
	// hosts has an entry for each task, in the order of their slots. arrived lists the hosts that this plan has moved a task to.
	hosts, arrived []*host
	// An automatic move for CPU takes no workload that is settling, and takes none back to a host that it has left for that cause.
	settling bool
	left     []*host
	peers    []peer
	// suited caches suits, by the hosts' indexes.
	suited []model.Optional[bool]
}

type peer struct {
	*workload
	share float64
}

func newLayout(c Cluster) *layout {
	b := &layout{byID: map[string]*host{}}
	for i := range c.Nodes {
		n := &c.Nodes[i]
		h := &host{Node: n, index: i, cores: min(n.Size.CPU, n.Ceiling.Or(n.Size.CPU)), count: map[*workload]int{}}
		h.open = n.Active && n.Watched && !n.Unmeasured && h.cores > 0 && n.Size.Memory > 0
		h.leaving = n.Standing == Cordoned
		h.carry(&n.Others, 1)
		b.hosts, b.byID[n.ID] = append(b.hosts, h), h
	}
	byName := map[string]*workload{}
	for i := range c.Services {
		s := &c.Services[i]
		t := &workload{Service: s, load: s.Load.Or(Flat(s.Reserved))}
		t.maxima = t.load.maxima()
		t.constraints, t.unreadable = parseConstraints(s.Rules.Constraints)
		b.workloads, byName[s.Name] = append(b.workloads, t), t
	}
	slices.SortStableFunc(b.workloads, func(x, y *workload) int { return cmp.Compare(x.Name, y.Name) })
	for i, t := range b.workloads {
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

func (b *layout) sort() {
	slices.SortFunc(b.hosts, func(x, y *host) int {
		if x.peak != y.peak {
			return cmp.Compare(x.peak, y.peak)
		}
		return cmp.Or(cmp.Compare(x.tasks, y.tasks), cmp.Compare(x.Hostname, y.Hostname), cmp.Compare(x.ID, y.ID))
	})
}

// carry adds a load to a host n times, which may be negative.
func (h *host) carry(load *Load, n int) {
	h.load.Add(load, n)
	h.maxima = h.load.maxima()
	h.peak, h.need = h.share(h.maxima.peak()), h.share(h.maxima.need())
	h.fullness = max(h.need, h.memoryWith(0))
}

// put adds one task to a host, or with n of -1 takes one away.
func (h *host) put(t *workload, n int) {
	h.carry(&t.load, n)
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
		h.workloads = slices.DeleteFunc(h.workloads, func(other *workload) bool { return other == t })
	case n:
		h.workloads = append(h.workloads, t)
	}
}

func (h *host) share(cpu model.Cores) float64 { return float64(cpu / max(h.cores, slop)) }

// peakWith returns the host's peak with one more task of this load.
func (h *host) peakWith(load *Load) float64 { return h.share(h.load.maximaWith(load, &nothing).peak()) }

func (h *host) memoryWith(more model.Bytes) float64 {
	return float64(h.load.Memory+more) / float64(max(h.Size.Memory, 1))
}

// suits is the workload's own suits, from a cache.
func (b *layout) suits(t *workload, h *host) bool {
	if t.suited == nil {
		t.suited = make([]model.Optional[bool], len(b.hosts))
	}
	if !t.suited[h.index].Known() {
		t.suited[h.index] = model.Some(t.suits(h.Node))
	}
	return t.suited[h.index].Or(false)
}

// admits reports whether Swarm would let one more task onto a host.
func (b *layout) admits(t *workload, h *host) bool {
	return h.Active && !h.leaving && b.suits(t, h) && h.canReserve(t) && h.allowsAnother(t)
}

func (h *host) canReserve(t *workload) bool {
	return h.reserved.CPU+t.Reserved.CPU <= h.Size.CPU+slop && h.reserved.Memory+t.Reserved.Memory <= h.Size.Memory
}

func (h *host) allowsAnother(t *workload) bool {
	return (t.Rules.MaxPerNode == 0 || h.count[t] < t.Rules.MaxPerNode) && !h.takesPortOf(t)
}

func (h *host) takesPortOf(t *workload) bool {
	return slices.ContainsFunc(t.Rules.HostPorts, func(port string) bool {
		return slices.ContainsFunc(h.workloads, func(other *workload) bool { return slices.Contains(other.Rules.HostPorts, port) })
	})
}

// canSend reports whether constraints can send a task from one host to another. They must still allow the hosts of the service's
// other tasks, and among the allowed hosts Swarm picks the one with the fewest. So a move never makes replicas share a host more
// than they did.
func (t *workload) canSend(from, to *host) bool {
	there := to.count[t]
	// A new task that has stopped for good can be taken away again only by excluding its host.
	return to != from && t.Rules.sameZone(from.Node, to.Node) && t.canStop(from, to) &&
		(there == 0 || !t.LimitedRestarts && !slices.ContainsFunc(t.hosts, func(h *host) bool { return h != to && h.count[t] <= there }))
}

// canStop reports whether Swarm can be made to stop a task on from, once there is an extra one on to. If from has too many tasks to
// be excluded, it must be Swarm's own choice: the host with the most replicas, and of several the one with the highest slot.
func (t *workload) canStop(from, to *host) bool {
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
func (t *workload) near(h *host) (share float64) {
	for _, p := range t.peers {
		share += p.share * float64(h.count[p.workload]) / float64(max(len(p.hosts), 1))
	}
	return share
}

// transfer is a move on a layout.
type transfer struct {
	*workload
	from, to *host
}

func (m transfer) apply() {
	m.from.put(m.workload, -1)
	m.to.put(m.workload, 1)
}

func (m transfer) revert() { transfer{m.workload, m.to, m.from}.apply() }

func (m transfer) move(cause Cause, reason string) Move {
	return Move{
		Service: m.Name, ServiceID: m.ID, From: m.from.Hostname, FromID: m.from.ID, To: m.to.Hostname, ToID: m.to.ID,
		Cause: cause, Reason: reason, SavesRollback: m.Rollback,
	}
}
