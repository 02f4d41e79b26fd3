package taps

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"trimtab/cgroupctl"
)

const (
	// searches is how often a socket is looked for among the containers' descriptors before it
	// counts as the host's. One search can miss the socket of a server that is forking.
	searches = 3
	// A search reads at most the lowest 4,096 descriptors of a process, and 65,536 in a container. That is enough, since
	// a server opens its listeners before its connections.
	filesPerProcess, filesPerContainer = 4096, 65536
)

// listeners finds the listening TCP sockets of one namespace, and the container that holds each. Asking
// the kernel for them costs the same however many connections there are. Descriptors are read only for a new socket.
type listeners struct {
	diag *nl.SocketHandle
	// known holds the sockets by inode.
	known map[uint32]*socket
}

type socket struct {
	listener
	searched int
}

// read returns the listening sockets. It leaves out those on loopback, whose traffic is never timed.
func (l *listeners) read(namespace *os.File, members []*member) (found []listener, err error) {
	ports, err := l.list(namespace)
	if err != nil {
		l.close()
		return nil, err
	}
	known, unowned := make(map[uint32]*socket, len(ports)), map[uint32]*socket{}
	for inode, port := range ports {
		s := l.known[inode]
		if s == nil || s.owner != nil && s.owner.ended() {
			s = &socket{listener: listener{port: port}}
		}
		if known[inode] = s; s.owner == nil && s.searched < searches {
			unowned[inode] = s
		}
	}
	for _, m := range members {
		if len(unowned) > 0 && !m.ended() {
			if err := search(m, unowned); err != nil && !errors.Is(err, cgroupctl.ErrGone) {
				return nil, err
			}
		}
	}
	for _, s := range unowned {
		s.searched++
	}
	l.known = known
	for _, s := range known {
		found = append(found, s.listener)
	}
	return found, nil
}

func (l *listeners) forgetUnowned() {
	maps.DeleteFunc(l.known, func(_ uint32, s *socket) bool { return s.owner == nil })
}

// search makes a container the owner of the sockets that its processes hold, and removes those from unowned.
func search(m *member, unowned map[uint32]*socket) error {
	pids, err := cgroupctl.Processes(m.PID, m.ID)
	budget := filesPerContainer
	for _, pid := range pids {
		dir, err := os.Open("/proc/" + pid + "/fd")
		if err != nil {
			continue // the process has exited
		}
		names, _ := dir.Readdirnames(min(filesPerProcess, budget))
		_ = dir.Close()
		for _, name := range names {
			target, _ := os.Readlink(dir.Name() + "/" + name)
			number, isSocket := strings.CutPrefix(target, "socket:[")
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
			if s := unowned[uint32(inode)]; isSocket && s != nil {
				s.owner = m
				delete(unowned, uint32(inode))
			}
		}
		if budget -= len(names); budget <= 0 || len(unowned) == 0 {
			break
		}
	}
	return err
}

// diagRequest is the kernel's inet_diag_req_v2, for listening sockets only. The netlink library's request asks for every
// connection too.
type diagRequest struct{ family uint8 }

func (diagRequest) Len() int { return 56 }

func (r diagRequest) Serialize() []byte {
	b := make([]byte, r.Len())
	b[0], b[1] = r.family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(b[4:], 1<<netlink.TCP_LISTEN)
	return b
}

// list returns the port of each socket, by inode.
func (l *listeners) list(namespace *os.File) (map[uint32]uint16, error) {
	if l.diag == nil {
		diag, err := nl.GetNetlinkSocketAt(netns.NsHandle(namespace.Fd()), netns.None(), unix.NETLINK_SOCK_DIAG)
		if err != nil {
			return nil, fmt.Errorf("%w; it takes root with CAP_SYS_ADMIN", err)
		}
		l.diag = &nl.SocketHandle{Socket: diag}
	}
	// The offsets in inet_diag_msg.
	const portAt, addressAt, inodeAt = 4, 8, 68
	ports := map[uint32]uint16{}
	for family, addressBytes := range map[uint8]int{unix.AF_INET: 4, unix.AF_INET6: 16} {
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_SOCK_DIAG: l.diag}
		request.AddData(diagRequest{family})
		messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
		if err != nil {
			return nil, fmt.Errorf("%w; it takes the kernel module tcp_diag", err)
		}
		for _, m := range messages {
			if len(m) < inodeAt+4 {
				return nil, errors.New("the kernel's description of a socket is cut short")
			}
			if address, _ := netip.AddrFromSlice(m[addressAt:][:addressBytes]); !address.IsLoopback() {
				ports[binary.NativeEndian.Uint32(m[inodeAt:])] = binary.BigEndian.Uint16(m[portAt:])
			}
		}
	}
	return ports, nil
}

func (l *listeners) close() {
	if l.diag != nil {
		l.diag.Close()
		l.diag = nil
	}
}
