package disk

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

const (
	vda    model.Device = "254:0"
	target              = 10 * time.Millisecond
	mib                 = float64(model.MiB)
)

// sim is one disk, with a service and a batch job that gets what it wants, up to its limits.
type sim struct {
	Controller
	now          time.Time
	random       *rand.Rand
	service, job Container
	// wants is the job's demand in bytes a second, in operations of the given size.
	wants, operation float64
	requests         int
	// slowest is the longest that a request takes, given the job's rate. Latencies are uniform up to it.
	slowest func(rate float64) time.Duration

	decisions    []model.Decision
	served, late int
	transferred  float64
}

func proportional(rate float64) time.Duration {
	return 2*time.Millisecond + time.Duration(rate/mib*30)*time.Microsecond
}

func newSim(seed uint64) *sim {
	return &sim{
		now: time.Unix(1e9, 0), random: rand.New(rand.NewPCG(seed, 0)), wants: 2000 * mib, operation: 4 * mib, requests: 200, slowest: proportional,
		service: Container{ID: "web", Service: "web", SLO: model.Some(model.SLO{Quantile: 0.99, Target: target})},
		job:     Container{ID: "job", Service: "job", Batch: true},
	}
}

func (s *sim) limit() model.IO { return s.job.Current.Disk.ByDevice()[vda] }

func (s *sim) rate() float64 {
	l := s.limit()
	return float64(tighter(tighter(int64(s.wants)+1, int64(l.ReadBytes)), l.Reads*int64(s.operation)))
}

func use(wait float64, io model.IO) model.DiskUse {
	return model.DiskUse{Wait: model.Some(wait), Devices: map[model.Device]model.IO{vda: io}}
}

// run resets the totals first.
func (s *sim) run(seconds int, change ...func()) {
	s.served, s.late, s.transferred, s.decisions = 0, 0, 0, nil
	for range seconds {
		s.now, s.transferred = s.now.Add(time.Second), s.transferred+s.rate()
		var timings model.Timings
		var busy time.Duration
		var counts [50]int
		for range s.requests {
			counts[s.random.IntN(len(counts))]++
		}
		slowest := s.slowest(s.rate())
		for i, n := range counts {
			d := slowest * time.Duration(i+1) / time.Duration(len(counts))
			if n > 0 {
				timings.Succeeded, busy, s.served = append(timings.Succeeded, model.Bin{Duration: d, Count: n}), busy+time.Duration(n)*d, s.served+n
			}
			if d > target {
				s.late += n
			}
		}
		s.service.Requests, s.service.Use = []model.Timings{timings}, use(min(busy.Seconds(), 1), model.IO{ReadBytes: model.MiB, Reads: 256})
		s.job.Use = use(1, model.IO{ReadBytes: model.Bytes(s.rate()), Reads: int64(s.rate() / s.operation)})
		for _, f := range change {
			f()
		}
		for _, d := range s.Decide(s.now, []Container{s.service, s.job}) {
			s.job.Current, s.decisions = d.To, append(s.decisions, d)
		}
	}
}

func TestTheCapSettlesNearTheHighestThatHolds(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*sim)
		// best is the highest rate at which the SLO holds.
		best float64
	}{
		"latency follows the job's rate": {func(*sim) {}, 270 * mib},
		"few requests":                   {func(s *sim) { s.requests = 20 }, 270 * mib},
		"a disk that queues past a rate": {func(s *sim) {
			s.slowest = func(rate float64) time.Duration {
				if rate > 1200*mib {
					return time.Second
				}
				return 3 * time.Millisecond
			}
		}, 1200 * mib},
		"small operations on a slow disk": {func(s *sim) {
			s.wants, s.operation = 0.8*mib, 4096
			s.slowest = func(rate float64) time.Duration { return proportional(rate * 1000) }
		}, 0.27 * mib},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3) {
				s := newSim(seed)
				test.change(s)
				s.run(5)
				s.run(600)
				late, kept := float64(s.late)/float64(s.served), s.transferred/600/test.best
				if late > 0.01 || kept < 0.8 {
					t.Errorf("seed %d: %.2f%% of requests were late, and the job kept %.0f%%", seed, 100*late, 100*kept)
				}
			}
		})
	}
}

