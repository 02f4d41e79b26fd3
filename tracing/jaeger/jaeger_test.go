package jaeger_test

import (
	"slices"
	"testing"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/tracing/jaeger"
)

func FuzzJaegerThrift(f *testing.F) {
	f.Add(spantest.JaegerThrift(spantest.Span(1, 2, "a", model.KindServer, 0, 9)))
	f.Add([]byte("\x82\x81\x01\x09emitBatch\x1c\x29\xfc\xff\xff\xff\x7f")) // a list of 268 million spans
	f.Add(append([]byte("\x82\x81\x01\x09emitBatch"), slices.Repeat([]byte{0x2c}, 60_000)...))
	spantest.FuzzDecoder(f, jaeger.DecodeThrift)
}
