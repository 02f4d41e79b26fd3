package wire

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/test/testenv"
)

// The flags of TCP.
const (
	fin = 1 << iota
	syn
	rst
	psh
	ack
)

// ends are the addresses of a connection. The timed namespace is its server, unless calling is set.
type ends struct {
	client, server netip.AddrPort
	calling        bool
}

func fromPort(clientPort uint16) ends {
	return ends{client: netip.AddrPortFrom(netip.MustParseAddr(clientIPv4), clientPort), server: netip.MustParseAddrPort(address)}
}

type segment struct {
	ends
	byServer bool
	flags    byte
	seq, ack uint32
	text     string
	// truncated is how many bytes are missing from the packet's end, although its header counts them.
	truncated int
	// options adds options to the IP and TCP headers.
	options bool
}

// packet leaves the checksums out, so that the kernel drops it once the filter has seen it.
func (s segment) packet() []byte {
	from, to := s.client, s.server
	if s.byServer {
		from, to = to, from
	}
	be, options := binary.BigEndian, 0
	if s.options {
		options = 8
	}
	tcp := be.AppendUint32(be.AppendUint32(be.AppendUint16(be.AppendUint16(nil, from.Port()), to.Port()), s.seq), s.ack)
	tcp = slices.Concat(tcp, []byte{byte(5+options/4) << 4, s.flags}, make([]byte, 6+options), []byte(s.text))
	ip := append(be.AppendUint16([]byte{0x45 + byte(options/4), 0}, uint16(20+options+len(tcp))), 0, 0, 0, 0, 64, unix.IPPROTO_TCP, 0, 0)
	extension := make([]byte, options)
	if from.Addr().Is6() {
		if ip = append(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(options+len(tcp))), unix.IPPROTO_TCP, 64); s.options {
			ip[6], extension[0] = unix.IPPROTO_DSTOPTS, unix.IPPROTO_TCP
		}
	}
	whole := slices.Concat(ip, from.Addr().AsSlice(), to.Addr().AsSlice(), extension, tcp)
	return whole[:len(whole)-s.truncated]
}

// script passes segments through the only interface of a timed namespace. That is a TUN device with no address,
// so no kernel answers them, and the filter has seen each one when send returns.
type script struct {
	*host
	index int
	// What is written to in arrives, and what is sent on out leaves.
	in, out int
}

func newScript(t testing.TB, r *recorder) *script {
	h := newHost(t, r)
	device := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	h.inside(func() { check(h.links.LinkAdd(device)) })
	s := &script{host: h, index: device.Index, in: int(device.Fds[0].Fd())}
	check(unix.SetNonblock(s.in, true))
	check(h.links.LinkSetMTU(device, 1<<16-1))
	h.up(device.Name)
	h.inside(func() { s.out = must(unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)) })
	t.Cleanup(func() {
		check(unix.Close(s.out))
		check(device.Fds[0].Close())
	})
	h.attach(Settings{})
	return s
}

func (s *script) send(segments ...segment) {
	for _, seg := range segments {
		if seg.byServer == seg.calling {
			must(unix.Write(s.in, seg.packet()))
			continue
		}
		protocol := uint16(unix.ETH_P_IP)
		if seg.client.Addr().Is6() {
			protocol = unix.ETH_P_IPV6
		}
		check(unix.Sendto(s.out, seg.packet(), 0, &unix.SockaddrLinklayer{Protocol: bits.ReverseBytes16(protocol), Ifindex: s.index}))
		// The device's queue must not fill.
		for err := error(nil); err == nil; {
			_, err = unix.Read(s.in, make([]byte, 1))
		}
	}
}

// clock stands in for the filter's own, so that a test can check latencies exactly and wait for no time.
type clock struct {
	*recorder
	table *ebpf.Map
}

// newClock loads the committed filter, with its one call for the time replaced by a read of a table.
func newClock(t testing.TB) clock {
	testenv.NeedRoot(t)
	table := must(ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1}))
	spec := must(loadBpf())
	spec.Maps[bpfMapHistograms].MaxEntries = 64 // Each Read visits every bucket.
	filter := spec.Programs[bpfProgFilter]
	for i, in := range filter.Instructions {
		if in.IsBuiltinCall() && asm.BuiltinFunc(in.Constant) == asm.FnKtimeGetNs {
			filter.Instructions[i] = asm.Call.Label("clock").WithSource(in.Source())
		}
	}
	signature := &btf.Func{Name: "clock", Type: &btf.FuncProto{Return: &btf.Int{Name: "int", Size: 8}}}
	filter.Instructions = append(filter.Instructions,
		btf.WithFuncMetadata(asm.LoadMapValue(asm.R0, table.FD(), 0), signature).WithSymbol("clock").WithSource(asm.Comment("clock")),
		asm.LoadMem(asm.R0, asm.R0, 0, asm.DWord),
		asm.Return())
	c := clock{recording(must(open(spec, 64))), table}
	t.Cleanup(func() {
		check(c.Close())
		check(table.Close())
	})
	return c
}

func (c clock) set(now time.Duration) { check(c.table.Put(uint32(0), uint64(now))) }
