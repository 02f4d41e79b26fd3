package profile

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// Pooled is the route of the requests that are past Limits.RequestTypes.
const Pooled = "(other)"

// MaxTypeStages bounds one graph, whose ordering takes quadratic time.
const MaxTypeStages = 1000

// Limits bound a Learner's memory. Every field must be positive.
type Limits struct {
	// Services is the most entry services, and RequestTypes the most routes of each.
	Services, RequestTypes int
	// Stages is the most stages in all graphs together.
	Stages int
	// A request type's graph is learned from its latest History traces, and
	// its latency from the latest Latencies. A stage keeps History seconds of resources.
	History, Latencies int
}

// DefaultLimits returns limits for a daemon that learns for ever.
func DefaultLimits() Limits {
	return Limits{Services: 2000, RequestTypes: 200, Stages: 4000, History: 200, Latencies: 1000}
}

// LimitError tells of a trace that was past a limit.
type LimitError struct {
	// Flag is the option that sets the limit, less its dashes.
	Flag   string
	Reason string
}

func (e *LimitError) Error() string { return e.Reason + ": raise --" + e.Flag }

// Learner keeps the recent history of every request type. It is not safe for
// concurrent use.
type Learner struct {
	limits Limits
	// types are by entry service, then route.
	types  map[string]map[string]*requestType
	stages int
}

type requestType struct {
	count, failed, partial, truncated int64
	estimated                         float64
	latencies                         recent[float32]
	entry                             *node
	stages                            int
	idle                              bool
}

// stageKey tells a caller's calls apart. Repeat counts earlier ones like it.
type stageKey struct {
	service, operation string
	untraced           bool
	repeat             int
}

// node is a stage's history. Every sample has one of the same trace in the
// caller's node.
type node struct {
	key     stageKey
	samples recent[sample]
	callees map[stageKey]*node

	shortage shortage
	// readings has one for each second with a visit, of which readAt is the last.
	readings recent[reading]
	readAt   int64
}

// sample is one visit. Its times are milliseconds, or NaN if unknown: there
// are many samples, so they are kept small.
type sample struct {
	trace              int64
	duration, own, gap float32
	// from and to are the call's ends within the caller's visit.
	from, to float32
	async    bool
}

func compact(d model.Optional[time.Duration]) float32 {
	if d, known := d.Get(); known {
		return float32(millis(d))
	}
	return float32(math.NaN())
}

// NewLearner returns a Learner that knows nothing yet.
func NewLearner(limits Limits) *Learner {
	return &Learner{limits: limits, types: map[string]map[string]*requestType{}}
}

// Observe learns from a trace. The sampler may be nil. The error is a
// *LimitError, if there was no room for a new request type.
func (l *Learner) Observe(t Trace, sampler Sampler) error {
	rt, err := l.typeOf(t)
	if err != nil {
		return err
	}
	rt.count++
	rt.idle = false
	rt.estimated += 1 / t.Sampling.Or(1)
	if t.Entry.Failed {
		rt.failed++
	}
	if t.Partial {
		rt.partial++
	}
	if t.Entry.Duration.Known() {
		rt.latencies.add(compact(t.Entry.Duration))
		rt.latencies.keepLast(l.limits.Latencies)
	}
	if !l.record(rt, rt.entry, Call{Callee: t.Entry}, sampler) {
		rt.truncated++
	}
	l.expire(rt, rt.entry)
	return nil
}

func (l *Learner) typeOf(t Trace) (*requestType, error) {
	service, route, operation := t.Entry.Service, t.Route, t.Entry.Operation
	routes := l.types[service]
	if routes[route] == nil && len(routes) >= l.limits.RequestTypes {
		route, operation = Pooled, Pooled
	}
	switch {
	case routes[route] != nil:
		return routes[route], nil
	case routes == nil && len(l.types) >= l.limits.Services:
		return nil, &LimitError{"max-services", fmt.Sprintf("learn requests to %q: past the limit of %d entry services", service, l.limits.Services)}
	case l.stages >= l.limits.Stages:
		return nil, &LimitError{"max-stages", fmt.Sprintf("learn requests to %q: past the limit of %d stages in all graphs", service, l.limits.Stages)}
	case routes == nil:
		routes = map[string]*requestType{}
		l.types[service] = routes
	}
	l.stages++
	routes[route] = &requestType{entry: &node{key: stageKey{service: service, operation: operation}}, stages: 1}
	return routes[route], nil
}

// record adds a call and those beneath it, and reports whether all had room.
func (l *Learner) record(rt *requestType, n *node, c Call, sampler Sampler) bool {
	v := c.Callee
	s := sample{
		trace: rt.count, duration: compact(v.Duration), own: compact(v.Own()), gap: compact(c.Gap),
		from: float32(millis(c.Offset)), to: float32(millis(c.Offset + c.Duration)), async: c.Async,
	}
	n.samples.add(s)
	if sampler != nil && !v.Start.IsZero() {
		n.join(v, sampler(v.Service, v.Start), l.limits.History)
	}

	whole := true
	repeats := map[stageKey]int{}
	for _, call := range v.Calls {
		first := stageKey{service: call.Callee.Service, operation: call.Callee.Operation, untraced: call.Callee.Untraced}
		key := first
		key.repeat = repeats[first]
		repeats[first]++
		if n.callees[key] == nil {
			if l.stages >= l.limits.Stages || rt.stages >= MaxTypeStages {
				whole = false
				continue
			}
			if n.callees == nil {
				n.callees = map[stageKey]*node{}
			}
			n.callees[key] = &node{key: key}
			l.stages++
			rt.stages++
		}
		whole = l.record(rt, n.callees[key], call, sampler) && whole
	}
	return whole
}

// expire drops the samples that have left the history, and the stages that
// then have none, so that a graph follows its application.
func (l *Learner) expire(rt *requestType, n *node) {
	for len(n.samples.kept) > 0 && n.samples.kept[0].trace <= rt.count-int64(l.limits.History) {
		n.samples.kept = n.samples.kept[1:]
	}
	for key, callee := range n.callees {
		if l.expire(rt, callee); len(callee.samples.kept) == 0 {
			delete(n.callees, key)
			l.stages--
			rt.stages--
		}
	}
}

// Forget drops the request types that were not seen since it was last called,
// which makes room for new ones.
func (l *Learner) Forget() {
	for service, routes := range l.types {
		for route, rt := range routes {
			if rt.idle {
				l.stages -= rt.stages
				delete(routes, route)
			}
			rt.idle = true
		}
		if len(routes) == 0 {
			delete(l.types, service)
		}
	}
}

// Profile returns what is known now.
func (l *Learner) Profile() Profile {
	p := Profile{Version: Version, Requests: []Request{}}
	for _, service := range slices.Sorted(maps.Keys(l.types)) {
		for _, route := range slices.Sorted(maps.Keys(l.types[service])) {
			rt := l.types[service][route]
			r := Request{
				Service: service, Route: route, Count: rt.count, Estimated: int64(math.Round(rt.estimated)),
				Failed: rt.failed, Partial: rt.partial, Truncated: rt.truncated,
				Stages: appendStages(nil, rt.entry, len(rt.entry.samples.kept)),
			}
			var latencies []Millis
			for _, t := range rt.latencies.kept {
				latencies = appendKnown(latencies, t)
			}
			r.Latency = summarize(latencies)
			r.Volatility, r.Band = volatility(r.Stages)
			r.reserve()
			p.Requests = append(p.Requests, r)
		}
	}
	slices.SortStableFunc(p.Requests, func(a, b Request) int { return cmp.Compare(b.Count, a.Count) })
	return p
}
