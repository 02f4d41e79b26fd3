package model

import "time"

// TraceID identifies a trace. A 64-bit id has a zero High.
type TraceID struct{ High, Low uint64 }

// SpanID identifies a span within its trace. No wire format allows zero.
type SpanID uint64

// SpanKind is a span's part in a call between services.
type SpanKind uint8

// The kinds. Many tracers set none.
const (
	KindUnspecified SpanKind = iota
	KindInternal
	KindServer
	KindClient
	KindProducer
	// KindConsumer is the handling of a message.
	KindConsumer
	// KindReceive is a poll or a wait for a message, which is no latency. Wire
	// formats lack this kind, and call such a span a consumer or a client.
	KindReceive
)

// Sender identifies where spans came from, so that limits can be shared out
// among senders. It is a hash of the source address, and zero if unknown.
type Sender uint32

// Span is what Trimtab keeps of a span, whatever format it came in. Anyone who
// can reach a listener can send one, so its names are untrusted text.
type Span struct {
	Trace TraceID
	ID    SpanID
	// Parent is zero for a root.
	Parent  SpanID
	Service string
	Name    string
	Kind    SpanKind
	// Shared marks the server half of a span whose id the client also reports.
	Shared bool
	// Start is the zero time if the tracer gave none.
	Start    time.Time
	Duration Optional[time.Duration]
	// Failed is set if the serving side failed: an HTTP 5xx, a gRPC server error, or
	// an error flag. An HTTP 4xx, or its like in gRPC, is the caller's fault and no failure.
	Failed bool
	// Method and Path are those of an HTTP call. Path is the route's template
	// if the tracer gave one, and never has a query.
	Method string `json:",omitempty"`
	Path   string `json:",omitempty"`
	// RawPath is the path that was asked for, if Path is a template that differs from it.
	RawPath string `json:",omitempty"`
	// Stream is set if the span lasts as long as a stream, such as a WebSocket, and so is no latency.
	Stream bool `json:",omitempty"`
	// Peer names the other end of a call, which may report no spans itself.
	Peer string `json:",omitempty"`
	// Detached is set if the parent does not wait for this span.
	Detached bool `json:",omitempty"`
	// Sampling is the share of requests that are traced, if the tracer says.
	Sampling Optional[float64] `json:",omitzero"`
	Sender   Sender            `json:",omitempty"`
}

// End is when the span ended, by its tracer's clock.
func (s *Span) End() time.Time { return s.Start.Add(s.Duration.Or(0)) }

// TextBytes is the length of the span's names together.
func (s *Span) TextBytes() Bytes {
	return Bytes(len(s.Service) + len(s.Name) + len(s.Method) + len(s.Path) + len(s.RawPath) + len(s.Peer))
}
