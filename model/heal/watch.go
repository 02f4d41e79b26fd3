package heal

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
)

const (
	// minVisits is the fewest visits by which a stage is evaluated. Fewer are carried over to the next evaluation.
	minVisits = 10
	// persistence is how many evaluations in a row it takes to make a stage late, or on time again.
	persistence = 3
	// An evaluation finds a stage late if at least this share of its visits were over budget, and at least twice the
	// share that the SLO allows. Half as many keep a stage late.
	overShare = 0.1
	// A stage whose mean overrun is less than this share of the worst stage's is not what makes its request late.
	materialShare = 1.0 / 3
	// recovered is the entry's slack from which its late stages count as on time again.
	recovered = 0.3
	// stale is how long a request type may have no traces before its figures are dropped.
	stale = 30 * time.Second
)

// Findings are the result of one evaluation, by service.
type Findings struct {
	// Shares holds each callee's latency, with its share of an entry's SLO as the target. If a callee has several
	// stages, this is the one with the least slack.
	Shares map[string]model.Latency
	// Sensitivity is the highest measured profile.Terms.S among a traced service's stages, or else the assumed one.
	Sensitivity map[string]int
	// Late says in words how a service is late. Waiting has the same words for each service that waits on a late one.
	// No service is in both.
	Late, Waiting map[string]string
}

// Watcher follows each stage's own time against its budget. It holds about 100 bytes for each stage of the profile, and
// is not safe for concurrent use.
type Watcher struct {
	requests map[requestName]*watchedRequest
}

type requestName struct{ service, route string }

type watchedRequest struct {
	// traces is the request type's count of traces, and lastVisited is when that was last seen to rise.
	traces      int64
	lastVisited time.Time
	// healthy holds the timings of each entry's stages from when the entry was last comfortable. Budgets that followed
	// the present timings would grow with the very stage that is late, and blame all the others as much.
	healthy map[stageName]*profile.Request
	stages  map[stageName]*watchedStage
}

type watchedStage struct {
	budget time.Duration
	// open gathers visits for the next evaluation, and last holds those of the latest one.
	open, last tally
	late       bool
	// streak counts the evaluations in a row that disagreed with late.
	streak int
	// overdue holds the visits of the latest evaluation that found the stage late.
	overdue tally
}

// tally counts visits, those whose own time was over budget, and by how much.
type tally struct {
	visits, over int
	excess       float64
}

func (t tally) meanExcess() float64 { return t.excess / float64(max(t.visits, 1)) }

// Observe counts a trace against the budgets that the last evaluation set.
func (w *Watcher) Observe(t profile.Trace) {
	r := cmp.Or(w.requests[requestName{t.Entry.Service, t.Route}], w.requests[requestName{t.Entry.Service, profile.Pooled}])
	// A partial trace is skipped, since the wait for a call whose span is missing would count as own time.
	if r != nil && len(r.stages) > 0 && !t.Partial {
		r.count(t.Entry)
	}
}

func (r *watchedRequest) count(v *profile.Visit) {
	if s := r.stages[stageName{v.Service, v.Operation}]; s != nil && !v.Untraced {
		if own, timed := v.Own().Get(); timed {
			if s.open.visits++; own > s.budget {
				s.open.over++
				s.open.excess += float64(own - s.budget)
			}
		}
	}
	for _, call := range v.Calls {
		r.count(call.Callee)
	}
}

// Evaluate evaluates the traces that were observed since its last call, and sets the budgets for the next. The profile must
// be a Learner's, and must not change afterwards.
func (w *Watcher) Evaluate(now time.Time, p profile.Profile, cluster Cluster) Findings {
	ev := evaluation{cluster, Findings{map[string]model.Latency{}, sensitivities(p, cluster), map[string]string{}, map[string]string{}}}
	requests := make(map[requestName]*watchedRequest, len(p.Requests))
	for i := range p.Requests {
		r := &p.Requests[i]
		name := requestName{r.Service, r.Route}
		watched := cmp.Or(w.requests[name], &watchedRequest{})
		if watched.traces != r.Count {
			watched.traces, watched.lastVisited = r.Count, now
		}
		if now.Sub(watched.lastVisited) < stale {
			ev.addRequest(r, watched)
		} else {
			watched.stages = nil
		}
		requests[name] = watched
	}
	w.requests = requests
	maps.DeleteFunc(ev.Waiting, func(service, _ string) bool { return ev.Late[service] != "" })
	return ev.Findings
}

// evaluation builds up the findings of one pass over the profile.
type evaluation struct {
	cluster Cluster
	Findings
}

// sensitivities returns each service's sensitivity. One stage's measured value wins over another's assumed one.
func sensitivities(p profile.Profile, cluster Cluster) map[string]int {
	assumed, seen := map[string]int{}, map[string]int{}
	for _, r := range p.Requests {
		for i := range r.Stages {
			s := &r.Stages[i]
			switch service, known := cluster.Service(s.Service); {
			case !known || s.Untraced:
			case s.Terms.SAssumed:
				assumed[service] = s.Terms.S
			default:
				seen[service] = max(seen[service], s.Terms.S)
			}
		}
	}
	maps.Copy(assumed, seen)
	return assumed
}

