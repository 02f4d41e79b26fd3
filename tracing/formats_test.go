package tracing

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/agent"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/jaeger"
	zipkin "github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/test/testenv"
)

var kindNames = map[model.SpanKind]string{server: "SERVER", client: "CLIENT", model.KindProducer: "PRODUCER", model.KindConsumer: "CONSUMER"}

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

func zipkinProtoOf(s model.Span, extra ...string) []byte {
	return must(zipkin_proto3.SpanSerializer{}.Serialize([]*zipkin.SpanModel{{
		SpanContext: zipkin.SpanContext{TraceID: zipkin.TraceID(s.Trace), ID: zipkin.ID(s.ID), ParentID: new(zipkin.ID(s.Parent))},
		Name:        s.Name, Kind: zipkin.Kind(kindNames[s.Kind]), Timestamp: s.Start, Duration: s.Duration.Or(0),
		LocalEndpoint: &zipkin.Endpoint{ServiceName: s.Service}, Tags: tagsOf(s, extra),
	}}))
}

func otlpProtoOf(s model.Span, extra ...string) []byte {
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
	return must(proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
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

func jaegerThriftOf(s model.Span, extra ...string) []byte {
	j := &jaeger.Span{
		TraceIdHigh: int64(s.Trace.High), TraceIdLow: int64(s.Trace.Low), SpanId: int64(s.ID), ParentSpanId: int64(s.Parent),
		OperationName: s.Name, StartTime: s.Start.UnixMicro(), Duration: s.Duration.Or(0).Microseconds(),
		Tags: []*jaeger.Tag{{Key: "span.kind", VStr: new(kindNames[s.Kind])}},
	}
	for key, value := range tagsOf(s, extra) {
		tag := &jaeger.Tag{Key: key, VStr: &value}
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			tag = &jaeger.Tag{Key: key, VType: jaeger.TagType_LONG, VLong: &n}
		}
		j.Tags = append(j.Tags, tag)
	}
	packet := thrift.NewTMemoryBuffer()
	out := agent.NewAgentClientFactory(packet, thrift.NewTCompactProtocolFactoryConf(nil))
	if err := out.EmitBatch(context.Background(), &jaeger.Batch{Process: &jaeger.Process{ServiceName: s.Service}, Spans: []*jaeger.Span{j}}); err != nil {
		panic(err)
	}
	return packet.Bytes()
}

func profileOf(t *testing.T, spans []model.Span) profile.Profile {
	learner := profile.NewLearner(wholeHistory())
	a := NewAssembler(Limits{PendingBytes: 256 * model.MiB}, func(trace profile.Trace, err error) {
		if err == nil {
			err = learner.Observe(trace, nil)
		}
		if err != nil {
			t.Error(err)
		}
	})
	a.Add(epoch, spans...)
	a.Flush()
	return learner.Profile()
}

func TestEveryWireFormatGivesTheFilesProfile(t *testing.T) {
	for _, name := range []string{"socialnetwork-compose-post.jaeger.json.gz", "hotel-load100.jaeger.json.gz", "hotel-load150.jaeger.json.gz", "example.otlp.json"} {
		data := must(os.ReadFile(testenv.Data(t, "traces/"+name)))
		want := must(analyze(Limits{}, bytes.NewReader(data))).Profile
		zipkinRig, otlpRig, jaegerRig := newRig(Limits{}), newRig(Limits{}), newRig(Limits{})
		f := file{limits: DefaultLimits(), emit: func(s model.Span, _ error) {
			post(zipkinRig.Zipkin(), zipkinPath, bytes.NewReader(zipkinProtoOf(s)), "Content-Type", protobufType)
			post(otlpRig.OTLP(), otlpPath, bytes.NewReader(otlpProtoOf(s)), "Content-Type", protobufType)
			_, _ = jaegerRig.ingest(jaegerThriftOf(s), decodeJaegerThrift, "test")
		}}
		if err := f.read(bytes.NewReader(data)); err != nil {
			t.Fatal(err)
		}
		for protocol, r := range map[string]*rig{"Zipkin": zipkinRig, "OTLP": otlpRig, "Jaeger": jaegerRig} {
			if got := profileOf(t, r.got()); !reflect.DeepEqual(got, want) {
				t.Errorf("%s as %s:\ngot  %+v\nwant %+v", name, protocol, got, want)
			}
		}
	}
}
