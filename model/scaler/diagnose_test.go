package scaler

import (
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/slo"
)

func TestDiagnosisOfAChain(t *testing.T) {
	type chain struct{ front, mid, back *app }
	blames := func(callee string, fault calls.Fault, direct bool) calls.Bottleneck {
		return calls.Bottleneck{Callee: callee, Fault: fault, Share: 0.9, Direct: direct}
	}
	for _, test := range []struct {
		name   string
		change func(chain)
		// want is the causes along the chain, and reason part of the entry's.
		want, callee, reason string
	}{
		{"healthy", func(chain) {}, "none none none", "", "p99 15 ms against 100 ms"},
		{"harmless throttling", func(c chain) { c.front.throttled = 0.6 }, "none none none", "", "against 100 ms"},
		{"the entry lacks CPU", func(c chain) { c.front.cpu = 0.5 }, "cpu none none", "", "throttled in 100% of periods"},
		{"the entry lacks memory", func(c chain) { c.front.memory = model.GiB }, "memory none none", "", "full at 64 MiB"},
		{"reclaim burns the quota", func(c chain) { c.front.memory, c.front.throttled = model.GiB, 1 }, "memory none none", "", "stalled on memory 40%"},
		{"the entry is slow by itself", func(c chain) { c.front.sleep = time.Second }, "none none none", "", "slow with no shortage"},
		{"a full link that spans hide", func(c chain) { c.front.sends = model.GiB }, "network none none", "", "egress at 100% of its ceiling of 8mbit"},
		{"a callee's full link that passes for own time", func(c chain) { c.mid.sleep, c.back.sends = time.Second, model.GiB },
			"downstream downstream network", "back", "egress at 100%"},
		{"the last callee lacks CPU", func(c chain) { c.back.cpu = 0.5 }, "downstream downstream cpu", "back", "waits on back (throttled in 100%"},
		{"a slow callee", func(c chain) { c.mid.sleep = time.Second }, "downstream none none", "mid", "waits on mid (slow with no shortage"},
		{"a slow callee of a throttled caller", func(c chain) { c.front.throttled, c.back.sleep = 0.4, time.Second }, "downstream downstream none", "back", "through mid"},
		{"a slow database of a lightly throttled caller", func(c chain) { c.front.throttled, c.mid.untraced, c.mid.sleep = 0.1, true, 150*time.Millisecond },
			"downstream none none", "mid", "waits on mid"},
		{"a slow database of a throttled caller", func(c chain) { c.front.throttled, c.mid.untraced, c.mid.sleep = 0.5, true, time.Second },
			"downstream none none", "mid", "waits on mid"},
		{"a slow database that no span shows", func(c chain) { c.front.throttled, c.front.callee, c.front.sleep = 0.1, nil, time.Second },
			"none none none", "", "too little to explain it"},
		{"a callee with no spans", func(c chain) { c.back.untraced, c.back.memory = true, model.GiB }, "downstream downstream memory", "back", "full at"},
		{"no client spans", func(c chain) { c.front.kindless, c.mid.kindless, c.back.sleep = true, true, time.Second }, "downstream downstream none", "back", "waits on back"},
		{"packets blame a frozen callee", func(c chain) {
			c.front.callee, c.front.sleep, c.front.bottleneck = nil, time.Second, blames("back", calls.Frozen, true)
		}, "downstream none none", "back", "waits on back, which does not answer"},
		{"packets show a chain", func(c chain) {
			c.front.callee, c.front.sleep, c.back.cpu = nil, time.Second, 0.5
			c.front.bottleneck, c.mid.bottleneck = blames("mid", calls.Slow, true), blames("back", calls.Slow, false)
		}, "downstream downstream cpu", "back", "through mid"},
		{"packets show a cycle", func(c chain) {
			c.front.callee, c.front.failing = nil, 4
			c.front.bottleneck, c.mid.bottleneck = blames("mid", calls.Failing, false), blames("front", calls.Failing, false)
		}, "downstream downstream none", "mid", "waits on calls of its own"},
		{"requests fail at once, since a stopped callee refuses", func(c chain) {
			c.front.failing, c.front.bottleneck = 4, blames("db", calls.Refusing, false)
		}, "downstream none none", "db", "refuses connections and has no running container"},
		{"packets blame an address", func(c chain) {
			c.front.callee, c.front.sleep, c.front.bottleneck = nil, time.Second, blames("198.51.100.1:443", calls.Slow, true)
			c.front.bottleneck.External = true
		}, "downstream none none", "198.51.100.1:443", "is slow and is no container"},
		{"a healthy service waits on calls", func(c chain) { c.front.bottleneck = blames("mid", calls.Slow, true) }, "none none none", "", "against 100 ms"},
		{"a starved caller makes many calls", func(c chain) { c.front.cpu, c.front.bottleneck = 0.5, blames("mid", calls.Slow, false) },
			"cpu none none", "", "throttled in 100%"},
		{"a callee elsewhere", func(c chain) {
			c.back.callee = &app{sleep: time.Second}
			c.back.callee.Service = "billing"
		}, "downstream downstream downstream", "billing", "no container that Trimtab sees"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSim(t, Config{})
			s.mode = model.ModeDryRun
			c := chain{s.add("front", "slo=100ms", "net.egress=8mbit"), s.add("mid"), s.add("back", "net.egress=8mbit")}
			c.front.callee, c.mid.callee = c.mid, c.back
			test.change(c)
			s.run(20 * time.Second)
			var causes []string
			for _, a := range s.apps {
				causes = append(causes, string(s.of(a).Diagnosis.Cause))
			}
			if d := s.of(c.front).Diagnosis; strings.Join(causes, " ") != test.want || d.Callee != test.callee || !strings.Contains(d.Reason, test.reason) {
				t.Errorf("got %v, and at the entry %+v", causes, d)
			}
		})
	}
}

