package tracing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"trimtab/model"
)

func TestStreamsAreKnownByTheirTags(t *testing.T) {
	for tags, want := range map[string]bool{
		"http.response.status_code=200":                                 false,
		"http.response.status_code=101":                                 true,
		"http.scheme=ws http.status_code=200":                           true,
		"http.url=wss://shop/feed":                                      true,
		`http.request.header.upgrade=["WebSocket"]`:                     true,
		"http.request.header.upgrade=websocket http.status_code=503":    false,
		"http.response.header.content-type=text/event-stream;charset=x": true,
		`http.request.header.accept=["text/event-stream"]`:              true,
		"http.request.header.accept=application/json,text/event-stream": false,
		"grpc.method_type=SERVER_STREAMING":                             true,
		"rpc.grpc.kind=unary":                                           false,
		"rpc.system=grpc":                                               false,
	} {
		for format, got := range decodeAll(t, span(1, 0, "a", server, 0, 9000), tags) {
			if got.Stream != want {
				t.Errorf("%s in %s: stream is %v", tags, format, got.Stream)
			}
		}
	}
	for took, want := range map[time.Duration]bool{time.Second: false, 9 * time.Second: true} {
		watch := span(1, 0, "a", server, 0, 9, func(s *model.Span) { s.Name, s.Duration = "grpc.health.v1.Health/Watch", model.Some(took) })
		for format, got := range decodeAll(t, watch, "rpc.system=grpc") {
			if got.Stream != want {
				t.Errorf("a watch of %v in %s: stream is %v", took, format, got.Stream)
			}
		}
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

func TestMessagesInZipkinsAnnotations(t *testing.T) {
	for messages, want := range map[int]bool{2: false, 3: true} {
		annotations := strings.Repeat(`{"timestamp":1,"value":"message: {\"message.type\":\"SENT\"}"},`, messages) + `{"value":7}`
		batch := fmt.Sprintf(`[{"traceId":"1","id":"1","tags":{"rpc.system":"grpc"},"annotations":[%s]}]`, annotations)
		var got []model.Span
		if err := decodeZipkinJSON([]byte(batch), func(s model.Span, err error) { got = append(got, must(s, err)) }); err != nil || len(got) != 1 || got[0].Stream != want {
			t.Errorf("with %d messages: got %+v, %v", messages, got, err)
		}
	}
}
