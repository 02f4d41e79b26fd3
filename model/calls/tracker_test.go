package calls

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// calling is a reading of web's, in which it called each peer n times.
func calling(at time.Time, n int, peers ...string) model.PacketReading {
	r := model.PacketReading{Container: "web-1", Service: "web", Time: at}
	for _, peer := range peers {
		r.Calls = append(r.Calls, model.CallTimings{Peer: netip.MustParseAddrPort(peer), Timings: model.Timings{Succeeded: times(n, ms)}})
	}
	return r
}

func callees(t *Tracker, now time.Time) (names []string) {
	for _, e := range t.Graph(now) {
		names = append(names, e.Callee)
	}
	return names
}

func TestResolve(t *testing.T) {
	with := func(c model.ContainerReport, change func(*model.ContainerReport)) model.ContainerReport {
		change(&c)
		return c
	}
	type c = model.ContainerReport
	tracker := NewTracker(100)
	tracker.SetEndpoints(map[string]model.Endpoint{"api": {VirtualIPs: addresses("10.0.1.2"), Ingress: []model.PublishedPort{{Published: 443, Target: 8443}}}})
	tracker.Observe(epoch, &model.Report{Node: "one", Addresses: addresses("172.17.0.1", "192.168.0.1", "192.168.1.1", "2001:db8::1"), Containers: []c{
		with(running("db", "172.17.0.2"), func(c *c) {
			c.Addresses[0].IPv6 = netip.MustParseAddr("fd00::2")
			c.Published = []model.PublishedPort{{Published: 5433, Target: 5432}, {IP: netip.MustParseAddr("192.168.1.1"), Published: 9000, Target: 9000}}
		}),
		with(running("vpn", "172.17.0.3"), func(c *c) { c.Published = []model.PublishedPort{{Published: 8081, Target: 81}} }),
		{Service: "behind", Joins: "vpn", Listening: []uint16{81}},
		with(running("exporter", "127.0.0.1"), func(c *c) { c.Listening = []uint16{9100} }),
	}})
	tracker.Observe(epoch, &model.Report{Node: "two", Addresses: addresses("172.17.0.1", "192.168.0.2"), Containers: []c{
		with(running("cache", "172.17.0.2"), func(c *c) { c.Published = []model.PublishedPort{{Published: 5433, Target: 6379}} }),
		with(running("api", "10.0.1.7"), func(c *c) { c.Addresses[0].Overlay = true }),
	}})
	for _, test := range []struct{ from, peer, want string }{
		{"one", "172.17.0.2:5432", "db"},
		{"two", "172.17.0.2:5432", "cache"},
		{"two", "172.17.0.3:80", ""},
		{"one", "[fd00::2]:5432", "db"},
		{"one", "[::ffff:172.17.0.2]:5432", "db"},
		{"one", "10.0.1.7:80", "api"},
		{"one", "10.0.1.2:80", "api"},
		{"one", "192.168.0.2:443", "api"},
		{"one", "198.51.100.1:443", ""},
		{"one", "172.17.0.1:5433", "db"},
		{"two", "172.17.0.1:5433", "cache"},
		{"three", "172.17.0.1:5433", ""},
		{"two", "192.168.0.1:5433", "db"},
		{"two", "[2001:db8::1]:5433", "db"},
		{"two", "192.168.1.1:9000", "db"},
		{"two", "192.168.0.1:9000", ""},
		{"two", "192.168.0.1:9100", "exporter"},
		{"two", "192.168.0.1:22", ""},
		{"one", "172.17.0.3:81", "behind"},
		{"one", "172.17.0.3:82", "vpn"},
		{"two", "192.168.0.1:8081", "behind"},
	} {
		if got := tracker.directory.resolve(epoch, test.from, netip.MustParseAddrPort(test.peer)); got != test.want {
			t.Errorf("from %s, %s is %q, want %q", test.from, test.peer, got, test.want)
		}
	}
}

func TestAnAddressOutlastsItsContainerUntilItIsReused(t *testing.T) {
	const peer = "172.17.0.2:80"
	tracker, now := NewTracker(100), epoch
	step := func(wait, lag time.Duration, want string, containers ...model.ContainerReport) {
		t.Helper()
		now = now.Add(wait)
		tracker.Observe(now, &model.Report{Node: "one", Time: now, Containers: containers, Packets: []model.PacketReading{calling(now.Add(-lag), 1, peer)}})
		if got := fmt.Sprint(callees(tracker, now)); got != want {
			t.Errorf("after %v got %s, want %s", now.Sub(epoch), got, want)
		}
	}
	step(0, 0, "["+peer+"]")
	step(time.Second, 0, "[old]", running("old", "172.17.0.2"))
	step(time.Minute, 0, "[old]")
	step(time.Minute, 5*time.Second, "[old]", running("new", "172.17.0.2"))
	step(time.Second, 0, "[new old]", running("new", "172.17.0.2"))
	step(time.Hour, 0, "["+peer+"]")
}

