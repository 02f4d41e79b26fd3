// Package heal does latency budgeting for v-MLP's self-healing. It divides an entry service's SLO among the stages
// behind it, and finds the stages that keep exceeding their budgets. Both are inputs to the CPU controller, which gives
// a late stage more CPU (resource stretch).
package heal

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/slo"
)

// comfortable is the slack from which a service is well inside its SLO: its latency is at most 80% of the target.
const comfortable = 0.2

// Cluster is what is known of the services that spans name.
type Cluster interface {
	// Service returns the service that goes by a name in spans.
	Service(name string) (string, bool)
	// Latency is known for a service that has an SLO of its own, and is measured.
	Latency(service string) model.Optional[model.Latency]
}

// shareOf compares a stage's latency with its budget, which is its share of the entry's SLO. Percentiles do not add up,
// so a stage can be over its share of an SLO that is in no danger. While the entry is comfortable, the stage's target
// is therefore raised to give it the entry's slack. An untraced stage misses its share only if more visits were slow
// than chance explains.
func shareOf(e entry, s *profile.Stage, target time.Duration) model.Latency {
	quantile := e.latency.SLO.Quantile
	share := model.Latency{SLO: model.SLO{Quantile: quantile, Target: target}, Observed: s.Duration.At(quantile).Duration(), ShareOf: e.service}
	if slack := e.latency.Slack(); slack >= comfortable && share.Slack() < slack {
		share.SLO.Target = time.Duration(min(float64(share.Observed)/(1-slack)+1, 1<<62))
	}
	if s.Untraced && share.Observed > share.SLO.Target {
		slow := s.Over(share.SLO.Target)
		share.Inconclusive = !slo.Requests{Fast: s.Duration.Samples - slow, Slow: slow}.Misses(share.SLO)
	}
	return share
}

// stageName identifies a stage without its position in the graph, so repeated calls have the same one.
type stageName struct{ service, operation string }

func nameOf(s *profile.Stage) stageName { return stageName{s.Service, s.Operation} }

// budget is a stage's part of an SLO: for its whole visit, and for its own time.
type budget struct{ whole, own time.Duration }

// budgets divides an SLO among a request's stages, in proportion to their times.
func budgets(r *profile.Request, slo model.SLO) map[stageName]budget {
	all := map[stageName]budget{}
	for i, part := range r.Budgets(slo) {
		s := &r.Stages[i]
		whole, takes := part.Or(0), s.Duration.At(slo.Quantile)
		if whole <= 0 || takes <= 0 {
			continue
		}
		own := time.Duration(float64(whole) * min(float64(s.Own.At(slo.Quantile)/takes), 1))
		held := all[nameOf(s)]
		all[nameOf(s)] = budget{max(held.whole, whole), max(held.own, own)}
	}
	return all
}

// subtreeEnd returns the index that follows the last stage beneath a stage.
func subtreeEnd(r *profile.Request, stage int) int {
	for len(r.Stages[stage].Calls) > 0 {
		stage = slices.Max(r.Stages[stage].Calls)
	}
	return stage + 1
}

// subtree returns the part of a request that begins at a stage.
func subtree(r *profile.Request, stage int) *profile.Request {
	shift := func(indexes []int) (shifted []int) {
		for _, i := range indexes {
			shifted = append(shifted, i-stage)
		}
		return shifted
	}
	stages := slices.Clone(r.Stages[stage:subtreeEnd(r, stage)])
	stages[0].After = nil
	for i := range stages {
		stages[i].Calls, stages[i].After = shift(stages[i].Calls), shift(stages[i].After)
	}
	return &profile.Request{Stages: stages}
}

// waitingOn returns the stages that cannot end, or cannot start, until one of
// the given name has ended: its callers, and what comes after it or after them.
func waitingOn(r *profile.Request, late stageName) []*profile.Stage {
	// holds marks the late stage and the callers that wait for it. follows marks the stages that start after those.
	holds := make([]bool, len(r.Stages))
	for i := len(r.Stages) - 1; i >= 0; i-- {
		holds[i] = nameOf(&r.Stages[i]) == late ||
			slices.ContainsFunc(r.Stages[i].Calls, func(call int) bool { return holds[call] && !r.Stages[call].Async })
	}
	var waiting []*profile.Stage
	follows := make([]bool, len(r.Stages))
	for i := range r.Stages {
		s := &r.Stages[i]
		follows[i] = follows[i] || slices.ContainsFunc(s.After, func(before int) bool { return holds[before] || follows[before] })
		for _, call := range s.Calls {
			follows[call] = follows[i]
		}
		if (holds[i] || follows[i]) && nameOf(s) != late && !s.Untraced {
			waiting = append(waiting, s)
		}
	}
	return waiting
}
