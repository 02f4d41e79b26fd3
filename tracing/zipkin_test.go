package tracing

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	zipkingo "github.com/openzipkin/zipkin-go"
	zipkin "github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"
	"github.com/openzipkin/zipkin-go/reporter"
	httpreporter "github.com/openzipkin/zipkin-go/reporter/http"

	"trimtab/model"
	"trimtab/test/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestZipkinReporter(t *testing.T) {
	for _, serializer := range []reporter.SpanSerializer{reporter.JSONSerializer{}, zipkin_proto3.SpanSerializer{}} {
		t.Run(serializer.ContentType(), func(t *testing.T) {
			r := newRig(Limits{})
			server := httptest.NewServer(r.Zipkin())
			defer server.Close()
			out := httpreporter.NewReporter(server.URL+zipkinPath, httpreporter.Serializer(serializer), httpreporter.Timeout(time.Minute))
			tracer := must(zipkingo.NewTracer(out, zipkingo.WithLocalEndpoint(&zipkin.Endpoint{ServiceName: "shop"})))
			start := time.UnixMicro(1_700_000_000_000_001).UTC()
			root := tracer.StartSpan("get", zipkingo.Kind(zipkin.Server), zipkingo.StartTime(start),
				zipkingo.Tags(map[string]string{"http.method": "GET", "http.url": "http://shop/cart?token=x", "other": "y"}))
			call := tracer.StartSpan("query", zipkingo.Kind(zipkin.Client), zipkingo.StartTime(start), zipkingo.Parent(root.Context()),
				zipkingo.RemoteEndpoint(&zipkin.Endpoint{ServiceName: "db"}))
			call.Tag("error", "")
			call.Annotate(start, "sent")
			call.FinishedWithDuration(time.Millisecond)
			root.FinishedWithDuration(3 * time.Millisecond)
			out.Close()

			trace, rootID := model.TraceID(root.Context().TraceID), model.SpanID(root.Context().ID)
			want := []model.Span{
				{
					Trace: trace, ID: model.SpanID(call.Context().ID), Parent: rootID, Service: "shop", Name: "query",
					Kind: model.KindClient, Start: start, Duration: model.Some(time.Millisecond), Peer: "db", Failed: true,
				},
				{
					Trace: trace, ID: rootID, Service: "shop", Name: "get",
					Kind: model.KindServer, Start: start, Duration: model.Some(3 * time.Millisecond), Method: "GET", Path: "/cart",
				},
			}
			if got := r.got(); !slices.Equal(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestOneBadZipkinSpanCostsOneSpan(t *testing.T) {
	for bad, says := range map[string]string{
		`{"id":"1"}`:                 "trace id is missing",
		`{"traceId":"1"}`:            "span id is missing",
		`null`:                       "trace id is missing",
		`[1]`:                        "in place of an object",
		`{"traceId":"1","id":12345}`: "field id",
		`{"traceId":"xyz","id":"1"}`: "not a hex number",
		`{"traceId":"1","id":"10000000000000001"}`:                 "up to 16 digits",
		`{"traceId":"1","id":"1","duration":-1}`:                   "-1 is negative",
		`{"traceId":"1","id":"1","duration":9000000000000}`:        "30 days",
		`{"traceId":"1","id":"1","timestamp":1700000000000000000}`: "microseconds",
		`{"traceId":"1","id":"1","localEndpoint":"web"}`:           "field localEndpoint",
	} {
		r := newRig(Limits{})
		reply := post(r.Zipkin(), zipkinPath, strings.NewReader("["+goodSpan+","+bad+","+goodSpan+"]"))
		if reply.Code != http.StatusAccepted || r.Counts() != (model.SpanCounts{Accepted: 2, Rejected: 1}) || !strings.Contains(r.log.String(), says) {
			t.Errorf("%s: got %d, %+v, log %q", bad, reply.Code, r.Counts(), &r.log)
		}
	}
}

func TestZipkinsOwnTraces(t *testing.T) {
	for name, spans := range map[string]int{
		"ascend": 8, "envoy": 1, "messaging-kafka": 28, "messaging2": 11, "skew": 4, "smartthings-mobile-web-install": 1041,
	} {
		r := newRig(Limits{})
		body := zipped(string(must(os.ReadFile(testenv.Data(t, "traces/zipkin/"+name+".json")))))
		post(r.Zipkin(), zipkinPath, strings.NewReader(body), "Content-Encoding", "gzip")
		if r.Counts() != (model.SpanCounts{Accepted: int64(spans)}) || len(r.got()) != spans {
			t.Errorf("%s: got %+v, want %d; log %q", name, r.Counts(), spans, &r.log)
		}
	}
}
