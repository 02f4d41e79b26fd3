package cgroupctl

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

const (
	ifbPrefix     = "trimtab"
	ingressHandle = 0xffff << 16 // the kernel allows no other
)

// ingress limits what an interface receives. Only packets that are being sent can be queued, so it redirects them
// through an ifb device, and shapes that device's egress.
//
// The ifb device is made first and removed last. If the process is killed half way, the device shows that the ingress
// qdisc is Trimtab's.
type ingress struct{}

func (ingress) control() model.Control { return model.ControlIngress }

func ifbName(link netlink.Link) string {
	return ifbPrefix + strconv.FormatInt(int64(link.Attrs().Index), 16)
}

func isOurIFB(link netlink.Link) bool {
	return link.Type() == "ifb" && strings.HasPrefix(link.Attrs().Name, ifbPrefix)
}

// redirection holds the parts, as far as they exist, that send an interface's packets to its ifb device.
type redirection struct {
	ifb   netlink.Link
	qdisc netlink.Qdisc
	// target is the device that our filter sends to, if we have a filter.
	target  model.Optional[int]
	foreign bool // the qdisc, or a filter on it, is not Trimtab's
}

func readRedirection(link netlink.Link) (r redirection, err error) {
	ifb, err := netlink.LinkByName(ifbName(link))
	if err == nil && isOurIFB(ifb) {
		r.ifb = ifb
	} else if _, missing := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !missing {
		return r, wrap("find the ifb device", err)
	}
	if r.qdisc, err = qdiscAt(link, netlink.HANDLE_INGRESS); r.qdisc == nil {
		return r, err
	}
	filters, err := netlink.FilterList(link, ingressHandle)
	for _, filter := range filters {
		if u32, ok := filter.(*netlink.U32); ok && u32.Priority == mark {
			r.target = model.Some(u32.RedirIndex)
		} else {
			r.foreign = true
		}
	}
	if r.qdisc.Type() != "ingress" || r.ifb == nil && !r.target.Known() {
		r.foreign = true
	}
	return r, wrap("list filters", err)
}

func (r redirection) connected() bool {
	return r.ifb != nil && r.target == model.Some(r.ifb.Attrs().Index)
}

func redirectFilter(link netlink.Link) *netlink.U32 {
	return &netlink.U32{FilterAttrs: netlink.FilterAttrs{
		LinkIndex: link.Attrs().Index, Parent: ingressHandle, Priority: mark, Protocol: unix.ETH_P_ALL,
	}}
}

func (ingress) rate(link netlink.Link) (rateLimit, error) {
	r, err := readRedirection(link)
	if err != nil || !r.connected() || r.ifb.Attrs().Flags&net.FlagUp == 0 {
		return rateLimit{}, err
	}
	return egress{}.rate(r.ifb)
}

func (ingress) checkFree(link netlink.Link) error {
	r, err := readRedirection(link)
	if err == nil && r.foreign && !r.target.Known() {
		return foreignQdiscError(r.qdisc)
	}
	return err
}

func (ingress) shape(link netlink.Link, rate model.Bitrate) error {
	r, err := readRedirection(link)
	if err != nil {
		return err
	}
	if r.ifb == nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU = ifbName(link), link.Attrs().MTU
		r.ifb = &netlink.Ifb{LinkAttrs: attrs}
		if err := netlink.LinkAdd(r.ifb); err != nil {
			return wrap("add an ifb device", err)
		}
	}
	if err := (egress{}).shape(r.ifb, rate); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(r.ifb); err != nil || r.connected() {
		return wrap("bring the ifb device up", err)
	}
	if r.qdisc == nil {
		attrs := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_INGRESS, Handle: ingressHandle}
		if err := netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: attrs}); err != nil {
			return wrap("add an ingress qdisc", err)
		}
	}
	if r.target.Known() { // its ifb device was deleted, so it drops everything
		if err := netlink.FilterDel(redirectFilter(link)); err != nil {
			return wrap("remove a stale filter", err)
		}
	}
	filter := redirectFilter(link)
	filter.Actions = []netlink.Action{netlink.NewMirredAction(r.ifb.Attrs().Index)}
	return wrap("add a u32 filter with a mirred action", netlink.FilterAdd(filter))
}

func (ingress) unshape(link netlink.Link) error {
	r, err := readRedirection(link)
	switch {
	case err != nil:
	case r.qdisc != nil && !r.foreign:
		err = wrap("remove the ingress qdisc", netlink.QdiscDel(r.qdisc))
	case r.target.Known():
		err = wrap("remove the filter", netlink.FilterDel(redirectFilter(link)))
	}
	if err != nil || r.ifb == nil {
		return err
	}
	return wrap("remove the ifb device", netlink.LinkDel(r.ifb))
}

// removeOrphans deletes the ifb devices of interfaces that have been disconnected.
func removeOrphans(links []netlink.Link) error {
	for _, link := range links {
		served := func(other netlink.Link) bool { return ifbName(other) == link.Attrs().Name }
		if isOurIFB(link) && !slices.ContainsFunc(links, served) {
			if err := netlink.LinkDel(link); err != nil {
				return wrap("remove an unused ifb device", err)
			}
		}
	}
	return nil
}
