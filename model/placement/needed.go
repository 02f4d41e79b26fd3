package placement

import (
	"fmt"
	"slices"
)

// crowded is the share of a host past which a drained node is needed again. It is above full, so that a cluster which was packed
// tightly is not called crowded at the first rise in demand.
const crowded = 0.9

// Needed is a node that Trimtab drained, and that the cluster should have back.
type Needed struct{ Node, Reason string }

// NeededAgain returns a drained node that would help, if the others are short of room. They should be able to lose as many as the
// latest consolidation allowed for. starved names the services that miss their SLO on a full host.
func (l Log) NeededAgain(c Cluster, starved []string) (Needed, bool) {
	tolerate := DefaultTolerate
	if l.Consolidation != nil {
		tolerate = l.Consolidation.Tolerate
	}
	p := newPacking(c, Drained, tolerate, crowded)
	var drained []*host
	for _, h := range p.byName() {
		if h.leaving = c.Nodes[h.index].Standing == Drained; h.leaving {
			drained = append(drained, h)
		}
	}
	t, reason := p.shortage(drained, starved)
	at := slices.IndexFunc(drained, func(h *host) bool { return t == nil || p.needs[t.index].eligible[h.index] })
	if reason == "" || at < 0 {
		return Needed{}, false
	}
	return Needed{drained[at].Hostname, reason}, true
}

// shortage says what the cluster lacks without the drained hosts, and returns the workload that lacks it, if that is one.
func (p *packing) shortage(drained []*host, starved []string) (*workload, string) {
	helped := func(t *workload) bool {
		return t.Fixed == "" && slices.ContainsFunc(drained, func(h *host) bool { return p.needs[t.index].eligible[h.index] })
	}
	for _, t := range p.workloads {
		switch {
		case !helped(t):
		case t.pending() && !slices.ContainsFunc(p.hosts, func(h *host) bool { return p.admits(t, h) }):
			return t, fmt.Sprintf("no active node can take a task of %s", t.Name)
		case slices.Contains(starved, t.Name):
			return t, fmt.Sprintf("%s misses its SLO on a full node", t.Name)
		}
	}
	if !p.allMeasured() {
		return nil, ""
	}
	for _, h := range slices.Backward(p.hosts) {
		relieves := func(t *workload) bool {
			return t.Fixed == "" && slices.ContainsFunc(p.hosts, func(to *host) bool { return to.hasRoom(t, crowded) && p.admits(t, to) })
		}
		if at := slices.IndexFunc(h.workloads, helped); at >= 0 && h.fullness > crowded && !slices.ContainsFunc(h.workloads, relieves) {
			return h.workloads[at], fmt.Sprintf("%s is %.0f%% full at its peak, and no other node has room", h.Hostname, 100*h.fullness)
		}
	}
	if _, tolerant := p.evacuate(attemptWork); !tolerant {
		return p.stuck, fmt.Sprintf("the active nodes no longer have room to lose %d", p.tolerate)
	}
	return nil, ""
}

// Leftovers returns the orders that clear up after a consolidation, for when none is running. A node is still cordoned if the log
// has lost its consolidation, and still has the label if its operator has made it active again.
func Leftovers(nodes []Node) (orders []NodeOrder) {
	for i := range nodes {
		if n := &nodes[i]; n.Standing == Cordoned || n.Standing == Overruled {
			orders = append(orders, NodeOrder{n, Untouched})
		}
	}
	return orders
}
