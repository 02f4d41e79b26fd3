package decode

import (
	"regexp"
	"strings"
	"time"

	"trimtab/model"
)

const (
	switchingProtocols = 101
	eventStream        = "text/event-stream"
	// unaryMessages is how many messages a unary call has: its request and its answer.
	unaryMessages = 2
	// streamByNameFrom is how long an RPC must last before its name alone marks it as a stream.
	streamByNameFrom = 5 * time.Second
)

// streamName fits the names that streaming RPCs usually have, as in Health/Watch and StreamAggregatedResources.
var streamName = regexp.MustCompile(`(?i)[/.](watch|subscribe|listen|stream|serverreflectioninfo)\w*$|stream$`)

// isStream reports whether a span lasts as long as a WebSocket, server-sent events or an RPC stream.
// No convention marks these, so it goes by what tracers are known to record. Messages counts the span's message events.
func isStream(s *model.Span, t *Tags, messages int) bool {
	status, _ := wholeNumber(t.First("http.response.status_code", "http.status_code"))
	scheme, _, _ := strings.Cut(t.First("url.scheme", "http.scheme", "url.full", "http.url"), ":")
	// A client may accept events beside JSON, so the answer's type comes first.
	mediaType := t.First("http.response.header.content-type", "http.response.header.content_type", "http.response.content_type", "http.request.header.accept")
	switch {
	case status == switchingProtocols, scheme == "ws", scheme == "wss":
		return true
	case status >= 400: // it was refused, as any request may be
		return false
	case strings.HasPrefix(bare(mediaType), eventStream), bare(t.First("http.request.header.upgrade", "network.protocol.name")) == "websocket":
		return true
	}
	if kind := t.First("rpc.grpc.kind", "grpc.method_type", "grpc.method.kind", "grpc.type"); kind != "" {
		return strings.Contains(strings.ToLower(kind), "stream")
	}
	return t.First("rpc.system", "rpc.system.name", "rpc.grpc.status_code", "grpc.status_code", "grpc.status", "grpc.code") != "" &&
		(messages > unaryMessages || s.Duration.Or(0) >= streamByNameFrom && streamName.MatchString(s.Name))
}

// bare strips the brackets and quotes from a header such as ["websocket"], which is how exporters to Zipkin and Jaeger
// write a list of values. It also lowers the case.
func bare(header string) string { return strings.ToLower(strings.Trim(header, `["] `)) }

// MessageEvent takes the name of an event or the text of an annotation. It returns 1 if the event
// records an RPC's message, and 0 otherwise. A Zipkin annotation has the event's attributes after its name.
func MessageEvent(text string) int {
	text = strings.TrimPrefix(strings.TrimLeft(text, `{"`), "rpc.")
	if rest, named := strings.CutPrefix(text, "message"); named && (rest == "" || rest[0] == ':' || rest[0] == '"') {
		return 1
	}
	return 0
}

// ProtoMessageEvent is MessageEvent for an OTLP event or a Zipkin annotation in protobuf. Both have their text in field
// 2.
func ProtoMessageEvent(event []byte) (count int) {
	const textField, enough = 2, 20
	_ = EachMessage(event, textField, func(text []byte) error { // a damaged event costs the span nothing
		count = MessageEvent(string(text[:min(len(text), enough)]))
		return nil
	})
	return count
}

// MessageEvents counts the RPC messages in a JSON list of OTLP's events, Zipkin's annotations or Jaeger's logs.
type MessageEvents int

// UnmarshalJSON implements json.Unmarshaler.
func (m *MessageEvents) UnmarshalJSON(data []byte) error {
	type event struct {
		Name, Value TagValue
		Fields      TagList
	}
	_ = EachElement(data, func(e event) { // a damaged event costs the span nothing
		*m += MessageEvents(MessageEvent(string(e.Name+e.Value) + (*Tags)(&e.Fields).First("event")))
	})
	return nil
}
