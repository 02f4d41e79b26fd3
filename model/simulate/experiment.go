// Package simulate is a discrete-event simulator for the experiments of two papers: v-MLP's
// cluster (experiment.go), which runs package vmlp, and carry-on WRR's queues (rounds.go), which
// run admission.RoundRobin. All is seeded, and every scheduler gets the same requests with the same work.
package simulate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/profile/shipped"
	"trimtab/model/vmlp"
)

const (
	// maxMachines and maxVisits bound the time and memory of a run.
	maxMachines = 10_000
	maxVisits   = 50_000_000
	// servicesPerMachine is how many replicas a machine has, on average.
	servicesPerMachine = 6
	// A call to another machine takes leastHop and an exponential time more, before times are scaled. The deviation
	// of that time is hopNoise × (C + 1), so that its variance spans the paper's factor of four from C = 1 to C = 3.
	leastHop = 50 * time.Microsecond
	hopNoise = 50 * time.Microsecond
	// Every machine has this much memory and bandwidth. Only shares of them matter.
	machineMemory    = 32 * model.GiB
	machineBandwidth = model.Bitrate(8e9)
)

// UsualContention is the default cost of contention. `go run ./bench calibration` measures it on real containers.
const UsualContention = 0.1

// Mixed is the Band of a stream that has every request type.
const Mixed profile.Band = "mixed"

// Bands lists the volatility bands, each of which the paper runs as a stream of its own.
func Bands() []profile.Band {
	return []profile.Band{profile.BandLow, profile.BandMid, profile.BandHigh}
}

// Config is one simulated cluster and its load.
type Config struct {
	Profile profile.Profile
	// Band keeps only the request types of one volatility band. It defaults to Mixed.
	Band            profile.Band
	Machines, Cores int
	// Contention is the cost of a shortage. A sensitive stage that gets a share x of what
	// it needs has 1 + Contention × (1 − x) times the work to do, as with a cold cache.
	Contention float64
	// Allocating sets a stage's resources aside from when it is due, so that they stand idle while
	// it is late. Otherwise machines are work-conserving: only running stages take a share.
	Allocating bool
	// Rate is the requests a second at a pattern's peak.
	Rate float64
	// Load is the share of the cluster's CPU that the peak asks for. All of the profile's
	// times are multiplied by one factor to make it so. Zero leaves them as they are.
	Load     float64
	Duration time.Duration
	Seed     uint64
	// CallCost is CPU that each traced visit takes beyond its own time.
	CallCost time.Duration
	// CPUOnly leaves out the memory and bandwidth that stages are assumed to need.
	CPUOnly bool
}

// Paper returns the set-up of the v-MLP evaluation. Its three bands are equally
// frequent, as are the types in a band, and each type has the band that the paper gives it.
// Its stages get the sensitivity and the communication level which, with the traces' own variability, put it in that band.
func Paper() (Config, error) {
	c := Config{Machines: 100, Cores: 4, Rate: 1000, Load: 0.9, Contention: UsualContention, Duration: 100 * time.Second, Seed: 1}
	for _, file := range []string{"socialnetwork.json", "trainticket.json"} {
		data, errRead := shipped.Profiles.ReadFile(file)
		p, err := profile.Parse(data)
		if err := errors.Join(errRead, err); err != nil {
			return c, err
		}
		for _, r := range p.Requests {
			terms := profile.Terms{S: 2, C: 1}
			switch r.Route {
			case "/wrk2-api/post/compose", "/api/v1/travelplanservice/travelPlan/cheapest":
				r.Count, r.Volatility, r.Band, terms = 1, 0.8, profile.BandHigh, profile.Terms{S: 3, C: 3}
			case "/api/v1/travelservice/trips/left":
				r.Count, r.Volatility, r.Band, terms = 2, 0.5, profile.BandMid, profile.Terms{S: 3, C: 2}
			default:
				r.Count, r.Volatility, r.Band = 1, 0.2, profile.BandLow
			}
			for i := range r.Stages {
				r.Stages[i].Terms = terms
			}
			c.Profile.Requests = append(c.Profile.Requests, r)
		}
	}
	return c, nil
}

// Experiment is a Config that has been checked and scaled. Its runs may be concurrent.
type Experiment struct {
	Config
	// Scale is the factor on the profile's times.
	Scale    float64
	types    []*requestType
	weight   float64
	services []*service
}

