// Package otlp decodes the OpenTelemetry protocol's trace exports, in protobuf and in JSON, and encodes the responses.
package otlp

import (
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"trimtab/model"
)

// Response is the answer to an export: an ExportTraceServiceResponse, or a Status if the whole batch was refused.
type Response struct {
	// Refusal says why the whole batch was refused. It is empty if any span was accepted.
	Refusal string         `json:"message,omitempty"`
	Partial PartialSuccess `json:"partialSuccess,omitzero"`
}

// PartialSuccess counts the bad spans of an accepted batch, and says what was wrong with the first.
type PartialSuccess struct {
	RejectedSpans int64  `json:"rejectedSpans,string"`
	ErrorMessage  string `json:"errorMessage"`
}

// Proto encodes the response as protobuf. It does so by hand, since the generated types link in all of gRPC.
func (r Response) Proto() []byte {
	const partialSuccessField, rejectedSpansField, messageField = 1, 1, 2
	with := func(message []byte, number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
	}
	switch {
	case r.Refusal != "":
		return with(nil, messageField, []byte(r.Refusal))
	case r.Partial.RejectedSpans > 0:
		count := protowire.AppendVarint(protowire.AppendTag(nil, rejectedSpansField, protowire.VarintType), uint64(r.Partial.RejectedSpans))
		return with(nil, partialSuccessField, with(count, messageField, []byte(r.Partial.ErrorMessage)))
	}
	return nil
}

// kinds is indexed by a kind's number in OTLP.
var kinds = [...]model.SpanKind{
	model.KindUnspecified, model.KindInternal, model.KindServer, model.KindClient, model.KindProducer, model.KindConsumer,
}

func kindOf(number int) model.SpanKind {
	if number < 0 || number >= len(kinds) {
		return model.KindUnspecified
	}
	return kinds[number]
}

// setNanos sets a span's times from OTLP's, where zero means unknown.
func setNanos(s *model.Span, start, end uint64) error {
	switch {
	case start > math.MaxInt64 || end > math.MaxInt64:
		return errors.New("its start or end is out of range")
	case start == 0:
		return nil
	case end != 0:
		s.Duration = model.Some(time.Duration(end) - time.Duration(start))
	}
	s.Start = time.Unix(0, int64(start)).UTC()
	return nil
}
