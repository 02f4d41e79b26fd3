package calls

import (
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"trimtab/model"
)

func TestBottleneck(t *testing.T) {
	const seeds, never = 3, time.Hour
	type b = behaviour
	for _, test := range []struct {
		name string
		// calm is how web acts before its trouble. If it is zero the agent starts in the middle of the trouble.
		calm   behaviour
		change func(*behaviour)
		want   string
	}{
		{"a slow callee", b{rate: 20, own: 2 * ms, calls: 1, call: 2 * ms}, func(b *b) { b.call = 300 * ms }, "db slow"},
		{"a callee that was always slow", b{}, func(x *b) { *x = b{rate: 20, own: 2 * ms, calls: 1, call: 300 * ms} }, "db slow"},
		{"few requests", b{rate: 0.7, own: 2 * ms, calls: 1, call: 2 * ms}, func(b *b) { b.call = 300 * ms }, "db slow"},
		{"a callee's tail", b{rate: 100, own: 30 * ms, calls: 1, call: 2 * ms}, func(b *b) { b.callTail = 200 * ms }, "db slow"},
		{"many short calls", b{rate: 10, own: 2 * ms, calls: 20, call: ms}, func(b *b) { b.call = 10 * ms }, "db slow"},
		{"more calls than before", b{rate: 10, own: 2 * ms, calls: 2, call: 5 * ms}, func(b *b) { b.calls = 40 }, "db slow"},
		{"calls in parallel", b{rate: 10, own: 2 * ms, calls: 8, call: 5 * ms, parallel: true}, func(b *b) { b.call = 200 * ms }, "db slow"},
		{"a queue behind one worker", b{rate: 20, workers: 1, own: ms, calls: 1, call: 2 * ms}, func(b *b) { b.call = 70 * ms }, "db slow"},
		{"a queue from the start", b{}, func(x *b) { *x = b{rate: 20, workers: 2, own: ms, calls: 1, call: 200 * ms} }, "db slow"},
		{"a queue whose clients give up", b{rate: 20, workers: 1, own: ms, calls: 1, call: 2 * ms, patience: time.Second}, func(b *b) { b.call = 200 * ms }, "db slow"},
		{"a slow callee beside a long poll", b{rate: 5, own: 2 * ms, calls: 1, call: 2 * ms, poll: 10 * time.Second}, func(b *b) { b.call = 300 * ms }, "db slow"},
		{"a frozen callee", b{rate: 5, own: ms, calls: 1, call: 2 * ms}, func(b *b) { b.call = never }, "db frozen"},
		{"a frozen callee of one worker", b{rate: 5, workers: 1, own: ms, calls: 1, call: 2 * ms}, func(b *b) { b.call = never }, "db frozen"},
		{"a frozen callee, and clients give up", b{rate: 5, workers: 1, own: ms, calls: 1, call: 2 * ms, patience: time.Second}, func(b *b) { b.call = never }, "db frozen"},
		{"a refusing callee", b{rate: 10, own: ms, calls: 1}, func(b *b) { b.refused = true }, "db refusing"},
		{"a refusal that is waited out", b{rate: 10, own: ms, calls: 1}, func(b *b) { b.refused, b.retry = true, 300*ms }, "db refusing"},

		{"its own time", b{rate: 20, own: 2 * ms, calls: 1, call: 5 * ms}, func(b *b) { b.own = 300 * ms }, ""},
		{"its own time, and always a call under way", b{rate: 200, own: 2 * ms, calls: 1, call: 20 * ms}, func(b *b) { b.own = 300 * ms }, ""},
		{"its own tail", b{rate: 100, own: 2 * ms, calls: 1, call: 20 * ms}, func(b *b) { b.ownTail = 200 * ms }, ""},
		{"its own tail, with calls in parallel", b{rate: 50, own: 2 * ms, calls: 10, call: 15 * ms, parallel: true}, func(b *b) { b.ownTail = 200 * ms }, ""},
		{"its own time, with calls in parallel", b{rate: 20, own: 2 * ms, calls: 10, call: 15 * ms, parallel: true}, func(b *b) { b.own = 150 * ms }, ""},
		{"a queue behind its own work", b{rate: 20, workers: 1, own: 2 * ms, calls: 1, call: 5 * ms}, func(b *b) { b.own = 80 * ms }, ""},
		{"a long poll", b{rate: 2, own: 2 * ms, poll: 10 * time.Second}, func(b *b) { b.own = time.Second }, ""},
		{"a long poll from the start", b{}, func(x *b) { *x = b{rate: 5, own: 300 * ms, poll: 10 * time.Second} }, ""},
		{"a poll as long as a slow request", b{rate: 4, own: 2 * ms, poll: 250 * ms}, func(b *b) { b.own = 300 * ms }, ""},
		{"a poll as long as its tail", b{rate: 60, own: 2 * ms, poll: 200 * ms}, func(b *b) { b.ownTail = 250 * ms }, ""},
		{"a poll that was seen while it was idle", b{poll: 250 * ms}, func(b *b) { b.rate, b.own = 4, 300*ms }, ""},
		{"calls that requests start and leave", b{rate: 20, own: 2 * ms, async: 200 * ms}, func(b *b) { b.own = 250 * ms }, ""},
		{"the same under more load", b{rate: 5, own: 2 * ms, async: 200 * ms}, func(b *b) { b.rate, b.own = 50, 250*ms }, ""},
		{"a long poll of a frozen service", b{rate: 5, own: 2 * ms, poll: 10 * time.Second, patience: time.Second}, func(b *b) { b.own = never }, ""},
		{"its own errors beside a refused exporter", b{rate: 3, own: 2 * ms, exporter: true}, func(b *b) { b.ownErrors = true }, ""},
		{"its own time beside a refused exporter", b{rate: 3, own: 2 * ms, exporter: true}, func(b *b) { b.own = 300 * ms }, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			verdicts, all := map[string]int{}, 0
			for seed := range uint64(seeds) {
				s, troubled := newSim(seed), test.calm
				s.run(test.calm, 30*time.Second, nil)
				test.change(&troubled)
				s.run(troubled, 8*time.Second, nil)
				s.run(troubled, 40*time.Second, func() {
					verdict := ""
					if h, found := s.Bottleneck(s.now(), "web", slo); found {
						verdict = fmt.Sprint(h.Callee, " ", h.Fault)
					}
					verdicts[verdict]++
					all++
				})
			}
			// A few seconds of random arrivals can hide a callee. They must never blame one.
			if verdicts[test.want]+verdicts[""] < all || verdicts[test.want] < all*95/100 {
				t.Errorf("got %#v, want %q", verdicts, test.want)
			}
		})
	}
}