func TestNoCapIsSet(t *testing.T) {
	for name, change := range map[string]func(*sim){
		"inside the SLO":   func(s *sim) { s.wants = 100 * mib },
		"no SLO":           func(s *sim) { s.service.SLO = model.Optional[model.SLO]{} },
		"not batch":        func(s *sim) { s.job.Batch = false },
		"no wait for disk": func(s *sim) { s.service.Use.Wait = model.Some(0.01) },
		"it waits for CPU": func(s *sim) { s.service.Use.Wait, s.service.CPUWait = model.Some(0.3), 0.7 },
		"another device":   func(s *sim) { s.service.Use.Devices = map[model.Device]model.IO{"8:0": {Reads: 9}} },
		"a limit of its own": func(s *sim) {
			s.service.Current.Disk = model.NewDiskLimits(map[model.Device]model.IO{vda: {Reads: 256}})
			s.service.Original = s.service.Current

		},
		"stale service":       func(s *sim) { s.service.Use = model.DiskUse{} },
		"stale job":           func(s *sim) { s.job.Use = model.DiskUse{} },
		"no timings":          func(s *sim) { s.service.Requests = nil },
		"the job barely runs": func(s *sim) { s.job.Use = use(0, model.IO{WriteBytes: 20 * model.KiB, Writes: 2}) },
	} {
		s := newSim(1)
		change(s)
		if s.run(30, func() { change(s) }); len(s.decisions) > 0 {
			t.Errorf("%s: %v", name, s.decisions[0])
		}
	}
}

func TestTheCapEnds(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*sim)
		reason string
	}{
		"requests stop":        {func(s *sim) { s.requests = 0 }, "no service has needed"},
		"readings stop":        {func(s *sim) { s.service.Use = model.DiskUse{} }, "no service has needed"},
		"the job ends":         {func(s *sim) { s.wants = 0 }, "far below the cap"},
		"the disk gets faster": {func(s *sim) { s.slowest = func(float64) time.Duration { return time.Millisecond } }, "far below the cap"},
		"it waits for CPU instead": {func(s *sim) {
			s.slowest, s.service.Use.Wait, s.service.CPUWait = func(float64) time.Duration { return time.Second }, model.Some(0.01), 0.9
		}, "no service has needed"},
		"a pause":          {func(s *sim) { s.job.Batch = false }, "paused"},
		"it does not help": {func(s *sim) { s.slowest = func(float64) time.Duration { return time.Second } }, "did not help web"},
	} {
		s := newSim(1)
		s.run(10)
		s.run(60, func() { test.change(s) })
		if n := len(s.decisions); n == 0 || s.job.Current.Disk != "" || !strings.Contains(s.decisions[n-1].Reason, test.reason) {
			t.Errorf("%s: %v", name, s.decisions)
		}
	}
}

func TestTheCapEndsAtAnyLatencyThatTheJobDoesNotCause(t *testing.T) {
	for percent := time.Duration(70); percent <= 100; percent += 10 {
		s := newSim(1)
		s.run(10)
		s.slowest = func(float64) time.Duration { return target * percent / 100 }
		if s.run(2 * 3600); s.job.Current.Disk != "" {
			t.Errorf("at %d%% of the target, the cap is still %v", percent, s.job.Current.Disk)
		}
	}
}

func TestAHopelessSLOCostsTheJobLittle(t *testing.T) {
	s := newSim(1)
	s.slowest = func(rate float64) time.Duration { return time.Second + 50*proportional(rate) }
	if s.run(1800); s.transferred < 0.95*1800*s.wants {
		t.Errorf("the job kept %.0f%%", 100*s.transferred/1800/s.wants)
	}
}

func TestAFewRequestsThatAreLateForAnotherReasonDoNotRemoveTheCap(t *testing.T) {
	s := newSim(1)
	s.run(10)
	s.run(120, func() {
		s.service.Requests = append(s.service.Requests, model.Timings{Succeeded: model.Histogram{{Duration: 200 * time.Millisecond, Count: 5}}})
		s.service.Use.Wait = model.Some(0.01 + float64(s.slowest(s.rate())-min(target, s.slowest(s.rate())))/float64(target))
		if s.job.Current.Disk == "" {
			t.Fatalf("removed after %v", s.decisions)
		}
	})
}

func TestTheNextAgentAdoptsACap(t *testing.T) {
	s := newSim(1)
	s.run(20)
	s.Controller = Controller{}
	if s.run(2, func() { s.service.Requests = nil }); len(s.decisions) > 0 || s.job.Current.Disk == "" {
		t.Fatalf("before any timings: %v", s.decisions)
	}
	if s.run(60); s.late > s.served/100 {
		t.Errorf("%d of %d requests were late", s.late, s.served)
	}
}

func TestWithoutPacketsTheCapMovesOnceAWindow(t *testing.T) {
	s := newSim(1)
	slo, _ := s.service.SLO.Get()
	s.service.SLO = model.Optional[model.SLO]{}
	s.run(100, func() { s.service.Reported = model.Some(model.Latency{SLO: slo, Observed: s.slowest(s.rate())}) })
	if len(s.decisions) > 4 || s.slowest(s.rate()) > target {
		t.Errorf("got %v", s.decisions)
	}
}

