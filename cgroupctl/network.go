package cgroupctl

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

type rateLimit = model.Limit[model.Bitrate]

// A direction shapes what an interface sends, or what it receives. Its methods
// run on a thread inside the container's network namespace.
type direction interface {
	control() model.Control
	// rate returns the limit in force. Incomplete shaping reads as unlimited.
	rate(netlink.Link) (rateLimit, error)
	// checkFree fails if shaping would replace a qdisc or filter that is not Trimtab's.
	checkFree(netlink.Link) error
	// shape completes or changes whatever is in place.
	shape(netlink.Link, model.Bitrate) error
	// unshape removes Trimtab's shaping, complete or not.
	unshape(netlink.Link) error
}

var errHostNetwork = errors.New("the container shares the host's network, which is never shaped; give it a network of its own")

// inNetwork runs work inside the container's network namespace. The namespace
// is opened each time, through the process, so that it is never a successor's.
func (g *Group) inNetwork(work func(links []netlink.Link) error) error {
	if err := g.alive(); err != nil {
		return err
	}
	ns, err := g.proc.open("ns/net", unix.O_RDONLY)
	if isAbsent(err) {
		return ErrGone
	} else if err != nil {
		return err
	}
	defer unix.Close(ns)
	if id, err := IdentifyNamespace(ns, ""); err != nil {
		return err
	} else if id == g.host.network {
		return errHostNetwork
	}
	err = inNamespace("net", func() error { return unix.Setns(ns, unix.CLONE_NEWNET) }, func() error {
		links, err := netlink.LinkList()
		if err != nil {
			return fmt.Errorf("list interfaces: %w", err)
		}
		return work(links)
	})
	if err != nil && !g.proc.has("ns/net") {
		return ErrGone
	}
	return err
}

// external returns the interfaces that carry traffic in and out.
func external(links []netlink.Link) []netlink.Link {
	return slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool {
		return link.Attrs().Flags&(net.FlagLoopback|net.FlagUp) != net.FlagUp || link.Type() == "ifb"
	})
}

// readRate returns a rate only if every interface has it, so that one that was
// connected later shows as drift.
func (g *Group) readRate(d direction) (common rateLimit, err error) {
	if !g.host.facts.Has(d.control()) {
		return common, g.alive()
	}
	err = g.inNetwork(func(links []netlink.Link) error {
		for i, link := range external(links) {
			rate, err := d.rate(link)
			if err != nil {
				return fmt.Errorf("%q: %w", link.Attrs().Name, err)
			}
			if i > 0 && rate != common {
				common = rateLimit{}
				break
			}
			common = rate
		}
		return nil
	})
	if errors.Is(err, errHostNetwork) {
		return common, nil
	}
	return common, err
}

func (g *Group) writeRate(d direction, to rateLimit) error {
	if !g.host.facts.Has(d.control()) {
		return fmt.Errorf("this host cannot shape %s (see `trimtab doctor`): %w", d.control(), errors.ErrUnsupported)
	}
	rate, limited := to.Get()
	if limited && rate < minRate {
		return fmt.Errorf("the lowest rate is %s", minRate)
	}
	err := g.inNetwork(func(links []netlink.Link) error {
		if err := removeOrphans(links); err != nil {
			return err
		}
		if !limited {
			return each(links, d.unshape)
		}
		if links = external(links); len(links) == 0 {
			return errors.New("the container has no interface but loopback; connect it to a network")
		}
		if err := each(links, d.checkFree); err != nil {
			return err
		}
		return each(links, func(link netlink.Link) error { return d.shape(link, rate) })
	})
	if !limited && errors.Is(err, errHostNetwork) {
		return nil
	}
	return err
}

// each calls do for every interface but Trimtab's ifb devices. It carries on past a failure, and returns the first.
func each(links []netlink.Link, do func(netlink.Link) error) (first error) {
	for _, link := range links {
		if isOurIFB(link) {
			continue
		}
		if err := do(link); err != nil && first == nil {
			first = fmt.Errorf("%q: %w", link.Attrs().Name, err)
		}
	}
	return first
}

// qdiscAt returns the qdisc attached to an interface at parent, or nil.
func qdiscAt(link netlink.Link, parent uint32) (netlink.Qdisc, error) {
	qdiscs, err := netlink.QdiscList(link)
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	for _, q := range qdiscs {
		// A handle of 0 is the kernel's default, which nobody installed.
		if q.Attrs().Parent == parent && q.Attrs().Handle != 0 {
			return q, nil
		}
	}
	return nil, nil
}

func foreignQdiscError(q netlink.Qdisc) error {
	return fmt.Errorf("it has a qdisc of its own (%s %s), which is never replaced; remove that, or the bandwidth limit",
		q.Type(), netlink.HandleStr(q.Attrs().Handle))
}

// wrap names the operation in a netlink error, which is a bare errno.
func wrap(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
