package cgroupctl

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// inside runs work in a tenant's network namespace.
func inside(t testing.TB, p *tenant, work func() error) {
	t.Helper()
	ns, err := netns.GetFromPid(p.pid)
	check(t, err)
	defer ns.Close()
	check(t, inNamespace("net", func() error { return netns.Set(ns) }, work))
}

// onLink runs work on one of the container's interfaces.
func (c *container) onLink(name string, work func(netlink.Link) error) {
	c.t.Helper()
	inside(c.t, c.tenant, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return work(link)
	})
}

// connect joins a container at 10.99.n.1 to a peer at 10.99.n.2, both as ethN.
func connect(c *container, peer *tenant, n int) {
	c.t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = fmt.Sprint("eth", n)
	inside(c.t, c.tenant, func() error {
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace = attrs.Name, netlink.NsPid(peer.pid)
		return netlink.LinkAdd(veth)
	})
	for i, end := range []*tenant{c.tenant, peer} {
		inside(c.t, end, func() error {
			link, err := netlink.LinkByName(attrs.Name)
			if err != nil {
				return err
			}
			address := &net.IPNet{IP: net.IPv4(10, 99, byte(n), byte(i+1)), Mask: net.CIDRMask(24, 32)}
			return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(link))
		})
	}
}

func newConnected(t *testing.T) (c *container, peer *tenant) {
	c, peer = newContainer(t), startTenant(t, unix.CLONE_NEWNET)
	connect(c, peer, 0)
	return c, peer
}

// megabits measures one TCP stream over eth0, once it is under way.
func megabits(c *container, peer *tenant, k model.Knob) float64 {
	var listener net.Listener
	var sender net.Conn
	inside(c.t, peer, func() (err error) { listener, err = net.Listen("tcp4", "10.99.0.2:0"); return err })
	defer listener.Close()
	inside(c.t, c.tenant, func() (err error) { sender, err = net.Dial("tcp4", listener.Addr().String()); return err })
	receiver, err := listener.Accept()
	check(c.t, err)
	if k == model.KnobIngress {
		sender, receiver = receiver, sender
	}
	defer receiver.Close()
	defer sender.Close()
	go func() {
		block := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			_, err = sender.Write(block)
		}
	}()
	receive := func(d time.Duration) float64 {
		start := time.Now()
		check(c.t, receiver.SetReadDeadline(start.Add(d)))
		n, _ := io.Copy(io.Discard, receiver)
		return float64(n) * 8 / 1e6 / time.Since(start).Seconds()
	}
	receive(300 * time.Millisecond)
	return receive(time.Second)
}

func rates(megabits model.Bitrate) model.Limits {
	return model.Limits{Egress: model.LimitOf(megabits * 1e6), Ingress: model.LimitOf(megabits * 1e6)}
}

// plumbing lists the container's devices, and the qdiscs and filters installed on them.
func (c *container) plumbing() (parts []string) {
	c.t.Helper()
	inside(c.t, c.tenant, func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			parts = append(parts, link.Attrs().Name)
			qdiscs, qdiscErr := netlink.QdiscList(link)
			for _, q := range qdiscs {
				if q.Attrs().Handle != 0 {
					parts = append(parts, q.Type()+" "+netlink.HandleStr(q.Attrs().Handle))
				}
			}
			filters, filterErr := netlink.FilterList(link, ingressHandle)
			for _, f := range filters {
				parts = append(parts, fmt.Sprint("filter ", f.Attrs().Priority))
			}
			err = errors.Join(err, qdiscErr, filterErr)
		}
		return err
	})
	return parts
}

func (c *container) wantPlumbing(want []string) {
	c.t.Helper()
	if got := c.plumbing(); !slices.Equal(got, want) {
		c.t.Errorf("the namespace holds %q, want %q", got, want)
	}
}

func directions() []model.Knob { return []model.Knob{model.KnobEgress, model.KnobIngress} }

func TestShapingSetsThroughput(t *testing.T) {
	for i, k := range directions() {
		t.Run(string(k), func(t *testing.T) {
			c, peer := newConnected(t)
			bare := c.plumbing()
			measure := func() float64 { return megabits(c, peer, k) }
			c.set(k, rates(4))
			settles(t, "Mbit/s under 4", 3, 4.6, measure)

			traffic := c.detail().Traffic.Or(model.Traffic{})
			data, acks := traffic.Sent, traffic.Received
			if k == model.KnobIngress {
				data, acks = acks, data
			}
			if data < 400*model.KiB || acks > data/4 {
				t.Errorf("Traffic = %+v", traffic)
			}

			c.set(k, rates(12))
			settles(t, "Mbit/s under 12", 9, 13, measure)
			settles(t, "Mbit/s the other way", 24, 1e6, func() float64 { return megabits(c, peer, directions()[1-i]) })
			c.set(k, rates(40_000)) // more than 32 bits of bytes
			c.set(k, model.Limits{})
			c.wantPlumbing(bare)
			settles(t, "Mbit/s with no limit", 24, 1e6, measure)
		})
	}
}

