// Package route says where a gateway may send a request, and in which class.
package route

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/schedule"
)

// Version is that of a Report and a Table. Adding a field leaves it alone.
const Version = 1

// A request type past these is let in by latency alone.
const (
	maxKinds  = 32
	maxStages = 256
)

// Table is all that a coordinator tells a gateway.
type Table struct {
	Version  int       `json:"version"`
	Backends []Backend `json:"backends"`
	// Cluster is already cut to the gateway's Share of the capacity.
	Cluster schedule.Cluster `json:"cluster"`
	Share   float64          `json:"share"`
	// OneHost is set if the host's own Docker knows as much of the replicas.
	OneHost bool `json:"one_host"`
}

// Backend is a service with the label trimtab.http.port.
type Backend struct {
	Service   string                    `json:"service"`
	ShortName string                    `json:"short_name"`
	Hosts     []string                  `json:"hosts"`
	Class     model.Class               `json:"class"`
	SLO       model.Optional[model.SLO] `json:"slo"`
	Replicas  []Replica                 `json:"replicas"`
	Kinds     []schedule.Kind           `json:"kinds"`
	// Accord is set while several gateways serve it.
	Accord schedule.Accord `json:"accord,omitzero"`
}

// Replica is a container that is ready, with its port on each network that the gateway may share.
type Replica struct {
	Node  string           `json:"node"`
	Addrs []netip.AddrPort `json:"addrs"`
}

// Node is what is known of one host.
type Node struct {
	Name       string
	CPU        model.Cores
	Containers []model.ContainerReport
	// Local is set if the gateway runs there. Addresses on a bridge mean nothing anywhere else.
	Local bool
	// Silent is set if its agent has stopped reporting, which its containers may well outlive.
	Silent bool
}

// Backends finds the labelled services, by name.
func Backends(nodes []Node) []Backend {
	reassigned := map[netip.Addr]bool{}
	for _, n := range nodes {
		for i := range n.Containers {
			for _, a := range n.Containers[i].Addresses {
				reassigned[a.IP] = reassigned[a.IP] || a.Overlay && !n.Silent
			}
		}
	}
	found := map[string]*Backend{}
	for _, n := range nodes {
		for i := range n.Containers {
			c := &n.Containers[i]
			port, routed := c.Labels.HTTPPort.Get()
			if !routed {
				continue
			}
			b := cmp.Or(found[c.Service], &Backend{Service: c.Service, ShortName: c.ShortName, Class: c.Labels.Class})
			found[c.Service], b.SLO = b, cmp.Or(b.SLO, c.Labels.SLO)
			for _, host := range strings.FieldsFunc(c.Labels.HTTPHost, func(r rune) bool { return strings.ContainsRune(",; ", r) }) {
				if host = labelledHost(host); !slices.Contains(b.Hosts, host) {
					b.Hosts = append(b.Hosts, host)
				}
			}
			replica := Replica{Node: n.Name}
			for _, a := range c.Addresses {
				if (a.Overlay || n.Local) && (!n.Silent || !reassigned[a.IP]) {
					replica.Addrs = append(replica.Addrs, netip.AddrPortFrom(a.IP, uint16(port)))
				}
			}
			if !c.Unready && (!n.Silent || len(replica.Addrs) > 0) {
				b.Replicas = append(b.Replicas, replica)
			}
		}
	}
	backends := []Backend{}
	for _, service := range slices.Sorted(maps.Keys(found)) {
		backends = append(backends, *found[service])
	}
	return backends
}

// labelledHost also takes a URL.
func labelledHost(text string) string {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		text = rest
	}
	return HostOf(strings.TrimSuffix(text, "/"))
}

// Build makes the table of one of all the gateways. Resolve turns a name in spans into a service's.
func Build(nodes []Node, p profile.Profile, resolve func(string) (string, bool), own Report, all []Report) Table {
	share, peers := own.Share(all), map[string][]schedule.Peer{}
	for _, r := range all {
		its := r.Share(all)
		for _, q := range r.Queues {
			peers[q.Service] = append(peers[q.Service], schedule.Peer{Load: q.Load, Share: its})
		}
	}
	t := Table{Version: Version, Backends: Backends(nodes), Share: share}
	entries := map[string]*Backend{}
	for i := range t.Backends {
		if b := &t.Backends[i]; b.SLO.Known() {
			if entries[b.Service] = b; len(peers[b.Service]) > 1 {
				b.Accord = schedule.AccordFor(share, peers[b.Service])
			}
		}
	}
	services := map[string]*schedule.Service{}
	for i := range p.Requests {
		// A traced proxy may stand in front, so the entry need not be the first stage.
		r := &p.Requests[i]
		for at := range r.Stages {
			service, _ := resolve(r.Stages[at].Service)
			b := entries[service]
			if b == nil {
				continue
			}
			if len(b.Kinds) < maxKinds && len(r.Stages) <= maxStages && r.Route != profile.Pooled && 2*r.Partial <= r.Count {
				kind := schedule.KindOf(r, at, resolve)
				b.Kinds = append(b.Kinds, kind)
				for _, s := range kind.Stages {
					services[s.Service] = &schedule.Service{Name: s.Service}
				}
			}
			break
		}
	}
	for _, n := range nodes {
		t.Cluster.Machines = append(t.Cluster.Machines, schedule.Machine{Name: n.Name, Size: schedule.Resources{CPU: n.CPU * model.Cores(share)}})
		for i := range n.Containers {
			if s := services[n.Containers[i].Service]; s != nil && !n.Containers[i].Unready {
				usage, _ := n.Containers[i].Usage.Get()
				if s.Used = model.Some(s.Used.Or(0) + usage.CPU*model.Cores(share)); !slices.Contains(s.Machines, n.Name) {
					s.Machines = append(s.Machines, n.Name)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if len(services[name].Machines) > 0 {
			t.Cluster.Services = append(t.Cluster.Services, *services[name])
		}
	}
	return t
}

// Reachable returns the first of a replica's addresses that is on one of the gateway's own networks.
func (r Replica) Reachable(networks []netip.Prefix) (netip.AddrPort, bool) {
	for _, addr := range r.Addrs {
		if slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(addr.Addr()) }) {
			return addr, true
		}
	}
	return netip.AddrPort{}, false
}
