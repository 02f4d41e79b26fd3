package simulate

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"trimtab/model/admission"
	"trimtab/model/profile"
)

// samples is the number of points in a Result's curve.
const samples = 100

// Result is one scheduler under one pattern.
type Result struct {
	Scheduler Scheduler    `json:"scheduler"`
	Pattern   Pattern      `json:"pattern"`
	Band      profile.Band `json:"band"`
	P50       float64      `json:"p50_ms"`
	P99       float64      `json:"p99_ms"`
	// Violations is the share of requests that missed their type's SLO.
	Violations float64 `json:"violation_rate"`
	// Utilization is the mean of CPU, memory and bandwidth use, while requests arrive. What
	// contention wastes is not use. PeakUtilization is that of the busiest tenth of the time.
	Utilization     float64 `json:"utilization"`
	PeakUtilization float64 `json:"peak_utilization"`
	// Throughput is the requests a second that ended in that time. The rest run on, and count for latency.
	Throughput float64 `json:"throughput"`
	Requests   int     `json:"requests"`
	// These count what became of the delay slots of late stages.
	FilledByRequest int `json:"slots_filled_by_request"`
	FilledByStage   int `json:"slots_filled_by_stage"`
	Stretches       int `json:"stretches"`
	// Curve is the utilization in each hundredth of the run.
	Curve []float64 `json:"utilization_curve"`
}

type request struct {
	admission.Request
	of      *requestType
	arrived time.Duration
	tasks   []task
	// left counts the tasks that have yet to end, and awaited those that the answer waits for.
	left, awaited int
}

// task is one stage of one request.
type task struct {
	request *request
	stage   int
	// service is nil for a wait that holds nothing.
	service *service
	machine *machine
	// waitsFor counts the stages before it that have not ended, and unstarted those that have not started.
	waitsFor, unstarted int
	// hop is how long its call takes from another machine, and due is when the stages before it are expected to have ended.
	hop, due time.Duration
	// penalty is its own cost of contention.
	penalty float64
	// calls is a random number from 0 to 1. The stage makes the calls whose Share in the profile is above it.
	calls              float64
	skipped, stretched bool
	// reached is set once its call is at its machine, and vacant while resources there stand idle for it.
	reached, vacant bool
	// left is the work still to do, in nanoseconds at full speed.
	left, speed float64
	// priority orders a machine's queue, the lowest first.
	priority time.Duration
}

// policy is a scheduler. It calls run.send once for each task that it is told is ready, and for the
// first of each arrival. Once the task has reached its machine, it calls run.begin.
type policy interface {
	arrive(*request)
	// due says that a task was expected to be ready by now. Only allocating machines call it.
	due(*task)
	ready(*task)
	reached(*task)
	ended(*task)
	finished(*request)
	// vacancy is what the scheduler has allocated on a machine to stages that have not been sent there.
	vacancy(*machine) usage
	// wake returns when advance is next due.
	wake() time.Duration
	advance()
}

type run struct {
	*Experiment
	policy   policy
	now      time.Duration
	events   events
	machines []machine
	// use is the sum of the machines' present utilization.
	use       float64
	latencies []time.Duration
	result    Result
}

// Run plays one pattern to the end of its last request.
func (e *Experiment) Run(s Scheduler, p Pattern) Result { return (&run{Experiment: e}).play(s, p) }

func (r *run) play(s Scheduler, p Pattern) Result {
	r.machines, r.result = make([]machine, r.Machines), Result{Scheduler: s, Pattern: p, Band: r.Band, Curve: make([]float64, samples)}
	for i := range r.machines {
		r.machines[i].hosts = make([]bool, len(r.services))
	}
	for _, at := range r.services {
		for _, m := range at.machines {
			r.machines[m].hosts[at.index] = true
		}
	}
	r.policy = s.policy(r)
	random := rand.New(rand.NewPCG(r.Seed, 1))
	r.scheduleArrival(p, random)
	for {
		if wake := r.policy.wake(); wake != admission.Never && (len(r.events) == 0 || wake < r.events[0].at) {
			r.passTo(max(r.now, wake))
			r.policy.advance()
			continue
		}
		if len(r.events) == 0 {
			return r.summary()
		}
		next := r.events.pop()
		r.passTo(next.at)
		switch next.kind {
		case arrival:
			r.arrive(random)
			r.scheduleArrival(p, random)
		case due:
			if next.task.waitsFor > 0 {
				r.policy.due(next.task)
			}
		case called:
			r.reach(next.task)
		case waited:
			r.end(next.task)
		case progress:
			if m := next.machine; next.version == m.version {
				m.settle(r.now)
				t := m.takeEnded()
				r.reshare(m)
				if t != nil {
					r.end(t)
				}
			}
		}
	}
}

// scheduleArrival draws the next arrival, by thinning a Poisson process at the peak rate.
func (r *run) scheduleArrival(p Pattern, random *rand.Rand) {
	for at := r.now.Seconds(); ; {
		if at += random.ExpFloat64() / r.Rate; at >= r.Duration.Seconds() {
			return
		}
		if random.Float64() < p.at(at/r.Duration.Seconds()) {
			r.events.push(event{at: max(time.Duration(at*float64(time.Second)), r.now), kind: arrival})
			return
		}
	}
}

