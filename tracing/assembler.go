package tracing

import (
	"container/list"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
)

const (
	// quiet is how long a trace waits for another span. Jaeger's clients
	// often report only every 10 s.
	quiet = 25 * time.Second
	// What a pending trace and each of its spans take in memory, names aside.
	traceOverhead, spanOverhead model.Bytes = 400, 280
)

// AssemblyCounts are an Assembler's totals. All but Traces and Early count spans.
type AssemblyCounts struct {
	Traces, Spans int64
	Duplicates    int64
	// Late spans came after their trace was closed.
	Late int64
	// Rejected spans belonged to a trace that was past a limit.
	Rejected int64
	// Early counts the traces that were closed for lack of memory.
	Early int64
}

// Assembler gathers spans, in any order, into traces. It reads no clock, and
// is not safe for concurrent use.
type Assembler struct {
	limits Limits
	emit   func(profile.Trace, error)
	counts AssemblyCounts

	pending map[model.TraceID]*list.Element
	// byAge holds each *pendingTrace, the longest quiet first.
	byAge list.List
	bytes model.Bytes
	// closed holds two generations of ids, and whether the trace was rejected.
	// Without it, a late span would pass for a request of its own.
	closed [2]map[model.TraceID]bool
	seed   maphash.Seed
}

type pendingTrace struct {
	id    model.TraceID
	spans []model.Span
	seen  map[uint64]struct{}
	last  time.Time
	bytes model.Bytes
}

// NewAssembler returns an Assembler that calls emit with each trace as it is
// closed, or with an error that names the limit which the trace was past.
func NewAssembler(limits Limits, emit func(profile.Trace, error)) *Assembler {
	return &Assembler{
		limits: limits.orDefaults(), emit: emit, seed: maphash.MakeSeed(),
		pending: map[model.TraceID]*list.Element{}, closed: [2]map[model.TraceID]bool{{}, {}},
	}
}

// Counts returns the totals so far.
func (a *Assembler) Counts() AssemblyCounts { return a.counts }

// Add takes spans that arrived at now, and closes the traces that have gone
// quiet by then. While now stands still, only a lack of memory closes any.
func (a *Assembler) Add(now time.Time, spans ...model.Span) {
	for _, s := range spans {
		a.add(now, s)
		for a.bytes > a.limits.PendingBytes {
			a.counts.Early++
			a.close(a.oldest())
		}
	}
	for a.byAge.Len() > 0 && now.Sub(a.oldest().last) >= quiet {
		a.close(a.oldest())
	}
}

// Preview yields the open traces as they stand, the longest quiet first, up to a number of spans in all.
func (a *Assembler) Preview(spans int) iter.Seq[profile.Trace] {
	return func(yield func(profile.Trace) bool) {
		for element, left := a.byAge.Front(), spans; element != nil; element = element.Next() {
			pending := element.Value.(*pendingTrace).spans
			if left -= len(pending); left < 0 {
				return
			}
			if trace, err := assemble(slices.Clone(pending), a.limits.Depth); err == nil && !yield(trace) {
				return
			}
		}
	}
}

// Flush closes every trace.
func (a *Assembler) Flush() {
	for a.byAge.Len() > 0 {
		a.close(a.oldest())
	}
}

func (a *Assembler) oldest() *pendingTrace { return a.byAge.Front().Value.(*pendingTrace) }

func (a *Assembler) add(now time.Time, s model.Span) {
	element := a.pending[s.Trace]
	if element == nil {
		if a.turnAway(s.Trace) {
			return
		}
		element = a.byAge.PushBack(&pendingTrace{id: s.Trace, seen: map[uint64]struct{}{}, bytes: traceOverhead})
		a.pending[s.Trace] = element
		a.bytes += traceOverhead
	}
	t := element.Value.(*pendingTrace)
	hash := maphash.Comparable(a.seed, s)
	if _, again := t.seen[hash]; again {
		a.counts.Duplicates++
		return
	}
	size := spanOverhead + model.Bytes(len(s.Service)+len(s.Name)+len(s.Method)+len(s.Path)+len(s.Peer))
	t.spans, t.seen[hash], t.last = append(t.spans, s), struct{}{}, now
	t.bytes += size
	a.bytes += size
	a.byAge.MoveToBack(element)
	if len(t.spans) > a.limits.TraceSpans {
		a.reject(t, &profile.LimitError{Flag: "max-trace-spans", Reason: fmt.Sprintf("it has more than the limit of %d spans", a.limits.TraceSpans)})
	}
}

// turnAway counts a span if its trace is closed.
func (a *Assembler) turnAway(id model.TraceID) bool {
	for _, generation := range a.closed {
		if rejected, closed := generation[id]; rejected {
			a.counts.Rejected++
			return true
		} else if closed {
			a.counts.Late++
			return true
		}
	}
	return false
}

func (a *Assembler) close(t *pendingTrace) {
	trace, err := assemble(t.spans, a.limits.Depth)
	if err != nil {
		a.reject(t, err)
		return
	}
	a.remove(t, false)
	a.counts.Traces++
	a.counts.Spans += int64(trace.Spans)
	a.counts.Duplicates += int64(len(t.spans) - trace.Spans)
	a.emit(trace, nil)
}

// reject drops a whole trace, since part of one would teach a wrong graph.
func (a *Assembler) reject(t *pendingTrace, why error) {
	a.remove(t, true)
	a.counts.Rejected += int64(len(t.spans))
	id := fmt.Sprintf("%016x", t.id.Low)
	if t.id.High != 0 {
		id = fmt.Sprintf("%016x%s", t.id.High, id)
	}
	a.emit(profile.Trace{}, fmt.Errorf("assemble trace %s: %w", id, why))
}

func (a *Assembler) remove(t *pendingTrace, rejected bool) {
	a.byAge.Remove(a.pending[t.id])
	delete(a.pending, t.id)
	a.bytes -= t.bytes
	// A generation is at least as many traces as can be pending.
	if len(a.closed[0]) >= max(1024, int(a.limits.PendingBytes/(traceOverhead+spanOverhead))) {
		a.closed = [2]map[model.TraceID]bool{{}, a.closed[0]}
	}
	a.closed[0][t.id] = rejected
}
