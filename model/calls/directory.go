package calls

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// keepOwner is how long an address names a container that has gone, unless another takes it.
	// Callers go on trying the address of a callee that has stopped.
	keepOwner = 10 * time.Minute
	maxOwners = 1 << 18
	// swarmWide is the node of a socket that is the same on every host.
	swarmWide = ""
)

// directory finds the service that answers at an address.
type directory struct {
	owners map[socket]owner
	hosts  map[string]host
	// holders lists the nodes that have each address. There may be several: every host has 172.17.0.1.
	holders    map[netip.Addr][]string
	virtualIPs map[netip.Addr]string
	ingress    map[uint16]string
}

// socket is where a service answers. The zero ip is every address of the node, and port 0 is every port.
type socket struct {
	node string
	ip   netip.Addr
	port uint16
}

// owner is the service that has had a socket from since until seen. previous had it before, which matters for late readings, since
// Docker reuses a freed address at once.
type owner struct {
	service, previous string
	since, seen       time.Time
}

type host struct {
	addresses []netip.Addr
	seen      time.Time
}

func newDirectory() directory {
	return directory{owners: map[socket]owner{}, hosts: map[string]host{}}
}

func (d *directory) setEndpoints(endpoints map[string]model.Endpoint) {
	d.virtualIPs, d.ingress = map[netip.Addr]string{}, map[uint16]string{}
	for service, e := range endpoints {
		for _, ip := range e.VirtualIPs {
			d.virtualIPs[ip] = service
		}
		for _, p := range e.Ingress {
			d.ingress[p.Published] = service
		}
	}
}

// note takes in the addresses of a node and of its running containers.
func (d *directory) note(now time.Time, report *model.Report) {
	changed := !slices.Equal(d.hosts[report.Node].addresses, report.Addresses)
	d.hosts[report.Node] = host{report.Addresses, now}
	if changed {
		d.indexHosts()
	}
	for i := range report.Containers {
		c := &report.Containers[i]
		namespace := namespaceOwner(report.Containers, c)
		for _, s := range addressesOf(report.Node, namespace) {
			if namespace == c && s.ip.IsValid() {
				d.claim(now, s, c.Service)
			}
			for _, s.port = range c.Listening {
				d.claim(now, s, c.Service)
			}
		}
		for _, p := range c.Published {
			d.claim(now, socket{report.Node, p.IP, p.Published}, listener(report.Containers, c, p.Target).Service)
		}
	}
}

// namespaceOwner returns the container whose network namespace c uses, which is usually c.
func namespaceOwner(all []model.ContainerReport, c *model.ContainerReport) *model.ContainerReport {
	for i := 0; c.Joins != "" && i < len(all); i++ {
		if joins(c, &all[i]) {
			return &all[i]
		}
	}
	return c
}

// listener returns the container that listens on a port in the network namespace of c.
func listener(all []model.ContainerReport, c *model.ContainerReport, port uint16) *model.ContainerReport {
	for i := range all {
		if joins(&all[i], c) && slices.Contains(all[i].Listening, port) {
			return &all[i]
		}
	}
	return c
}

func joins(joiner, c *model.ContainerReport) bool {
	return joiner.Joins != "" && (joiner.Joins == c.ID || joiner.Joins == c.Name)
}

func addressesOf(node string, c *model.ContainerReport) (all []socket) {
	for _, a := range c.Addresses {
		s := socket{node: node, ip: a.IP}
		if a.Overlay {
			s.node = swarmWide
		} else if a.IP == model.HostAddress {
			s.ip = netip.Addr{}
		}
		all = append(all, s)
		if a.IPv6.IsValid() {
			all = append(all, socket{node: s.node, ip: a.IPv6})
		}
	}
	return all
}

func (d *directory) claim(now time.Time, s socket, service string) {
	o, known := d.owners[s]
	if !known && len(d.owners) >= maxOwners {
		return // calls to it are shown by address
	}
	if o.service != service {
		o = owner{service: service, previous: o.service, since: now}
	}
	o.seen = now
	d.owners[s] = o
}

func (d *directory) indexHosts() {
	d.holders = map[netip.Addr][]string{}
	for node, h := range d.hosts {
		for _, ip := range h.addresses {
			d.holders[ip] = append(d.holders[ip], node)
		}
	}
}

func (d *directory) expire(now time.Time) {
	maps.DeleteFunc(d.owners, func(_ socket, o owner) bool { return now.Sub(o.seen) > keepOwner })
	hosts := len(d.hosts)
	if maps.DeleteFunc(d.hosts, func(_ string, h host) bool { return now.Sub(h.seen) > keepOwner }); len(d.hosts) < hosts {
		d.indexHosts()
	}
}

// resolve names the service that a container on node reached at peer, at a recent time. It returns "" for an unknown peer.
func (d *directory) resolve(at time.Time, node string, peer netip.AddrPort) string {
	ip, port := peer.Addr().Unmap().WithZone(""), peer.Port()
	if !ip.IsValid() {
		return ""
	}
	// The most specific socket wins, unless a less specific one was seen more recently.
	sockets := []socket{{node, ip, port}, {node, ip, 0}, {swarmWide, ip, port}, {swarmWide, ip, 0}}
	holder, isHost := d.holder(node, ip)
	if isHost {
		sockets = append(sockets, socket{holder, ip, port}, socket{holder, netip.Addr{}, port})
	}
	var found owner
	for _, s := range sockets {
		// Nodes report at different moments, so a second or two makes no difference.
		if o := d.owners[s]; o.service != "" && (found.service == "" || o.seen.Sub(found.seen) > gaugeLasts) {
			found = o
		}
	}
	bySwarm := d.virtualIPs[ip]
	if isHost {
		bySwarm = d.ingress[port]
	}
	switch {
	case bySwarm != "":
		return bySwarm
	case found.previous != "" && found.since.Sub(at) >= time.Second:
		return found.previous
	}
	return found.service
}

// holder returns the node that a container on node reaches at ip.
func (d *directory) holder(node string, ip netip.Addr) (holder string, found bool) {
	switch holders := d.holders[ip]; {
	case slices.Contains(holders, node):
		return node, true
	case len(holders) == 1:
		return holders[0], true
	}
	return "", false
}
