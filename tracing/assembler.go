package tracing

import (
	"container/list"
	"fmt"
	"hash/maphash"
	"iter"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/model/profile"
	"trimtab/tracing/internal/calltree"
)

const (
	// traceTimeout is how long a trace waits for another span. Jaeger's clients often report only every 10 s.
	traceTimeout = 25 * time.Second
	// These are the bytes of memory that a pending trace and each of its spans take, apart from their names.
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
	// byAge holds each sender's *pendingTrace values, starting with the one that has gone longest without a span. A
	// trace belongs to the sender of its first span.
	byAge map[model.Sender]*list.List
	bytes fair.Usage[model.Bytes]
	// closed remembers recently closed traces, with true for those that were rejected. Without it, a late span would be
	// taken for a request of its own.
	closed fair.Recent[model.TraceID, bool]
	seed   maphash.Seed
}

type pendingTrace struct {
	id     model.TraceID
	sender model.Sender
	spans  []model.Span
	seen   map[uint64]struct{}
	last   time.Time
	bytes  model.Bytes
}

// NewAssembler returns an Assembler that calls emit with the requests of each trace as
// it is closed, or with an error that names the limit which the trace was past.
func NewAssembler(limits Limits, emit func(profile.Trace, error)) *Assembler {
	a := &Assembler{
		limits: limits.orDefaults(), emit: emit, seed: maphash.MakeSeed(),
		pending: map[model.TraceID]*list.Element{}, byAge: map[model.Sender]*list.List{},
	}
	// At least as many traces are remembered as can be pending.
	a.closed.Size = max(1024, int(a.limits.PendingBytes/(traceOverhead+spanOverhead)))
	return a
}

// Operation returns the name that a stage has if it begins with this span.
func Operation(s model.Span) string { return calltree.Operation(&s) }

// Counts returns the totals so far.
func (a *Assembler) Counts() AssemblyCounts { return a.counts }

// CountRejected recounts an emitted trace as rejected, for a caller that had no room to learn it.
func (a *Assembler) CountRejected(t profile.Trace) {
	if t.Spans > 0 { // only a trace's first request carries its count of spans
		a.counts.Traces--
		a.counts.Spans -= int64(t.Spans)
		a.counts.Rejected += int64(t.Spans)
	}
}

// Add takes spans that arrived at now, and closes the traces that have had no span for 25 s. When memory runs out, it
// closes the oldest traces of the sender that holds most.
func (a *Assembler) Add(now time.Time, spans ...model.Span) {
	for _, s := range spans {
		a.add(now, s)
		for a.bytes.Total() > a.limits.PendingBytes {
			a.counts.Early++
			a.close(oldest(a.byAge[a.bytes.Heaviest()]))
		}
	}
	for _, traces := range a.byAge {
		for traces.Len() > 0 && now.Sub(oldest(traces).last) >= traceTimeout {
			a.close(oldest(traces))
		}
	}
}

// Preview yields the open traces without closing them, up to the given number of spans in all. Senders take turns, each
// starting with its oldest trace.
func (a *Assembler) Preview(spans int) iter.Seq[profile.Trace] {
	return func(yield func(profile.Trace) bool) {
		var turns []*list.Element
		for _, sender := range slices.Sorted(maps.Keys(a.byAge)) {
			turns = append(turns, a.byAge[sender].Front())
		}
		for left := spans; len(turns) > 0; turns = turns[1:] {
			pending := turns[0].Value.(*pendingTrace).spans
			if len(pending) > left {
				continue
			}
			left -= len(pending)
			requests, _, _ := calltree.Build(slices.Clone(pending), a.limits.Depth) // an error is reported when the trace closes
			for _, request := range requests {
				if !yield(request) {
					return
				}
			}
			if next := turns[0].Next(); next != nil {
				turns = append(turns, next)
			}
		}
	}
}

// Flush closes every trace.
func (a *Assembler) Flush() {
	for _, traces := range a.byAge {
		for traces.Len() > 0 {
			a.close(oldest(traces))
		}
	}
}

func oldest(traces *list.List) *pendingTrace { return traces.Front().Value.(*pendingTrace) }

func (a *Assembler) add(now time.Time, s model.Span) {
	element := a.pending[s.Trace]
	if element == nil {
		if a.countIfClosed(s.Trace) {
			return
		}
		if a.byAge[s.Sender] == nil {
			a.byAge[s.Sender] = list.New()
		}
		element = a.byAge[s.Sender].PushBack(&pendingTrace{id: s.Trace, sender: s.Sender, seen: map[uint64]struct{}{}, bytes: traceOverhead})
		a.pending[s.Trace] = element
		a.bytes.Add(s.Sender, traceOverhead)
	}
	t := element.Value.(*pendingTrace)
	hash := maphash.Comparable(a.seed, s)
	if _, again := t.seen[hash]; again {
		a.counts.Duplicates++
		return
	}
	size := spanOverhead + s.TextBytes()
	t.spans, t.seen[hash], t.last = append(t.spans, s), struct{}{}, now
	t.bytes += size
	a.bytes.Add(t.sender, size)
	a.byAge[t.sender].MoveToBack(element)
	if len(t.spans) > a.limits.TraceSpans {
		a.reject(t, &profile.LimitError{Flag: "max-trace-spans", Reason: fmt.Sprintf("it has more than the limit of %d spans", a.limits.TraceSpans)})
	}
}

// countIfClosed reports whether a span's trace is closed already, and then counts the span as late or rejected.
func (a *Assembler) countIfClosed(id model.TraceID) bool {
	rejected, closed := a.closed.Get(id)
	if rejected {
		a.counts.Rejected++
	} else if closed {
		a.counts.Late++
	}
	return closed
}

func (a *Assembler) close(t *pendingTrace) {
	requests, spans, err := calltree.Build(t.spans, a.limits.Depth)
	if err != nil {
		a.reject(t, err)
		return
	}
	a.remove(t, false)
	a.counts.Traces++
	a.counts.Spans += int64(spans)
	a.counts.Duplicates += int64(len(t.spans) - spans)
	for _, request := range requests {
		a.emit(request, nil)
	}
}

// reject drops a whole trace, since a part of one would give a wrong call graph.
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
	traces := a.byAge[t.sender]
	traces.Remove(a.pending[t.id])
	if traces.Len() == 0 {
		delete(a.byAge, t.sender)
	}
	delete(a.pending, t.id)
	a.bytes.Add(t.sender, -t.bytes)
	a.closed.Put(t.id, rejected)
}
