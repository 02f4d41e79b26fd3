package wire

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/test/testenv"
)

func TestBinsHoldTheirDurationsToWithinAThirtySecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		microseconds := rapid.Uint32().Draw(t, "microseconds")
		bin, want := binOf(microseconds), time.Duration(microseconds)*time.Microsecond
		if got := binDuration(bin); bin >= len(bins{}) || (got-want).Abs() > max(want/32, time.Microsecond) {
			t.Fatalf("%v is in bin %d, of %v", want, bin, got)
		}
	})
}

func TestACounterMayWrap(t *testing.T) {
	if got := histogramSince(&bins{7: math.MaxUint32}, &bins{7: 2}); got.Count() != 3 {
		t.Errorf("got %v", got)
	}
}

// first is where both sides begin to count, so that their sequence numbers wrap at once.
const first = math.MaxUint32 - 10

// opening returns a connection's handshake, and then one segment for each text. The client sends the first.
func opening(clientPort uint16, texts ...string) []segment {
	e, next := fromPort(clientPort), [2]uint32{first, first}
	all := []segment{
		{ends: e, flags: syn, seq: first - 1}, {ends: e, byServer: true, flags: syn | ack, seq: first - 1, ack: first}, {ends: e, flags: ack, seq: first, ack: first},
	}
	for i, text := range texts {
		all = append(all, segment{ends: e, byServer: i%2 == 1, flags: ack | psh, seq: next[i%2], ack: next[1-i%2], text: text})
		next[i%2] += uint32(len(text))
	}
	return all
}

// tableSizes counts the connections, tables of streams and histograms of all taps.
func (r *recorder) tableSizes() (n [3]int) {
	check(new(batch[bpfFlow, bpfConnection]).each(r.kernel.Connections, func(bpfFlow, *bpfConnection) { n[0]++ }))
	check(new(batch[bpfFlow, bpfStreamTable]).each(r.kernel.Streams, func(bpfFlow, *bpfStreamTable) { n[1]++ }))
	check(new(batch[bpfSeries, bpfCounters]).each(r.kernel.Histograms, func(bpfSeries, *bpfCounters) { n[2]++ }))
	return n
}

func (r *recorder) readLater(d time.Duration) {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	must(r.readAt(monotonic(now.Nano()) + monotonic(d)))
}

func ownRecorder(t *testing.T, maxConnections int) *recorder {
	testenv.NeedRoot(t)
	t.Parallel()
	r := recording(must(Open(maxConnections)))
	t.Cleanup(func() { check(r.Close()) })
	return r
}

func TestAFloodFillsNoTableForGoodAndSparesOtherNamespaces(t *testing.T) {
	const bound = 64
	r := ownRecorder(t, bound)
	flooded, neighbour := newScript(t, r), newScript(t, r)
	older := opening(1, "ping", "pong")
	neighbour.send(older[:3]...)
	for clientPort := range uint16(100 * bound) {
		flooded.send(opening(2000 + clientPort)[:2]...)
	}
	if n := r.tableSizes()[0]; n > bound+1 {
		t.Errorf("%d connections are followed", n)
	}
	neighbour.send(slices.Concat(older[3:], opening(2, "ping", "pong"))...)
	neighbour.serves(outcome{succeeded: 2})

	flooded.serves(outcome{unpaired: model.UnpairedOverLimit})
	flooded.send(older...)
	flooded.serves(outcome{succeeded: 1, unpaired: model.UnpairedOverLimit})

	if r.readLater(forgetUnopenedAfter + time.Second); r.tableSizes()[0] != 3 {
		t.Errorf("after the flood the tables hold %v", r.tableSizes())
	}
}

func TestAnyBytesLeaveTheTablesBoundedAndAClosedTapLeavesThemEmpty(t *testing.T) {
	const bound = 256
	r := ownRecorder(t, bound)
	s, random := newScript(t, r), rand.New(rand.NewPCG(1, 2))
	starts := []string{
		"", get(""), "HTTP/1.1 200 OK", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\x00\x00\x01\x01\x05\x00\x00\x00\x01\x82",
		"\x16\x03\x01\x02\x00\x01", "\x16\x03\x03\x02\x00\x02", "\x17\x03\x03\x00\x35", command("GET"), postgresStartup, mysqlGreeting, thriftCall,
	}
	var next [2][100]uint32
	for range 20000 {
		side, clientPort := random.IntN(2), random.IntN(100)
		text := []byte(starts[random.IntN(len(starts))])
		for range random.IntN(3) * random.IntN(600) {
			text = append(text, byte(random.IntN(4)*random.IntN(86)))
		}
		flags := []byte{syn, syn | ack, fin | ack, rst, ack}[min(random.IntN(60), 4)]
		s.send(segment{
			ends: fromPort(uint16(40000 + clientPort)), byServer: side == 1, flags: flags | psh, text: string(text),
			seq: next[side][clientPort] + uint32(random.IntN(20)/19*random.IntN(50)), ack: next[1-side][clientPort],
		})
		next[side][clientPort] += uint32(len(text))
	}
	if sizes := r.tableSizes(); sizes[0] > bound || sizes[1] > bound/int(bpfSizeHTTP2COST) || s.served().Succeeded.Count() == 0 {
		t.Errorf("the tables hold %v, and the requests are %+v", sizes, outcomeOf(s.served()))
	}
	check(s.tap.Close())
	if must(r.Read()); r.tableSizes() != [3]int{} {
		t.Errorf("the tables still hold %v", r.tableSizes())
	}
	for _, line := range strings.Split(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/net/packet", s.pid)))), "\n") {
		if strings.Contains(line, " 0003 ") {
			t.Errorf("a packet socket is left: %s", line)
		}
	}
}

