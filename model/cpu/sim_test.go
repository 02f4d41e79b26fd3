package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// tb is what testing.T and rapid.T have in common.
type tb interface {
	Helper()
	Fatalf(format string, args ...any)
}

const (
	ms = time.Millisecond
	// timeSlice is how long a thread keeps its CPU. Linux asks for less, but looks only at each timer tick.
	timeSlice = 4 * ms
	// clientTimeout is when a request that still waits is given up.
	clientTimeout = 10 * time.Second
)

// sim is one host in a closed loop with the controller, a millisecond at a time. Requests arrive at random and
// queue for worker threads. An EEVDF scheduler runs those by weight, inside each container's quota and cpuset.
type sim struct {
	t        tb
	ctl      *Controller
	start    time.Time
	elapsed  time.Duration
	seed     uint64
	cpus     []simCPU
	services []*service
	// virtual is EEVDF's virtual time: the mean, by weight, of what the runnable services have had.
	virtual float64

	// dead stops the agent, and blind its samples. With every at 10, samples come as from Docker's stats API.
	dead, blind bool
	every       int
	// ideal replaces the kernel with a scheduler that knows each request's deadline and runs the earliest.
	ideal      bool
	onDecision func(*service, model.Decision)
}

type simCPU struct {
	running *service
	left    time.Duration
	idle    time.Duration
}

// service is a container and the program in it.
type service struct {
	Container
	name string
	// rate gives the requests a second. Each takes about cost of CPU, then a call to callee, then sleep.
	rate        func(elapsed time.Duration) float64
	cost, sleep time.Duration
	callee      *service
	workers     int
	// spin is the CPU that it burns besides, spread evenly. A hog's is a whole number of threads.
	spin model.Cores
	// untimed hides its packets, so that only the coordinator's 30 s window shows its latency.
	untimed bool
	// onHost makes it a process of the host, which the agent does not see.
	onHost bool

	random           *rand.Rand
	queue            []*request
	spinOwed         float64
	vruntime         float64
	threads, running int
	allowance        time.Duration
	throttled        bool
	counters         model.FastSample
	stall            time.Duration
	// latencies holds every answer's, and answeredBy their count at the end of each second.
	latencies  []time.Duration
	answeredBy []int
	decisions  []model.Decision
}

type request struct {
	arrived, left, deadline time.Duration
	to                      *service
	parent                  *request
}

var (
	cgroupV1 = model.Host{Cgroups: "v1", MinShares: 2, DefaultShares: 1024, MaxShares: 262144}
	cgroupV2 = model.Host{Cgroups: "v2", MinShares: 1, DefaultShares: 100, MaxShares: 10000}
)

func newSim(t tb, cpus int, seed uint64, gaps ...model.Control) *sim {
	facts := cgroupV1
	if seed%2 == 1 {
		facts = cgroupV2
	}
	facts.CPUs = model.CPUSet(fmt.Sprintf("0-%d", cpus-1))
	for _, control := range gaps {
		facts.Gaps = append(facts.Gaps, model.Gap{Control: control})
	}
	return &sim{t: t, ctl: NewController(facts, Ablation{}), start: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), seed: seed, cpus: make([]simCPU, cpus), every: 1}
}

// add starts a container. A zero limit is none. Labels such as "class=gold" opt it in, and with none it is unlabelled.
func (s *sim) add(name string, limit model.Cores, labels ...string) *service {
	s.t.Helper()
	info := &model.Container{ID: name, Service: name}
	if limit > 0 {
		info.Declared.CPU = model.LimitOf(limit)
	}
	raw := model.RawLabels{}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		raw["trimtab.enable"], raw["trimtab."+key] = "true", value
	}
	parsed, errs := model.ParseLabels(raw, info.Declared)
	if errs != nil {
		s.t.Fatalf("labels: %v", errs)
	}
	found := model.Limits{CPU: info.Declared.CPU, Weight: model.Weight{Shares: s.ctl.facts.DefaultShares}}
	v := &service{name: name, workers: len(s.cpus), random: rand.New(rand.NewPCG(s.seed, uint64(len(s.services))))}
	v.Container = Container{Info: info, Labels: &parsed, Policy: new(model.ServicePolicy), Original: new(found), Current: new(found), Active: parsed.Enable, History: new(History)}
	s.services = append(s.services, v)
	return v
}

// serves gives the service requests of the given cost, which come to the given use of CPU.
func (v *service) serves(cost time.Duration, use func(time.Duration) float64) *service {
	v.cost, v.rate = cost, func(at time.Duration) float64 { return use(at) / cost.Seconds() }
	return v
}

func (v *service) spins(use model.Cores) *service {
	v.spin = use
	return v
}

func steady(use float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return use }
}

func (s *sim) now() time.Time { return s.start.Add(s.elapsed) }

func (s *sim) run(d time.Duration) {
	for end := s.elapsed + d; s.elapsed < end; {
		for _, v := range s.services {
			s.arrive(v)
		}
		for range Tick / ms {
			s.schedule()
			s.elapsed += ms
		}
		s.tick()
	}
}

