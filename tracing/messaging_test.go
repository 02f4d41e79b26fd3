package tracing

import (
	"slices"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/slo"
	"trimtab/test/spantest"
	"trimtab/tracing/internal/consumer"
)

// Each case is what a worker reports, in order, of messages that take it 400 ms each.
func TestAConsumersLatencyIsTheHandling(t *testing.T) {
	const consumer, longPoll = model.KindConsumer, 20_000
	const rabbitReceive = "messaging.system=rabbitmq messaging.operation=receive"
	type tagged struct {
		model.Span
		tags string
	}
	of := func(id, parent model.SpanID, name string, kind model.SpanKind, start, duration int, tags string) tagged {
		return tagged{spantest.Span(id, parent, "worker", kind, start, duration, spantest.Named(name)), tags}
	}
	for name, c := range map[string]struct {
		spans    []tagged
		messages int
		// together is set where only spans in one batch can be understood.
		together bool
	}{
		"Brave":           {[]tagged{of(1, 0, "poll", consumer, 0, 1, ""), of(2, 1, "on-message", none, 1, 400, "")}, 1, false},
		"Brave, RabbitMQ": {[]tagged{of(1, 0, "next-message", consumer, 0, 1, ""), of(2, 1, "bill", none, 1, 400, "")}, 1, false},
		"OpenTracing":     {[]tagged{of(1, 9, "From_orders", consumer, 0, 1, ""), of(2, 1, "bill", none, 1, 400, "")}, 1, false},
		"old conventions": {[]tagged{
			of(1, 0, "orders", consumer, 0, longPoll, "messaging.operation=receive"),
			of(2, 1, "orders", consumer, longPoll, 400, "messaging.operation=process"),
			of(3, 1, "orders", consumer, longPoll+400, 400, "messaging.operation=process"),
			of(4, 1, "commit", none, longPoll+800, 2, ""),
		}, 2, false},
		"new conventions": {[]tagged{
			of(1, 0, "fetch orders", client, 0, longPoll, "messaging.operation.type=receive"),
			of(2, 1, "bill", none, longPoll, 400, "messaging.operation.type=process"),
			of(3, 1, "commit orders", consumer, longPoll+400, 2, "messaging.operation.type=settle"),
		}, 1, false},
		"a process span with only links": {[]tagged{of(1, 0, "process orders", consumer, 0, 400, "")}, 1, false},
		"a topic named poll":             {[]tagged{of(1, 0, "poll process", consumer, 0, 400, "")}, 1, false},
		"an empty long poll": {[]tagged{
			of(2, 1, "POST", client, 0, longPoll, "http.method=POST server.address=sqs"), of(1, 0, "orders receive", consumer, 0, longPoll, ""),
		}, 0, true},
		"a blocking read":   {[]tagged{of(1, 0, "BRPOP", client, 0, longPoll, "db.system=redis")}, 0, false},
		"a Spring listener": {[]tagged{of(1, 0, "orders receive", consumer, 0, 400, "messaging.operation=receive spring.kafka.listener.id=x")}, 1, false},
		"a pika callback":   {[]tagged{of(1, 9, "orders receive", consumer, 0, 400, rabbitReceive)}, 1, false},
		"a pika callback with steps": {[]tagged{
			of(2, 1, "parse", model.KindInternal, 0, 100, ""), of(3, 1, "bill", model.KindInternal, 100, 300, ""), of(1, 9, "orders receive", consumer, 0, 400, rabbitReceive),
		}, 1, true},
		"MassTransit": {[]tagged{
			of(2, 1, "orders process", consumer, 5, 400, "messaging.operation=process"), of(1, 9, "orders receive", consumer, 0, 410, rabbitReceive),
		}, 1, false},
		"a poll of RabbitMQ":   {[]tagged{of(1, 0, "orders receive", consumer, 0, longPoll, rabbitReceive)}, 0, false},
		"a handler's own name": {[]tagged{of(1, 0, "receive_order", consumer, 0, 400, "")}, 1, false},
		"a dotted name":        {[]tagged{of(1, 0, "kafka.poll", consumer, 0, longPoll, "")}, 0, false},
		"a Celery task":        {[]tagged{of(1, 0, "run/feeds.poll", consumer, 0, 400, "")}, 1, false},
		"work left behind":     {[]tagged{of(1, 0, "orders", consumer, 0, 400, ""), of(2, 1, "audit", none, 400, 900, "")}, 1, true},
		"an unnamed arrival":   {[]tagged{of(1, 0, "orders", consumer, 0, 1, ""), of(2, 1, "bill", none, 1, 400, "")}, 1, true},
		"calls with no handler": {[]tagged{
			of(2, 1, "SELECT", client, longPoll, 400, "server.address=db"), of(1, 0, "receive", consumer, 0, longPoll+400, ""),
		}, 1, true},
		"a loop around a handler": {[]tagged{
			of(2, 1, "poll", consumer, 0, longPoll, ""), of(3, 1, "process", consumer, longPoll, 400, ""), of(1, 0, "loop", none, 0, longPoll+400, ""),
		}, 1, false},
		"a consumer around its poll": {[]tagged{of(2, 1, "poll", consumer, 0, longPoll, ""), of(1, 0, "consume", consumer, 0, longPoll+400, "")}, 1, false},
	} {
		for format := range spantest.Formats {
			var spans []model.Span
			for _, s := range c.spans {
				spans = append(spans, spantest.DecodeAll(t, s.Span, s.tags)[format])
			}
			want := slices.Repeat([]time.Duration{400 * time.Millisecond}, c.messages)

			var recorded []time.Duration
			for _, request := range assembled(spans...).traces {
				recorded = append(recorded, request.Entry.Duration.Or(0))
			}
			if !slices.Equal(recorded, want) {
				t.Errorf("%s in %s, from a file: got %v", name, format, recorded)
			}
			if got := measuredLive(spans, len(spans)); !slices.Equal(got, want) {
				t.Errorf("%s in %s, in one batch: got %v", name, format, got)
			}
			if got := measuredLive(spans, 1); !c.together && !slices.Equal(got, want) {
				t.Errorf("%s in %s, span by span: got %v", name, format, got)
			}
		}
	}
}