func TestCallsToManyPeersAreBounded(t *testing.T) {
	r := ownRecorder(t, 0)
	server, client := newHost(t, r), newHost(t, r)
	server.link(client, "eth0")
	server.up("eth0", serverIPv4+"/24")
	client.up("eth0", clientIPv4+"/24")
	client.attach(Settings{})
	refuse := func(port int) { _, _ = client.dialContext(t.Context(), "tcp", fmt.Sprintf("%s:%d", serverIPv4, port)) }
	for port := range 2 * maxPeers {
		refuse(1000 + port)
	}
	if all, others := client.called().Refused, client.called(netip.AddrPort{}.String()).Refused; all != 2*maxPeers || others != maxPeers {
		t.Errorf("%d calls were refused, and %d of them by other peers", all, others)
	}
	r.readLater(forgetCrowdedAfter)
	refuse(port)
	if got := client.called(address).Refused; got != 1 {
		t.Errorf("a new peer has %d refusals", got)
	}
}

func TestOnlyTheChosenPortsAreTimedInASharedNamespace(t *testing.T) {
	server, client := newHosts(t)
	server.attach(Settings{OnlyPorts: true, Ports: []uint16{81, 82}, Exclude: []Exclusion{{Port: 82, Prefix: "/"}}})
	client.serveHTTP(81, nil)
	for _, port := range []int{81, 82, 83} {
		server.serveHTTP(port, nil)
	}
	askAll := func() {
		transport := client.transport()
		for _, port := range []int{81, 82, 83} {
			send(transport, fmt.Sprintf("http://%s:%d/", serverIPv4, port), 0)
		}
		send(server.transport(), "http://"+clientIPv4+":81/", 0)
	}
	askAll()
	server.serves(outcome{succeeded: 1})
	check(server.tap.Configure(Settings{OnlyPorts: true, Ports: []uint16{83}}))
	askAll()
	server.serves(outcome{succeeded: 2})
	if got := [...]int{server.served(81).Succeeded.Count(), server.served(83).Succeeded.Count(), server.called().Succeeded.Count()}; got != [...]int{1, 1, 0} {
		t.Errorf("ports 81 and 83 and the calls have %v", got)
	}
}

func TestLoopbackDoesNotCountAndALaterInterfaceDoes(t *testing.T) {
	server, client := newTimedHosts(t)
	server.serveHTTP(port, nil)
	send(server.transport(), "http://127.0.0.1:8080/", 0)
	send(server.transport(), "http://"+address+"/", 0)
	server.serves(outcome{})

	server.link(client, "eth1")
	server.up("eth1", "10.9.1.1/24")
	client.up("eth1", "10.9.1.2/24")
	testenv.Eventually(t, "the new interface is timed", func() error {
		if send(client.transport(), "http://10.9.1.1:8080/", 0); server.served().Succeeded.Count() == 0 {
			return io.ErrNoProgress
		}
		return nil
	})
}

func TestARouterServesNothingThatPassesThroughIt(t *testing.T) {
	router, client := newHosts(t)
	far := newHost(t, shared())
	router.link(far, "eth1")
	router.up("eth1", "10.9.1.1/24")
	far.up("eth1", "10.9.1.2/24")
	check(client.links.RouteAdd(&netlink.Route{Gw: net.ParseIP(serverIPv4)}))
	check(far.links.RouteAdd(&netlink.Route{Gw: net.ParseIP("10.9.1.1")}))
	router.inside(func() { check(os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600)) })
	router.serveHTTP(port, nil)
	far.serveHTTP(port, nil)
	router.attach(Settings{})

	transport := client.transport()
	for _, to := range []string{"10.9.1.2:8080", "10.9.1.2:8080", address} {
		send(transport, "http://"+to+"/", 0)
	}
	passing := must(client.dialContext(t.Context(), "tcp", "10.9.1.2:8080"))
	defer passing.Close()
	must(io.WriteString(passing, get("hang")))
	time.Sleep(model.UnansweredAfter + work)
	router.serves(outcome{succeeded: 1})
	if got := outcomeOf(router.called()); got != (outcome{}) {
		t.Errorf("the router's calls are %+v", got)
	}
}

func TestNoPayloadOutlivesItsPacket(t *testing.T) {
	r := ownRecorder(t, 0)
	s := newScript(t, r)
	check(s.tap.Configure(Settings{Exclude: []Exclusion{{Prefix: "/healthz"}}}))
	for i, text := range []string{"POST /secret HTTP/1.1\r\nCookie: secret\r\n\r\n", command("secret"), preface + "\x00\x00\x06\x00\x00\x00\x00\x00\x01secret", preface + frame(dataFrame, 0, 1, "secret"+filler(9))[:20]} {
		s.send(opening(uint16(i), text)...)
		for _, table := range []*ebpf.Map{r.kernel.Scratch, r.kernel.Connections, r.kernel.Streams, r.kernel.Histograms} {
			testenv.Eventually(t, "the filter has returned", func() error {
				var key []byte
				for next := must(table.NextKeyBytes(nil)); next != nil; next = must(table.NextKeyBytes(key)) {
					if key = next; bytes.Contains(must(table.LookupBytes(key)), []byte("secr")) {
						return fmt.Errorf("%v holds a part of %q", table, text)
					}
				}
				return nil
			})
		}
	}
}
