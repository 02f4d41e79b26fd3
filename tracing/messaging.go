package tracing

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/fair"
)

// A consumer's latency is the handling of a message, never the poll or the wait for it.
// Tracers call both a consumer, so this file tells them apart: by a span's own tags and
// name where they say, and otherwise by how it lies to its children.

const (
	// A consumer span only marks a message's arrival if a child that follows it takes
	// handoffRatio times as long. Such a span takes less than instant.
	handoffRatio = 10
	instant      = 5 * time.Millisecond
	// rememberedSpans cover the time from a poll's batch to that of its handler.
	rememberedSpans, rememberedNames = 8192, 256
)

// blockingReads are the calls by which a client waits on Redis or SQS for a message.
var blockingReads = []string{"blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop", "xread", "xreadgroup", "receivemessage"}

// messagingKind returns KindReceive for a span that says it waits for a message,
// KindConsumer for one that says it handles one, and otherwise the span's own kind.
func messagingKind(s *model.Span, t *tags) model.SpanKind {
	if s.Kind == model.KindServer || s.Kind == model.KindProducer {
		return s.Kind
	}
	// Spring says "receive" of the span around a listener, and Brave gives its own no kind.
	if t.first("spring.kafka.listener.id", "spring.rabbit.listener.id") != "" || s.Name == "on-message" {
		return model.KindConsumer
	}
	operation := strings.ToLower(t.first("messaging.operation.type", "messaging.operation", "messaging.operation.name"))
	// RabbitMQ pushes messages, and pika says "receive" of the span around its callback. That span
	// continues the producer's trace, which a poll cannot, since it begins before there is a message.
	if s.Kind == model.KindConsumer && s.Parent != 0 && t.first("messaging.system") == "rabbitmq" &&
		(operation == "receive" || operation == "" && strings.HasSuffix(s.Name, " receive")) {
		return model.KindConsumer
	}
	if kind := operationKind(operation); kind != model.KindUnspecified {
		return kind
	}
	if s.Kind == model.KindClient {
		command, _, _ := strings.Cut(strings.ToLower(s.Name), " ")
		if slices.Contains(blockingReads, strings.TrimPrefix(command, "sqs.")) {
			return model.KindReceive
		}
	}
	// Celery's "run/tasks.poll" is named after a task, not an operation.
	if s.Kind != model.KindConsumer && t.first("messaging.system") == "" || strings.HasPrefix(s.Name, "run/") {
		return s.Kind
	}
	if strings.HasPrefix(s.Name, "From_") { // OpenTracing's Kafka poll
		return model.KindReceive
	}
	return cmp.Or(namedKind(s.Name), s.Kind)
}

// namedKind reads the operation in a span's name, or returns KindUnspecified. The
// conventions have put it first and last, as in "receive orders" and "orders receive".
// Other tracers write "kafka.poll" or "jms-receive", but "receive_order" is a handler.
func namedKind(name string) model.SpanKind {
	words := strings.Fields(strings.ToLower(name))
	if len(words) == 0 {
		return model.KindUnspecified
	}
	lastWord := words[len(words)-1]
	first, last := operationKind(words[0]), operationKind(lastWord)
	switch {
	case first == model.KindConsumer || last == model.KindConsumer:
		return model.KindConsumer
	case operationKind(lastWord[strings.LastIndexAny(lastWord, ".-_:")+1:]) == model.KindReceive:
		return model.KindReceive
	}
	return cmp.Or(first, last)
}

func operationKind(operation string) model.SpanKind {
	switch operation {
	case "receive", "poll", "receivemessage", "receive-message", "next-message":
		return model.KindReceive
	case "process", "deliver":
		return model.KindConsumer
	case "settle", "ack", "nack":
		return model.KindClient
	}
	return model.KindUnspecified
}

// localSpan identifies a span within its service.
type localSpan struct {
	trace   model.TraceID
	id      model.SpanID
	service string
}

func selfOf(s *model.Span) localSpan   { return localSpan{s.Trace, s.ID, s.Service} }
func parentOf(s *model.Span) localSpan { return localSpan{s.Trace, s.Parent, s.Service} }

type spanName struct{ service, name string }

// consumers corrects the kinds of consumers' spans by how they lie to each other. A poll
// ends before its handler and may come in an earlier batch, so the latest are remembered.
type consumers struct {
	earlier fair.Recent[localSpan, pastSpan]
	// polled holds, by its parent, the latest poll within a span.
	polled fair.Recent[localSpan, pastSpan]
	// delegated holds the spans that have a consumer as a child.
	delegated fair.Recent[localSpan, bool]
	// arrivals are the names of the instant spans that were seen to hand a message on.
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

func newConsumers() *consumers {
	c := &consumers{}
	c.earlier.Size, c.polled.Size, c.delegated.Size = rememberedSpans, rememberedSpans, rememberedSpans
	c.arrivals.Size = rememberedNames
	return c
}

func consumes(s model.Span) bool { return s.Kind == model.KindConsumer || s.Kind == model.KindReceive }

func isLocalWork(s *model.Span) bool {
	return s.Kind == model.KindUnspecified || s.Kind == model.KindInternal || s.Kind == model.KindConsumer
}

// mark rewrites a batch so that each handling is a KindConsumer and each wait a KindReceive.
func (c *consumers) mark(spans []model.Span) {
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
		if consumes(*s) {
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
func (c *consumers) onlyReceives(s *model.Span) bool {
	_, arrival := c.arrivals.Get(spanName{s.Service, s.Name})
	_, delegated := c.delegated.Get(selfOf(s))
	return arrival && s.Duration.Or(0) < instant || delegated && namedKind(s.Name) == model.KindReceive
}

func noteHandled(past *fair.Recent[localSpan, pastSpan], key localSpan) {
	if span, found := past.Get(key); found {
		span.handled = true
		past.Put(key, span)
	}
}

// findHandoff takes a consumer span for a wait if its child does the work afterwards.
func (c *consumers) findHandoff(child *model.Span) {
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
func (c *consumers) leaveOutWait(s *model.Span) {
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

// inferHandling finds the handling of a message that has no span of its own, but makes
// calls beneath the poll. The poll's span then stands for the time from the first call on.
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
		poll.Kind, poll.Start, poll.Duration = model.KindConsumer, w.from, model.Some(min(w.to.Sub(w.from), maxDuration))
	}
}
