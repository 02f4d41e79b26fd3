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
	// minVisits make one look at a stage. Fewer wait for the next.
	minVisits = 10
	// persistence is how many looks in a row make a stage late, or on time again.
	persistence = 3
	// A look is late if this share of its visits were over budget, and twice
	// what the SLO allows. Half as many keep a stage late.
	overShare = 0.1
	// A stage that overruns by less than this share of what the worst one does
	// is not what makes its request late.
	materialShare = 1.0 / 3
	// recovered is the entry's slack at which healing winds down.
	recovered = 0.3
	// stale is the silence after which a request type's figures are dropped.
	stale = 30 * time.Second
)

// Findings are what a look at the traces shows, by service.
type Findings struct {
	// Shares holds a callee's latency against its share of an entry's SLO, both
	// for the one of its stages that has least slack.
	Shares map[string]model.Latency
	// Sensitivity is the highest S that was seen of a traced service's stages,
	// or else the one that is assumed.
	Sensitivity map[string]int
	// Late says how a service is late, and Waiting which late one it waits on.
	// No service is in both.
	Late, Waiting map[string]string
}

// Watcher follows each stage's own time against its budget. It holds a few
// words for each stage of the profile, and is not safe for concurrent use.
type Watcher struct {
	requests map[requestName]*watchedRequest
}

type requestName struct{ service, route string }

type watchedRequest struct {
	// lastVisited is when its count of traces was last seen to rise.
	traces      int64
	lastVisited time.Time
	// healthy holds how each entry's stages were timed when it last was
	// comfortable. Budgets in proportion to the present would grow with the very
	// stage that is late, and blame all others as much.
	healthy map[stageName]*profile.Request
	stages  map[stageName]*watchedStage
}

type watchedStage struct {
	budget time.Duration
	// open gathers visits for the next look, and last is the latest look's.
	open, last tally
	late       bool
	// against counts the looks in a row that disagreed with late.
	against int
	// overdue is the latest look that was late.
	overdue tally
}

// tally counts visits, those whose own time was over budget, and by how much.
type tally struct {
	visits, over int
	excess       float64
}

func (t tally) meanExcess() float64 { return t.excess / float64(max(t.visits, 1)) }

