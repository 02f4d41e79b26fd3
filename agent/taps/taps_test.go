package taps

import (
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/test/testenv"
	"trimtab/tracing/wire"
)

func TestWhoOwnsAPort(t *testing.T) {
	a, b := &member{}, &member{}
	var ports portOwners
	for _, step := range []struct {
		what     string
		found    []listener
		ofA, ofB []uint16
	}{
		{"each listens, on IPv4 and IPv6", []listener{{80, a}, {80, a}, {443, a}, {6379, b}, {22, nil}}, []uint16{80, 443}, []uint16{6379}},
		{"nothing listens for a moment", nil, []uint16{80, 443}, []uint16{6379}},
		{"the other takes a port", []listener{{80, b}}, []uint16{443}, []uint16{80, 6379}},
		{"the host takes one", []listener{{443, nil}}, nil, []uint16{80, 6379}},
		{"two listen on one port", []listener{{80, a}, {80, b}, {6379, b}, {6379, nil}}, nil, nil},
		{"both stop", nil, nil, nil},
		{"one comes back", []listener{{80, a}}, []uint16{80}, nil},
	} {
		if ports = ports.update(step.found); !slices.Equal(ports.of(a), step.ofA) || !slices.Equal(ports.of(b), step.ofB) {
			t.Errorf("after %s they have %v and %v", step.what, ports.of(a), ports.of(b))
		}
	}
}

func TestShortLivedPortsPushOutNoOpenOne(t *testing.T) {
	ftp, other := &member{}, &member{}
	ports := portOwners{}.update([]listener{{60000, other}})
	for port := range uint16(10 * maxPorts) {
		ports = ports.update([]listener{{50000, ftp}, {1000 + port, ftp}})
	}
	if own := ports.of(ftp); len(own) != maxPorts || !slices.Contains(own, 50000) || len(ports.of(other)) != 1 {
		t.Errorf("it has %v, and its neighbour %v", own, ports.of(other))
	}
}

func TestWhatATapTimesAndWhoIsCredited(t *testing.T) {
	now := time.Now()
	web := &member{Target: Target{ID: "web", Exclude: []string{"/poll"}}}
	cache, quiet := &member{Target: Target{ID: "cache"}, endedAt: now.Add(-time.Millisecond)}, &member{}
	seen := model.Packets{
		Ports: []model.PortTimings{{Port: 0}, {Port: 80}, {Port: 6379}},
		Calls: []model.CallTimings{{Peer: netip.MustParseAddrPort("192.0.2.1:80")}},
	}
	check := func(n *namespace, settings wire.Settings, readings ...model.PacketReading) {
		t.Helper()
		if n.settings = n.wanted(); !reflect.DeepEqual(n.settings, settings) {
			t.Errorf("the settings are %+v", n.settings)
		}
		if got := n.attribute(now, seen); !reflect.DeepEqual(got, readings) {
			t.Errorf("the readings are %+v", got)
		}
	}
	check(&namespace{members: []*member{web}}, wire.Settings{Exclude: []wire.Exclusion{{Prefix: "/poll"}}},
		model.PacketReading{Container: "web", Time: now, Packets: seen})

	shared := &namespace{members: []*member{web, cache, quiet}, ports: portOwners{}.update([]listener{{80, web}, {6379, cache}})}
	check(shared, wire.Settings{OnlyPorts: true, Ports: []uint16{80, 6379}, Exclude: []wire.Exclusion{{Port: 80, Prefix: "/poll"}}},
		model.PacketReading{Container: "web", Time: now, Packets: model.Packets{Ports: seen.Ports[1:2]}},
		model.PacketReading{Container: "cache", Time: cache.endedAt, Packets: model.Packets{Ports: seen.Ports[2:]}})
	if shared.untimed(web) != nil || !errors.Is(shared.untimed(quiet), errNoPort) {
		t.Errorf("web is untimed for %v, and one with no port for %v", shared.untimed(web), shared.untimed(quiet))
	}
}

func TestAReusedPIDIsNotFollowed(t *testing.T) {
	f := NewFollower(0, slog.New(slog.DiscardHandler))
	f.setTargets(time.Now(), []Target{{ID: "no-such-container", PID: 1}})
	f.attach(t.Context(), time.Now())
	if err := f.members["no-such-container"].err; !errors.Is(err, cgroupctl.ErrGone) || len(f.namespaces) > 0 || f.failure() != nil {
		t.Errorf("got %v and %v, with %d namespaces", err, f.failure(), len(f.namespaces))
	}
	f.attach(t.Context(), time.Now().Add(retryAfter))
	if f.failure() == nil {
		t.Error("a host on which no container is ever found has no problem")
	}
}

func TestOnlyListenersOffLoopbackAreListed(t *testing.T) {
	testenv.NeedRoot(t)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread ends with this goroutine, and its namespace with it.
		runtime.LockOSThread()
		if err := errors.Join(unix.Unshare(unix.CLONE_NEWNET), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})); err != nil {
			t.Error(err)
			return
		}
		for address, network := range map[string]string{":80": "tcp4", ":443": "tcp", "127.0.0.1:81": "tcp", "[::1]:82": "tcp"} {
			l, err := net.Listen(network, address)
			if err != nil {
				t.Error(err)
				return
			}
			defer l.Close()
		}
		namespace, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			t.Error(err)
			return
		}
		defer namespace.Close()
		var sockets listeners
		defer sockets.close()
		ports, err := sockets.list(namespace)
		if got := slices.Sorted(maps.Values(ports)); err != nil || !slices.Equal(got, []uint16{80, 443}) {
			t.Errorf("got %v, %v", got, err)
		}
	}()
	<-done
}