func TestAReadingCountsOnce(t *testing.T) {
	tracker, now := NewTracker(100), epoch
	var last model.PacketReading
	for second := range 40 {
		now = now.Add(time.Second)
		agent := now.Add(time.Hour)
		if second >= 20 {
			agent = now // its clock is set back
		}
		report := model.Report{Node: "one", Time: agent, Packets: []model.PacketReading{last, calling(agent, 10, "198.51.100.1:443")}}
		if second == 20 {
			report.Packets = report.Packets[1:]
		}
		last = calling(agent, 10, "198.51.100.1:443")
		tracker.Observe(now, &report)
		tracker.Observe(now, &report)
	}
	if g := tracker.Graph(now); len(g) != 1 || math.Abs(g[0].Rate-10) > 0.5 || !g[0].External || g[0].WaitShare.Known() {
		t.Errorf("got %+v, want 10 calls a second to an address", g)
	}
	if g := tracker.Graph(now.Add(Window + slotLength)); len(g) > 0 {
		t.Errorf("once the calls are old, got %+v", g)
	}
}

func TestACrawlerKeepsItsServicesAndItsBusiestAddresses(t *testing.T) {
	tracker, now := NewTracker(100), epoch
	for second := range 100 {
		now = now.Add(time.Second)
		r := calling(now, 1, "172.17.0.2:80")
		for i := range 100 {
			r.Calls = append(r.Calls, calling(now, 2, fmt.Sprintf("[2001:db8::%x:%x]:443", second, i)).Calls...)
		}
		r.Calls = append(r.Calls, calling(now, 50, "198.51.100.1:443").Calls...)
		tracker.Observe(now, &model.Report{Node: "one", Time: now, Containers: []model.ContainerReport{running("db", "172.17.0.2")}, Packets: []model.PacketReading{r}})
	}
	var rate float64
	for _, e := range tracker.Graph(now) {
		rate += e.Rate
	}
	got := callees(tracker, now)
	if len(got) != maxAddresses+2 || !slices.Contains(got, "db") || !slices.Contains(got, "198.51.100.1:443") || !slices.Contains(got, "") || math.Abs(rate-251) > 10 {
		t.Errorf("got %.0f calls a second, want 251, to %q", rate, got)
	}
	if pairs := tracker.Pairs(); len(tracker.callers["web"].histories) > maxHistories || len(pairs) != 1 || pairs[0].Callee != "db" || math.Abs(pairs[0].Calls-100) > 15 {
		t.Errorf("got %d histories, and the pairs %+v", len(tracker.callers["web"].histories), pairs)
	}
}

func TestAnyReadingsGiveSaneFigures(t *testing.T) {
	histogram := rapid.Custom(func(t *rapid.T) model.Histogram {
		return bins(rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, ms, 90 * ms, time.Second, time.Hour}), 0, 4).Draw(t, "durations")...)
	})
	timings := rapid.Custom(func(t *rapid.T) model.Timings {
		return model.Timings{
			Succeeded: histogram.Draw(t, "succeeded"), Failed: histogram.Draw(t, "failed"), Unanswered: histogram.Draw(t, "unanswered"),
			Refused: rapid.IntRange(0, 5).Draw(t, "refused"), Unpaired: []model.Unpaired{{Turns: rapid.IntRange(0, 2).Draw(t, "turns")}},
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		const maxServices = 3
		tracker, now, names := NewTracker(maxServices), epoch, []string{"a", "b", "c", "d"}
		var containers []model.ContainerReport
		peers := []netip.AddrPort{{}, netip.MustParseAddrPort("198.51.100.1:443")}
		for i, name := range names {
			ip := fmt.Sprint("10.0.0.", i+1)
			containers, peers = append(containers, running(name, ip)), append(peers, netip.MustParseAddrPort(ip+":80"))
		}
		for range rapid.IntRange(1, 20).Draw(t, "reports") {
			now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, 3 * time.Second, time.Minute}).Draw(t, "wait"))
			service := rapid.SampledFrom(names).Draw(t, "service")
			tracker.Observe(now, &model.Report{Node: "one", Time: now, Containers: containers, Packets: []model.PacketReading{{Container: service, Service: service, Time: now, Packets: model.Packets{
				Ports: []model.PortTimings{{Timings: timings.Draw(t, "served")}},
				Calls: []model.CallTimings{{Peer: rapid.SampledFrom(peers).Draw(t, "peer"), Timings: timings.Draw(t, "calls")}},
			}}}})
			objective := rapid.SampledFrom([]model.SLO{{}, slo}).Draw(t, "slo")
			h, found := tracker.Bottleneck(now, service, objective)
			if found && (h.Share < blamedFrom || h.Share > 1 || h.Callee == service || h.Callee == "") {
				t.Fatalf("got %+v", h)
			}
			// JSON has no NaN and no infinity.
			if _, err := json.Marshal(struct {
				Graph   []Edge
				Pairs   []Pair
				Share   model.Optional[float64]
				Waiters map[string][]model.Waiter
			}{
				tracker.Graph(now), tracker.Pairs(), tracker.WaitShare(now, service, objective),
				tracker.Waiters(now, []model.Waiter{{Service: service, Latency: model.Latency{SLO: slo, Observed: time.Second}}}),
			}); err != nil || len(tracker.callers) > maxServices {
				t.Fatalf("got %d services, and %v", len(tracker.callers), err)
			}
		}
	})
}
