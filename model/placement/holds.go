package placement

import (
	"fmt"
	"slices"
	"strings"
)

// wasteful is how many times its demand a service must reserve for the reservation to be far above its use.
const wasteful = 2

// Kept is a node that cannot be given up.
type Kept struct {
	Node  string `json:"node"`
	Holds []Hold `json:"holds"`
}

// Hold is one reason to keep a node.
type Hold struct {
	Kind HoldKind `json:"kind"`
	// Name is that of the service or the container that holds the node, if one does.
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason"`
}

// HoldKind is the stable name of a reason to keep a node.
type HoldKind string

// The kinds of hold.
const (
	HoldManager     HoldKind = "manager"
	HoldUnwatched   HoldKind = "unwatched"
	HoldContainer   HoldKind = "container"
	HoldVolume      HoldKind = "volume"
	HoldConstraint  HoldKind = "constraint"
	HoldUnmovable   HoldKind = "unmovable"
	HoldReservation HoldKind = "reservation"
	HoldCapacity    HoldKind = "capacity"
	HoldTolerance   HoldKind = "tolerance"
)

func (h Hold) String() string { return strings.TrimPrefix(h.Name+": "+h.Reason, ": ") }

// holds returns what keeps each active host however much room the others have, and the hosts that nothing keeps.
func (p *packing) holds() (holds map[*host][]Hold, candidates []*host) {
	holds = map[*host][]Hold{}
	generic := slices.IndexFunc(p.workloads, func(t *workload) bool { return t.Generic })
	for _, h := range p.hosts {
		if h.manager() {
			holds[h] = append(holds[h], Hold{Kind: HoldManager, Reason: "it is a manager"})
		}
		if !h.Watched {
			holds[h] = append(holds[h], Hold{Kind: HoldUnwatched, Reason: "no agent reports from it"})
		}
		// No plan counts generic resources, so a node that has them may be the only one left for a task to fail over to.
		if h.Generic && generic >= 0 {
			holds[h] = append(holds[h], Hold{HoldReservation, p.workloads[generic].Name, "it reserves generic resources, and this node has some"})
		}
		for _, name := range slices.Sorted(slices.Values(h.Plain)) {
			holds[h] = append(holds[h], Hold{HoldContainer, name, "it is a plain container, which Swarm cannot move"})
		}
	}
	for _, t := range p.workloads {
		if hold, held := p.holdOf(t); held {
			for _, h := range t.hosts {
				if !slices.Contains(holds[h], hold) {
					holds[h] = append(holds[h], hold)
				}
			}
		}
		if t.pending() {
			for _, h := range p.hosts {
				if p.needs[t.index].eligible[h.index] {
					holds[h] = append(holds[h], Hold{HoldCapacity, t.Name, "it has a pending task, which may need this node"})
				}
			}
		}
	}
	return holds, slices.DeleteFunc(slices.Clone(p.hosts), func(h *host) bool { return !h.Active || holds[h] != nil })
}

func (p *packing) holdOf(t *workload) (hold Hold, held bool) {
	switch {
	case t.Global && t.Storage == LocalVolume && !t.labels().MoveMounts:
		return Hold{HoldVolume, t.Name, "each of its tasks has a local volume; if that data may be left behind, add trimtab.placement.allow=mounts"}, true
	case t.Global || len(t.hosts) == 0:
		return Hold{}, false
	case t.Storage == LocalVolume:
		return Hold{HoldVolume, t.Name, t.obstacle()}, true
	case len(t.constraints) > 0 && !slices.ContainsFunc(p.hosts, func(h *host) bool { return h.Active && h.count[t] == 0 && p.suits(t, h) }) &&
		t.hosts[0].count[t] == len(t.hosts):
		return Hold{HoldConstraint, t.Name, "no other node meets its constraints"}, true
	}
	why := t.immobility()
	return Hold{HoldUnmovable, t.Name, why}, why != ""
}

// explain says what holds each host that stays, once the moves have been applied. blameReservations is set if lower reservations
// would free a node.
func (p *packing) explain(holds map[*host][]Hold, blameReservations bool) []Kept {
	kept := []Kept{}
	for _, h := range p.byName() {
		if !h.Active || h.leaving {
			continue
		}
		if holds[h] == nil {
			holds[h] = []Hold{p.whyNeeded(h)}
		}
		for _, t := range h.workloads {
			if blameReservations && t.overReserves() {
				holds[h] = append(holds[h], Hold{HoldReservation, t.Name, t.describeReservation() + "; lower reservations would free a node"})
			}
		}
		kept = append(kept, Kept{h.Hostname, holds[h]})
	}
	return kept
}