func (r *run) arrive(random *rand.Rand) {
	of, left := r.types[0], random.Float64()*r.weight
	for _, t := range r.types {
		if left >= 0 {
			of, left = t, left-t.count
		}
	}
	q := &request{of: of, arrived: r.now, tasks: r.draw(of, random), left: len(of.Stages)}
	for i := range q.tasks {
		q.tasks[i].request = q
		if !of.detached[i] {
			q.awaited++
		}
	}
	r.result.Requests++
	r.policy.arrive(q)
}

// send sends a task's call to a machine, which is nil for a wait.
func (r *run) send(t *task, m *machine) {
	t.machine = m
	switch {
	case m == nil:
		r.events.push(event{at: r.now + time.Duration(t.left), kind: waited, task: t})
		r.expectNext(t)
	case m != t.caller().machine:
		r.events.push(event{at: r.now + t.hop, kind: called, task: t})
	default:
		r.reach(t)
	}
}

func (t *task) caller() *task { return &t.request.tasks[t.request.of.Stages[t.stage].Caller] }

func (r *run) reach(t *task) {
	t.reached = true
	r.policy.reached(t)
}

// allocate sets resources aside for a task that has not reached its machine.
func (r *run) allocate(t *task) {
	t.vacant = true
	t.machine.vacant.add(t.service.need, 1)
	r.reshare(t.machine)
}

func (r *run) begin(t *task) {
	m := t.machine
	if t.vacant {
		m.vacant.add(t.service.need, -1)
	}
	m.settle(r.now)
	m.running = append(m.running, t)
	r.reshare(m)
	r.expectNext(t)
}

// expectNext follows the start of a task. A stage is due once all those before it have had their mean time.
func (r *run) expectNext(t *task) {
	if !r.Allocating {
		return
	}
	for _, i := range t.request.of.next[t.stage] {
		next := &t.request.tasks[i]
		next.due = max(next.due, r.now+t.request.of.usual[t.stage])
		if next.unstarted--; next.unstarted == 0 && !next.skipped && next.service != nil {
			r.events.push(event{at: next.due, kind: due, task: next})
		}
	}
}

func (r *run) end(t *task) {
	q := t.request
	r.policy.ended(t)
	awaited := !q.of.detached[t.stage]
	if awaited {
		q.awaited--
	}
	if awaited && q.awaited == 0 {
		r.latencies = append(r.latencies, r.now-q.arrived)
		if r.now-q.arrived > q.of.slo {
			r.result.Violations++
		}
		if r.now <= r.Duration {
			r.result.Throughput++
		}
	}
	if q.left--; q.left == 0 {
		r.policy.finished(q)
	}
	for _, i := range q.of.next[t.stage] {
		next := &q.tasks[i]
		if next.waitsFor--; next.waitsFor == 0 && next.skipped {
			r.end(next)
		} else if next.waitsFor == 0 {
			r.policy.ready(next)
		}
	}
}

// passTo moves the clock, and adds the use meanwhile to the points of the curve.
func (r *run) passTo(then time.Duration) {
	from, to, width := float64(r.now), float64(then), float64(r.Duration)/samples
	for i := int(from / width); then > r.now && i < samples && float64(i)*width < to; i++ {
		r.result.Curve[i] += r.use * (min(to, float64(i+1)*width) - max(from, float64(i)*width)) / (width * float64(r.Machines))
	}
	r.now = then
}

// reshare follows each change of what runs or is allocated on a machine.
func (r *run) reshare(m *machine) {
	m.settle(r.now)
	m.version++
	var idle usage
	if r.Allocating {
		idle = r.policy.vacancy(m)
		idle.add(m.vacant, 1)
	}
	r.use -= m.use
	if next := m.share(float64(r.Cores), idle); len(m.running) > 0 {
		r.events.push(event{at: r.now + next, kind: progress, machine: m, version: m.version})
	}
	r.use += m.use
}

func (r *run) summary() Result {
	round := func(x float64) float64 { return math.Round(x*1e4) / 1e4 }
	slices.Sort(r.latencies)
	s := r.result
	s.P50, s.P99 = round(1000*quantile(r.latencies, 0.5).Seconds()), round(1000*quantile(r.latencies, 0.99).Seconds())
	// A request that never ended counts as a miss.
	s.Violations = round((s.Violations + float64(s.Requests-len(r.latencies))) / float64(max(s.Requests, 1)))
	for i, use := range s.Curve {
		s.Utilization, s.Curve[i] = s.Utilization+use/samples, round(max(use, 0))
	}
	for _, use := range slices.Sorted(slices.Values(s.Curve))[samples-samples/10:] {
		s.PeakUtilization += use / (samples / 10)
	}
	s.PeakUtilization = round(s.PeakUtilization)
	s.Utilization, s.Throughput = round(s.Utilization), round(s.Throughput/r.Duration.Seconds())
	return s
}
