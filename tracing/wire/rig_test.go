package wire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"trimtab/model"
	"trimtab/test/testenv"
)

const (
	serverIPv4 = "10.9.0.1"
	clientIPv4 = "10.9.0.2"
	serverIPv6 = "fd09::1"
	clientIPv6 = "fd09::2"
	port       = 8080
	address    = serverIPv4 + ":8080"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// recorder is a monitor with all that it has read.
type recorder struct {
	*Monitor
	mu   sync.Mutex
	seen map[*Tap][]model.Packets
}

func recording(m *Monitor) *recorder { return &recorder{Monitor: m, seen: map[*Tap][]model.Packets{}} }

// shared saves each test the loading of the program.
var shared = sync.OnceValue(func() *recorder { return recording(must(Open(0))) })

// sum reads once more, and adds up the timings that pick chooses. Unanswered is the latest.
func (r *recorder) sum(tap *Tap, pick func(model.Packets) []model.Timings) (total model.Timings) {
	r.mu.Lock()
	defer r.mu.Unlock()
	read := must(r.Read())
	for t, packets := range read {
		r.seen[t] = append(r.seen[t], packets)
	}
	for _, packets := range r.seen[tap] {
		for _, t := range pick(packets) {
			total.Succeeded, total.Failed = append(total.Succeeded, t.Succeeded...), append(total.Failed, t.Failed...)
			total.Unpaired, total.Refused = append(total.Unpaired, t.Unpaired...), total.Refused+t.Refused
		}
	}
	for _, t := range pick(read[tap]) {
		total.Unanswered = append(total.Unanswered, t.Unanswered...)
	}
	return total
}

// host is a network namespace of the test's own.
type host struct {
	t testing.TB
	*recorder
	pid    int
	handle netns.NsHandle
	links  *netlink.Handle
	tap    *Tap
}

func newHost(t testing.TB, r *recorder) *host {
	t.Helper()
	holder := exec.Command("sleep", "600")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	check(holder.Start())
	h := &host{t: t, recorder: r, pid: holder.Process.Pid}
	h.handle = must(netns.GetFromPid(h.pid))
	h.links = must(netlink.NewHandleAt(h.handle, unix.NETLINK_ROUTE))
	t.Cleanup(func() {
		h.links.Close()
		check(h.handle.Close())
		check(holder.Process.Kill())
		_ = holder.Wait()
	})
	h.up("lo")
	return h
}

// newHosts returns two namespaces on one link, which are not yet timed.
func newHosts(t *testing.T) (server, client *host) {
	t.Helper()
	testenv.NeedRoot(t)
	t.Parallel()
	server, client = newHost(t, shared()), newHost(t, shared())
	server.link(client, "eth0")
	server.receiveInOrder()
	client.receiveInOrder()
	server.up("eth0", serverIPv4+"/24", serverIPv6+"/64")
	client.up("eth0", clientIPv4+"/24", clientIPv6+"/64")
	return server, client
}

func newTimedHosts(t *testing.T) (server, client *host) {
	t.Helper()
	server, client = newHosts(t)
	server.attach(Settings{})
	client.attach(Settings{})
	return server, client
}

func (h *host) link(peer *host, name string) {
	check(h.links.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: name, PeerNamespace: netlink.NsFd(peer.handle)}))
}

// receiveInOrder steers the packets of eth0 to one CPU. A veth reorders those that are sent from different CPUs, and the filter then leaves requests out.
func (h *host) receiveInOrder() {
	h.inside(func() {
		check(exec.Command("unshare", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && echo 1 >/sys/class/net/eth0/queues/rx-0/rps_cpus").Run())
	})
}

func (h *host) up(name string, addresses ...string) {
	link := must(h.links.LinkByName(name))
	check(h.links.LinkSetUp(link))
	for _, text := range addresses {
		a := must(netlink.ParseAddr(text))
		a.Flags = unix.IFA_F_NODAD
		check(h.links.AddrAdd(link, a))
	}
}

func (h *host) attach(s Settings) {
	tap := must(h.Attach(h.pid, s))
	h.t.Cleanup(func() { check(tap.Close()) })
	h.tap = tap
}

// inside runs work on a thread in the namespace, where it may open sockets and start programs.
func (h *host) inside(work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home := must(netns.Get())
	defer home.Close()
	check(netns.Set(h.handle))
	defer func() { check(netns.Set(home)) }()
	work()
}

func (h *host) listen(port int) (l net.Listener) {
	h.inside(func() { l = must(net.Listen("tcp", fmt.Sprintf("[::]:%d", port))) })
	h.t.Cleanup(func() { _ = l.Close() })
	return l
}

// accept serves each connection on a goroutine of its own.
func (h *host) accept(serve func(net.Conn)) {
	l := h.listen(port)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

func (h *host) dialContext(_ context.Context, _, address string) (conn net.Conn, err error) {
	h.inside(func() { conn, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))) })
	return conn, err
}

