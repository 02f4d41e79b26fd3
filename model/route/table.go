// Package route is the gateway's routing table: which service, class and replicas a request has.
// It also defines the Report that a gateway sends its coordinator, and builds the Table that answers it.
package route

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/profile"
	"trimtab/model/vmlp"
)

// Version is that of a Report and a Table. Adding a field leaves it alone.
const Version = 1

// A service has at most maxKinds request types, of maxStages stages each. Other requests are of no known type.
const (
	maxKinds  = 32
	maxStages = 256
)

// A service has at most maxHosts hosts, each no longer than DNS allows.
const maxHosts, maxHostBytes = 1000, 253

// Table is all that a coordinator tells a gateway.
type Table struct {
	Version  int       `json:"version"`
	Backends []Backend `json:"backends"`
	// Cluster is for the v-MLP planner alone. It is already cut to the gateway's Share of the capacity.
	Cluster vmlp.Cluster `json:"cluster"`
	Share   float64      `json:"share"`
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
	// Kinds are the request types that have a profile. Admission uses only their routes and costs.
	Kinds []vmlp.Kind `json:"kinds"`
	// SharedLimit is set while several gateways serve the service.
	SharedLimit admission.SharedLimit `json:"accord,omitzero"`
	// MakesCalls is set if some gateway has seen it call another service.
	MakesCalls bool `json:"makes_calls,omitzero"`
	// Unconfirmed is set if only silent nodes have the service. See Node.Silent.
	Unconfirmed bool `json:"unconfirmed,omitzero"`
}

// Replica is a container that is ready, with its port on each network that the gateway may share.
type Replica struct {
	// ID and Name are the container's, by which a gateway verifies its address.
	ID    string           `json:"id"`
	Name  string           `json:"name"`
	Node  string           `json:"node"`
	Addrs []netip.AddrPort `json:"addrs"`
	// Unconfirmed is set if its node is silent. It is then used only while the gateway can verify it.
	Unconfirmed bool `json:"unconfirmed,omitzero"`
}

// Node is what is known of one host.
type Node struct {
	Name       string
	CPU        model.Cores
	Containers []model.ContainerReport
	// Local is set if the gateway runs there. Addresses on a bridge mean nothing anywhere else.
	Local bool
	// Silent is set if its agent has stopped reporting or cannot reach Docker. Its containers may well outlive that.
	Silent bool
}

// Backends finds the labelled services, by name. A silent node's labels count only for a service that no other node has.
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
	for _, silent := range []bool{false, true} {
		for _, n := range nodes {
			for i := range n.Containers {
				c := &n.Containers[i]
				port, routed := c.Labels.HTTPPort.Get()
				if !routed || n.Silent != silent {
					continue
				}
				service := model.BoundName(c.Service)
				b := cmp.Or(found[service], &Backend{Service: service, ShortName: model.BoundName(c.ShortName), Class: c.Labels.Class, Unconfirmed: silent})
				found[service] = b
				if b.Unconfirmed == silent {
					b.takeLabels(c.Labels)
				}
				replica := Replica{ID: c.ID, Name: model.BoundName(c.Name), Node: n.Name, Unconfirmed: silent}
				for _, a := range c.Addresses {
					if (a.Overlay || n.Local) && (!silent || !reassigned[a.IP]) {
						replica.Addrs = append(replica.Addrs, netip.AddrPortFrom(a.IP, uint16(port)))
					}
				}
				if !c.Unready && (!silent || len(replica.Addrs) > 0) {
					b.Replicas = append(b.Replicas, replica)
				}
			}
		}
	}
	backends := []Backend{}
	for _, service := range slices.Sorted(maps.Keys(found)) {
		backends = append(backends, *found[service])
	}
	return backends
}

func (b *Backend) takeLabels(labels model.Labels) {
	b.SLO = cmp.Or(b.SLO, labels.SLO)
	for host := range strings.FieldsFuncSeq(labels.HTTPHost, func(r rune) bool { return strings.ContainsRune(",; ", r) }) {
		// A host that is too long is cut, and not dropped: a service with no host at all can be asked for by any.
		if host = labelledHost(host); len(host) > maxHostBytes {
			host = model.BoundName(host)
		}
		if len(b.Hosts) < maxHosts && !slices.Contains(b.Hosts, host) {
			b.Hosts = append(b.Hosts, host)
		}
	}
}

// labelledHost returns the host in a label's value, which may also be a URL.
func labelledHost(text string) string {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		text = rest
	}
	return HostOf(strings.TrimSuffix(text, "/"))
}

// Build makes the table for the gateway that sent own, which is among all. Resolve turns a name in spans into a service's.
func Build(nodes []Node, p profile.Profile, resolve func(string) (string, bool), own Report, all []Report) Table {
	share, peers, callers := own.Share(all), map[string][]admission.Peer{}, map[string]bool{}
	for _, r := range all {
		its := r.Share(all)
		for _, q := range r.Queues {
			peers[q.Service] = append(peers[q.Service], admission.Peer{Load: q.Load, Share: its})
			callers[q.Service] = callers[q.Service] || q.MakesCalls
		}
	}
	t := Table{Version: Version, Backends: Backends(nodes), Share: share}
	entries := map[string]*Backend{}
	for i := range t.Backends {
		b := &t.Backends[i]
		b.MakesCalls = callers[b.Service]
		if b.SLO.Known() {
			entries[b.Service] = b
			if len(peers[b.Service]) > 1 {
				b.SharedLimit = admission.SharedLimitFor(share, peers[b.Service])
			}
		}
	}
	t.Cluster = clusterOf(nodes, addKinds(entries, p, resolve), share)
	return t
}

// addKinds gives each entry service its request types, and returns the services that have a stage in any.
func addKinds(entries map[string]*Backend, p profile.Profile, resolve func(string) (string, bool)) map[string]*vmlp.Service {
	services := map[string]*vmlp.Service{}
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
				kind, _ := vmlp.KindOf(r, at, resolve)
				b.Kinds = append(b.Kinds, kind)
				for _, s := range kind.Stages {
					services[s.Service] = &vmlp.Service{Name: s.Service}
				}
			}
			break
		}
	}
	return services
}

// clusterOf returns a share of the nodes that report, and fills in where the services run.
func clusterOf(nodes []Node, services map[string]*vmlp.Service, share float64) (c vmlp.Cluster) {
	for _, n := range nodes {
		if n.Silent {
			continue
		}
		c.Machines = append(c.Machines, vmlp.Machine{Name: n.Name, Size: vmlp.Resources{CPU: n.CPU * model.Cores(share)}})
		for i := range n.Containers {
			if s := services[n.Containers[i].Service]; s != nil && !n.Containers[i].Unready {
				usage, _ := n.Containers[i].Usage.Get()
				s.Used = model.Some(s.Used.Or(0) + usage.CPU*model.Cores(share))
				if !slices.Contains(s.Machines, n.Name) {
					s.Machines = append(s.Machines, n.Name)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if len(services[name].Machines) > 0 {
			c.Services = append(c.Services, *services[name])
		}
	}
	return c
}

// Reachable returns those of a replica's addresses that are on one of the gateway's own networks.
func (r Replica) Reachable(networks []netip.Prefix) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(r.Addrs), func(addr netip.AddrPort) bool {
		return !slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(addr.Addr()) })
	})
}
