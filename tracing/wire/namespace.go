package wire

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"net"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/mdlayher/socket"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// namespace keeps a filtered packet socket on each interface of one network namespace.
//
// A single socket for all interfaces would be simpler. But before Linux 6.15 the kernel offers such a
// socket every packet of every namespace, so 100 containers would cost each packet 100 calls.
type namespace struct {
	// mu guards every field, and keeps the handle open while it is in use.
	mu     sync.Mutex
	handle netns.NsHandle
	entry  *ebpf.Program
	// changes is a netlink socket that gets a message whenever an interface comes or goes.
	changes *socket.Conn
	// sockets is by interface index.
	sockets map[int]*socket.Conn
	// err is why an interface that came later has no socket.
	err error
}

func openNamespace(pid int) (*namespace, error) {
	handle, err := netns.GetFromPid(pid)
	if err != nil {
		return nil, fmt.Errorf("open the network namespace of process %d: %w", pid, err)
	}
	return &namespace{handle: handle, sockets: map[int]*socket.Conn{}}, nil
}

// socket opens a socket inside the namespace.
func (n *namespace) socket(family, kind, protocol int) (*socket.Conn, error) {
	s, err := socket.Socket(family, kind, protocol, "socket", &socket.Config{NetNS: int(n.handle)})
	if s == nil && err == nil { // In another namespace, the library loses the kernel's error.
		err = errors.New("the kernel refused the socket, or no descriptor is left")
	}
	return s, err
}

// filter runs a program, which it then owns, on the packets of every interface, now and later.
func (n *namespace) filter(entry *ebpf.Program) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entry = entry
	if n.changes, err = n.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE); err != nil {
		return fmt.Errorf("enter a network namespace, which needs CAP_SYS_ADMIN: %w", err)
	}
	if err := n.changes.Bind(&unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return fmt.Errorf("follow a namespace's interfaces: %w", err)
	}
	go n.followInterfaces(n.changes)
	return n.coverInterfaces()
}

func (n *namespace) followInterfaces(changes *socket.Conn) {
	for {
		// The message itself does not matter, nor that some were lost.
		if _, err := changes.Read(make([]byte, 1)); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		n.mu.Lock()
		if n.handle.IsOpen() {
			n.err = n.coverInterfaces()
		}
		n.mu.Unlock()
	}
}

func (n *namespace) coverInterfaces() error {
	route, err := netlink.NewHandleAt(n.handle, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("list a namespace's interfaces: %w", err)
	}
	defer route.Close()
	// An interface that interrupts the listing also sends a change, which repeats it.
	links, err := route.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list a namespace's interfaces: %w", err)
	}
	gone := maps.Clone(n.sockets)
	var errs []error
	for _, link := range links {
		// The port of a bridge or a bond shares its packets with that, and an ifb only repeats another's.
		attrs := link.Attrs()
		if attrs.Flags&(net.FlagUp|net.FlagLoopback) != net.FlagUp || attrs.MasterIndex != 0 || link.Type() == "ifb" {
			continue
		}
		if delete(gone, attrs.Index); n.sockets[attrs.Index] == nil {
			errs = append(errs, n.cover(attrs.Index))
		}
	}
	for index, s := range gone {
		delete(n.sockets, index)
		errs = append(errs, s.Close())
	}
	return errors.Join(errs...)
}

func (n *namespace) cover(index int) error {
	// With protocol 0 the socket receives nothing until it is bound, by when it has its filter.
	s, err := n.socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return fmt.Errorf("open a packet socket, which needs CAP_NET_RAW and the address family AF_PACKET: %w", err)
	}
	if err = s.SetsockoptInt(unix.SOL_SOCKET, unix.SO_ATTACH_BPF, n.entry.FD()); err == nil {
		err = s.Bind(&unix.SockaddrLinklayer{Protocol: bits.ReverseBytes16(unix.ETH_P_ALL), Ifindex: index})
	}
	switch {
	case errors.Is(err, unix.ENODEV): // The interface has gone already.
		return s.Close()
	case err != nil:
		return errors.Join(fmt.Errorf("attach the packet filter: %w", err), s.Close())
	}
	n.sockets[index] = s
	return nil
}

// takeError returns, once, why an interface that came later is not filtered.
func (n *namespace) takeError() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err, n.err = n.err, nil
	return err
}

func (n *namespace) tcpSockets() ([]*netlink.Socket, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.handle.IsOpen() {
		return nil, nil
	}
	diag, err := netlink.NewHandleAt(n.handle, unix.NETLINK_INET_DIAG)
	if err != nil {
		return nil, err
	}
	defer diag.Close()
	v4, err := diag.SocketDiagTCP(unix.AF_INET)
	v6, _ := diag.SocketDiagTCP(unix.AF_INET6) // A kernel may have no IPv6.
	return append(v4, v6...), err
}

func (n *namespace) listeningPorts() (ports []uint16, err error) {
	sockets, err := n.tcpSockets()
	for _, s := range sockets {
		if s.State == netlink.TCP_LISTEN && !s.ID.Source.IsLoopback() {
			ports = append(ports, s.ID.SourcePort)
		}
	}
	return ports, err
}

// unreadBytes returns what each peer has sent that the namespace's programs have yet to read.
// It does not go by the local port, which Swarm's ingress rewrites after the filter has seen it.
func (n *namespace) unreadBytes() (map[netip.AddrPort]uint32, error) {
	sockets, err := n.tcpSockets()
	unread := map[netip.AddrPort]uint32{}
	for _, s := range sockets {
		if s.State == netlink.TCP_CLOSE_WAIT && s.RQueue > 0 {
			s.RQueue-- // The FIN counts as a byte.
		}
		if peer, _ := netip.AddrFromSlice(s.ID.Destination); s.RQueue > 0 && s.State != netlink.TCP_LISTEN {
			unread[netip.AddrPortFrom(peer.Unmap(), s.ID.DestinationPort)] = s.RQueue
		}
	}
	return unread, err
}

func (n *namespace) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.handle.IsOpen() {
		return nil
	}
	var errs []error
	if n.changes != nil {
		errs = append(errs, n.changes.Close())
	}
	for _, s := range n.sockets {
		errs = append(errs, s.Close())
	}
	return errors.Join(append(errs, n.entry.Close(), n.handle.Close())...)
}
