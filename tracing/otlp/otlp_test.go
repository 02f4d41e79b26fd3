package otlp_test

import (
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/otlp"
)

func FuzzOTLPProto(f *testing.F) {
	f.Add(spantest.Must(proto.Marshal(&tracepb.TracesData{ResourceSpans: spantest.OTLPBatch("a")})))
	f.Add(spantest.OTLPProto(spantest.Span(1, 0, "a", model.KindServer, 0, 9, func(s *model.Span) { s.Peer = "b" })))
	spantest.FuzzDecoder(f, otlp.DecodeProto)
}

func FuzzOTLPJSON(f *testing.F) {
	f.Add([]byte(spantest.OTLPExport))
	f.Add([]byte(`{"resourceSpans":[{"scopeSpans":[{"spans":[7,null,{}]},[]],"resource":[]},null]}`))
	spantest.FuzzDecoder(f, otlp.JSONDecoder(decode.Limits{ValueBytes: 16 * model.MiB, HeldSpans: 20_000}))
}
