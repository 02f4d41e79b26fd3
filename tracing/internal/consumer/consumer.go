// Package consumer classifies the spans of message consumers. A consumer's latency is the handling of a message, never
// the poll that waits for one, but tracers give both the kind "consumer". Package decode tells the two apart where a
// span's own tags or name say which it is. This package does the rest, from the timing of a span against its parent and
// children.
package consumer

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
	"trimtab/tracing/internal/decode"
)

const (
	// A consumer span only marks a message's arrival if a child that starts after it takes handoffRatio times as long.
	// If it also takes less than instant, its name is remembered as that of such a marker.
	handoffRatio = 10
	instant      = 5 * time.Millisecond
	// A Classifier remembers this many spans and names, enough for the time from a poll's batch to its handler's.
	rememberedSpans, rememberedNames = 8192, 256
)

// localSpan identifies a span within its service.
type localSpan struct {
	trace   model.TraceID
	id      model.SpanID
	service string
}

func selfOf(s *model.Span) localSpan   { return localSpan{s.Trace, s.ID, s.Service} }
func parentOf(s *model.Span) localSpan { return localSpan{s.Trace, s.Parent, s.Service} }

type spanName struct{ service, name string }

// Classifier corrects the kinds of consumers' spans. A poll ends before its handler and may come in an earlier batch,
// so it remembers the latest spans. It is not safe for concurrent use.
type Classifier struct {
	// earlier holds the recent spans of kind KindConsumer or KindReceive.
	earlier fair.Recent[localSpan, pastSpan]
	// polled holds the latest poll beneath each span, by that parent span.
	polled fair.Recent[localSpan, pastSpan]
	// delegated holds the spans that have a consumer as a child.
	delegated fair.Recent[localSpan, bool]
	// arrivals holds the names of the spans that were seen only to mark a message's arrival.
	arrivals fair.Recent[spanName, bool]
}

// pastSpan is what is remembered of a consumer's span.
type pastSpan struct {
	name string
	kind model.SpanKind
	end  time.Time
	took time.Duration
	// handled is set once a consumer was seen beneath the poll, or beside it.
	handled bool
}

func pastOf(s *model.Span) pastSpan {
	return pastSpan{name: s.Name, kind: s.Kind, end: s.End(), took: s.Duration.Or(0)}
}

// NewClassifier returns a Classifier that has seen no span.
func NewClassifier() *Classifier {
	c := &Classifier{}
	c.earlier.Size, c.polled.Size, c.delegated.Size = rememberedSpans, rememberedSpans, rememberedSpans
	c.arrivals.Size = rememberedNames
	return c
}

// Consumes reports whether a span handles a message or waits for one.
func Consumes(s model.Span) bool { return s.Kind == model.KindConsumer || s.Kind == model.KindReceive }

func isLocalWork(s *model.Span) bool {
	return s.Kind == model.KindUnspecified || s.Kind == model.KindInternal || s.Kind == model.KindConsumer
}

// Classify rewrites a batch so that each handling of a message is a KindConsumer, and each wait a KindReceive.
func (c *Classifier) Classify(spans []model.Span) {
	for i := range spans {
		if s := &spans[i]; s.Kind == model.KindConsumer && s.Parent != 0 {
			c.delegated.Put(parentOf(s), true)
		}
	}
	for i := range spans {
		s := &spans[i]
		if s.Kind == model.KindConsumer && c.onlyReceives(s) {
			s.Kind = model.KindReceive
		}
		if Consumes(*s) {
			c.earlier.Put(selfOf(s), pastOf(s))
		}
		if s.Kind == model.KindReceive && s.Parent != 0 {
			c.polled.Put(parentOf(s), pastOf(s))
		}
	}
	for i := range spans {
		c.findHandoff(&spans[i])
		if spans[i].Kind == model.KindConsumer {
			noteHandled(&c.earlier, parentOf(&spans[i]))
			noteHandled(&c.polled, parentOf(&spans[i]))
		}
	}
	for i := range spans {
		c.leaveOutWait(&spans[i])
	}
	handled := map[localSpan]bool{}
	for i := range spans {
		s := &spans[i]
		if self, _ := c.earlier.Get(selfOf(s)); self.kind == model.KindReceive && s.Kind == model.KindConsumer {
			s.Kind = model.KindReceive
		}
		if parent, _ := c.earlier.Get(parentOf(s)); parent.kind == model.KindReceive && isLocalWork(s) {
			handled[parentOf(s)] = true
			if !parent.handled {
				s.Kind = model.KindConsumer
			} else if s.Kind != model.KindConsumer { // beside a handler, other spans decode or commit
				s.Kind = model.KindInternal
			}
		}
	}
	inferHandling(spans, handled)
}