type requestType struct {
	vmlp.Kind
	// count is its relative frequency, and from holds the profile's figures for each stage.
	count float64
	from  []*profile.Stage
	// detached is set for each stage that the request's answer does not wait for.
	detached []bool
	// next lists, for each stage, those that wait for it.
	next    [][]int
	service []*service
	// ahead is, for each stage, the expected time from its start to the request's end.
	ahead []time.Duration
	// usual is each stage's mean time when it is called.
	usual []time.Duration
	slo   time.Duration
}

type service struct {
	name  string
	index int
	// need is the share of a machine's CPU, memory and bandwidth that a stage takes at full speed.
	need     usage
	load     float64
	machines []int
}

// Prepare checks a Config, scales its times, and spreads replicas over its machines.
func Prepare(c Config) (*Experiment, error) {
	c.Band = cmp.Or(c.Band, Mixed)
	e := &Experiment{Config: c, Scale: 1}
	services := map[string]*service{}
	var cost, visits float64
	for i := range c.Profile.Requests {
		r := &c.Profile.Requests[i]
		if r.Count <= 0 || c.Band != Mixed && r.Band != c.Band {
			continue
		}
		kind, inProfile := vmlp.KindOf(r, 0, func(name string) (string, bool) { return name, true })
		t := &requestType{Kind: kind, count: float64(r.Count)}
		t.Route = r.Name()
		for j := range t.Stages {
			s, from := &t.Stages[j], &r.Stages[inProfile[j]]
			t.from, t.detached = append(t.from, from), append(t.detached, j > 0 && (from.Async || t.detached[s.Caller]))
			if own := from.Own; own.Min < 0 || own.Mean < own.Min || !slices.IsSorted([]profile.Millis{own.Min, own.P10, own.P50, own.P90, own.P99, own.Max}) {
				return nil, fmt.Errorf("request %q: the own times of stage %d are missing or out of order", r.Name(), inProfile[j])
			}
			if s.Service == "" {
				t.service = append(t.service, nil)
				continue
			}
			extra := time.Duration(float64(c.CallCost) * t.reach(j))
			s.Time, s.Mean, s.P99 = s.Time+extra, s.Mean+extra, s.P99+extra
			services[s.Service] = cmp.Or(services[s.Service], &service{name: s.Service})
			services[s.Service].load += t.count * s.Mean.Seconds()
			t.service = append(t.service, services[s.Service])
		}
		e.types, e.weight = append(e.types, t), e.weight+t.count
		cost, visits = cost+t.count*t.Cost().Seconds(), visits+t.count*float64(len(t.Stages))
	}
	switch {
	case cost <= 0 && c.Band != Mixed:
		return nil, fmt.Errorf("the profile has no request of %s volatility with a count and a traced stage that takes time", c.Band)
	case !(c.Contention >= 0):
		return nil, errors.New("want a cost of contention of zero or more")
	case cost <= 0:
		return nil, errors.New("the profile has no request with a count and a traced stage that takes time")
	case c.Machines < 1 || c.Machines > maxMachines || c.Cores < 1 || !(c.Rate > 0) || !(c.Load >= 0) || c.Duration <= 0:
		return nil, fmt.Errorf("want 1 to %d machines, and cores, a rate and a duration above zero", maxMachines)
	case c.Rate*c.Duration.Seconds()*visits/e.weight > maxVisits:
		return nil, fmt.Errorf("the limit is %d million stages in a run; lower the rate or the duration", maxVisits/1_000_000)
	case c.Load > 0:
		e.Scale = c.Load * float64(c.Machines) * float64(c.Cores) / (c.Rate * cost / e.weight)
	}
	if e.Scale*cost/e.weight > time.Hour.Seconds() {
		return nil, errors.New("a request would take over an hour of CPU; raise the rate, or lower the load or the machines")
	}

	random := rand.New(rand.NewPCG(c.Seed, 0))
	for _, name := range slices.Sorted(maps.Keys(services)) {
		s, core := services[name], 1/float64(c.Cores)
		s.index, s.load, s.need[0] = len(e.services), s.load/cost, core
		if !c.CPUOnly {
			s.need[1], s.need[2] = min(core*(0.25+random.Float64()), 1), min(core*(0.25+random.Float64()), 1)
		}
		e.services = append(e.services, s)
	}
	e.spread()
	for _, t := range e.types {
		e.finishType(t, random)
	}
	return e, nil
}

// reach is the share of requests that make a stage's call.
func (t *requestType) reach(stage int) float64 {
	if stage == 0 {
		return 1
	}
	return t.from[stage].Share * t.reach(t.Stages[stage].Caller)
}