// measuredLive returns the durations that count towards the worker's latency.
func measuredLive(spans []model.Span, batchSpans int) (measured []time.Duration) {
	c, tracker := consumer.NewClassifier(), slo.NewTracker(1)
	tracker.SetServices([]slo.Service{{Name: "worker"}})
	for batch := range slices.Chunk(slices.Clone(spans), batchSpans) {
		c.Classify(batch)
		for _, credited := range tracker.Credit(spantest.Epoch, batch) {
			if credited.Enters {
				measured = append(measured, credited.Span.Duration.Or(0))
			}
		}
	}
	return measured
}

func TestAnUnnamedArrivalIsRecognizedFromThenOn(t *testing.T) {
	var spans []model.Span
	for i := range model.SpanID(3) {
		spans = append(spans, spantest.Span(2*i+1, 0, "worker", model.KindConsumer, 0, 1, spantest.Named("orders")), spantest.Span(2*i+2, 2*i+1, "worker", model.KindInternal, 1, 400))
	}
	const handling = 400 * time.Millisecond
	if got := measuredLive(spans, 1); !slices.Equal(got[1:], []time.Duration{handling, handling, handling}) {
		t.Errorf("got %v", got)
	}
}

func TestAPollInsideARequest(t *testing.T) {
	root, sent := spantest.Span(1, 0, "a", server, 0, 100), spantest.Span(2, 1, "a", model.KindProducer, 10, 1)
	poll := spantest.Span(3, 2, "b", model.KindReceive, 20, 1)
	for want, spans := range map[string][]model.Span{
		"a 100 (21+400 async b 400)": {root, sent, poll, spantest.Span(4, 3, "b", none, 21, 400)},
		"a 100 (20+0 async b)":       {root, sent, poll},
		"a 40 (10+60 replies? 60)":   {root, spantest.Span(2, 1, "a", model.KindReceive, 10, 60, func(s *model.Span) { s.Peer = "replies" })},
	} {
		if got := sketch(assembled(spans...).traces[0].Entry); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