func TestCapsStayBetweenTheFloorAndTheDeclaredLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(rapid.Uint64().Draw(t, "seed"))
		declared := model.IO{ReadBytes: model.Bytes(rapid.IntRange(0, 900).Draw(t, "read")) * model.MiB, Writes: rapid.Int64Range(0, 50).Draw(t, "writes")}
		other := model.IO{Reads: 7}
		s.job.Original.Disk = model.NewDiskLimits(map[model.Device]model.IO{vda: declared, "8:0": other})
		s.job.Current = s.job.Original
		for range 8 {
			s.wants, s.requests = rapid.Float64Range(0, 4000*mib).Draw(t, "wants"), rapid.IntRange(0, 60).Draw(t, "requests")
			s.operation = float64(int(512) << rapid.IntRange(0, 13).Draw(t, "operation"))
			scale := time.Duration(rapid.IntRange(0, 50).Draw(t, "scale"))
			s.slowest = func(rate float64) time.Duration { return scale * proportional(rate) }
			s.run(rapid.IntRange(1, 15).Draw(t, "seconds"))
			for _, d := range s.decisions {
				limits := d.To.Disk.ByDevice()
				l := limits[vda]
				starves := l.ReadBytes > 0 && l.ReadBytes < floorBytes || l.Reads > 0 && l.Reads < floorOperations
				if d.Container != "job" || d.Reason == "" || starves || l.Combine(declared, tighter) != l || limits["8:0"] != other {
					t.Fatalf("with %+v declared: %v", declared, d)
				}
			}
		}
		s.requests = 0
		if s.run(20); s.job.Current != s.job.Original {
			t.Fatalf("with no requests it has %v", s.job.Current.Disk)
		}
	})
}

func TestRebaseKeepsWhatAnOperatorSet(t *testing.T) {
	on := func(read, write model.Bytes) model.DiskLimits {
		return model.NewDiskLimits(map[model.Device]model.IO{vda: {ReadBytes: read, WriteBytes: write}})
	}
	for name, test := range map[string]struct{ original, current, found, want model.DiskLimits }{
		"set with no cap":     {"", "", on(5, 0), on(5, 0)},
		"removed with no cap": {on(5, 0), on(5, 0), "", ""},
		"the cap has gone":    {on(9, 0), on(4, 4), on(9, 0), on(9, 0)},
		"set under a cap":     {on(9, 0), on(4, 4), on(4, 2), on(9, 2)},
	} {
		if got := Rebase(test.original, test.current, test.found); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMeter(t *testing.T) {
	start, none := time.Unix(1e9, 0), model.Optional[model.IO]{}
	read := model.IO{ReadBytes: 4 * model.MiB, Reads: 100}
	for name, test := range map[string]struct {
		counted   model.IO
		processes model.Optional[model.IO]
		stall     model.Optional[time.Duration]
		after     time.Duration
		want      model.IO
		wait      model.Optional[float64]
	}{
		"pressure":                {read, none, model.Some(time.Second / 2), time.Second, read, model.Some(0.5)},
		"no pressure":             {read, none, model.Optional[time.Duration]{}, time.Second, read, model.Some(0.25)},
		"counted twice":           {read, model.Some(model.IO{ReadBytes: 5 * model.MiB}), model.Some[time.Duration](0), time.Second, read, model.Some(0.0)},
		"only processes count it": {model.IO{}, model.Some(model.IO{WriteBytes: model.GiB}), model.Some[time.Duration](0), time.Second, model.IO{WriteBytes: model.GiB}, model.Some(0.0)},
		"a gap":                   {read, none, model.Some(time.Second), time.Minute, model.IO{}, model.Optional[float64]{}},
	} {
		var host Host
		var m Meter
		host.Observe(start, map[model.Device]model.DeviceSample{vda: {}, "8:0": {}})
		m.Observe(&host, model.DiskSample{Time: start, Processes: model.Some(model.IO{}), Stall: model.Some[time.Duration](0)})
		now := start.Add(test.after)
		host.Observe(now, map[model.Device]model.DeviceSample{vda: {Operations: 400, Waited: time.Second, Busy: time.Second}, "8:0": {Operations: 1, Busy: time.Second / 5}})
		m.Observe(&host, model.DiskSample{Time: now, Devices: map[model.Device]model.IO{vda: test.counted}, Processes: test.processes, Stall: test.stall})
		if got := m.Use(now); got.Devices[vda] != test.want || got.Wait != test.wait || m.Use(now.Add(time.Minute)).Wait.Known() {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