// addRequest evaluates one request type. Its entries are the outermost stages that have an SLO, since a trace often
// begins at a proxy or a load generator that has none.
func (ev evaluation) addRequest(r *profile.Request, w *watchedRequest) {
	stages, healthy := map[stageName]*watchedStage{}, map[stageName]*profile.Request{}
	for i := 0; i < len(r.Stages); {
		name := nameOf(&r.Stages[i])
		service, known := ev.cluster.Service(name.service)
		if reference := w.healthy[name]; reference != nil && healthy[name] == nil {
			healthy[name] = reference
		}
		latency, measured := ev.cluster.Latency(service).Get()
		if !known || !measured || r.Stages[i].Untraced {
			i++
			continue
		}
		e := entry{service, latency, subtree(r, i)}
		if r.Stages[i].Duration.Samples == 0 { // a stream, or a request that the SLO excludes
			i += len(e.Stages)
			continue
		}
		// Traces arrive later than the entry's measured latency, so only their own durations can show that they were
		// healthy.
		if took := r.Stages[i].Duration; took.Samples >= minVisits &&
			(model.Latency{SLO: latency.SLO, Observed: took.At(latency.SLO.Quantile).Duration()}).Slack() >= comfortable {
			healthy[name] = e.Request
		}
		allowed := budgets(e.Request, latency.SLO)
		if healthy[name] != nil {
			maps.Copy(allowed, budgets(healthy[name], latency.SLO))
		}
		ev.addShares(e, allowed)
		ev.updateStages(e, allowed, w.stages, stages)
		i += len(e.Stages)
	}
	w.stages, w.healthy = stages, healthy
}

// entry is a service with an SLO, and its part of one type of request.
type entry struct {
	service string
	latency model.Latency
	*profile.Request
}

// matchesOtherStack reports whether a peer's name matches only the short name of a service in another stack. Peers have
// names such as "redis", which may just as well mean a server outside the cluster.
func (e entry) matchesOtherStack(peer, service string) bool {
	stack, short := strings.CutSuffix(strings.ToLower(service), "_"+strings.ToLower(peer))
	return short && !strings.HasPrefix(strings.ToLower(e.service), stack+"_")
}

// addShares records each callee's latency against its share of the entry's SLO.
func (ev evaluation) addShares(e entry, allowed map[stageName]budget) {
	for i := range e.Stages {
		s := &e.Stages[i]
		service, known := ev.cluster.Service(s.Host())
		target := allowed[nameOf(s)].whole
		if !known || service == e.service || s.Untraced && e.matchesOtherStack(s.Host(), service) || s.Async || target <= 0 || s.Duration.Samples < minVisits {
			continue
		}
		share := shareOf(e, s, target)
		if held, has := ev.Shares[service]; !has || share.Slack() < held.Slack() {
			ev.Shares[service] = share
		}
	}
}

// updateStages evaluates the entry's stages, gives them their new budgets, and moves them from before to after.
func (ev evaluation) updateStages(e entry, allowed map[stageName]budget, before, after map[stageName]*watchedStage) {
	var names []stageName
	var worst float64
	for i := range e.Stages {
		name := nameOf(&e.Stages[i])
		if _, budgeted := allowed[name]; !budgeted || after[name] != nil {
			continue
		}
		s := cmp.Or(before[name], &watchedStage{})
		if s.open.visits >= minVisits {
			s.last = s.open
		}
		names, after[name], worst = append(names, name), s, max(worst, s.last.meanExcess())
	}
	for _, name := range names {
		s := after[name]
		s.update(e.latency, worst)
		if s.budget = allowed[name].own; s.late {
			ev.reportLate(e, name, s)
		}
	}
}

// update decides whether the stage is late. The thresholds are easier to meet for a stage that is late already, so that
// it does not flap. Worst is the largest mean overrun among the entry's stages.
func (s *watchedStage) update(entry model.Latency, worst float64) {
	slack, share, material := comfortable, min(max(overShare, 2*(1-entry.SLO.Quantile)), 0.5), materialShare
	if s.late {
		slack, share, material = recovered, share/2, material/2
	}
	atRisk := entry.Slack() < slack
	if atRisk && s.open.visits < minVisits {
		return
	}
	late := atRisk && float64(s.open.over) >= share*float64(s.open.visits) && s.open.meanExcess() >= material*worst
	if late {
		s.overdue = s.open
	}
	s.open = tally{}
	if s.streak++; late == s.late || s.streak >= persistence {
		s.late, s.streak = late, 0
	}
}

// reportLate adds a late stage to the findings. Each service keeps its first reason, which is from its most frequent
// request type.
func (ev evaluation) reportLate(e entry, name stageName, s *watchedStage) {
	service, known := ev.cluster.Service(name.service)
	reason := fmt.Sprintf("%s (%s) is late: its own time was over its budget of %s in %d of %d visits, by %s on average, with %s at %v",
		cmp.Or(service, name.service), name.operation, model.Milliseconds(s.budget), s.overdue.over, s.overdue.visits,
		model.Milliseconds(time.Duration(s.overdue.excess/float64(s.overdue.over))), e.service, e.latency)
	if known {
		ev.Late[service] = cmp.Or(ev.Late[service], reason)
	}
	for _, waiting := range waitingOn(e.Request, name) {
		if service, known := ev.cluster.Service(waiting.Service); known {
			ev.Waiting[service] = cmp.Or(ev.Waiting[service], reason)
		}
	}
}