func (h *host) dial() net.Conn {
	conn := must(h.dialContext(h.t.Context(), "tcp", address))
	h.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// start runs a program in the namespace until the test ends, and waits until it listens on the port.
func (h *host) start(words ...string) *exec.Cmd {
	h.t.Helper()
	testenv.NeedProgram(h.t, words[0])
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = h.t.TempDir()
	h.inside(func() { check(cmd.Start()) })
	h.t.Cleanup(func() {
		check(cmd.Process.Kill())
		_ = cmd.Wait()
	})
	testenv.Eventually(h.t, words[0]+" listens", func() error {
		conn, err := h.dialContext(h.t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return cmd
}

// served sums up the requests to the given ports, or to all.
func (h *host) served(ports ...uint16) model.Timings {
	return h.sum(h.tap, func(p model.Packets) (all []model.Timings) {
		for _, on := range p.Ports {
			if len(ports) == 0 || slices.Contains(ports, on.Port) {
				all = append(all, on.Timings)
			}
		}
		return all
	})
}

// called sums up the calls to the given peers, or to all.
func (h *host) called(peers ...string) model.Timings {
	return h.sum(h.tap, func(p model.Packets) (all []model.Timings) {
		for _, call := range p.Calls {
			if len(peers) == 0 || slices.Contains(peers, call.Peer.String()) {
				all = append(all, call.Timings)
			}
		}
		return all
	})
}

// outcome is how many requests ended in each way. Unpaired is the reason that was given, if any.
type outcome struct {
	succeeded, failed, refused, unanswered int
	unpaired                               model.UnpairedReason
}

func outcomeOf(t model.Timings) outcome {
	o := outcome{succeeded: t.Succeeded.Count(), failed: t.Failed.Count(), refused: t.Refused, unanswered: t.Unanswered.Count()}
	for _, u := range t.Unpaired {
		if o.unpaired != "" && o.unpaired != u.Reason {
			u.Reason = o.unpaired + " and " + u.Reason
		}
		o.unpaired = u.Reason
	}
	return o
}

// serves waits until the namespace's requests have had this outcome.
func (h *host) serves(want outcome) (got model.Timings) {
	h.t.Helper()
	testenv.Eventually(h.t, "the requests are counted", func() error {
		if got = h.served(); outcomeOf(got) != want {
			return fmt.Errorf("got %+v, want %+v", outcomeOf(got), want)
		}
		return nil
	})
	return got
}

// bounds are what a request is known to have taken: at least what its server spent, and at most what its client saw.
// A busy machine widens them, so they hold at any speed.
type bounds struct{ least, most []time.Duration }

func (b *bounds) add(least, most time.Duration) {
	b.least, b.most = append(b.least, least), append(b.most, most)
}

func (b *bounds) time(least time.Duration, request func()) {
	began := time.Now()
	request()
	b.add(least, time.Since(began))
}

// hold compares the nth shortest of the histogram with the nth shortest bounds.
func (b *bounds) hold(t *testing.T, h model.Histogram) {
	t.Helper()
	var got []time.Duration
	for _, bin := range h {
		got = append(got, slices.Repeat([]time.Duration{bin.Duration}, bin.Count)...)
	}
	slices.Sort(got)
	slices.Sort(b.least)
	slices.Sort(b.most)
	if len(got) != len(b.least) {
		t.Fatalf("timed %v, want %d requests", got, len(b.least))
	}
	for i, d := range got {
		if d < b.least[i]*95/100 || d > b.most[i]*105/100 {
			t.Fatalf("timed %v, want from %v to %v", got, b.least, b.most)
		}
	}
}

func stopped(pid int) error {
	if stat := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))); !strings.Contains(stat, ") T ") {
		return errors.New(stat)
	}
	return nil
}
