package taps

import (
	"maps"
	"slices"
)

// maxPorts bounds the ports of one container in a shared namespace.
const maxPorts = 64

// listener is a listening TCP socket. Its owner is nil if it is no container's.
type listener struct {
	port  uint16
	owner *member
}

// portOwners maps each port of a shared namespace to those who listen on it.
type portOwners map[uint16]claim

type claim struct {
	// containers are those that listen on the port, or the one that last did.
	containers []*member
	// host is set if a process outside them listens on it too.
	host bool
}

func (c claim) only(m *member) bool { return !c.host && len(c.containers) == 1 && c.containers[0] == m }

// update returns the owners, given all the sockets that listen now. A port on which nothing
// listens stays its container's, so that refused connections count against a server that is restarting.
func (p portOwners) update(found []listener) portOwners {
	live := portOwners{}
	for _, l := range found {
		c := live[l.port]
		if l.owner == nil {
			c.host = true
		} else if !slices.Contains(c.containers, l.owner) {
			c.containers = append(c.containers, l.owner)
		}
		live[l.port] = c
	}
	closed := maps.Clone(p)
	maps.DeleteFunc(closed, func(port uint16, c claim) bool {
		_, open := live[port]
		return open || !c.only(c.containers[0])
	})

	// Past maxPorts, a container keeps its open ports before its closed ones, and low ports before high ones, which are
	// often short-lived.
	owners, held := portOwners{}, map[*member]int{}
	for _, claims := range []portOwners{live, closed} {
		for _, port := range slices.Sorted(maps.Keys(claims)) {
			if c := claims[port]; len(c.containers) > 0 && held[c.containers[0]] < maxPorts {
				owners[port] = c
				held[c.containers[0]]++
			}
		}
	}
	return owners
}

func (p portOwners) dropEnded() {
	maps.DeleteFunc(p, func(_ uint16, c claim) bool { return slices.ContainsFunc(c.containers, (*member).ended) })
}

// of returns, in order, the ports on which only this container listens.
func (p portOwners) of(m *member) []uint16 {
	return slices.DeleteFunc(p.listening(m), func(port uint16) bool { return !p[port].only(m) })
}

// listening returns all of a container's ports, in order.
func (p portOwners) listening(m *member) (ports []uint16) {
	for port, c := range p {
		if slices.Contains(c.containers, m) {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return ports
}
