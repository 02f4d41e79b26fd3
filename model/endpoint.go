package model

import "net/netip"

// Endpoint is how Swarm lets clients reach a service, whichever of its tasks answers.
type Endpoint struct {
	// VirtualIPs holds one address for each overlay network. A service with `endpoint_mode: dnsrr` has none.
	VirtualIPs []netip.Addr
	// Ingress holds the TCP ports that the routing mesh publishes on every node.
	Ingress []PublishedPort
}

// PublishedPort forwards a TCP port of a host to one of a container.
type PublishedPort struct {
	// IP is the one address of the host that is bound, or the zero Addr for all of them.
	IP        netip.Addr `json:"ip,omitzero"`
	Published uint16     `json:"published"`
	Target    uint16     `json:"target"`
}

// Target maps a port seen in packets to the port on which the task listens. Packets that come through the routing mesh still carry
// the published port when they are timed; all others carry the target already.
func (e Endpoint) Target(port uint16) uint16 {
	for _, p := range e.Ingress {
		if p.Published == port {
			return p.Target
		}
	}
	return port
}
