package simulate

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"trimtab/model/admission"
)

// samples is the number of points in a Result's curve.
const samples = 100

// Result is one scheduler under one pattern.
type Result struct {
	Scheduler Scheduler `json:"scheduler"`
	Pattern   Pattern   `json:"pattern"`
	P50       float64   `json:"p50_ms"`
	P99       float64   `json:"p99_ms"`
	// Violations is the share of requests that missed their type's SLO.
	Violations float64 `json:"violation_rate"`
	// Utilization is the mean of CPU, memory and bandwidth use, while requests arrive.
	Utilization float64 `json:"utilization"`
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
	service  *service
	machine  *machine
	waitsFor int
	// calls is a random number from 0 to 1. The stage makes the calls whose Share in the profile is above it.
	calls              float64
	skipped, stretched bool
	// left is the work still to do, in nanoseconds at full speed.
	left, speed float64
	// priority orders a machine's queue, the lowest first.
	priority time.Duration
}

// policy is a scheduler. It calls run.start once for each task that it is told is ready, and for the first of each arrival.
type policy interface {
	arrive(*request)
	ready(*task)
	ended(*task)
	finished(*request)
	// wake returns when advance is next due.
	wake() time.Duration
	advance()
}

type run struct {
	*Experiment
	policy    policy
	now       time.Duration
	events    events
	machines  []machine
	latencies []time.Duration
	result    Result
}

// Run plays one pattern to the end of its last request.
func (e *Experiment) Run(s Scheduler, p Pattern) Result { return (&run{Experiment: e}).play(s, p) }

func (r *run) play(s Scheduler, p Pattern) Result {
	r.machines, r.result = make([]machine, r.Machines), Result{Scheduler: s, Pattern: p, Curve: make([]float64, samples)}
	r.policy = s.policy(r)
	random := rand.New(rand.NewPCG(r.Seed, 1))
	r.scheduleArrival(p, random)
	for {
		if wake := r.policy.wake(); wake != admission.Never && (len(r.events) == 0 || wake < r.events[0].at) {
			r.now = max(r.now, wake)
			r.policy.advance()
			continue
		}
		if len(r.events) == 0 {
			return r.summary()
		}
		next := r.events.pop()
		r.now = next.at
		switch next.kind {
		case arrival:
			r.arrive(random)
			r.scheduleArrival(p, random)
		case called:
			r.begin(next.task)
		case waited:
			r.end(next.task)
		case progress:
			if m := next.machine; next.version == m.version {
				r.settle(m)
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

// start sends a task to a machine, which is nil for a wait.
func (r *run) start(t *task, m *machine) {
	t.machine = m
	switch {
	case m == nil:
		r.events.push(event{at: r.now + time.Duration(t.left), kind: waited, task: t})
	case m != t.request.tasks[t.request.of.Stages[t.stage].Caller].machine:
		r.events.push(event{at: r.now + r.scaled(hop), kind: called, task: t})
	default:
		r.begin(t)
	}
}

func (r *run) begin(t *task) {
	r.settle(t.machine)
	t.machine.running = append(t.machine.running, t)
	r.reshare(t.machine)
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

// settle spreads a machine's use since it last changed over the points of the curve.
func (r *run) settle(m *machine) {
	from, width := float64(m.settled), float64(r.Duration)/samples
	use := m.settle(r.now)
	for i, to := int(from/width), float64(r.now); use > 0 && i < samples && float64(i)*width < to; i++ {
		r.result.Curve[i] += use * (min(to, float64(i+1)*width) - max(from, float64(i)*width)) / (to - from) / width / float64(r.Machines)
	}
}

func (r *run) reshare(m *machine) {
	m.version++
	if next := m.share(float64(r.Cores)); len(m.running) > 0 {
		r.events.push(event{at: r.now + next, kind: progress, machine: m, version: m.version})
	}
}

func (r *run) summary() Result {
	round := func(x float64) float64 { return math.Round(x*1e4) / 1e4 }
	slices.Sort(r.latencies)
	s := r.result
	s.P50, s.P99 = round(1000*quantile(r.latencies, 0.5).Seconds()), round(1000*quantile(r.latencies, 0.99).Seconds())
	// A request that never ended counts as a miss.
	s.Violations = round((s.Violations + float64(s.Requests-len(r.latencies))) / float64(max(s.Requests, 1)))
	for i, use := range s.Curve {
		s.Utilization, s.Curve[i] = s.Utilization+use/samples, round(use)
	}
	s.Utilization, s.Throughput = round(s.Utilization), round(s.Throughput/r.Duration.Seconds())
	return s
}
