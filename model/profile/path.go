package profile

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
)

// usualShare is the share of its caller's visits in which a call must be made to be on the critical path.
const usualShare = 0.5

// cost is how long a call keeps its caller waiting, at the quantile q.
func (s *Stage) cost(q float64) Millis {
	if s.Async {
		return 0
	}
	return s.Duration.At(q) + s.Gap.At(q)
}

// chains returns, for each of a stage's calls, the cost of the longest
// sequence of calls that ends with it.
func (r *Request) chains(stage int, cost func(*Stage) Millis) map[int]Millis {
	upTo := map[int]Millis{}
	for _, call := range r.Stages[stage].Calls {
		var start Millis
		for _, before := range r.Stages[call].After {
			start = max(start, upTo[before])
		}
		upTo[call] = start + cost(&r.Stages[call])
	}
	return upTo
}

// CriticalPath returns the stages that a typical request waits for, in the
// order in which they start. Making any other stage faster gains nothing.
func (r *Request) CriticalPath() []int { return r.appendCritical(nil, 0) }

func (r *Request) appendCritical(path []int, stage int) []int {
	cost := func(s *Stage) Millis {
		if s.Share < usualShare {
			return 0
		}
		return s.cost(0.5)
	}
	upTo := r.chains(stage, cost)
	var chain []int
	for among := r.Stages[stage].Calls; len(among) > 0; {
		last := slices.MaxFunc(among, func(a, b int) int { return cmp.Compare(upTo[a], upTo[b]) })
		if cost(&r.Stages[last]) > 0 {
			chain = append(chain, last)
		}
		among = r.Stages[last].After
	}
	path = append(path, stage)
	for _, call := range slices.Backward(chain) {
		path = r.appendCritical(path, call)
	}
	return path
}

// Budgets divides the entry's SLO among the stages: each gets a target for its
// duration, such that the request meets the SLO if every stage meets its own.
// Along the longest sequence of calls, time is shared out in proportion to
// what each takes at the SLO's quantile. A call beside that sequence also gets
// the slack that it has. A stage that nobody waits for has no budget.
func (r *Request) Budgets(slo model.SLO) []model.Optional[time.Duration] {
	cost := func(s *Stage) Millis { return s.cost(slo.Quantile) }
	budgets := make([]model.Optional[time.Duration], len(r.Stages))
	budgets[0] = model.Some(slo.Target)
	for i, s := range r.Stages {
		budget, known := budgets[i].Get()
		if !known {
			continue
		}
		upTo := r.chains(i, cost)
		var longest Millis
		beyond := map[int]Millis{} // the longest sequence that follows a call
		for _, call := range slices.Backward(s.Calls) {
			longest = max(longest, upTo[call])
			for _, before := range r.Stages[call].After {
				beyond[before] = max(beyond[before], beyond[call]+cost(&r.Stages[call]))
			}
		}
		for _, call := range s.Calls {
			callee := &r.Stages[call]
			if takes := callee.Duration.At(slo.Quantile); takes > 0 && !callee.Async {
				forCalls := millis(budget) * longest / (longest + s.Own.At(slo.Quantile))
				budgets[call] = model.Some((forCalls * takes / (upTo[call] + beyond[call])).Duration())
			}
		}
	}
	return budgets
}
