package decode

import (
	"cmp"
	"slices"
	"strings"

	"trimtab/model"
)

// blockingReads are the calls by which a client waits on Redis or SQS for a message.
var blockingReads = []string{"blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop", "xread", "xreadgroup", "receivemessage"}

// messagingKind returns KindReceive for a span that says it waits for a message,
// KindConsumer for one that says it handles one, and otherwise the span's own kind.
func messagingKind(s *model.Span, t *Tags) model.SpanKind {
	if s.Kind == model.KindServer || s.Kind == model.KindProducer {
		return s.Kind
	}
	// Spring says "receive" of the span around a listener, and Brave gives its own no kind.
	if t.First("spring.kafka.listener.id", "spring.rabbit.listener.id") != "" || s.Name == "on-message" {
		return model.KindConsumer
	}
	operation := strings.ToLower(t.First("messaging.operation.type", "messaging.operation", "messaging.operation.name"))
	// RabbitMQ pushes messages, and pika says "receive" of the span around its callback. That span
	// continues the producer's trace, which a poll cannot, since it begins before there is a message.
	if s.Kind == model.KindConsumer && s.Parent != 0 && t.First("messaging.system") == "rabbitmq" &&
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
	if s.Kind != model.KindConsumer && t.First("messaging.system") == "" || strings.HasPrefix(s.Name, "run/") {
		return s.Kind
	}
	if strings.HasPrefix(s.Name, "From_") { // OpenTracing's Kafka poll
		return model.KindReceive
	}
	return cmp.Or(MessagingKindOfName(s.Name), s.Kind)
}

// MessagingKindOfName reads the operation in a span's name, or returns KindUnspecified. The conventions have put it
// both first and last, as in "receive orders" and "orders receive". Other tracers write "kafka.poll" or "jms-receive",
// but "receive_order" is a handler.
func MessagingKindOfName(name string) model.SpanKind {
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
