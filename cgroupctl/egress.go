package cgroupctl

import (
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"trimtab/model"
)

// mark is "tt" in ASCII. It tells Trimtab's qdiscs and filters from any that the container has set up itself.
const (
	mark        = 0x7474
	rootHandle  = mark << 16
	classHandle = rootHandle | 1
	queueHandle = (mark + 1) << 16
)

const (
	minRate model.Bitrate = 1000

	// A class may catch up on this much unused time, to make up for late timers.
	burstTime = 10 * time.Millisecond
	minBurst  = 3200
	// A packet waits about this long at most. The queue must still hold two
	// offloaded packets of 64 KiB, or a sender of those would stall.
	queueTime = 50 * time.Millisecond
	minQueue  = 144 << 10
	maxBytes  = 256 << 20
)

// bytesIn returns what a rate carries in a given time, and no less than least.
func bytesIn(d time.Duration, rate model.Bitrate, least uint32) uint32 {
	return max(uint32(min(float64(rate)/8*d.Seconds(), maxBytes)), least)
}

// egress sends all of an interface's packets through one HTB class.
type egress struct{}

func (egress) control() model.Control { return model.ControlEgress }

func (egress) rate(link netlink.Link) (rateLimit, error) {
	// The queue is the last part to be added.
	queue, err := qdiscAt(link, classHandle)
	if err != nil || queue == nil {
		return rateLimit{}, err
	}
	classes, err := netlink.ClassList(link, rootHandle)
	for _, class := range classes {
		if htb, ok := class.(*netlink.HtbClass); ok && htb.Handle == classHandle {
			return model.LimitOf(model.Bitrate(htb.Rate * 8)), nil
		}
	}
	return rateLimit{}, wrap("list classes", err)
}

func (egress) checkFree(link netlink.Link) error {
	root, err := qdiscAt(link, netlink.HANDLE_ROOT)
	if root != nil && root.Attrs().Handle != rootHandle {
		return foreignQdiscError(root)
	}
	return err
}

func (egress) shape(link netlink.Link, rate model.Bitrate) error {
	index := link.Attrs().Index
	root, err := qdiscAt(link, netlink.HANDLE_ROOT)
	if err != nil {
		return err
	}
	if root == nil {
		htb := netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_ROOT, Handle: rootHandle})
		htb.Defcls = classHandle - rootHandle
		if err := netlink.QdiscAdd(htb); err != nil {
			return wrap("add an htb qdisc", err)
		}
	}
	burst := bytesIn(burstTime, rate, minBurst)
	class := netlink.NewHtbClass(
		netlink.ClassAttrs{LinkIndex: index, Parent: rootHandle, Handle: classHandle},
		// A lone class has no use for a quantum, but the kernel logs one that it derives.
		netlink.HtbClassAttrs{Rate: uint64(rate), Buffer: burst, Cbuffer: burst, Quantum: minBurst})
	if err := netlink.ClassReplace(class); err != nil {
		return wrap("set the htb class", err)
	}
	return wrap("set the bfifo queue", setQueue(index, bytesIn(queueTime, rate, minQueue)))
}

// setQueue bounds the class's queue in bytes. The default of 1,000 packets can
// hold many seconds of traffic, and the netlink package has no type for bfifo.
func setQueue(index int, size uint32) error {
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Family: nl.FAMILY_ALL, Ifindex: int32(index), Parent: classHandle, Handle: queueHandle})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bfifo")))
	request.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, nl.Uint32Attr(size)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func (egress) unshape(link netlink.Link) error {
	root, err := qdiscAt(link, netlink.HANDLE_ROOT)
	if root == nil || root.Attrs().Handle != rootHandle {
		return err
	}
	return wrap("remove the htb qdisc", netlink.QdiscDel(root))
}
