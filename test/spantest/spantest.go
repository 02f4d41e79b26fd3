// Package spantest makes spans for tests, and encodes them in each format that Trimtab reads.
package spantest

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/agent"
	jaegerthrift "github.com/jaegertracing/jaeger-idl/thrift-gen/jaeger"
	zipkinmodel "github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"trimtab/model"
	"trimtab/tracing/jaeger"
	"trimtab/tracing/otlp"
	"trimtab/tracing/zipkin"
)

// One trace, in each format.
const (
	ZipkinRoot = `{"traceId":"a","id":"1","name":"/cart","kind":"SERVER","timestamp":1000000,"duration":9000,"localEndpoint":{"serviceName":"web"}}`
	ZipkinCall = `{"traceId":"a","id":"2","parentId":"1","name":"get","kind":"CLIENT","timestamp":1001000,"duration":4000,` +
		`"localEndpoint":{"serviceName":"web"},"tags":{"db.system":"redis"}}`
	ZipkinTrace = "[" + ZipkinRoot + "," + ZipkinCall + "]"
	JaegerTrace = `{"traceID":"a","spans":[
		{"traceID":"a","spanID":"1","operationName":"/cart","references":null,"startTime":1000000,"duration":9000,"processID":"p1",
		 "tags":[{"key":"span.kind","value":"server"}]},
		{"traceID":"a","spanID":"2","operationName":"get","startTime":1001000,"duration":4000,"processID":"p1",
		 "references":[{"refType":"CHILD_OF","traceID":"f","spanID":"9"},{"refType":"CHILD_OF","traceID":"a","spanID":"1"}],
		 "tags":[{"key":"span.kind","value":"client"},{"key":"db.system","value":"redis"}]}],
		"processes":{"p1":{"serviceName":"web"}}}`
	OTLPResource = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"web"}}]}`
	OTLPScopes   = `"scopeSpans":[{"scope":{},"spans":[
		{"traceId":"0000000000000000000000000000000A","spanId":"0000000000000001","name":"/cart","kind":2,
		 "startTimeUnixNano":"1000000000","endTimeUnixNano":1009000000},
		{"traceId":"0000000000000000000000000000000A","spanId":"0000000000000002","parentSpanId":"0000000000000001","name":"get","kind":"SPAN_KIND_CLIENT",
		 "startTimeUnixNano":"1001000000","endTimeUnixNano":"1005000000","attributes":[{"key":"db.system","value":{"stringValue":"redis"}}]}]}]`
	OTLPExport = `{"resourceSpans":[{` + OTLPResource + "," + OTLPScopes + `}]}`
)

// Epoch is the time from which Span counts.
var Epoch = time.Unix(1_700_000_000, 0).UTC()

// Span takes milliseconds. A negative duration leaves out both times.
func Span(id, parent model.SpanID, service string, kind model.SpanKind, start, duration int, edits ...func(*model.Span)) model.Span {
	s := model.Span{Trace: model.TraceID{Low: 1}, ID: id, Parent: parent, Service: service, Name: "op", Kind: kind}
	if duration >= 0 {
		s.Start, s.Duration = Epoch.Add(time.Duration(start)*time.Millisecond), model.Some(time.Duration(duration)*time.Millisecond)
	}
	for _, edit := range edits {
		edit(&s)
	}
	return s
}

// Named is an edit for Span that sets the name.
func Named(name string) func(*model.Span) { return func(s *model.Span) { s.Name = name } }

var kindNames = map[model.SpanKind]string{model.KindServer: "SERVER", model.KindClient: "CLIENT", model.KindProducer: "PRODUCER", model.KindConsumer: "CONSUMER"}

// tagsOf takes extra tags as names and values in turn.
func tagsOf(s model.Span, extra []string) map[string]string {
	tags := map[string]string{"http.method": s.Method, "http.path": s.Path, "peer.service": s.Peer, "error": fmt.Sprint(s.Failed)}
	if share, known := s.Sampling.Get(); known {
		tags["sampler.type"], tags["sampler.param"] = "probabilistic", fmt.Sprint(share)
	}
	for pair := range slices.Chunk(extra, 2) {
		tags[pair[0]] = pair[1]
	}
	return tags
}

// ZipkinProto encodes a batch of one span, with extra tags as names and values in turn.
func ZipkinProto(s model.Span, extra ...string) []byte {
	return Must(zipkin_proto3.SpanSerializer{}.Serialize([]*zipkinmodel.SpanModel{{
		SpanContext: zipkinmodel.SpanContext{TraceID: zipkinmodel.TraceID(s.Trace), ID: zipkinmodel.ID(s.ID), ParentID: new(zipkinmodel.ID(s.Parent))},
		Name:        s.Name, Kind: zipkinmodel.Kind(kindNames[s.Kind]), Timestamp: s.Start, Duration: s.Duration.Or(0),
		LocalEndpoint: &zipkinmodel.Endpoint{ServiceName: s.Service}, Tags: tagsOf(s, extra),
	}}))
}

// OTLPProto is as ZipkinProto, for OTLP.
func OTLPProto(s model.Span, extra ...string) []byte {
	attributes := func(tags map[string]string) (list []*commonpb.KeyValue) {
		for key, value := range tags {
			typed := &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: value}}
			if n, err := strconv.ParseInt(value, 10, 64); err == nil {
				typed.Value = &commonpb.AnyValue_IntValue{IntValue: n}
			}
			list = append(list, &commonpb.KeyValue{Key: key, Value: typed})
		}
		return list
	}
	id := binary.BigEndian.AppendUint64
	return Must(proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
		Resource: &resourcepb.Resource{Attributes: attributes(map[string]string{"service.name": s.Service})},
		ScopeSpans: []*tracepb.ScopeSpans{{Spans: []*tracepb.Span{{
			TraceId: id(id(nil, s.Trace.High), s.Trace.Low), SpanId: id(nil, uint64(s.ID)), ParentSpanId: id(nil, uint64(s.Parent)),
			Name: s.Name, Attributes: attributes(tagsOf(s, extra)),
			// OTLP's tracers call a span with no kind internal.
			Kind:              max(tracepb.Span_SPAN_KIND_INTERNAL, tracepb.Span_SpanKind(tracepb.Span_SpanKind_value["SPAN_KIND_"+kindNames[s.Kind]])),
			StartTimeUnixNano: uint64(s.Start.UnixNano()), EndTimeUnixNano: uint64(s.Start.Add(s.Duration.Or(0)).UnixNano()),
		}}}},
	}}}))
}

// JaegerThrift is as ZipkinProto, for Jaeger.
func JaegerThrift(s model.Span, extra ...string) []byte {
	j := &jaegerthrift.Span{
		TraceIdHigh: int64(s.Trace.High), TraceIdLow: int64(s.Trace.Low), SpanId: int64(s.ID), ParentSpanId: int64(s.Parent),
		OperationName: s.Name, StartTime: s.Start.UnixMicro(), Duration: s.Duration.Or(0).Microseconds(),
		Tags: []*jaegerthrift.Tag{{Key: "span.kind", VStr: new(kindNames[s.Kind])}},
	}
	for key, value := range tagsOf(s, extra) {
		tag := &jaegerthrift.Tag{Key: key, VStr: &value}
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			tag = &jaegerthrift.Tag{Key: key, VType: jaegerthrift.TagType_LONG, VLong: &n}
		}
		j.Tags = append(j.Tags, tag)
	}
	packet := thrift.NewTMemoryBuffer()
	out := agent.NewAgentClientFactory(packet, thrift.NewTCompactProtocolFactoryConf(nil))
	if err := out.EmitBatch(context.Background(), &jaegerthrift.Batch{Process: &jaegerthrift.Process{ServiceName: s.Service}, Spans: []*jaegerthrift.Span{j}}); err != nil {
		panic(err)
	}
	return packet.Bytes()
}

// OTLPBatch has a good span of that name, and a bad one.
func OTLPBatch(name string) []*tracepb.ResourceSpans {
	id := []byte("0123456789abcdef")
	return []*tracepb.ResourceSpans{{ScopeSpans: []*tracepb.ScopeSpans{{
		Spans: []*tracepb.Span{{TraceId: id, SpanId: id[:8], Name: name}, {TraceId: id, SpanId: id[:3]}},
	}}}}
}

// Decoder is what each format's package provides.
type Decoder = func(batch []byte, emit func(model.Span, error)) error

// Decode returns the good spans of a readable batch, and counts the bad ones.
func Decode(t *testing.T, decoder Decoder, batch []byte) (spans []model.Span, bad int) {
	t.Helper()
	if err := decoder(batch, func(s model.Span, err error) {
		if err != nil {
			bad++
			return
		}
		spans = append(spans, s)
	}); err != nil {
		t.Fatal(err)
	}
	return spans, bad
}

// Format is a binary format's encoder and decoder.
type Format struct {
	encode func(model.Span, ...string) []byte
	decode Decoder
}

// Formats holds the binary formats by name.
var Formats = map[string]Format{
	"Zipkin": {ZipkinProto, zipkin.DecodeProto}, "OTLP": {OTLPProto, otlp.DecodeProto}, "Jaeger": {JaegerThrift, jaeger.DecodeThrift},
}

// DecodeAll returns a span as each format decodes it, with tags such as "a=1 b=2".
func DecodeAll(t *testing.T, s model.Span, tags string) map[string]model.Span {
	var extra []string
	for tag := range strings.FieldsSeq(tags) {
		name, value, _ := strings.Cut(tag, "=")
		extra = append(extra, name, value)
	}
	decoded := map[string]model.Span{}
	for name, f := range Formats {
		if err := f.decode(f.encode(s, extra...), func(s model.Span, err error) { decoded[name] = Must(s, err) }); err != nil {
			t.Fatal(err)
		}
	}
	return decoded
}

// FuzzDecoder checks that a decoder emits only valid spans, and none from a batch that it calls unreadable.
func FuzzDecoder(f *testing.F, decoder Decoder) {
	f.Fuzz(func(t *testing.T, batch []byte) {
		emitted := 0
		err := decoder(batch, func(s model.Span, err error) {
			if emitted++; err != nil {
				return
			}
			if s.Trace == (model.TraceID{}) || s.ID == 0 || s.ID == s.Parent || s.Duration.Or(0) < 0 {
				t.Errorf("accepted %+v", s)
			}
			for _, name := range []string{s.Service, s.Name, s.Method, s.Path, s.Peer} {
				if len(name) > 200 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
					t.Errorf("accepted the name %q", name)
				}
			}
		})
		if err != nil && emitted > 0 {
			t.Errorf("emitted %d spans, then: %v", emitted, err)
		}
	})
}

// Must returns v, and panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