func TestACalleeAndItsCallerAreTimedApart(t *testing.T) {
	type b = behaviour
	for name, test := range map[string]struct {
		behaviour
		blamed    bool
		wait, own time.Duration
	}{
		"mostly the callee": {b{rate: 20, own: 120 * ms, calls: 1, call: 300 * ms}, true, 300 * ms, 120 * ms},
		"mostly its own":    {b{rate: 20, own: 400 * ms, calls: 1, call: 80 * ms}, false, 80 * ms, 400 * ms},
		"several calls":     {b{rate: 20, own: ms, calls: 2, call: 200 * ms}, true, 200 * ms, 0},
		"a queue":           {b{rate: 20, workers: 1, own: ms, calls: 1, call: 150 * ms}, true, 150 * ms, 0},
	} {
		s := newSim(1)
		s.run(test.behaviour, 20*time.Second, nil)
		near := func(got, want time.Duration) bool { return (got - want).Abs() <= want/2+30*ms }
		if h, blamed := s.Bottleneck(s.now(), "web", slo); h.Callee != "db" || blamed != test.blamed || !near(h.Wait, test.wait) || !near(h.Own, test.own) {
			t.Errorf("%s: got %+v, %v", name, h, blamed)
		}
	}
}

func TestWaitersLeaveOutBackgroundCalls(t *testing.T) {
	s := newSim(1)
	s.run(behaviour{rate: 20, own: 10 * ms, calls: 2, call: 15 * ms, poll: 500 * ms}, 20*time.Second, nil)
	waiters := s.Waiters(s.now(), []model.Waiter{{Service: "web", Latency: model.Latency{SLO: slo, Observed: 45 * ms}}})
	if db := waiters["db"]; len(waiters) != 1 || len(db) != 1 || db[0].Service != "web" || math.Abs(db[0].Share-0.75) > 0.05 {
		t.Errorf("got %+v, want web to wait on db alone, for three quarters of its time", waiters)
	}
}

