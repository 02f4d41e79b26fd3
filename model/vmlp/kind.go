package vmlp

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
)

// shortestStage keeps a stage that took no measurable time from dividing by zero.
const shortestStage = 10 * time.Microsecond

// Resources is what a machine has, or what a stage holds while it runs.
type Resources struct {
	CPU       model.Cores   `json:"cpu"`
	Memory    model.Bytes   `json:"memory,omitzero"`
	Bandwidth model.Bitrate `json:"bandwidth,omitzero"`
}

// Kind is a type of request, as a graph of stages.
type Kind struct {
	Route      string  `json:"route"`
	Volatility float64 `json:"volatility"`
	// Stages begins with the entry service's stage. Each stage comes after those that it refers to.
	Stages []Stage `json:"stages"`
}

// Stage is one service's own work for a request. The planner assumes that it comes before the calls that the service makes.
type Stage struct {
	// Service is empty for a wait that holds nothing, such as an untraced database.
	Service   string `json:"service"`
	Operation string `json:"operation"`
	// Caller is the index of the stage that calls this one. The first stage has 0.
	Caller int `json:"caller"`
	// After lists the stages that must end before it starts.
	After []int `json:"after"`
	// Time is what the request's volatility band reserves, and Mean what is expected. They and P99 are less for a call that is not always made.
	Time        time.Duration `json:"time_ns"`
	Mean        time.Duration `json:"mean_ns"`
	P99         time.Duration `json:"p99_ns,omitzero"`
	Need        Resources     `json:"need"`
	Sensitivity int           `json:"sensitivity"`
}

// KindOf builds the Kind of the part of a profile that begins at the stage entry. Resolve turns a name in spans
// into a service's. Each stage needs one core, and visits gives its index in the profile.
func KindOf(r *profile.Request, entry int, resolve func(string) (string, bool)) (k Kind, visits []int) {
	k = Kind{Route: r.Route, Volatility: r.Volatility}
	if entry > 0 {
		k.Route = r.Stages[entry].Operation
	}
	// add appends a visit and its calls, and returns the stages with which the visit ends. Reach is the share of requests that make it.
	var add func(visit, caller int, after []int, reach float64) []int
	add = func(visit, caller int, after []int, reach float64) []int {
		from, self := &r.Stages[visit], len(k.Stages)
		own := from.Own
		if own.Samples == 0 {
			own = from.Duration
		}
		s := Stage{
			Operation: from.Operation, Caller: caller, After: after, Sensitivity: cmp.Or(from.Terms.S, 3),
			Time: max((cmp.Or(from.Reserve, r.Band.Reserve(own)) * profile.Millis(reach)).Duration(), shortestStage),
			Mean: (own.Mean * profile.Millis(reach)).Duration(), P99: (own.P99 * profile.Millis(reach)).Duration(),
		}
		if service, known := resolve(from.Service); known && !from.Untraced {
			s.Service, s.Need.CPU = service, 1
		}
		k.Stages, visits = append(k.Stages, s), append(visits, visit)

		ends, awaited := map[int][]int{}, map[int]bool{}
		for _, call := range from.Calls {
			var before []int
			for _, sibling := range r.Stages[call].After {
				before, awaited[sibling] = append(before, ends[sibling]...), true
			}
			if len(before) == 0 {
				before = []int{self}
			}
			ends[call] = add(call, self, before, reach*min(max(r.Stages[call].Share, 0), 1))
		}
		var last []int
		for _, call := range from.Calls {
			if !awaited[call] && !r.Stages[call].Async {
				last = append(last, ends[call]...)
			}
		}
		if len(last) == 0 {
			return []int{self}
		}
		return last
	}
	add(entry, 0, nil, 1)
	return k, visits
}

// Valid reports whether a Kind that came over the network can be planned.
func (k *Kind) Valid() bool {
	for i, s := range k.Stages {
		if s.Time <= 0 || s.Caller < 0 || s.Caller >= max(i, 1) || slices.ContainsFunc(s.After, func(j int) bool { return j < 0 || j >= i }) {
			return false
		}
	}
	return len(k.Stages) > 0
}

// Cost is the CPU time that one request is expected to take.
func (k *Kind) Cost() (cost time.Duration) {
	for i := range k.Stages {
		cost += k.Stages[i].cost()
	}
	return cost
}

func (s *Stage) cost() time.Duration { return time.Duration(float64(s.Mean) * float64(s.Need.CPU)) }
