package tracing

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/test/spantest"
	"trimtab/tracing/internal/decode"
)

const (
	none   = model.KindUnspecified
	server = model.KindServer
	client = model.KindClient
)

// sketch spells a visit as "service own(calls)", and a call as "offset+duration visit".
func sketch(v *profile.Visit) string {
	text := v.Service
	if v.Untraced {
		text += "?"
	}
	if own, known := v.Own().Get(); known {
		text += fmt.Sprint(" ", own.Milliseconds())
	}
	for _, c := range v.Calls {
		text += fmt.Sprintf(" (%d+%d", c.Offset.Milliseconds(), c.Duration.Milliseconds())
		if gap, known := c.Gap.Get(); known {
			text += fmt.Sprint(" gap ", gap.Milliseconds())
		}
		if c.Async {
			text += " async"
		}
		text += " " + sketch(c.Callee) + ")"
	}
	return text
}

type assembly struct {
	*Assembler
	traces []profile.Trace
	errors []error
}

func newAssembly(limits Limits) *assembly {
	a := &assembly{}
	a.Assembler = NewAssembler(limits, func(t profile.Trace, err error) {
		if err != nil {
			a.errors = append(a.errors, err)
		} else {
			a.traces = append(a.traces, t)
		}
	})
	return a
}

func assembled(spans ...model.Span) *assembly {
	a := newAssembly(Limits{})
	a.Add(spantest.Epoch, spans...)
	a.Flush()
	return a
}

func TestAssemblyInAnyOrderWithDuplicates(t *testing.T) {
	shared := func(s *model.Span) { s.Shared = true }
	root, out := spantest.Span(1, 0, "a", server, 0, 100), spantest.Span(2, 1, "a", client, 10, 50)
	for _, c := range []struct {
		name    string
		spans   []model.Span
		want    string
		partial bool
	}{
		{"a call", []model.Span{root, out, spantest.Span(3, 2, "b", server, 15, 40)}, "a 50 (10+50 gap 10 b 40)", false},
		{"skew", []model.Span{root, out, spantest.Span(3, 2, "b", server, -5000, 40)}, "a 50 (10+50 gap 10 b 40)", false},
		{"skew with no client span", []model.Span{root, spantest.Span(3, 1, "b", server, -5000, 40)}, "a 60 (30+40 b 40)", false},
		{"no kinds", []model.Span{spantest.Span(1, 0, "a", none, 0, 100), spantest.Span(2, 1, "a", none, 10, 50), spantest.Span(3, 2, "b", none, 15, 40)}, "a 50 (10+50 gap 10 b 40)", false},
		{"a shared id", []model.Span{root, out, spantest.Span(2, 1, "b", server, 15, 40, shared), spantest.Span(3, 2, "c", server, 20, 5)}, "a 50 (10+50 gap 10 b 35 (5+5 c 5))", false},
		{"a call to itself", []model.Span{root, out, spantest.Span(2, 1, "a", server, 15, 40, shared)}, "a 50 (10+50 gap 10 a 40)", false},
		{"a retry", []model.Span{root, out, spantest.Span(3, 2, "b", server, 12, 10), spantest.Span(4, 2, "b", server, 30, 10)}, "a 80 (12+10 b 10) (30+10 b 10)", false},
		{"inner spans", []model.Span{root, spantest.Span(2, 1, "a", none, 10, 50), spantest.Span(3, 2, "", none, 15, 40)}, "a 100", false},
		{"an untraced callee", []model.Span{root, spantest.Span(2, 1, "a", client, 10, 50, func(s *model.Span) { s.Peer = "db" })}, "a 50 (10+50 db? 50)", false},
		{"one with no kind", []model.Span{root, spantest.Span(2, 1, "a", none, 10, 50, spantest.Named("redis_client"))}, "a 50 (10+50 redis? 50)", false},
		{"a message", []model.Span{root, spantest.Span(2, 1, "a", model.KindProducer, 10, 1), spantest.Span(3, 2, "b", model.KindConsumer, 20, 5)}, "a 100 (20+5 async b 5)", false},
		{"follows from", []model.Span{root, spantest.Span(3, 1, "b", none, 20, 5, func(s *model.Span) { s.Detached = true })}, "a 100 (20+5 async b 5)", false},
		{"fire and forget", []model.Span{root, spantest.Span(2, 1, "a", client, 90, 500), spantest.Span(3, 2, "b", server, 95, 490)}, "a 100 (90+500 gap 10 async b 490)", false},
		{"no times", []model.Span{root, out, spantest.Span(3, 2, "b", server, 0, -1)}, "a 50 (10+50 b)", false},
		{"an entry with no start", []model.Span{
			spantest.Span(1, 0, "a", server, 0, 100, func(s *model.Span) { s.Start = time.Time{} }), spantest.Span(2, 1, "b", server, 10, 20), spantest.Span(3, 1, "c", server, 40, 20),
		}, "a 60 (0+20 b 20) (30+20 c 20)", false},
		{"a missing parent", []model.Span{root, spantest.Span(3, 2, "b", server, 15, 40)}, "a 60 (15+40 b 40)", true},
		{"a missing root", []model.Span{out, spantest.Span(3, 2, "b", server, 15, 40)}, "a 0 (0+50 gap 10 b 40)", true},
		{"a cycle", []model.Span{spantest.Span(1, 2, "a", server, 0, 100), spantest.Span(2, 1, "b", server, 10, 50)}, "a 50 (10+50 b 50)", true},
	} {
		t.Run(c.name, rapid.MakeCheck(func(t *rapid.T) {
			a := assembled(rapid.Permutation(slices.Repeat(c.spans, 2)).Draw(t, "spans")...)
			if got := a.traces[0]; sketch(got.Entry) != c.want || got.Partial != c.partial {
				t.Fatalf("got %s, partial %v", sketch(got.Entry), got.Partial)
			}
			if n := int64(len(c.spans)); a.Counts() != (AssemblyCounts{Traces: 1, Spans: n, Duplicates: n}) {
				t.Fatalf("got %+v", a.Counts())
			}
		}))
	}
}

