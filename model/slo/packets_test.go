package slo

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

const ms = time.Millisecond

var objective = model.SLO{Quantile: 0.99, Target: 200 * ms}

// host reports one container of the service web each second, by a clock that is a year off.
type host struct {
	*Tracker
	now       time.Time
	web       model.ContainerReport
	last      model.Report
	listening []uint16
}

func newHost(slo model.SLO) *host {
	h := &host{Tracker: tracking(10, "web"), now: start, web: model.ContainerReport{ID: "1", Service: "web", Timed: true}}
	if slo.Target > 0 {
		h.web.Labels.SLO = model.Some(slo)
	}
	return h
}

func (h *host) run(seconds int, spans []model.Span, ports ...model.PortTimings) {
	for range seconds {
		h.now = h.now.Add(time.Second)
		h.last = model.Report{Time: h.now.AddDate(-1, 0, 0), Containers: []model.ContainerReport{h.web}}
		if len(ports) > 0 {
			h.last.Packets = []model.PacketReading{{Container: "1", Service: "web", Time: h.last.Time, Packets: model.Packets{Ports: ports}, Listening: h.listening}}
		}
		h.ObserveReport(h.now, &h.last, func(_ string, port uint16) uint16 { return port % 30000 })
		h.Credit(h.now, spans)
	}
}

func (h *host) measure() Measurement {
	return h.Measure(h.now, "web", h.web.Labels.SLO.Or(model.SLO{Quantile: 0.99}))
}

func (h *host) traffic() Traffic { return h.ContainerTraffic(h.now, "web", "1", 1) }

// verdict reads like "wire inside".
func (h *host) verdict() string {
	m, verdict := h.measure(), "inside"
	switch l, known := m.Against(objective).Get(); {
	case known && l.Slack() < 0:
		verdict = "missed"
	case m.Failing():
		verdict = "failing"
	case !known:
		verdict = "unknown"
	}
	return strings.TrimSpace(string(m.Source) + " " + verdict)
}

func answered(port uint16, n int, d time.Duration) model.PortTimings {
	return model.PortTimings{Port: port, Timings: model.Timings{Succeeded: model.Histogram{{Duration: d, Count: n}}}}
}

func unpaired(port uint16, n int, reason model.UnpairedReason) model.PortTimings {
	return model.PortTimings{Port: port, Timings: model.Timings{Unpaired: []model.Unpaired{{Reason: reason, Turns: n}}}}
}

func waiting(age time.Duration) model.PortTimings {
	return model.PortTimings{Port: 80, Timings: model.Timings{Unanswered: model.Histogram{{Duration: age, Count: 1}}}}
}

func consumed(n int, d time.Duration) []model.Span {
	return slices.Repeat([]model.Span{{Service: "web", Kind: model.KindConsumer, Duration: model.Some(d)}}, n)
}

