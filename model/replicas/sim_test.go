package replicas

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

const (
	timeout   = 5 * time.Second
	startTime = 3 * time.Second
)

var objective = model.SLO{Quantile: 0.99, Target: 300 * time.Millisecond}

// sim is a Swarm service whose replicas each serve one request at a time, in the order of arrival.
type sim struct {
	// A request takes cpu of a replica's quota, and waits for wait, while it holds the worker.
	cpu, wait time.Duration
	quota     model.Cores
	// lag is added to each latency, and holds no worker. With sticky, only the first replica gets requests.
	lag    time.Duration
	sticky bool
	// clients, if set, each wait for an answer before they ask again, in place of the load.
	clients int
	// A new task gets requests once it has run for checkTime. No agent reports the first silent tasks.
	checkTime time.Duration
	silent    int
	// alter changes each container's report, and cause replaces that of a miss.
	alter func(*model.ContainerReport)
	cause model.Cause
	// With contended, the kernel shows a wait for CPU that is trouble by itself.
	contended bool

	Service
	record Record
	meter  Meter
	last   Decision

	random     *rand.Rand
	began, now time.Time
	tasks      []*task
	made, turn int
	nextAsk    []time.Time
	window     slo.Served
	throttled  bool
	diagnosis  *diagnose.Diagnosis

	// counts and missed have an entry for each second.
	counts []int
	missed []bool
	notes  []string
}

type task struct {
	id                   string
	ready, healthy, free time.Time
	requests             []request
}

type request struct {
	came, start, end time.Time
	failed           bool
}

// newSim returns a service of which one replica serves 50 requests a second.
func newSim(seed uint64, declared, most int) *sim {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	s := &sim{cpu: 10 * time.Millisecond, quota: 0.5, random: rand.New(rand.NewPCG(seed, 0)), began: began, now: began}
	s.Service = Service{Name: "web", Release: "1", Labels: model.Labels{
		Enable: true, SLO: model.Some(objective), CPUMax: model.Some(s.quota), ReplicasMax: model.Some(most),
	}}
	s.update(declared)
	return s
}

// update is any update of the service. Swarm removes the newest tasks first.
func (s *sim) update(count int) {
	s.Count, s.Changed = count, s.now
	for len(s.tasks) < count {
		s.made++
		s.tasks = append(s.tasks, &task{id: fmt.Sprint("task", s.made), ready: s.now.Add(startTime), healthy: s.now.Add(startTime + s.checkTime)})
	}
	s.tasks = s.tasks[:count]
}

func (s *sim) deploy(count int) {
	s.Mark = model.Optional[Mark]{}
	s.update(count)
}

func (s *sim) running() []*task {
	return slices.DeleteFunc(slices.Clone(s.tasks), func(t *task) bool { return t.ready.After(s.now) })
}

func (s *sim) run(seconds int, rate float64) {
	for range seconds {
		s.second(rate)
	}
}

func (s *sim) second(rate float64) {
	reported, end := s.running(), s.now.Add(time.Second)
	running := slices.DeleteFunc(slices.Clone(reported), func(t *task) bool { return t.healthy.After(s.now) })
	if len(running) > 0 && s.clients > 0 {
		s.nextAsk = append(s.nextAsk, slices.Repeat([]time.Time{s.now}, s.clients-len(s.nextAsk))...)
		for {
			next := slices.Index(s.nextAsk, slices.MinFunc(s.nextAsk, time.Time.Compare))
			if !s.nextAsk[next].Before(end) {
				break
			}
			s.nextAsk[next] = s.ask(running, s.nextAsk[next])
		}
	} else if len(running) > 0 {
		for at := s.random.ExpFloat64() / rate; at < 1; at += s.random.ExpFloat64() / rate {
			s.ask(running, s.now.Add(time.Duration(at*float64(time.Second))))
		}
	}
	s.now = end
	s.report(reported)
	if s.now.Sub(s.began)%(5*time.Second) == 0 {
		s.diagnose()
	}
	s.meter.Tick(s.now, s.diagnosis)
	s.decide()
	s.counts = append(s.counts, s.Count)
}

