// Package jaeger decodes Jaeger's spans: the compact Thrift that its clients send, and the JSON of its query API.
package jaeger

import (
	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// addReference takes a span's first reference within its trace as its parent, but prefers CHILD_OF to FOLLOWS_FROM.
func addReference(s *model.Span, trace model.TraceID, id model.SpanID, follows bool) {
	if trace == s.Trace && (s.Parent == 0 || s.Parent == id || s.Detached && !follows) {
		s.Parent, s.Detached = id, follows
	}
}

// complete sets a span's times and kind, as both encodings need.
func complete(s model.Span, start decode.Micros, duration model.Optional[decode.Micros], t *decode.Tags, messages int) (model.Span, error) {
	if err := decode.SetMicros(&s, start, duration.Or(0)); err != nil {
		return model.Span{}, err
	}
	if duration.Known() { // unlike Zipkin, Jaeger means zero by zero
		s.Duration = model.Some(s.Duration.Or(0))
	}
	s.Kind = decode.ParseKind(t.First("span.kind"))
	return decode.Finish(s, t, messages)
}
