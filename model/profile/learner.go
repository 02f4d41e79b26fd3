package profile

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
)

// Pooled is the route of the requests that are not among a service's
// Limits.RequestTypes busiest.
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

	// misses counts, by its hash, how often each request type or stage was seen while it had no room.
	misses fair.Recent[uint64, float32]
	seed   maphash.Seed
	// failedSearches holds the weight for which each search last found no victim, so that it is not repeated at once.
	failedSearches            map[evictionSearch]float64
	traces, arrivals, evicted int64
}

type requestType struct {
	service, route string
	sender         model.Sender
	// arrival orders request types by when they were added.
	arrival int64
	// weight is how busy it is: its traces, halved at each Age.
	weight float64
	// merged counts the traces of the request types that were evicted into this one, which is then a pool. Unlike the
	// traces in count, they have no samples.
	merged                            int64
	count, failed, partial, truncated int64
	estimated                         float64
	latencies                         queue[float32]
	entry                             *node
	stages                            int
	idle                              bool
}

// stageKey identifies one of a caller's calls. Its repeat counts the earlier calls to the same operation.
type stageKey struct {
	service, operation string
	untraced           bool
	repeat             int
}

// node is a stage's history. For each of its samples, the caller's node has a sample from the same trace.
type node struct {
	key     stageKey
	samples queue[sample]
	callees map[stageKey]*node

	shortage shortage
	// readings has one entry for each second with a visit, and readAt is the latest such second, in Unix time.
	readings queue[reading]
	readAt   int64
}

// sample is one visit. Its times are milliseconds, or NaN if unknown: there are many samples, so they
// are kept small. The fields' names are part of the stored history.
type sample struct {
	Trace              int64
	Duration, Own, Gap float32
	// From and To are the call's start and end, counted from the start of the caller's visit.
	From, To float32
	Async    bool
}

// compact converts a duration to a sample's form.
func compact(d model.Optional[time.Duration]) float32 {
	if d, known := d.Get(); known {
		return float32(millis(d))
	}
	return float32(math.NaN())
}

// NewLearner returns a Learner that knows nothing yet.
func NewLearner(limits Limits) *Learner {
	return &Learner{
		limits: limits, types: map[string]map[string]*requestType{}, failedSearches: map[evictionSearch]float64{},
		misses: fair.Recent[uint64, float32]{Size: rememberedMisses}, seed: maphash.MakeSeed(),
	}
}

// Observe learns from a trace. The sampler may be nil. The error is a
// *LimitError, if there was no room for a new request type.
func (l *Learner) Observe(t Trace, sampler Sampler) error {
	if l.traces++; l.traces%retryEvery == 0 {
		clear(l.failedSearches)
	}
	rt, err := l.typeOf(t)
	if err != nil {
		return err
	}
	rt.count++
	rt.weight++
	rt.idle, rt.sender = false, cmp.Or(rt.sender, t.Sender) // an imported request type has no sender yet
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
	service := t.Entry.Service
	if rt := l.types[service][t.Route]; rt != nil {
		return rt, nil
	}
	rt := newType(service, t.Route, t.Entry.Operation, t.Sender)
	rt.weight = l.countMiss(l.typeHash(rt))
	if !l.makeRoomForRoute(rt) {
		if pool := l.types[service][Pooled]; pool != nil {
			return pool, nil
		}
		rt = newType(service, Pooled, Pooled, t.Sender)
		rt.weight = l.countMiss(l.typeHash(rt))
	}
	if err := l.insert(rt); err != nil {
		return nil, err
	}
	rt.weight-- // Observe counts this trace
	return rt, nil
}

func newType(service, route, operation string, sender model.Sender) *requestType {
	return &requestType{service: service, route: route, sender: sender, entry: &node{key: stageKey{service: service, operation: operation}}, stages: 1}
}

// insert adds a request type, in place of less busy ones if it must.
func (l *Learner) insert(rt *requestType) error {
	if !l.makeRoomForService(rt) {
		return &LimitError{"max-services", fmt.Sprintf("learn requests to %q: past the limit of %d entry services", rt.service, l.limits.Services)}
	}
	if !l.makeRoomForStages(rt, rt.stages, rt.weight) {
		return &LimitError{"max-stages", fmt.Sprintf("learn requests to %q: past the limit of %d stages in all graphs", rt.service, l.limits.Stages)}
	}
	l.add(rt)
	l.misses.Delete(l.typeHash(rt))
	return nil
}

func (l *Learner) add(rt *requestType) {
	if l.types[rt.service] == nil {
		l.types[rt.service] = map[string]*requestType{}
	}
	l.arrivals++
	l.types[rt.service][rt.route], rt.arrival = rt, l.arrivals
	l.stages += rt.stages
}

func (l *Learner) remove(rt *requestType) {
	l.stages -= rt.stages
	delete(l.types[rt.service], rt.route)
	if len(l.types[rt.service]) == 0 {
		delete(l.types, rt.service)
	}
}

// record adds a call and those beneath it, and reports whether all had room.
func (l *Learner) record(rt *requestType, n *node, c Call, sampler Sampler) bool {
	v := c.Callee
	s := sample{
		Trace: rt.count, Duration: compact(v.Duration), Own: compact(v.Own()), Gap: compact(c.Gap),
		From: float32(millis(c.Offset)), To: float32(millis(c.Offset + c.Duration)), Async: c.Async,
	}
	n.samples.add(s)
	if sampler != nil && !v.Start.IsZero() {
		n.addConditions(v, sampler(v.Service, v.Start), l.limits.History)
	}

	whole := true
	repeats := map[stageKey]int{}
	for _, call := range v.Calls {
		first := stageKey{service: call.Callee.Service, operation: call.Callee.Operation, untraced: call.Callee.Untraced}
		key := first
		key.repeat = repeats[first]
		repeats[first]++
		if n.callees[key] == nil {
			if !l.makeRoomForCallee(rt, n, key) {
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
	for len(n.samples.kept) > 0 && n.samples.kept[0].Trace <= rt.count-int64(l.limits.History) {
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

// Forget drops the request types that were not seen since it was last called.
func (l *Learner) Forget() {
	for rt := range l.all() {
		if rt.idle {
			l.remove(rt)
		}
		rt.idle = true
	}
}

func (l *Learner) all() iter.Seq[*requestType] {
	return func(yield func(*requestType) bool) {
		for _, routes := range l.types {
			for _, rt := range routes {
				if !yield(rt) {
					return
				}
			}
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
				Service: service, Route: route, Count: rt.count + rt.merged, Estimated: int64(math.Round(rt.estimated)),
				Failed: rt.failed, Partial: rt.partial, Truncated: rt.truncated,
				Stages: appendStages(nil, rt.entry, len(rt.entry.samples.kept)),
			}
			var latencies []Millis
			for _, t := range rt.latencies.kept {
				latencies = appendKnown(latencies, t)
			}
			r.Latency = summarize(latencies)
			r.Volatility, r.Band = volatility(r.Stages)
			r.setReserves()
			p.Requests = append(p.Requests, r)
		}
	}
	slices.SortStableFunc(p.Requests, func(a, b Request) int { return cmp.Compare(b.Count, a.Count) })
	return p
}