func TestWhichSourceDecides(t *testing.T) {
	type ports = []model.PortTimings
	const tls, stream = model.UnpairedHTTP2TLS, model.UnpairedStream
	scrape := answered(9090, 1, ms)
	for name, test := range map[string]struct {
		ports    ports
		spans    []model.Span
		sloPorts []uint16
		want     string
		why      string
	}{
		"packets alone":                  {ports: ports{answered(80, 10, ms)}, want: "wire inside"},
		"spans leave out the queue":      {ports: ports{answered(80, 10, time.Second)}, spans: served("web", 10, ms), want: "wire missed"},
		"made-up spans":                  {ports: ports{answered(80, 1, ms)}, spans: served("web", 500, time.Second), want: "wire inside"},
		"made-up failures":               {ports: ports{answered(80, 10, ms)}, spans: failed(500, ms), want: "wire inside"},
		"made-up messages":               {ports: ports{answered(80, 10, ms)}, spans: consumed(500, time.Second), want: "wire inside"},
		"messages hide no slow request":  {ports: ports{answered(80, 1, time.Second)}, spans: consumed(500, ms), want: "wire missed"},
		"a consumer that is scraped":     {ports: ports{scrape}, spans: consumed(2, time.Second), want: "spans missed"},
		"requests by loopback":           {spans: served("web", 10, ms), want: "spans inside"},
		"idle":                           {want: "unknown"},
		"HTTP/2 under TLS":               {ports: ports{unpaired(443, 10, tls)}, want: "unknown", why: "HTTP/2 under TLS"},
		"and a metrics port":             {ports: ports{unpaired(443, 1, tls), scrape}, want: "unknown", why: "HTTP/2 under TLS"},
		"and spans":                      {ports: ports{unpaired(443, 10, tls), scrape}, spans: served("web", 10, time.Second), want: "spans missed", why: "HTTP/2"},
		"a few paired on the same port":  {ports: ports{answered(443, 5, ms), unpaired(443, 50, model.UnpairedPreexisting)}, want: "unknown", why: "before the agent"},
		"a few unpaired":                 {ports: ports{answered(80, 50, ms), unpaired(7000, 5, model.UnpairedOutOfTurn)}, want: "wire inside"},
		"streams hide no requests":       {ports: ports{answered(80, 1, ms), unpaired(80, 50, stream)}, want: "wire inside"},
		"spans of unmarked streams":      {ports: ports{unpaired(80, 1, stream)}, spans: served("web", 1, 9*time.Second), want: "unknown", why: "streams"},
		"a slow port that is not listed": {ports: ports{answered(80, 5, ms), answered(81, 50, time.Second)}, sloPorts: []uint16{80}, want: "wire inside"},
		"a port published by Swarm":      {ports: ports{answered(30080, 5, time.Second), answered(81, 5000, ms)}, sloPorts: []uint16{80}, want: "wire missed"},
		"a port scan":                    {ports: ports{answered(80, 5, ms), {Timings: model.Timings{Refused: 1000}}}, want: "wire inside"},
		"nothing listens":                {ports: ports{{Timings: model.Timings{Refused: 5}}}, want: "wire failing"},
		"it has stopped listening":       {ports: ports{answered(80, 5, ms), {Port: 81, Timings: model.Timings{Refused: 5}}}, want: "wire failing"},
		"fast failures":                  {ports: ports{{Port: 80, Timings: model.Timings{Failed: model.Histogram{{Duration: ms, Count: 5}}}}}, spans: served("web", 50, ms), want: "wire failing"},
	} {
		h := newHost(objective)
		h.web.Labels.SLOPorts = test.sloPorts
		h.run(40, test.spans, test.ports...)
		m, traffic := h.measure(), h.traffic()
		if got := h.verdict(); got != test.want || !strings.Contains(m.Untimed, test.why) || traffic.Source != m.Source {
			t.Errorf("%s: got %q from %+v, and the traffic %+v", name, got, m, traffic)
		}
	}
}

func TestAMetricsPortDoesNotStandInWhileTheMainOneIsIdle(t *testing.T) {
	h := newHost(objective)
	h.run(5, nil, unpaired(443, 10, model.UnpairedHTTP2TLS))
	if h.run(120, nil, answered(9090, 1, ms)); h.verdict() != "unknown" {
		t.Errorf("got %+v", h.measure())
	}
}

func TestAnUntimedContainerSaysWhy(t *testing.T) {
	h := newHost(objective)
	h.web.Timed, h.web.Untimed = false, "it needs root"
	if h.run(5, nil); h.measure().Untimed != "it needs root" || h.traffic() != (Traffic{Untimed: "it needs root"}) {
		t.Errorf("got %+v and %+v", h.measure(), h.traffic())
	}
	h.run(60, served("web", 10, ms))
	if got := h.ContainerTraffic(h.now, "web", "1", 2); got.Source != Spans || math.Abs(got.Rate-5) > 0.25 {
		t.Errorf("one of two replicas has %+v", got)
	}
}

func TestAFrozenServiceLooksBadAtOnceAndRecovers(t *testing.T) {
	for name, frozen := range map[string]func(second int) model.PortTimings{
		"one client waits": func(second int) model.PortTimings { return waiting(time.Duration(second)*time.Second - 300*ms) },
		"one client times out": func(int) model.PortTimings {
			return model.PortTimings{Port: 80, Timings: model.Timings{Failed: model.Histogram{{Duration: 500 * ms, Count: 2}}}}
		},
	} {
		for _, slo := range []model.SLO{objective, {}} {
			h := newHost(slo)
			h.run(40, nil, answered(80, 1000, ms))
			for second := 1; second <= 60; second++ {
				h.run(1, served("web", 50, ms), frozen(second), answered(9090, 1, ms))
				m, traffic := h.measure(), h.traffic()
				if second > 1 && (!m.Failing() || m.Misses(slo) != (slo.Target > 0) || traffic.ErrorRate() == 0 || traffic.P99.Or(0) < 400*ms) {
					t.Fatalf("%s, after %d s: got %+v and %+v", name, second, m, traffic)
				}
			}
			if h.run(8, nil, answered(80, 1000, ms)); h.verdict() != "wire inside" {
				t.Errorf("%s, once thawed: got %+v", name, h.measure())
			}
		}
	}
}

