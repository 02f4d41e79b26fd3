package schedule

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

// Kind is a type of request, as the scheduler plans it.
type Kind struct {
	Route      string  `json:"route"`
	Volatility float64 `json:"volatility"`
	// Stages begin with the entry. Each comes after all that it refers to.
	Stages []Stage `json:"stages"`
}

// Stage is the own work of one visit, which is taken to come before the visit's calls.
type Stage struct {
	// Service is empty for a wait that holds nothing, such as an untraced database.
	Service   string `json:"service"`
	Operation string `json:"operation"`
	// Visit is its index in the profile.
	Visit int `json:"-"`
	// Caller is zero for the entry too.
	Caller int `json:"caller"`
	// After lists the stages that must end before it starts.
	After []int `json:"after"`
	// Detached is set if the request's answer does not wait for it.
	Detached bool `json:"-"`
	// Time is what is reserved and Mean what is expected. Both are less for a call that is not always made.
	Time        time.Duration `json:"time_ns"`
	Mean        time.Duration `json:"mean_ns"`
	Need        Resources     `json:"need"`
	Sensitivity int           `json:"sensitivity"`
}

// KindOf turns the calls beneath one stage of a request into a graph of own work.
// Resolve names a stage's service. Each stage needs one core.
func KindOf(r *profile.Request, entry int, resolve func(string) (string, bool)) Kind {
	k := Kind{Route: r.Route, Volatility: r.Volatility}
	if entry > 0 {
		k.Route = r.Stages[entry].Operation
	}
	// add returns the stages whose end is the end of the visit.
	var add func(visit, caller int, after []int, reach float64) []int
	add = func(visit, caller int, after []int, reach float64) []int {
		from, self := &r.Stages[visit], len(k.Stages)
		own := from.Own
		if own.Samples == 0 {
			own = from.Duration
		}
		s := Stage{
			Operation: from.Operation, Visit: visit, Caller: caller, After: after, Sensitivity: cmp.Or(from.Terms.S, 3),
			Time: max((cmp.Or(from.Reserve, r.Band.Reserve(own)) * profile.Millis(reach)).Duration(), shortestStage),
			Mean: (own.Mean * profile.Millis(reach)).Duration(),
		}
		if service, known := resolve(from.Service); known && !from.Untraced {
			s.Service, s.Need.CPU = service, 1
		}
		s.Detached = self > 0 && (from.Async || k.Stages[caller].Detached)
		k.Stages = append(k.Stages, s)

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
	return k
}

// Sound reports whether a Kind that came from elsewhere can be planned.
func (k *Kind) Sound() bool {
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
		cost += time.Duration(float64(k.Stages[i].Mean) * float64(k.Stages[i].Need.CPU))
	}
	return cost
}

// urgency is the reorder ratio R, for each SLO's worth of waiting.
func (k *Kind) urgency() float64 {
	if k == nil {
		return 0.5 / time.Millisecond.Seconds() // a middling request
	}
	shortest := k.Stages[0].Time
	for i := range k.Stages {
		if k.Stages[i].Service != "" {
			shortest = min(shortest, k.Stages[i].Time)
		}
	}
	return max(k.Volatility, 1.0/27) / shortest.Seconds()
}