// arrive begins a quota period, and queues the requests that arrive in it.
func (s *sim) arrive(v *service) {
	if v.throttled {
		v.counters.ThrottledPeriods++
	}
	if v.Current.CPU.Limited() && v.threads > 0 || v.throttled {
		v.counters.Periods++
	}
	v.allowance, v.throttled = time.Duration(float64(v.Current.CPU.Or(1e3))*float64(Tick)), false
	if v.rate == nil {
		return
	}
	rate := v.rate(s.elapsed)
	for at := v.random.ExpFloat64() / rate; at < Tick.Seconds(); at += v.random.ExpFloat64() / rate {
		v.enqueue(s.elapsed+time.Duration(at*float64(time.Second)).Truncate(ms), nil)
	}
}

func (v *service) enqueue(at time.Duration, parent *request) {
	cost := max(time.Duration(float64(v.cost)*(0.5+v.random.Float64())).Round(ms), ms)
	r := &request{arrived: at, left: cost, deadline: at + v.Labels.SLO.Or(model.SLO{}).Target, to: v, parent: parent}
	if parent != nil {
		r.deadline = parent.deadline
	}
	v.queue = append(v.queue, r)
}

// schedule runs every CPU for a millisecond.
func (s *sim) schedule() {
	var weights, had float64
	for _, v := range s.services {
		slept := v.threads == 0
		if s.countThreads(v); v.threads == 0 {
			continue
		}
		// A service that sleeps or lacks threads banks no claim, but one that ran ahead still owes.
		if lag := float64(timeSlice) / v.weight(); slept {
			v.vruntime = max(v.vruntime, s.virtual)
		} else {
			v.vruntime = max(v.vruntime, s.virtual-4*lag)
		}
		weights, had = weights+v.weight(), had+v.weight()*v.vruntime
	}
	if weights > 0 {
		s.virtual = had / weights
	}
	for i := range s.cpus {
		cpu := &s.cpus[i]
		if v := cpu.running; v != nil && cpu.left > 0 && v.mayRun(i) && !v.Current.Weight.Idle {
			v.take()
		} else {
			cpu.running = nil
		}
	}
	for i := range s.cpus {
		cpu := &s.cpus[i]
		if cpu.running == nil {
			if cpu.running, cpu.left = s.pick(i), timeSlice; cpu.running == nil {
				cpu.idle += ms
				continue
			}
			cpu.running.take()
		}
		cpu.left -= ms
	}
	for _, v := range s.services {
		s.work(v)
	}
}

func (s *sim) countThreads(v *service) {
	for len(v.queue) > 0 && s.elapsed-v.queue[0].arrived > clientTimeout {
		s.answer(v.queue[0])
		v.queue = v.queue[1:]
	}
	v.threads, v.running = 0, 0
	for v.threads < min(v.workers, len(v.queue)) && v.queue[v.threads].arrived <= s.elapsed {
		v.threads++
	}
	if v.spin > 0 {
		v.spinOwed = min(v.spinOwed+float64(v.spin), 100*float64(v.spin))
		v.threads += int(min(v.spinOwed, math.Ceil(float64(v.spin))))
	}
	if v.threads > 0 && v.allowance < ms {
		v.counters.ThrottledTime += ms * time.Duration(min(v.threads, len(s.cpus)))
		v.stall, v.throttled, v.threads = v.stall+ms, true, 0
	}
}

// pick returns the service with the earliest virtual deadline among those that have not run ahead, or else among all.
func (s *sim) pick(cpu int) (best *service) {
	var bestDeadline float64
	for _, v := range s.services {
		if !v.mayRun(cpu) {
			continue
		}
		// A group's weight is split over the CPUs that it runs on.
		deadline := v.vruntime + float64(timeSlice)*float64(min(v.threads, len(s.cpus)))/v.weight()
		if v.vruntime > s.virtual+1e-6 {
			deadline = v.vruntime + 1e12
		}
		if s.ideal {
			deadline = float64(v.queue[v.running].deadline)
		}
		if v.Current.Weight.Idle {
			deadline += 1e15
		}
		if best == nil || deadline < bestDeadline {
			best, bestDeadline = v, deadline
		}
	}
	return best
}

func (v *service) weight() float64 { return max(float64(v.Current.Weight.Shares), 0.3) }

func (v *service) mayRun(cpu int) bool {
	return v.running < v.threads && v.allowance >= ms && (v.Current.CPUSet == "" || slices.Contains(v.Current.CPUSet.CPUs(), cpu))
}

func (v *service) take() {
	v.running++
	v.allowance -= ms
	v.counters.CPUTime += ms
	v.vruntime += float64(ms) / v.weight()
}

// work spends the millisecond of each thread that ran.
func (s *sim) work(v *service) {
	if v.running < v.threads {
		v.stall += ms
	}
	for i, left := 0, v.running; left > 0; left-- {
		if i >= min(v.workers, len(v.queue)) || v.queue[i].arrived > s.elapsed {
			v.spinOwed--
			continue
		}
		r := v.queue[i]
		if r.left -= ms; r.left > 0 {
			i++
			continue
		}
		copy(v.queue[1:], v.queue[:i])
		if v.queue = v.queue[1:]; v.callee != nil {
			v.callee.enqueue(s.elapsed+ms, r)
		} else {
			s.answer(r)
		}
	}
}