func TestSpansLabelTheWindowsInWhichTheyRan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, Config{Policy: Evidence})
		s.mode, s.batch = model.ModeDryRun, rapid.IntRange(1, 10).Draw(t, "batch")
		s.skew = time.Duration(rapid.IntRange(-100_000, 100_000).Draw(t, "skew")) * time.Second
		a := s.add("web", "slo=p50=100ms")
		for _, a.cpu = range []model.Cores{0.1, 0.5, 0.1, 0.5} {
			s.run(30 * time.Second)
			// One span with a wrong time costs only itself.
			wrong := s.now.Add(s.skew + time.Duration(rapid.IntRange(-1000, 1000).Draw(t, "wrong"))*time.Second)
			s.pending = append(s.pending, slo.Credited{Service: "web", Enters: true, Span: &model.Span{Start: wrong}})
		}
		history := s.History()
		for _, e := range history {
			if throttled := e.Values[6]; e.Violation != (throttled > 0.5) {
				t.Fatalf("a window throttled %v of the time has the label %v", throttled, e.Violation)
			}
		}
		// The three windows in which the load changes may be too close to call.
		if len(history) < 17 {
			t.Fatalf("only %d windows of 24 have a label", len(history))
		}
	})
}

// Anyone may send spans, so they may have any times and name any peers, in circles too.
func TestAnySpansLeaveLimitsInRangeAndValuesFinite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, Config{Window: 2 * time.Second})
		names := []string{"a", "b", "c"}
		for _, name := range names {
			a := s.add(name, "slo=10ms")
			a.untraced, a.throttled = true, rapid.Float64Range(0, 1).Draw(t, "throttled")
		}
		for range 30 {
			for range rapid.IntRange(0, 30).Draw(t, "spans") {
				kind := rapid.SampledFrom([]model.SpanKind{model.KindServer, model.KindClient}).Draw(t, "kind")
				s.pending = append(s.pending, slo.Credited{Service: rapid.SampledFrom(names).Draw(t, "service"), Enters: kind == model.KindServer, Span: &model.Span{
					Kind: kind, Peer: rapid.SampledFrom(append(names, "", "x")).Draw(t, "peer"),
					Start:    rapid.SampledFrom([]time.Time{{}, s.now, s.now, time.Unix(1, 0), time.Unix(1<<40, 0)}).Draw(t, "start"),
					Duration: model.Some(rapid.SampledFrom([]time.Duration{0, time.Second, time.Second, math.MaxInt64}).Draw(t, "duration")),
				}})
			}
			s.second()
			for _, a := range s.apps {
				if roundTrip(t, s.of(a)); a.quota() < 0.25 || a.quota() > 1 || a.limit() != 64*model.MiB {
					t.Fatalf("%s has %+v", a.Name, a.Limits)
				}
			}
		}
		if roundTrip(t, s.History()); len(s.recorder.open) > 8 {
			t.Fatalf("%d frames are open", len(s.recorder.open))
		}
	})
}