func TestShapingFollowsInterfaces(t *testing.T) {
	c := newContainer(t)
	wantError(t, c.Write(model.KnobEgress, rates(8)), "no interface")
	wantError(t, c.Write(model.KnobEgress, rates(0)), "lowest rate")
	peer := startTenant(t, unix.CLONE_NEWNET)
	connect(c, peer, 0)
	for _, k := range directions() {
		c.set(k, rates(8))
	}
	one := c.plumbing()
	connect(c, peer, 1)
	for _, k := range directions() {
		if got := c.get(k); got != (model.Limits{}) {
			t.Errorf("%s reads %s with an unshaped interface", k, got.Describe(k))
		}
		c.set(k, rates(8))
	}
	c.onLink("eth1", netlink.LinkDel)
	c.set(model.KnobIngress, rates(8))
	c.wantPlumbing(one)
}

func TestHalfDoneShapingIsFinishedOrRemoved(t *testing.T) {
	c, _ := newConnected(t)
	removeQdisc := func(parent uint32) func(netlink.Link) error {
		return func(link netlink.Link) error {
			q, err := qdiscAt(link, parent)
			if err != nil {
				return err
			}
			return netlink.QdiscDel(q)
		}
	}
	onIFB := func(work func(netlink.Link) error) func(netlink.Link) error {
		return func(link netlink.Link) error {
			r, err := readRedirection(link)
			if err != nil {
				return err
			}
			return work(r.ifb)
		}
	}
	bare := c.plumbing()
	for _, damage := range []struct {
		name string
		knob model.Knob
		undo func(netlink.Link) error
	}{
		{"no queue", model.KnobEgress, removeQdisc(classHandle)},
		{"no class", model.KnobEgress, func(link netlink.Link) error {
			attrs := netlink.ClassAttrs{LinkIndex: link.Attrs().Index, Parent: rootHandle, Handle: classHandle}
			return netlink.ClassDel(netlink.NewHtbClass(attrs, netlink.HtbClassAttrs{Rate: 8e6}))
		}},
		{"no filter", model.KnobIngress, func(link netlink.Link) error { return netlink.FilterDel(redirectFilter(link)) }},
		{"no ingress qdisc", model.KnobIngress, removeQdisc(netlink.HANDLE_INGRESS)},
		{"a bare ifb device", model.KnobIngress, onIFB(removeQdisc(netlink.HANDLE_ROOT))},
		{"an ifb device that is down", model.KnobIngress, onIFB(netlink.LinkSetDown)},
		{"no ifb device", model.KnobIngress, onIFB(netlink.LinkDel)},
	} {
		t.Log(damage.name)
		for _, to := range []model.Limits{rates(8), {}} {
			check(t, c.Write(damage.knob, rates(8)))
			c.onLink("eth0", damage.undo)
			if got := c.get(damage.knob); got != (model.Limits{}) {
				t.Errorf("%s: reads as %s", damage.name, got.Describe(damage.knob))
			}
			c.set(damage.knob, to)
		}
		c.wantPlumbing(bare)
	}
}

func TestTheOwnersQdiscsAreKept(t *testing.T) {
	c, peer := newConnected(t)
	connect(c, peer, 1)
	c.onLink("eth1", func(link netlink.Link) error {
		index := link.Attrs().Index
		return errors.Join(
			netlink.QdiscAdd(netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_ROOT, Handle: 1 << 16})),
			netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_INGRESS}}))
	})
	owners := c.plumbing()
	for _, k := range directions() {
		wantError(t, c.Write(k, rates(8)), "a qdisc of its own")
		c.wantPlumbing(owners)
		c.set(k, model.Limits{})
		c.wantPlumbing(owners)
	}
}

func TestTheHostsNetworkIsNeverShaped(t *testing.T) {
	c, _ := newConnected(t)
	bare := c.plumbing()
	// The container's namespace plays the host's, so that a failure harms nothing.
	var host *Host
	inside(t, c.tenant, func() (err error) { host, err = NewHost(); return err })
	defer host.Close()
	c.Group = open(t, host, c.pid, c.name)
	for _, k := range directions() {
		wantError(t, c.Write(k, rates(8)), "shares the host's network")
		c.set(k, model.Limits{})
	}
	c.wantPlumbing(bare)
	if traffic := c.detail().Traffic; traffic.Known() {
		t.Errorf("the host's traffic is counted: %v", traffic)
	}
}

func TestTrafficIsReadPastOnePage(t *testing.T) {
	c, peer := newConnected(t)
	inside(t, c.tenant, func() (err error) {
		for i := range 40 {
			attrs := netlink.NewLinkAttrs()
			attrs.Name = fmt.Sprint("filler", i)
			err = errors.Join(err, netlink.LinkAdd(&netlink.Ifb{LinkAttrs: attrs}))
		}
		return err
	})
	connect(c, peer, 1)
	table, err := c.sampler.read(c.sampler.traffic)
	check(t, err)
	whole, err := c.proc.read("net/dev")
	check(t, err)
	if len(table) <= tablePage || len(table) != len(whole)+1 {
		t.Errorf("read %d bytes of %d", len(table), len(whole)+1)
	}
}