func TestARequestThatWaitsCountsOnce(t *testing.T) {
	h := newHost(objective)
	for second := range 10 {
		if h.run(1, nil, waiting(time.Duration(second+1)*time.Second)); h.measure().Total != 1 {
			t.Fatalf("while it waits: %+v", h.measure())
		}
	}
	if h.run(1, nil, answered(80, 1, 11*time.Second)); h.measure().Requests != (Requests{Total: 1, Slow: 1}) {
		t.Errorf("once answered: %+v", h.measure())
	}
}

func TestSlowRequestsInProgressAreNoStall(t *testing.T) {
	reports := newHost(model.SLO{})
	for range 20 {
		reports.run(1, nil, waiting(900*ms))
		if reports.run(1, nil, waiting(1900*ms)); reports.measure().Failed > 0 {
			t.Fatalf("a service whose requests all take 2 s has %+v", reports.measure())
		}
		reports.run(1, nil, answered(80, 1, 2*time.Second))
	}
	polled := newHost(objective)
	for second := range 40 {
		both := waiting(time.Duration(second+5) * time.Second)
		both.Succeeded = answered(80, 20, ms).Succeeded
		if polled.run(1, nil, both); polled.verdict() != "wire inside" {
			t.Fatalf("a service that answers beside one long poll has %+v", polled.measure())
		}
	}
}

func TestAPortThatAnswersIsNotStalled(t *testing.T) {
	for age := model.UnansweredAfter; age < 5*time.Second; age += 100 * ms {
		h, both := newHost(objective), waiting(age)
		both.Succeeded = answered(80, 1000, ms).Succeeded
		if h.run(5, nil, both); h.verdict() != "wire inside" {
			t.Errorf("beside one request of %v: %+v", age, h.measure())
		}
	}
}

func TestSpansDecideBesideAnUntimedReplica(t *testing.T) {
	for name, test := range map[string]struct {
		untimedFor int
		packets    time.Duration
		spans      []model.Span
		want       string
	}{
		"its miss shows":            {40, ms, served("web", 10, time.Second), "spans missed"},
		"the other's is not hidden": {40, time.Second, served("web", 10, ms), "wire missed"},
		"no spans":                  {40, ms, nil, "wire inside"},
		"about to be timed":         {2, ms, served("web", 10, time.Second), "wire inside"},
	} {
		h := newHost(objective)
		for second := range 40 {
			h.run(1, test.spans, answered(80, 10, test.packets))
			if other := h.web; second >= 40-test.untimedFor {
				other.ID, other.Timed = "2", false
				h.ObserveReport(h.now, &model.Report{Containers: []model.ContainerReport{other}}, nil)
			}
		}
		other := h.ContainerTraffic(h.now, "web", "2", 2)
		if got := h.verdict(); got != test.want || other.Source == Wire || other.Untimed == "" {
			t.Errorf("%s: got %q, and the untimed replica has %+v", name, got, other)
		}
	}
}

func TestRefusalsAtClosedPortsCountOnlyWhereOneShouldBeOpen(t *testing.T) {
	type ports = []uint16
	for name, test := range map[string]struct {
		slo                 model.SLO
		listening, sloPorts ports
		failing             bool
	}{
		"a worker":                   {},
		"an idle server":             {slo: objective, listening: ports{80}},
		"its named port is open":     {slo: objective, listening: ports{80}, sloPorts: ports{80}},
		"no port is open":            {slo: objective, failing: true},
		"its named port is not open": {slo: objective, listening: ports{9090}, sloPorts: ports{80}, failing: true},
	} {
		h := newHost(test.slo)
		h.listening, h.web.Labels.SLOPorts = test.listening, test.sloPorts
		seen := []model.PortTimings{{Timings: model.Timings{Refused: 5}}}
		if slices.Contains(test.listening, 9090) {
			seen = append(seen, answered(9090, 1, ms))
		}
		if h.run(5, nil, seen...); h.measure().Failing() != test.failing || h.traffic().Failing() != test.failing {
			t.Errorf("%s: got %+v and %+v", name, h.measure(), h.traffic())
		}
	}
}