func (s *sim) answer(r *request) {
	for at := s.elapsed + ms; r != nil; r = r.parent {
		at += r.to.sleep
		r.to.latencies = append(r.to.latencies, at-r.arrived)
	}
}

// tick is the agent's loop: sample, decide, apply.
func (s *sim) tick() {
	reporting := s.elapsed%time.Second == 0
	if reporting {
		for _, v := range s.services {
			v.answeredBy = append(v.answeredBy, len(v.latencies))
		}
	}
	if s.dead {
		return
	}
	if !s.blind {
		s.sample(reporting)
	}
	for _, d := range s.ctl.Decide(s.now(), s.containers()) {
		s.apply(d)
	}
}

func (s *sim) sample(reporting bool) {
	for _, v := range s.services {
		sample := model.Sample{Time: s.now(), FastSample: v.counters}
		if reporting {
			sample.Detail = model.Some(model.Detail{CPUStall: model.Some(v.stall)})
			s.report(v)
		}
		if int(s.elapsed/Tick)%s.every == 0 {
			v.Observe(sample)
		}
	}
	host := model.HostSample{Time: s.now()}
	for _, cpu := range s.cpus {
		host.Idle = append(host.Idle, cpu.idle.Truncate(10*ms))
	}
	s.ctl.Observe(host, s.containers())
}

// report hands over a second of packets, and plays the coordinator.
func (s *sim) report(v *service) {
	slo, set := v.Labels.SLO.Get()
	if !set {
		return
	}
	if !v.untimed {
		var timings model.Timings
		for _, d := range v.answered(1) {
			timings.Succeeded = append(timings.Succeeded, model.Bin{Duration: d, Count: 1})
		}
		if len(v.queue) > 0 && s.elapsed-v.queue[0].arrived >= model.UnansweredAfter {
			timings.Unanswered = model.Histogram{{Duration: s.elapsed - v.queue[0].arrived, Count: 1}}
		}
		v.ObservePackets(s.now(), model.Packets{Ports: []model.PortTimings{{Port: 80, Timings: timings}}}, v.Labels.SLO)
	}
	if v.untimed || v.callee != nil {
		latency := model.Latency{SLO: slo, Observed: quantile(v.answered(30), slo.Quantile)}
		v.Policy.Latency = model.Some(latency)
		for callee := v.callee; callee != nil; callee = callee.callee {
			callee.Policy.Waiters = []model.Waiter{{Service: v.name, Class: v.Labels.Class, Share: 0.5, Latency: latency}}
		}
	}
}

func (s *sim) apply(d model.Decision) {
	v := s.services[slices.IndexFunc(s.services, func(v *service) bool { return v.name == d.Container })]
	if s.onDecision != nil {
		s.onDecision(v, d)
	}
	*v.Current, v.decisions = v.Current.With(d.Knob, d.To), append(v.decisions, d)
	v.Applied(s.now(), d)
}

func (s *sim) containers() []Container {
	all := make([]Container, 0, len(s.services))
	for _, v := range s.services {
		if !v.onHost {
			all = append(all, v.Container)
		}
	}
	return all
}

// answered returns the latencies of the last seconds.
func (v *service) answered(seconds int) []time.Duration {
	if from := len(v.answeredBy) - 1 - seconds; from >= 0 {
		return v.latencies[v.answeredBy[from]:]
	}
	return v.latencies
}

func quantile(latencies []time.Duration, q float64) time.Duration {
	if len(latencies) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(latencies))[int(math.Ceil(q*float64(len(latencies))))-1]
}

// lateness is the latency of the last seconds over the SLO's target.
func (v *service) lateness(seconds int) float64 {
	slo, _ := v.Labels.SLO.Get()
	return float64(quantile(v.answered(seconds), slo.Quantile)) / float64(slo.Target)
}

// uses runs the host for a while, and returns the CPU that each service had.
func (s *sim) uses(d time.Duration) map[*service]model.Cores {
	used := map[*service]model.Cores{}
	for _, v := range s.services {
		used[v] = -model.Cores(v.counters.CPUTime) / model.Cores(d)
	}
	s.run(d)
	for _, v := range s.services {
		used[v] += model.Cores(v.counters.CPUTime) / model.Cores(d)
	}
	return used
}

func (v *service) quota() model.Cores { return v.Current.CPU.Or(-1) }

func (v *service) factor() float64 { return (&claim{Container: &v.Container}).factor() }

func (v *service) decided(k model.Knob) []model.Decision {
	return slices.DeleteFunc(slices.Clone(v.decisions), func(d model.Decision) bool { return d.Knob != k })
}

// problem returns the message of the service's problem with this code, or "".
func (s *sim) problem(v *service, code model.ProblemCode) string {
	for _, p := range s.ctl.Problems(s.now(), &v.Container, s.containers()) {
		if p.Code == code {
			return p.Message
		}
	}
	return ""
}

func between[T model.Cores | float64 | int](t tb, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s is %v, want %v to %v", what, got, least, most)
	}
}
