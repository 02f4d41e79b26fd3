package tracing

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	zipkingo "github.com/openzipkin/zipkin-go"
	zipkin "github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"
	"github.com/openzipkin/zipkin-go/reporter"
	httpreporter "github.com/openzipkin/zipkin-go/reporter/http"
	"google.golang.org/protobuf/proto"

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

func TestZipkinJSONOddities(t *testing.T) {
	r := newRig(Limits{})
	post(r.Zipkin(), zipkinPath, strings.NewReader(`[{"traceId":"A","id":"b","parentId":"","annotations":[{}],
		"tags":{"http.status_code":200,"error":false},"name":"a\u001b[2J\n`+"\xff"+`",
		"localEndpoint":{"serviceName":"`+strings.Repeat("é", 999)+`"}}]`))
	want := []model.Span{{Trace: model.TraceID{Low: 10}, ID: 11, Name: "a\ufffd[2J \ufffd", Service: strings.Repeat("é", maxNameBytes/2)}}
	if got := r.got(); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func zipkinProtoBatch() []byte {
	id := []byte{0, 0, 0, 0, 0, 0, 0, 7}
	return must(proto.Marshal(&zipkin_proto3.ListOfSpans{Spans: []*zipkin_proto3.Span{
		{TraceId: id[:3], Id: id},
		{TraceId: id, Id: id, Shared: true, Tags: map[string]string{"http.route": "/a"}},
	}}))
}

func TestZipkinProtoTakesShortTraceIDsAndSkipsBadSpans(t *testing.T) {
	r := newRig(Limits{})
	post(r.Zipkin(), zipkinPath, bytes.NewReader(zipkinProtoBatch()), "Content-Type", "application/x-protobuf")
	want := []model.Span{{Trace: model.TraceID{Low: 7}, ID: 7, Shared: true, Path: "/a"}}
	if got := r.got(); !slices.Equal(got, want) || r.Counts().Rejected != 1 {
		t.Errorf("got %+v, %+v", got, r.Counts())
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

// fuzzDecoder holds a decoder to its contract, and its spans to finish's.
func fuzzDecoder(f *testing.F, decode decoder) {
	f.Fuzz(func(t *testing.T, batch []byte) {
		emitted := 0
		err := decode(batch, func(s model.Span, err error) {
			if emitted++; err != nil {
				return
			}
			if s.Trace == (model.TraceID{}) || s.ID == 0 || s.ID == s.Parent || s.Duration.Or(0) < 0 {
				t.Errorf("accepted %+v", s)
			}
			for _, name := range []string{s.Service, s.Name, s.Method, s.Path, s.Peer} {
				if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
					t.Errorf("accepted the name %q", name)
				}
			}
		})
		if err != nil && emitted > 0 {
			t.Errorf("emitted %d spans, then: %v", emitted, err)
		}
	})
}

func FuzzZipkinJSON(f *testing.F) {
	f.Add([]byte(`[{"traceId":"1","id":"2","parentId":"2","name":"\u0000","kind":"SERVER","timestamp":1,"duration":2,"tags":{"http.url":"a://b/c?d"}},7]`))
	f.Add([]byte(strings.Repeat("[", 20000)))
	fuzzDecoder(f, decodeZipkinJSON)
}

func FuzzZipkinProto(f *testing.F) {
	f.Add(zipkinProtoBatch())
	f.Add(bytes.Repeat([]byte{0x0b}, 20000))
	fuzzDecoder(f, decodeZipkinProto)
}

func TestAURLNamesThePeerAndKeepsItsSecrets(t *testing.T) {
	r := newRig(Limits{})
	post(r.Zipkin(), zipkinPath, strings.NewReader(`[{"traceId":"1","id":"1","kind":"CLIENT","tags":{"http.url":"https://ann:pw@pay:8443/charge?key=k"}}]`))
	if got := r.got()[0]; got.Peer != "pay:8443" || got.Path != "/charge" {
		t.Errorf("got %+v", got)
	}
}