func TestRatesHoldWhateverIsLostRepeatedOrSetBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newHost(objective)
		rate, clock := rapid.IntRange(1, 5000).Draw(t, "rate"), start.AddDate(3, 0, 0)
		var unacknowledged []model.PacketReading
		for second := range rapid.IntRange(1, 80).Draw(t, "seconds") {
			h.now, clock = h.now.Add(time.Second), clock.Add(time.Second)
			fate := rapid.SampledFrom([]string{"delivered", "report lost", "answer lost", "clock set back"}).Draw(t, "fate")
			if fate == "clock set back" && len(unacknowledged) == 0 {
				clock = clock.Add(-time.Hour)
			}
			unacknowledged = append(unacknowledged, model.PacketReading{Container: "1", Time: clock, Packets: model.Packets{Ports: []model.PortTimings{answered(80, rate, 20*ms)}}})
			if fate == "report lost" && len(unacknowledged) < 8 {
				continue
			}
			h.ObserveReport(h.now, &model.Report{Time: clock, Containers: []model.ContainerReport{h.web}, Packets: unacknowledged}, nil)
			if fate != "answer lost" {
				unacknowledged = nil
			}
			got := h.traffic()
			if math.Abs(got.Rate/float64(rate)-1) > 0.001 || (got.P50.Or(0)-20*ms).Abs() > ms/4 || h.ServiceTraffic(h.now, "web") != got {
				t.Fatalf("after %d s at %d a second: %+v", second+1, rate, got)
			}
		}
	})
}

func TestStreamsAndExcludedPathsAreNoRequests(t *testing.T) {
	for name, test := range map[string]struct {
		span   model.Span
		counts bool
	}{
		"a request":                 {model.Span{Path: "/cart"}, true},
		"a stream":                  {model.Span{Stream: true}, false},
		"an excluded route":         {model.Span{Path: "/poll/{id}"}, false},
		"an excluded path":          {model.Span{Path: "/*", RawPath: "/poll/7"}, false},
		"excluded by its name":      {model.Span{Name: "GET /poll"}, false},
		"an excluded RPC":           {model.Span{Name: "grpc.health.v1.Health/Check"}, false},
		"excluded by another":       {model.Span{Path: "/admin"}, true},
		"and more of it by another": {model.Span{Path: "/poll/deep"}, false},
		"an unmarked stream":        {model.Span{Method: "GET", Duration: model.Some(40 * time.Second)}, false},
		"a long upload":             {model.Span{Method: "POST", Duration: model.Some(40 * time.Second)}, true},
		"a timeout":                 {model.Span{Failed: true, Duration: model.Some(40 * time.Second)}, true},
	} {
		for _, share := range []float64{1, 0} {
			h, span := newHost(objective), test.span
			h.web.Labels.SLOExclude = []string{"/poll", "/grpc.health"}
			h.run(1, nil)
			span.Service, span.Kind, span.Duration = "web", model.KindServer, model.Some(span.Duration.Or(time.Second))
			kept, sketches := Sample([]model.Span{span}, share, append(h.Exclusions(), "/admin", "/poll/deep"))
			h.Credit(h.now, kept)
			if h.Merge(h.now, sketches); (h.measure().Total == 1) != test.counts {
				t.Errorf("%s, with %v of the traces kept: %+v", name, share, h.measure())
			}
		}
	}
	patient := newHost(model.SLO{Quantile: 0.9, Target: 20 * time.Second})
	if patient.run(1, served("web", 10, time.Minute)); !patient.measure().Misses(patient.web.Labels.SLO.Or(objective)) {
		t.Errorf("requests of a minute against an SLO of 20 s: %+v", patient.measure())
	}
}

// BenchmarkASecond is what 100 containers with 10 requests a second cost: a report, a policy and a status.
func BenchmarkASecond(b *testing.B) {
	tracker, report := NewTracker(DefaultMaxServices), model.Report{Time: start}
	for i := range 100 {
		id, port := fmt.Sprint(i), model.PortTimings{Port: 80}
		for j := range 10 {
			port.Succeeded = append(port.Succeeded, model.Bin{Duration: 200 * time.Microsecond << (j / 2), Count: 1})
		}
		report.Containers = append(report.Containers, model.ContainerReport{ID: id, Service: id, Timed: true})
		report.Packets = append(report.Packets, model.PacketReading{Container: id, Packets: model.Packets{Ports: []model.PortTimings{port}}})
	}
	b.ReportAllocs()
	for b.Loop() {
		report.Time = report.Time.Add(time.Second)
		for i := range report.Packets {
			report.Packets[i].Time = report.Time
		}
		tracker.ObserveReport(report.Time, &report, nil)
		for _, c := range report.Containers {
			tracker.Measure(report.Time, c.Service, objective)
			tracker.ServiceTraffic(report.Time, c.Service)
			tracker.ContainerTraffic(report.Time, c.Service, c.ID, 1)
		}
	}
}