// spread gives services replicas in proportion to their load, each on the least loaded machine.
func (e *Experiment) spread() {
	loads, order := make([]float64, e.Machines), make([]int, e.Machines)
	for i := range order {
		order[i] = i
	}
	for _, s := range slices.SortedStableFunc(slices.Values(e.services), func(a, b *service) int { return cmp.Compare(b.load, a.load) }) {
		replicas := min(max(int(math.Ceil(s.load*servicesPerMachine*float64(e.Machines))), 2), e.Machines)
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(loads[a], loads[b]) })
		s.machines = slices.Clone(order[:replicas])
		for _, m := range s.machines {
			loads[m] += s.load / float64(replicas)
		}
	}
}

// finishType scales a request type's times, and sets its SLO to twice its p99 in an empty cluster.
func (e *Experiment) finishType(t *requestType, random *rand.Rand) {
	t.next, t.ahead = make([][]int, len(t.Stages)), make([]time.Duration, len(t.Stages))
	for _, from := range t.from {
		t.usual = append(t.usual, e.scaled(from.Own.Mean.Duration()+e.CallCost))
	}
	for i := len(t.Stages) - 1; i >= 0; i-- {
		s := &t.Stages[i]
		s.Time, s.Mean, s.P99 = max(e.scaled(s.Time), 1), e.scaled(s.Mean), e.scaled(s.P99)
		if at := t.service[i]; at != nil {
			s.Need.Memory, s.Need.Bandwidth = model.Bytes(at.need[1]*float64(machineMemory)), model.Bitrate(at.need[2]*float64(machineBandwidth))
		}
		t.ahead[i] += s.Mean
		for _, before := range s.After {
			t.next[before], t.ahead[before] = append(t.next[before], i), max(t.ahead[before], t.ahead[i])
		}
	}
	latencies := make([]time.Duration, 1000)
	for n := range latencies {
		tasks, ends := e.draw(t, random), make([]time.Duration, len(t.Stages))
		for i := range tasks {
			for _, before := range t.Stages[i].After {
				ends[i] = max(ends[i], ends[before])
			}
			ends[i] += time.Duration(tasks[i].left)
			if i > 0 && !tasks[i].skipped && e.Machines > 1 {
				ends[i] += tasks[i].hop
			}
			if !t.detached[i] {
				latencies[n] = max(latencies[n], ends[i])
			}
		}
	}
	slices.Sort(latencies)
	t.slo = max(2*quantile(latencies, 0.99), 1)
}

func (e *Experiment) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * e.Scale)
}

// draw returns the tasks of one request, each with random work. As in deploy/twin, one random number decides all the calls of a stage.
func (e *Experiment) draw(t *requestType, random *rand.Rand) []task {
	tasks := make([]task, len(t.Stages))
	for i := range tasks {
		s, from := &t.Stages[i], t.from[i]
		task, caller := &tasks[i], &tasks[s.Caller]
		task.stage, task.service, task.waitsFor, task.unstarted = i, t.service[i], len(s.After), len(s.After)
		if task.skipped = i > 0 && (caller.skipped || from.Share <= caller.calls); task.skipped {
			continue
		}
		own := from.Own.At(random.Float64()).Duration()
		if task.service != nil {
			own += e.CallCost
			task.hop = e.scaled(leastHop + time.Duration(random.ExpFloat64()*float64(hopNoise)*float64(max(from.Terms.C, 1)+1)))
			task.penalty = e.Contention * susceptibility(s.Sensitivity, random)
		}
		task.left, task.calls = float64(e.scaled(own)), random.Float64()
	}
	return tasks
}

// susceptibility is the factor on the cost of contention for one visit. The paper's three
// levels of sensitivity are no cost, a higher mean, and a higher mean and variance.
func susceptibility(sensitivity int, random *rand.Rand) float64 {
	switch sensitivity {
	case 1:
		return 0
	case 2:
		return 1
	}
	return random.ExpFloat64()
}

func (e *Experiment) cluster() vmlp.Cluster {
	var c vmlp.Cluster
	for m := range e.Machines {
		size := vmlp.Resources{CPU: model.Cores(e.Cores), Memory: machineMemory, Bandwidth: machineBandwidth}
		c.Machines = append(c.Machines, vmlp.Machine{Name: strconv.Itoa(m), Size: size})
	}
	for _, s := range e.services {
		listed := vmlp.Service{Name: s.name}
		for _, m := range s.machines {
			listed.Machines = append(listed.Machines, c.Machines[m].Name)
		}
		c.Services = append(c.Services, listed)
	}
	return c
}

func quantile(sorted []time.Duration, q float64) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[max(int(math.Ceil(q*float64(len(sorted)))), 1)-1]
}