// whyNeeded tries to empty one more host, and says what stands in the way.
func (p *packing) whyNeeded(h *host) Hold {
	h.leaving = true
	defer func() { h.leaving = false }()
	crowding, undo := p.shiftGlobalLoad()
	defer undo()
	if crowding != nil {
		return Hold{HoldCapacity, crowding.Name, "it is a global service, and the remaining nodes lack the CPU for all of its requests"}
	}
	s := &search{fit: bestFit, moving: true}
	for _, task := range p.displaced() {
		if task.to = p.choose(task, s, nil); task.to == nil {
			return p.whyStuck(task)
		}
		task.apply()
		defer task.revert()
	}
	switch {
	case !p.enoughStay() && p.stuck != nil && len(p.stuck.constraints) > 0:
		return Hold{HoldConstraint, p.stuck.Name, "it is a global service, and too few other nodes meet its constraints"}
	case p.tolerate > 0:
		return Hold{Kind: HoldTolerance, Reason: fmt.Sprintf("without it there is no room to lose %d more", p.tolerate)}
	}
	return Hold{Kind: HoldCapacity, Reason: "the remaining nodes need its room"}
}

// whyStuck names the first test that none of the staying hosts passes for a task.
func (p *packing) whyStuck(task transfer) Hold {
	t := task.workload
	hosts := slices.DeleteFunc(slices.Clone(p.hosts), func(h *host) bool { return !h.Active || h.leaving })
	for _, test := range []struct {
		passes func(*host) bool
		kind   HoldKind
		reason string
	}{
		{func(*host) bool { return true }, HoldCapacity, "no other node remains"},
		{func(h *host) bool { return p.suits(t, h) }, HoldConstraint, "no other remaining node meets its constraints"},
		{func(h *host) bool { return t.Rules.sameZone(task.from.Node, h.Node) }, HoldConstraint, "its placement preferences allow no other remaining node"},
		{func(h *host) bool { return h.allowsAnother(t) }, HoldConstraint, "its host ports, or its maximum for one node, allow no other remaining node"},
		{func(h *host) bool { return h.count[t] == 0 || !t.LimitedRestarts }, HoldUnmovable, "with its restart policy, a move cannot join another of its replicas"},
		{func(h *host) bool { return h.open }, HoldUnwatched, "the nodes that could take it have not been watched for a minute"},
		{func(h *host) bool { return h.hasRoom(t, full) }, HoldCapacity, "no other remaining node has the CPU and memory for it"},
		{func(h *host) bool { return h.canReserve(t) }, HoldReservation, "no other remaining node has room for its reservation"},
	} {
		if hosts = slices.DeleteFunc(hosts, func(h *host) bool { return !test.passes(h) }); len(hosts) == 0 {
			return Hold{test.kind, t.Name, test.reason}
		}
	}
	return Hold{HoldCapacity, t.Name, "Swarm would choose among its replicas' nodes, and one of those is full or in another zone"}
}

// peak returns the most that one task demands, which is zero if that is unknown.
func (s *Service) peak() Resources {
	load := s.Load.Or(Load{})
	return Resources{load.maxima().peak(), load.Memory}
}

func (s *Service) overReserves() bool {
	peak := s.peak()
	return s.Load.Known() && (s.Reserved.CPU > wasteful*peak.CPU || s.Reserved.Memory > wasteful*peak.Memory)
}

func (s *Service) describeReservation() string {
	peak := s.peak()
	var parts []string
	if s.Reserved.CPU > wasteful*peak.CPU {
		parts = append(parts, fmt.Sprintf("reserves %v cores and uses %v", s.Reserved.CPU, peak.CPU))
	}
	if s.Reserved.Memory > wasteful*peak.Memory {
		parts = append(parts, fmt.Sprintf("reserves %v and uses %v", s.Reserved.Memory, peak.Memory))
	}
	return "it " + strings.Join(parts, ", and ")
}

// rightsizingFrees reports whether more than so many nodes could be given up if no service reserved far more than it uses.
func rightsizingFrees(c Cluster, tolerate, drained int) bool {
	c.Services = slices.Clone(c.Services)
	changed := false
	for i := range c.Services {
		if s := &c.Services[i]; s.overReserves() {
			peak := s.peak()
			s.Reserved, changed = Resources{min(s.Reserved.CPU, peak.CPU), min(s.Reserved.Memory, peak.Memory)}, true
		}
	}
	if !changed {
		return false
	}
	p := newPacking(c, Cordoned, tolerate, full)
	_, candidates := p.holds()
	p.shrink(candidates)
	return len(slices.DeleteFunc(candidates, func(h *host) bool { return !h.leaving })) > drained
}