// Observe counts a trace against the budgets of the last look.
func (w *Watcher) Observe(t profile.Trace) {
	r := cmp.Or(w.requests[requestName{t.Entry.Service, t.Route}], w.requests[requestName{t.Entry.Service, profile.Pooled}])
	// Where spans are missing, waiting passes for own time.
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

// Look judges the traces since the last look, and sets the budgets for the
// next. The profile must be a Learner's, and must not change afterwards.
func (w *Watcher) Look(now time.Time, p profile.Profile, cluster Cluster) Findings {
	l := look{cluster, Findings{map[string]model.Latency{}, sensitivities(p, cluster), map[string]string{}, map[string]string{}}}
	requests := make(map[requestName]*watchedRequest, len(p.Requests))
	for i := range p.Requests {
		r := &p.Requests[i]
		name := requestName{r.Service, r.Route}
		watched := cmp.Or(w.requests[name], &watchedRequest{})
		if watched.traces != r.Count {
			watched.traces, watched.lastVisited = r.Count, now
		}
		if now.Sub(watched.lastVisited) < stale {
			l.request(r, watched)
		} else {
			watched.stages = nil
		}
		requests[name] = watched
	}
	w.requests = requests
	maps.DeleteFunc(l.Waiting, func(service, _ string) bool { return l.Late[service] != "" })
	return l.Findings
}

type look struct {
	cluster Cluster
	Findings
}

// sensitivities lets what was seen of one stage beat what is assumed of another.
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

// request takes for entries the outermost stages that have an SLO, since a
// trace often begins at a proxy or a load generator that has none.
func (l look) request(r *profile.Request, w *watchedRequest) {
	stages, healthy := map[stageName]*watchedStage{}, map[stageName]*profile.Request{}
	for i := 0; i < len(r.Stages); {
		name := nameOf(&r.Stages[i])
		service, known := l.cluster.Service(name.service)
		if reference := w.healthy[name]; reference != nil && healthy[name] == nil {
			healthy[name] = reference
		}
		latency, measured := l.cluster.Latency(service).Get()
		if !known || !measured || r.Stages[i].Untraced {
			i++
			continue
		}
		e := entry{service, latency, beneath(r, i)}
		if r.Stages[i].Duration.Samples == 0 { // a stream, or a request that the SLO excludes
			i += len(e.Stages)
			continue
		}
		// Traces lag behind the entry's latency, so they must speak for themselves.
		if took := r.Stages[i].Duration; took.Samples >= minVisits &&
			(model.Latency{SLO: latency.SLO, Observed: took.At(latency.SLO.Quantile).Duration()}).Slack() >= comfortable {
			healthy[name] = e.Request
		}
		allowed := budgets(e.Request, latency.SLO)
		if healthy[name] != nil {
			maps.Copy(allowed, budgets(healthy[name], latency.SLO))
		}
		l.share(e, allowed)
		l.judge(e, allowed, w.stages, stages)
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

// namesake reports whether a peer's name fits a service only by its short name in another
// stack. Peers go by names such as "redis", which may as well mean one outside the cluster.
func (e entry) namesake(peer, service string) bool {
	stack, short := strings.CutSuffix(strings.ToLower(service), "_"+strings.ToLower(peer))
	return short && !strings.HasPrefix(strings.ToLower(e.service), stack+"_")
}

func (l look) share(e entry, allowed map[stageName]budget) {
	for i := range e.Stages {
		s := &e.Stages[i]
		service, known := l.cluster.Service(s.Host())
		target := allowed[nameOf(s)].whole
		if !known || service == e.service || s.Untraced && e.namesake(s.Host(), service) || s.Async || target <= 0 || s.Duration.Samples < minVisits {
			continue
		}
		share := shareOf(e, s, target)
		if held, has := l.Shares[service]; !has || share.Slack() < held.Slack() {
			l.Shares[service] = share
		}
	}
}

// judge carries the entry's stages over from before to after.
func (l look) judge(e entry, allowed map[stageName]budget, before, after map[stageName]*watchedStage) {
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
		s.look(e.latency, worst)
		if s.budget = allowed[name].own; s.late {
			l.blame(e, name, s)
		}
	}
}

func (s *watchedStage) look(entry model.Latency, worst float64) {
	slack, share, material := comfortable, min(max(overShare, 2*(1-entry.SLO.Quantile)), 0.5), materialShare
	if s.late {
		slack, share, material = recovered, share/2, material/2
	}
	pressed := entry.Slack() < slack
	if pressed && s.open.visits < minVisits {
		return
	}
	late := pressed && float64(s.open.over) >= share*float64(s.open.visits) && s.open.meanExcess() >= material*worst
	if late {
		s.overdue = s.open
	}
	s.open = tally{}
	if s.against++; late == s.late || s.against >= persistence {
		s.late, s.against = late, 0
	}
}

// blame keeps the first reason for each service: that of the most frequent request.
func (l look) blame(e entry, name stageName, s *watchedStage) {
	service, known := l.cluster.Service(name.service)
	reason := fmt.Sprintf("%s (%s) is late: its own time was over its budget of %s in %d of %d visits, by %s on average, with %s at %v",
		cmp.Or(service, name.service), name.operation, model.Milliseconds(s.budget), s.overdue.over, s.overdue.visits,
		model.Milliseconds(time.Duration(s.overdue.excess/float64(s.overdue.over))), e.service, e.latency)
	if known {
		l.Late[service] = cmp.Or(l.Late[service], reason)
	}
	for _, waiting := range waitingOn(e.Request, name) {
		if service, known := l.cluster.Service(waiting.Service); known {
			l.Waiting[service] = cmp.Or(l.Waiting[service], reason)
		}
	}
}