func TestASpanReportedInParts(t *testing.T) {
	a := assembled(spantest.Span(1, 0, "a", none, 0, -1, spantest.Named("/cart")), spantest.Span(1, 0, "a", server, 0, 7, spantest.Named("")))
	if got := a.traces[0]; got.Spans != 1 || got.Route != "/cart" || sketch(got.Entry) != "a 7" {
		t.Errorf("got %+v", got)
	}
}

func TestReplicasKnownByAddressAreOneCallee(t *testing.T) {
	for peer, want := range map[string]string{
		"10.0.1.7": "{ip}", "172.18.0.3:8080": "{ip}", "fd00::7": "{ip}", "[fd00::7]": "{ip}", "[fd00::7]:80": "{ip}",
		"pay:8443": "pay:8443", "db1": "db1", "10.0.1.7.example": "10.0.1.7.example",
	} {
		a := assembled(spantest.Span(1, 0, "traefik", server, 0, 9), spantest.Span(2, 1, "traefik", client, 1, 7, func(s *model.Span) { s.Peer = peer }))
		if got := a.traces[0].Entry.Calls[0].Callee.Service; got != want {
			t.Errorf("%q: got %q, want %q", peer, got, want)
		}
	}
}

func TestRouteNames(t *testing.T) {
	for _, c := range []struct{ name, path, want string }{
		{"GET /users/42/orders/0b9e6f0c-1d2e-4f3a-8b4c-5d6e7f8a9b0c?full=1", "", "GET /users/{id}/orders/{id}"},
		{"/api/v2/oauth2/sha256/travel2service", "", "/api/v2/oauth2/sha256/travel2service"},
		{"/trips/2024-01-31/D1345/ann@example.org/deadbeef1", "", "/trips/{id}/{id}/{id}/{id}"},
		{"job 17", "", "job {id}"},
		{"get", "/items/7", "GET /items/{id}"},
		{"localhost:10000", "/", "GET /"},
		{"checkout", "/", "checkout"},
		{"/*", "", "/below/{id}"},
		{"HTTP POST", "", "/below/{id}"},
	} {
		a := assembled(spantest.Span(1, 0, "a", server, 0, 9, func(s *model.Span) { s.Name, s.Method, s.Path = c.name, "GET", c.path }),
			spantest.Span(2, 1, "a", none, 1, 7, spantest.Named("Filter.handle")), spantest.Span(3, 1, "a", none, 2, 5, spantest.Named("HTTP GET")),
			spantest.Span(4, 3, "b", none, 3, 3, spantest.Named("/below/1")))
		if got := a.traces[0].Route; got != c.want {
			t.Errorf("%q: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestATraceClosesWhenQuiet(t *testing.T) {
	a := newAssembly(Limits{})
	a.Add(spantest.Epoch, spantest.Span(2, 1, "b", server, 1, 1))
	a.Add(spantest.Epoch.Add(traceTimeout-1), spantest.Span(1, 0, "a", server, 0, 5))
	if a.Add(spantest.Epoch.Add(traceTimeout)); len(a.traces) > 0 {
		t.Fatal("closed a trace that had just grown")
	}
	a.Add(spantest.Epoch.Add(2 * traceTimeout))
	a.Add(spantest.Epoch.Add(2*traceTimeout), spantest.Span(3, 1, "c", server, 2, 1))
	if a.Flush(); a.Counts() != (AssemblyCounts{Traces: 1, Spans: 2, Late: 1}) {
		t.Errorf("got %+v", a.Counts())
	}
}

func chain(length int) []model.Span {
	var spans []model.Span
	for i := range model.SpanID(length) {
		spans = append(spans, spantest.Span(i+1, i, fmt.Sprint("s", i%2), none, int(i), 2*(length-int(i))))
	}
	return spans
}

func TestTraceLimits(t *testing.T) {
	for says, limits := range map[string]Limits{"50 spans: raise --max-trace-spans": {TraceSpans: 50}, "50: raise --max-trace-depth": {Depth: 50}} {
		a := newAssembly(limits)
		a.Add(spantest.Epoch, chain(60)...)
		for _, s := range chain(50) {
			s.Trace.Low++
			a.Add(spantest.Epoch, s)
		}
		a.Flush()
		if len(a.errors) != 1 || !strings.Contains(a.errors[0].Error(), says) || a.Counts() != (AssemblyCounts{Traces: 1, Spans: 50, Rejected: 60}) {
			t.Errorf("got %v, %+v", a.errors, a.Counts())
		}
	}
}

func liveHeap() model.Bytes {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return model.Bytes(stats.HeapAlloc)
}

func TestAFloodStaysWithinItsMemory(t *testing.T) {
	const limit, spans = 4 * model.MiB, 100_000
	for _, perTrace := range []int{1, 33, 5000} {
		before := liveHeap()
		a := NewAssembler(Limits{PendingBytes: limit}, func(profile.Trace, error) {})
		for i := range spans {
			s := spantest.Span(model.SpanID(i+1), 0, "a", server, 0, 1, spantest.Named(fmt.Sprintf("%0100d", i)))
			s.Trace.Low = uint64(i/perTrace + 1)
			a.Add(spantest.Epoch, s)
		}
		if held := liveHeap() - before; held > limit*3/2 {
			t.Errorf("with %d spans a trace it holds %v", perTrace, held)
		}
		if a.Flush(); a.Counts().Spans != spans || a.Counts().Early == 0 {
			t.Errorf("got %+v", a.Counts())
		}
	}
}

// FuzzAssembler reads six bytes a span, so that ids collide and cycles are common.
func FuzzAssembler(f *testing.F) {
	var deep []byte
	for i := range byte(250) {
		deep = append(deep, i+1, i, i, 0, i, 255-i)
	}
	f.Add(deep)
	f.Add(deep[:6*90])
	f.Add([]byte{1, 2, 0, 2, 0, 9, 2, 3, 1, 3, 1, 5, 3, 1, 2, 2, 2, 2})
	f.Add([]byte{1, 0, 0, 3, 0, 9, 1, 0, 0x11, 2, 0, 0, 1, 1, 0x21, 5, 200, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		learner := profile.NewLearner(profile.DefaultLimits())
		a := NewAssembler(Limits{Depth: 100}, func(trace profile.Trace, err error) {
			if err == nil {
				if err := learner.Observe(trace, nil); err != nil {
					t.Fatal(err)
				}
			}
		})
		data = data[:min(len(data)/6, 1000)*6]
		for b := range slices.Chunk(data, 6) {
			s := spantest.Span(model.SpanID(b[0]), model.SpanID(b[1]), strings.Repeat("s", int(b[2]&3)), model.SpanKind(b[3]%6), int(b[4]), int(b[5])-1)
			s.Shared, s.Detached, s.Trace.High = b[2]&0x10 != 0 && b[3] != 0, b[2]&0x20 != 0, uint64(b[3]>>6)
			a.Add(spantest.Epoch, s)
		}
		a.Flush()
		if c := a.Counts(); c.Spans+c.Duplicates+c.Rejected != int64(len(data)/6) {
			t.Errorf("%d spans went in: %+v", len(data)/6, c)
		}
		p := must(profile.Parse(must(json.Marshal(learner.Profile()))))
		for _, r := range p.Requests {
			for _, i := range r.CriticalPath() {
				if s := r.Stages[i]; s.Async || s.Own.Min < 0 || s.Own.Max > s.Duration.Max {
					t.Errorf("on the critical path: %+v", s)
				}
			}
		}
	})
}

func TestAnOperationsNameIsBounded(t *testing.T) {
	long := strings.Repeat("/1", decode.MaxNameBytes/2)
	if got := Operation(model.Span{Method: long, Path: long}); len(got) > decode.MaxNameBytes {
		t.Errorf("it has %d bytes", len(got))
	}
}
