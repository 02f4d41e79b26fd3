package tracing

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"trimtab/model"
	"trimtab/test/spantest"
)

// listen serves HTTP/1 and unencrypted HTTP/2, and returns the URL.
func listen(t *testing.T, h http.Handler) string {
	s := httptest.NewUnstartedServer(h)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(s.Close)
	return s.URL
}

func TestOpenTelemetrySDK(t *testing.T) {
	overHTTP := func(option otlptracehttp.Option) func(*rig) sdktrace.SpanExporter {
		return func(r *rig) sdktrace.SpanExporter {
			return must(otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(listen(t, r.OTLP())+otlpPath), otlptracehttp.WithTimeout(time.Minute), option))
		}
	}
	overGRPC := func(options ...otlptracegrpc.Option) func(*rig) sdktrace.SpanExporter {
		return func(r *rig) sdktrace.SpanExporter {
			return must(otlptracegrpc.New(t.Context(), append(options, otlptracegrpc.WithEndpointURL(listen(t, r.OTLPGRPC())), otlptracegrpc.WithTimeout(time.Minute))...))
		}
	}
	for name, exporter := range map[string]func(*rig) sdktrace.SpanExporter{
		"protobuf, gzip": overHTTP(otlptracehttp.WithCompression(otlptracehttp.GzipCompression)),
		"JSON":           overHTTP(otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON)),
		"gRPC":           overGRPC(),
		"gRPC, gzip":     overGRPC(otlptracegrpc.WithCompressor("gzip")),
	} {
		r := newRig(Limits{})
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter(r), sdktrace.WithBatchTimeout(time.Hour)),
			sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", "shop"))))
		tracer := provider.Tracer("test")
		ctx, root := tracer.Start(t.Context(), "GET", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(spantest.Epoch), trace.WithAttributes(
			attribute.String("http.request.method", "GET"), attribute.String("url.path", "/cart/7"), attribute.String("http.route", "/cart/{n}"),
			attribute.StringSlice("peer.service", []string{"no scalar"}), attribute.Int("http.response.status_code", 200)))
		_, call := tracer.Start(ctx, "query", trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(spantest.Epoch), trace.WithAttributes(attribute.String("db.system", "redis")))
		call.AddEvent("sent")
		call.SetStatus(codes.Error, "refused")
		call.End(trace.WithTimestamp(spantest.Epoch.Add(1500)))
		root.End(trace.WithTimestamp(spantest.Epoch.Add(time.Second)))
		if err := provider.ForceFlush(t.Context()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		_ = provider.Shutdown(t.Context())

		traceID, rootID, callID := root.SpanContext().TraceID(), root.SpanContext().SpanID(), call.SpanContext().SpanID()
		number := binary.BigEndian.Uint64
		id := model.TraceID{High: number(traceID[:8]), Low: number(traceID[8:])}
		want := []model.Span{
			{
				Trace: id, ID: model.SpanID(number(callID[:])), Parent: model.SpanID(number(rootID[:])), Service: "shop", Name: "query",
				Kind: client, Start: spantest.Epoch, Duration: model.Some[time.Duration](1500), Peer: "redis", Failed: true,
			},
			{
				Trace: id, ID: model.SpanID(number(rootID[:])), Service: "shop", Name: "GET",
				Kind: server, Start: spantest.Epoch, Duration: model.Some(time.Second), Method: "GET", Path: "/cart/{n}", RawPath: "/cart/7",
			},
		}
		if got := r.got(); !slices.Equal(got, want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", name, got, want)
		}
	}
}

func otlpBatch(name string) *collectorpb.ExportTraceServiceRequest {
	return &collectorpb.ExportTraceServiceRequest{ResourceSpans: spantest.OTLPBatch(name)}
}

func TestOTLPReplies(t *testing.T) {
	r := newRig(Limits{RequestBytes: model.MiB})
	partial := func(name string, reply *collectorpb.ExportTraceServiceResponse, err error) {
		if p := reply.GetPartialSuccess(); err != nil || p.GetRejectedSpans() != 1 || !strings.Contains(p.GetErrorMessage(), "span 2") {
			t.Errorf("%s: got %v, %v", name, reply, err)
		}
	}
	reply := new(collectorpb.ExportTraceServiceResponse)
	batch := must(proto.Marshal(otlpBatch("a")))
	partial("protobuf", reply, proto.Unmarshal(post(r.OTLP(), otlpPath, bytes.NewReader(batch), "Content-Type", protobufType).Body.Bytes(), reply))
	text := strings.Replace(spantest.OTLPExport, "0000000000000002", "x", 1)
	partial("JSON", reply, protojson.Unmarshal(post(r.OTLP(), otlpPath, strings.NewReader(text)).Body.Bytes(), reply))

	url := listen(t, r.OTLPGRPC())
	conn := must(grpc.NewClient(strings.TrimPrefix(url, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	service := collectorpb.NewTraceServiceClient(conn)
	reply, err := service.Export(t.Context(), otlpBatch(strings.Repeat("a", 500_000)))
	partial("gRPC", reply, err)
	if _, err := service.Export(t.Context(), &collectorpb.ExportTraceServiceRequest{}); err != nil {
		t.Errorf("an empty batch: %v", err)
	}
	_, err = service.Export(t.Context(), otlpBatch(strings.Repeat("a", 2<<20)))
	if status.Code(err) != grpccodes.ResourceExhausted || !strings.Contains(err.Error(), "raise --max-span-bytes") {
		t.Errorf("an oversized batch: %v", err)
	}
	if err := conn.Invoke(t.Context(), "/Metrics/Export", otlpBatch(""), reply); status.Code(err) != grpccodes.Unimplemented {
		t.Errorf("another method: %v", err)
	}
	if got := post(r.OTLPGRPC(), otlpPath, bytes.NewReader(batch)); !strings.Contains(got.Body.String(), "--otlp-listen") {
		t.Errorf("HTTP on the gRPC port: %d %s", got.Code, got.Body)
	}

	why := status.New(0, "").Proto()
	got := post(r.OTLP(), otlpPath, bytes.NewReader(batch[:len(batch)-1]), "Content-Type", protobufType)
	if err := proto.Unmarshal(got.Body.Bytes(), why); err != nil || got.Code != http.StatusBadRequest || !strings.Contains(why.Message, "not valid protobuf") {
		t.Errorf("a batch cut short: %d %v, %v", got.Code, why, err)
	}
	if r.Counts() != (model.SpanCounts{Accepted: 3, Rejected: 6}) {
		t.Errorf("got %+v", r.Counts())
	}
}

func TestStreamsFromTheOpenTelemetrySDK(t *testing.T) {
	for name, options := range map[string][]otlptracehttp.Option{"protobuf": nil, "JSON": {otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON)}} {
		r := newRig(Limits{})
		options = append(options, otlptracehttp.WithEndpointURL(listen(t, r.OTLP())+otlpPath), otlptracehttp.WithTimeout(time.Minute))
		provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(must(otlptracehttp.New(t.Context(), options...))))
		send := func(messages int, tag attribute.KeyValue) {
			_, s := provider.Tracer("test").Start(t.Context(), "feed", trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(tag))
			for range messages {
				s.AddEvent("message")
				s.AddEvent("messages were logged")
			}
			s.End()
		}
		send(0, attribute.StringSlice("http.response.header.content-type", []string{"text/event-stream", "other"}))
		send(3, attribute.String("rpc.system", "grpc"))
		send(2, attribute.String("rpc.system", "grpc"))
		_ = provider.Shutdown(t.Context())
		if got := r.got(); len(got) != 3 || !got[0].Stream || !got[1].Stream || got[2].Stream {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
