package calls

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
)

const ms = time.Millisecond

var (
	epoch = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	slo   = model.SLO{Quantile: 0.99, Target: 100 * ms}
	// The simulated service is web. It may call db, and feed in the background.
	dbAddress, feedAddress = netip.MustParseAddrPort("172.18.0.3:5432"), netip.MustParseAddrPort("172.18.0.4:80")
)

func running(service, ip string) model.ContainerReport {
	return model.ContainerReport{ID: service + "-" + ip, Name: service, Service: service, Addresses: []model.Address{{IP: netip.MustParseAddr(ip)}}}
}

// bins rounds as the packet filter does, to within 3%.
func bins(durations ...time.Duration) (h model.Histogram) {
	for _, d := range durations {
		step := math.Round(16 * math.Log2(float64(max(d, 1))))
		h = merge(h, model.Histogram{{Duration: time.Duration(math.Exp2(step / 16)), Count: 1}})
	}
	return h
}

func times(n int, d time.Duration) model.Histogram { return model.Histogram{{Duration: d, Count: n}} }

// behaviour is how web and its callees act for a while.
type behaviour struct {
	// rate is in requests a second, which arrive at random. Workers is zero for no limit.
	rate    float64
	workers int
	// own is web's own time. One request in 30 takes ownTail more.
	own, ownTail time.Duration
	// A request makes calls to db, of which one in 30 takes callTail more.
	calls          int
	call, callTail time.Duration
	parallel       bool
	// refused calls fail their request, unless it waits for retry and goes on without them.
	refused bool
	retry   time.Duration
	// ownErrors makes every request fail.
	ownErrors bool
	// patience is how long a client waits, or zero for ever.
	patience time.Duration
	// poll is the length of a background call to feed, one after another. Async is that of one that each request starts and leaves.
	poll, async time.Duration
	// exporter has a connection to feed refused three times a second.
	exporter bool
}

// exchange is a request to web, or a call from it.
type exchange struct {
	peer            netip.AddrPort
	start, end      time.Duration
	failed, refused bool
}

// sim turns single requests into the readings that an agent would take of them.
type sim struct {
	*Tracker
	random            *rand.Rand
	elapsed           time.Duration
	arrival, nextPoll time.Duration
	free              []time.Duration
	open              []exchange
}

func newSim(seed uint64) *sim {
	return &sim{Tracker: NewTracker(100), random: rand.New(rand.NewPCG(seed, 1))}
}

func (s *sim) now() time.Time { return epoch.Add(s.elapsed) }

func (s *sim) vary(usual, tail time.Duration) time.Duration {
	if s.random.IntN(30) == 0 {
		usual += tail
	}
	return time.Duration(float64(usual) * (0.9 + 0.2*s.random.Float64()))
}

func (s *sim) serve(b *behaviour, arrived time.Duration) {
	at, worker := arrived, -1
	if b.workers > 0 {
		s.free = append(s.free, make([]time.Duration, max(b.workers-len(s.free), 0))...)
		worker = slices.Index(s.free, slices.Min(s.free))
		at = max(at, s.free[worker])
	}
	if b.async > 0 {
		s.open = append(s.open, exchange{peer: feedAddress, start: at, end: at + s.vary(b.async, 0)})
	}
	for began, n := at, 0; n < b.calls; n++ {
		call := exchange{peer: dbAddress, start: at, refused: b.refused}
		if b.parallel {
			call.start = began
		}
		call.end = call.start + s.vary(b.call, b.callTail)
		s.open, at = append(s.open, call), max(at, call.end)
	}
	at += s.vary(b.own, b.ownTail) + b.retry
	if worker >= 0 {
		s.free[worker] = at
	}
	request := exchange{start: arrived, end: at, failed: b.ownErrors || b.refused && b.retry == 0}
	if b.patience > 0 && at-arrived > b.patience {
		request.end, request.failed = arrived+b.patience, true
	}
	s.open = append(s.open, request)
}

// run calls each, if it is not nil, after every second.
func (s *sim) run(b behaviour, length time.Duration, each func()) {
	for range length / time.Second {
		end := s.elapsed + time.Second
		for s.arrival = max(s.arrival, s.elapsed); b.rate > 0 && s.arrival < end; s.arrival += time.Duration(s.random.ExpFloat64() / b.rate * 1e9) {
			s.serve(&b, s.arrival)
		}
		for s.nextPoll = max(s.nextPoll, s.elapsed); b.poll > 0 && s.nextPoll < end; s.nextPoll += b.poll {
			s.open = append(s.open, exchange{peer: feedAddress, start: s.nextPoll, end: s.nextPoll + b.poll})
		}
		if b.exporter {
			s.open = append(s.open, slices.Repeat([]exchange{{peer: feedAddress, start: s.elapsed, end: s.elapsed, refused: true}}, 3)...)
		}
		s.elapsed = end
		if s.report(); each != nil {
			each()
		}
	}
}

func (s *sim) report() {
	timings := map[netip.AddrPort]*model.Timings{{}: {}, dbAddress: {}, feedAddress: {}}
	s.open = slices.DeleteFunc(s.open, func(e exchange) bool {
		switch t := timings[e.peer]; {
		case e.end > s.elapsed && s.elapsed-e.start >= model.UnansweredAfter:
			t.Unanswered = merge(t.Unanswered, bins(s.elapsed-e.start))
		case e.end > s.elapsed:
		case e.refused:
			t.Refused++
		case e.failed:
			t.Failed = merge(t.Failed, bins(e.end-e.start))
		default:
			t.Succeeded = merge(t.Succeeded, bins(e.end-e.start))
		}
		return e.end <= s.elapsed
	})
	web := running("web", "172.18.0.2")
	web.Labels.SLO = model.Some(slo)
	s.Observe(s.now(), &model.Report{
		Node: "one", Time: s.now(), Containers: []model.ContainerReport{web, running("db", "172.18.0.3"), running("feed", "172.18.0.4")},
		Packets: []model.PacketReading{{Container: web.ID, Service: "web", Time: s.now(), Packets: model.Packets{
			Ports: []model.PortTimings{{Port: 80, Timings: *timings[netip.AddrPort{}]}},
			Calls: []model.CallTimings{{Peer: dbAddress, Timings: *timings[dbAddress]}, {Peer: feedAddress, Timings: *timings[feedAddress]}},
		}}},
	})
}
