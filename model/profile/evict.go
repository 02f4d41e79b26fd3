package profile

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"

	"trimtab/model"
	"trimtab/model/fair"
)

// This file is the Learner's eviction policy, which admits by frequency. Each time a request type or stage
// finds its table full, that counts as a miss. It replaces an entry once fair.Victim finds one that is
// less busy. Names that are seen once, as from a crawler or a flood, therefore displace nothing in use.

const (
	// rememberedMisses is how many names that found no room are counted at once.
	rememberedMisses = 1 << 15
	// After a search for a victim fails, the same sender searches that table again only for a newcomer that is
	// retryMargin times as busy, or after retryEvery traces.
	retryMargin, retryEvery = 1.125, 1000
)

// table is one of a Learner's bounded tables.
type table uint8

const (
	routesOfService table = iota
	allServices
	allStages
	stagesOfGraph
)

// evictionSearch identifies one sender's search of one table for an entry to evict.
type evictionSearch struct {
	table          table
	service, route string
	sender         model.Sender
}

// Evicted counts the request types that were dropped to make room for others. It leaves out those that were merged into
// their service's Pooled route.
func (l *Learner) Evicted() int64 { return l.evicted }

// Age halves the weight of every request type, so that those that are busy now can evict those that were busy long ago.
// It drops nothing by itself.
func (l *Learner) Age() {
	for rt := range l.all() {
		rt.weight /= 2
	}
	l.misses = fair.Recent[uint64, float32]{Size: rememberedMisses}
	clear(l.failedSearches)
}

func (l *Learner) typeHash(rt *requestType) uint64 {
	return maphash.Comparable(l.seed, [2]string{rt.service, rt.route})
}

// countMiss counts that a name, given by its hash, was seen while not in its table. It returns the count so far.
func (l *Learner) countMiss(hash uint64) float64 {
	count, _ := l.misses.Get(hash)
	l.misses.Put(hash, count+1)
	return float64(count + 1)
}

// tryEviction runs evict, which searches a whole table, unless the same search has just failed for a similar weight.
func (l *Learner) tryEviction(c evictionSearch, weight float64, evict func() bool) bool {
	if weight <= l.failedSearches[c]*retryMargin {
		return false
	}
	evicted := evict()
	if !evicted {
		l.failedSearches[c] = weight
	}
	return evicted
}

// asRow is a request type as an entry of a table of routes or services.
func (rt *requestType) asRow() fair.Entry {
	return fair.Entry{Sender: rt.sender, Size: 1, Weight: rt.weight, Arrival: rt.arrival}
}

// asStages is a request type as an entry of the table of stages, where it is as busy as its rarest stage.
func (rt *requestType) asStages() fair.Entry {
	e := fair.Entry{Sender: rt.sender, Size: rt.stages, Weight: rt.weight, Arrival: rt.arrival}
	if visits := rt.entry.fewestVisits(noTrace); visits < len(rt.entry.samples.kept) {
		e.Weight = min(e.Weight, float64(visits))
	}
	return e
}

// victimAmong picks the request type to evict for a newcomer, or returns nil.
func victimAmong(types []*requestType, entryOf func(*requestType) fair.Entry, newcomer fair.Entry) *requestType {
	entries := make([]fair.Entry, len(types))
	for i, rt := range types {
		entries[i] = entryOf(rt)
	}
	if i, found := fair.Victim(entries, newcomer); found {
		return types[i]
	}
	return nil
}

// evict removes a request type. It keeps the weight as a count of misses, so that a busy one can soon return.
func (l *Learner) evict(rt *requestType) {
	l.remove(rt)
	l.misses.Put(l.typeHash(rt), float32(rt.weight))
}

// makeRoomForRoute reports whether a service may have one more route. If it must, it moves a less busy route into the
// service's pool, which is the request type with the route Pooled.
func (l *Learner) makeRoomForRoute(rt *requestType) bool {
	routes := l.types[rt.service]
	pool, named := routes[Pooled], len(routes)
	if pool != nil {
		named--
	}
	if named < l.limits.RequestTypes || rt.route == Pooled {
		return true
	}
	return l.tryEviction(evictionSearch{table: routesOfService, service: rt.service, sender: rt.sender}, rt.weight, func() bool {
		types := slices.DeleteFunc(slices.Collect(maps.Values(routes)), func(other *requestType) bool { return other == pool })
		victim := victimAmong(types, (*requestType).asRow, rt.asRow())
		if victim == nil {
			return false
		}
		l.evict(victim)
		l.pool(victim)
		return true
	})
}