func (s *sim) ask(running []*task, at time.Time) (answered time.Time) {
	s.turn++
	t := running[s.turn%len(running)]
	if s.clients > 0 { // taking turns would keep the whole queue where it is
		t = running[s.random.IntN(len(running))]
	}
	if s.sticky {
		t = running[0]
	}
	r := request{came: at, start: slices.MaxFunc([]time.Time{at, t.free}, time.Time.Compare)}
	if r.failed = r.start.Sub(at) > timeout; r.failed {
		r.end = at.Add(timeout)
	} else {
		t.free = r.start.Add(s.wait + time.Duration(float64(s.cpu)/float64(s.quota)))
		r.end = t.free.Add(s.lag)
	}
	t.requests = append(t.requests, r)
	return r.end
}

func (s *sim) report(running []*task) {
	var (
		containers []*model.ContainerReport
		readings   []slo.Reading
		slow, all  int
	)
	for _, t := range running {
		var timings model.Timings
		var used time.Duration
		for _, r := range t.requests {
			if !r.failed && r.start.Before(s.now) && !r.start.Before(s.now.Add(-time.Second)) {
				used += s.cpu
			}
			bin := model.Bin{Duration: r.end.Sub(r.came), Count: 1}
			switch age := s.now.Sub(r.came); {
			case r.end.After(s.now) && age >= model.UnansweredAfter:
				timings.Unanswered = append(timings.Unanswered, model.Bin{Duration: age, Count: 1})
			case r.end.After(s.now):
			case r.failed:
				timings.Failed = append(timings.Failed, bin)
			default:
				timings.Succeeded = append(timings.Succeeded, bin)
			}
			if !r.end.After(s.now) {
				if all++; bin.Duration > objective.Target {
					slow++
				}
			}
		}
		t.requests = slices.DeleteFunc(t.requests, func(r request) bool { return !r.end.After(s.now) })
		usage := model.Usage{CPU: model.Cores(used.Seconds())}
		if usage.CPU >= 0.9*s.quota {
			usage.Throttled, s.throttled = 1, true
		}
		c := &model.ContainerReport{
			ID: t.id, Labels: s.Labels, Declared: model.Declared{CPU: model.LimitOf(s.quota)}, Limits: model.Limits{CPU: model.LimitOf(s.quota)},
			Usage: model.Some(usage), Starting: s.now.Sub(t.ready) < 30*time.Second, Unready: t.healthy.After(s.now),
		}
		if s.alter != nil {
			s.alter(c)
		}
		s.window.AddTimings(&timings)
		containers, readings = append(containers, c), append(readings, slo.Reading{Container: t.id, Ports: []model.PortTimings{{Port: 80, Timings: timings}}})
	}
	s.missed = append(s.missed, slow*100 > all)
	s.meter.Observe(s.now, &model.Report{Node: "n1", Host: model.Host{CPUs: "0-7"}, Room: model.Some(model.Room{CPU: 4})}, containers[s.silent:], readings)
}

func (s *sim) diagnose() {
	d := diagnose.Diagnosis{Time: s.now, Cause: model.CauseNone}
	if l, measured := s.window.Measure(objective, 3).Against(objective).Get(); measured && s.Labels.SLO.Known() {
		d.Slack, d.Trouble, d.Reason = model.Some(l.Slack()), l.Slack() < 0, l.String()
	}
	switch {
	case s.contended:
		d.Trouble, d.Cause = true, model.CauseCPU
	case d.Trouble && s.cause != "":
		d.Cause, d.Callee = s.cause, "db"
	case d.Trouble && s.throttled:
		d.Cause = model.CauseCPU
	}
	s.diagnosis, s.window, s.throttled = &d, slo.Served{}, false
}

func (s *sim) decide() {
	s.last = Decide(s.now, s.Service, s.meter.Measure(s.now), s.record)
	s.record = s.last.Record
	for _, note := range s.last.Notes {
		s.notes = append(s.notes, fmt.Sprintf("%4.0f s: %s\n", s.now.Sub(s.began).Seconds(), note))
	}
	if count, set := s.last.Set.Get(); set {
		s.Mark = s.last.Mark
		s.update(count)
	}
}

// path returns the counts that the service has had since a second, without repeats.
func (s *sim) path(since int) []int { return slices.Compact(slices.Clone(s.counts[since:])) }

func (s *sim) secondsMissed(since int) int {
	return len(slices.DeleteFunc(slices.Clone(s.missed[since:]), func(missed bool) bool { return !missed }))
}

func wave(second, period int, low, high float64) float64 {
	return low + (high-low)*(1-math.Cos(2*math.Pi*float64(second)/float64(period)))/2
}