func TestAWaiterOutlastsTheWaitThatItsUrgencyEnded(t *testing.T) {
	s, quick := newSim(1), behaviour{rate: 5, own: 20 * ms, calls: 1, call: ms / 10}
	waits := func() bool {
		return len(s.Waiters(s.now(), []model.Waiter{{Service: "web", Latency: model.Latency{SLO: slo, Observed: 25 * ms}}})["db"]) > 0
	}
	s.run(behaviour{rate: 5, own: 20 * ms, calls: 1, call: 200 * ms}, 10*time.Second, nil)
	if s.run(quick, 2*time.Minute, nil); !waits() {
		t.Error("db lost its waiter within two minutes")
	}
	if s.run(quick, 10*time.Minute, nil); waits() {
		t.Error("db keeps its waiter for good")
	}
}

// The requests on another port than the SLO's are slower than any call, and must not hide the callee.
func TestAFrozenCalleeUnderTLSIsKnownByItsOwnPackets(t *testing.T) {
	tracker, now, web, db := NewTracker(100), epoch, running("web", "172.18.0.2"), running("db", "172.18.0.3")
	web.Labels.SLOPorts = []uint16{80}
	run := func(served, called, atDB model.Timings) string {
		for range 10 {
			now = now.Add(time.Second)
			tracker.Observe(now, &model.Report{Node: "one", Time: now, Containers: []model.ContainerReport{web, db}, Packets: []model.PacketReading{
				{Container: web.ID, Service: "web", Time: now, Packets: model.Packets{
					Ports: []model.PortTimings{{Port: 80, Timings: served}, {Port: 9100, Timings: model.Timings{Succeeded: times(20, time.Minute)}}},
					Calls: []model.CallTimings{{Peer: dbAddress, Timings: called}},
				}},
				{Container: db.ID, Service: "db", Time: now, Packets: model.Packets{Ports: []model.PortTimings{{Port: 5432, Timings: atDB}}}},
			}})
		}
		h, _ := tracker.Bottleneck(now, "web", slo)
		return h.Callee + " " + string(h.Fault)
	}
	quick, stalled := model.Timings{Succeeded: times(10, ms)}, model.Timings{Unanswered: times(1, 5*time.Second)}
	run(model.Timings{Succeeded: times(10, 10*ms)}, quick, quick)
	if got := run(stalled, model.Timings{}, model.Timings{}); got != " " {
		t.Errorf("with web frozen by itself, got %q", got)
	}
	if got := run(stalled, model.Timings{}, stalled); got != "db frozen" {
		t.Errorf("with db frozen, got %q", got)
	}
}

func TestWaitersFollowChainsAndCycles(t *testing.T) {
	tracker, report := NewTracker(100), model.Report{Node: "one", Time: epoch}
	address := map[string]string{"a": "10.0.0.1", "b": "10.0.0.2", "mid": "10.0.0.3", "db": "10.0.0.4", "log": "10.0.0.5"}
	serve := func(service string, took time.Duration, waits map[string]time.Duration) {
		r := model.PacketReading{Container: service, Service: service, Time: epoch}
		r.Ports = []model.PortTimings{{Timings: model.Timings{Succeeded: times(10, took)}}}
		for to, d := range waits {
			r.Calls = append(r.Calls, model.CallTimings{Peer: netip.MustParseAddrPort(address[to] + ":80"), Timings: model.Timings{Succeeded: times(10, d)}})
		}
		report.Containers, report.Packets = append(report.Containers, running(service, address[service])), append(report.Packets, r)
	}
	serve("a", 80*ms, map[string]time.Duration{"mid": 40 * ms, "log": ms})
	serve("b", 50*ms, map[string]time.Duration{"db": 5 * ms})
	serve("mid", 40*ms, map[string]time.Duration{"db": 20 * ms})
	serve("db", 20*ms, map[string]time.Duration{"mid": 10 * ms, "a": 10 * ms})
	serve("log", ms, nil)
	tracker.Observe(epoch, &report)
	waiters := tracker.Waiters(epoch, []model.Waiter{
		{Service: "b", Latency: model.Latency{SLO: slo, Observed: 50 * ms}}, {Service: "a", Latency: model.Latency{SLO: slo, Observed: 80 * ms}},
	})
	for service, want := range map[string]string{"db": "a 0.25 b 0.10 ", "log": "", "b": ""} {
		got := ""
		for _, w := range waiters[service] {
			got += fmt.Sprintf("%s %.2f ", w.Service, w.Share)
		}
		if got != want {
			t.Errorf("%s has the waiters %q, want %q", service, got, want)
		}
	}
}