// pool adds an evicted request type to its service's pool, or makes it the pool.
func (l *Learner) pool(rt *requestType) {
	pool := l.types[rt.service][Pooled]
	if pool == nil {
		rt.route, rt.entry.key.operation = Pooled, Pooled
		l.add(rt)
		return
	}
	pool.merged += rt.count
	pool.failed += rt.failed
	pool.partial += rt.partial
	pool.truncated += rt.truncated
	pool.estimated += rt.estimated
	for _, latency := range rt.latencies.kept {
		pool.latencies.add(latency)
	}
	pool.latencies.keepLast(l.limits.Latencies)
}

// makeRoomForService reports whether there is room for a request type's entry service. If it must, it evicts a less
// busy service.
func (l *Learner) makeRoomForService(rt *requestType) bool {
	if l.types[rt.service] != nil || len(l.types) < l.limits.Services {
		return true
	}
	return l.tryEviction(evictionSearch{table: allServices, sender: rt.sender}, rt.weight, func() bool {
		// A service is as busy as its busiest request type.
		busiest := make([]*requestType, 0, len(l.types))
		for _, routes := range l.types {
			busiest = append(busiest, slices.MaxFunc(slices.Collect(maps.Values(routes)), func(a, b *requestType) int {
				return cmp.Or(cmp.Compare(a.weight, b.weight), cmp.Compare(b.arrival, a.arrival))
			}))
		}
		victim := victimAmong(busiest, (*requestType).asRow, rt.asRow())
		if victim == nil {
			return false
		}
		for _, other := range l.types[victim.service] {
			l.evict(other)
			l.evicted++
		}
		return true
	})
}

// makeRoomForStages reports whether a request type may have more stages. If it must, it evicts the rarest stages of
// another request type, or that whole request type if all its stages are in every trace.
func (l *Learner) makeRoomForStages(rt *requestType, stages int, weight float64) bool {
	evictOne := func() bool {
		victim := victimAmong(slices.Collect(l.all()), (*requestType).asStages, fair.Entry{Sender: rt.sender, Size: stages, Weight: weight})
		if victim == nil || victim == rt {
			return false
		}
		if visits := victim.entry.fewestVisits(noTrace); visits < len(victim.entry.samples.kept) {
			l.prune(victim, visits, noTrace)
		} else {
			l.evict(victim)
			l.evicted++
		}
		return true
	}
	for l.stages+stages > l.limits.Stages {
		if !l.tryEviction(evictionSearch{table: allStages, sender: rt.sender}, weight, evictOne) {
			return false
		}
	}
	return true
}

// makeRoomForCallee reports whether a graph may have a new stage. If no other graph gives up room, the stage replaces a
// rarer one in the same graph.
func (l *Learner) makeRoomForCallee(rt *requestType, caller *node, key stageKey) bool {
	if l.stages < l.limits.Stages && rt.stages < MaxTypeStages {
		return true
	}
	type call struct {
		caller *node
		key    stageKey
	}
	hash := maphash.Comparable(l.seed, call{caller, key})
	weight := l.countMiss(hash)
	room := rt.stages < MaxTypeStages && l.makeRoomForStages(rt, 1, weight) ||
		l.tryEviction(evictionSearch{stagesOfGraph, rt.service, rt.route, rt.sender}, weight, func() bool {
			// A stage has at most History samples, and has yet to get this trace's.
			visits := rt.entry.fewestVisits(rt.count)
			if float64(visits)+1 >= min(weight, float64(l.limits.History)) {
				return false
			}
			l.prune(rt, visits, rt.count)
			return true
		})
	if room {
		l.misses.Delete(hash)
	}
	return room
}

// noTrace spares no stage, since traces are numbered from 1.
const noTrace = 0

func (n *node) lastTrace() int64 { return n.samples.kept[len(n.samples.kept)-1].Trace }

// fewestVisits returns how many samples the rarest stage beneath n has, leaving out
// those in the spared trace. With no such stage it is the largest int.
func (n *node) fewestVisits(spared int64) int {
	fewest := math.MaxInt
	for _, callee := range n.callees {
		if callee.lastTrace() != spared {
			fewest = min(fewest, len(callee.samples.kept))
		}
		fewest = min(fewest, callee.fewestVisits(spared))
	}
	return fewest
}

// prune drops the stages of a graph that have at most visits samples, except those that are in the spared trace.
func (l *Learner) prune(rt *requestType, visits int, spared int64) {
	var beneath func(n *node)
	beneath = func(n *node) {
		for key, callee := range n.callees {
			beneath(callee) // no stage has more samples than its caller, so callees are pruned first
			if len(callee.samples.kept) <= visits && callee.lastTrace() != spared {
				delete(n.callees, key)
				l.stages--
				rt.stages--
			}
		}
	}
	beneath(rt.entry)
	rt.truncated = max(rt.truncated, 1)
}