// onlyReceives reports whether a consumer span leaves the handling to another: it is a
// known mark of a message's arrival, or it is named as a wait and has a consumer as a child.
func (c *Classifier) onlyReceives(s *model.Span) bool {
	_, arrival := c.arrivals.Get(spanName{s.Service, s.Name})
	_, delegated := c.delegated.Get(selfOf(s))
	return arrival && s.Duration.Or(0) < instant || delegated && decode.MessagingKindOfName(s.Name) == model.KindReceive
}

func noteHandled(past *fair.Recent[localSpan, pastSpan], key localSpan) {
	if span, found := past.Get(key); found {
		span.handled = true
		past.Put(key, span)
	}
}

// findHandoff reclassifies a consumer span as a wait if its child does the work after it has ended.
func (c *Classifier) findHandoff(child *model.Span) {
	parent, _ := c.earlier.Get(parentOf(child))
	took := child.Duration.Or(0)
	if parent.kind != model.KindConsumer || !isLocalWork(child) || !child.Start.Add(took/handoffRatio).After(parent.end) {
		return
	}
	if child.Kind == model.KindConsumer || took >= handoffRatio*parent.took {
		parent.kind = model.KindReceive
		c.earlier.Put(parentOf(child), parent)
		if parent.took < instant {
			c.arrivals.Put(spanName{child.Service, parent.name}, true)
		}
	}
}

// leaveOutWait shortens a span that begins with a poll, such as one turn of a worker's
// loop, to what follows the poll. If nothing does, or the handling has a span of its own,
// the whole span is a wait.
func (c *Classifier) leaveOutWait(s *model.Span) {
	poll, polled := c.polled.Get(selfOf(s))
	if outermost := s.Parent == 0 || s.Kind == model.KindConsumer; !polled || !outermost || !isLocalWork(s) || !s.Duration.Known() {
		return
	}
	before, after := poll.end.Add(-poll.took).Sub(s.Start), s.End().Sub(poll.end)
	switch {
	case before < 0 || before > instant || after < 0:
	case poll.handled || after < instant && after < poll.took/handoffRatio:
		s.Kind = model.KindReceive
	default:
		s.Start, s.Duration = poll.end, model.Some(after)
	}
}

// inferHandling covers a handler that has no span of its own, but makes calls beneath the poll. The poll's span then
// becomes the handling, and runs from the start of the first call.
func inferHandling(spans []model.Span, handled map[localSpan]bool) {
	polls := map[localSpan]*model.Span{}
	for i := range spans {
		if s := &spans[i]; s.Kind == model.KindReceive && !handled[selfOf(s)] {
			polls[selfOf(s)] = s
		}
	}
	type interval struct{ from, to time.Time }
	work := map[*model.Span]interval{}
	for i := range spans {
		call := &spans[i]
		poll := polls[parentOf(call)]
		if poll == nil || call.Kind == model.KindReceive || call.Start.IsZero() {
			continue
		}
		// A call to the broker is the poll's own request, or an acknowledgement.
		if call.Peer == "" || call.Peer == poll.Peer || call.Method != "" && call.Start.Before(poll.End()) {
			continue
		}
		w, begun := work[poll]
		if !begun {
			w = interval{call.Start, poll.End()}
		}
		work[poll] = interval{
			slices.MinFunc([]time.Time{w.from, call.Start}, time.Time.Compare),
			slices.MaxFunc([]time.Time{w.to, call.End()}, time.Time.Compare),
		}
	}
	for poll, w := range work {
		poll.Kind, poll.Start, poll.Duration = model.KindConsumer, w.from, model.Some(min(w.to.Sub(w.from), decode.MaxDuration))
	}
}
