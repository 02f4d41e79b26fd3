package coordinator

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/test/testenv"
	"trimtab/tracing"
)

// jaegerAsZipkin rewrites a download from Jaeger's UI, which no client sends.
func jaegerAsZipkin(t *testing.T, data []byte) []byte {
	var download struct {
		Data []struct {
			Processes map[string]struct{ ServiceName string }
			Spans     []struct {
				TraceID, SpanID, OperationName, ProcessID string
				StartTime, Duration                       int64
				References                                []struct{ SpanID string }
				Tags                                      []struct {
					Key   string
					Value json.RawMessage
				}
			}
		}
	}
	must(t, json.Unmarshal(data, &download))
	var spans []string
	for _, trace := range download.Data {
		for _, s := range trace.Spans {
			text := fmt.Sprintf(`{"traceId":%q,"id":%q,"name":%q,"timestamp":%d,"duration":%d,"localEndpoint":{"serviceName":%q}`,
				s.TraceID, s.SpanID, s.OperationName, s.StartTime, s.Duration, trace.Processes[s.ProcessID].ServiceName)
			if len(s.References) > 0 {
				text += fmt.Sprintf(`,"parentId":%q`, s.References[0].SpanID)
			}
			for _, tag := range s.Tags {
				if tag.Key == "span.kind" {
					text += `,"kind":` + strings.ToUpper(string(tag.Value))
				}
			}
			spans = append(spans, text+"}")
		}
	}
	return []byte("[" + strings.Join(spans, ",") + "]")
}

// sendLive posts a file to a real receiver, and reports each batch as an agent does.
func (f fixture) sendLive(t *testing.T, name string, data []byte) {
	receiver := tracing.NewReceiver(tracing.Limits{}, func(spans []model.Span) {
		report := shop()
		report.Spans = spans
		f.exchange(report)
	}, slog.New(slog.DiscardHandler))
	post := func(handler http.Handler, path string, body []byte) {
		sent, answer := httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)), httptest.NewRecorder()
		sent.Header.Set("Content-Type", "application/json")
		if handler.ServeHTTP(answer, sent); answer.Code >= 300 {
			t.Fatalf("the receiver answers %d: %s", answer.Code, answer.Body)
		}
	}
	if strings.Contains(name, "otlp") {
		post(receiver.OTLP(), "/v1/traces", data)
		return
	}
	if strings.Contains(name, "jaeger") {
		data = jaegerAsZipkin(t, data)
	}
	var spans []json.RawMessage
	must(t, json.Unmarshal(data, &spans))
	for batch := range slices.Chunk(spans, 1000) {
		body, err := json.Marshal(batch)
		must(t, err)
		post(receiver.Zipkin(), "/api/v2/spans", body)
	}
}

func TestPublicTracesLiveAsFromAFile(t *testing.T) {
	// The count and median are the most frequent request type's.
	for name, want := range map[string]struct {
		traces, spans, count int64
		median               profile.Millis
	}{
		"trainticket.zipkin.json.gz":                 {4483, 321_068, 1183, 243},
		"socialnetwork-compose-post.jaeger.json.gz":  {20, 660, 20, 4.3},
		"hotel-load100.jaeger.json.gz":               {1000, 11_000, 1000, 31.4},
		"hotel-load150.jaeger.json.gz":               {1000, 11_000, 1000, 34.7},
		"example.otlp.json":                          {1, 1, 1, 1000},
		"zipkin/ascend.json":                         {1, 8, 1, 38.8},
		"zipkin/envoy.json":                          {1, 1, 1, 127},
		"zipkin/messaging-kafka.json":                {1, 28, 3, 223.097},
		"zipkin/messaging2.json":                     {1, 11, 1, 29.1},
		"zipkin/skew.json":                           {1, 4, 1, 99.4},
		"zipkin/smartthings-mobile-web-install.json": {1, 1041, 1, 36.7},
	} {
		t.Run(name, func(t *testing.T) {
			data, err := os.ReadFile(testenv.Data(t, "traces/"+name))
			must(t, err)
			if unzipped, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
				data, err = io.ReadAll(unzipped)
				must(t, err)
			}
			analyzer := tracing.NewAnalyzer(tracing.Limits{PendingBytes: 256 * model.MiB}, profile.DefaultLimits())
			must(t, analyzer.Read(name, bytes.NewReader(data)))
			fromFile := analyzer.Finish().Profile

			synctest.Test(t, func(t *testing.T) {
				f := open(t, t.TempDir())
				f.sendLive(t, name, data)
				f.settle()
				got := f.profile()
				if got.Traces != want.traces || got.Spans != want.spans || got.Rejected+got.Late > 0 {
					t.Fatalf("got %d traces of %d spans, with %d rejected and %d late", got.Traces, got.Spans, got.Rejected, got.Late)
				}
				if r := got.Requests[0]; r.Count != want.count || math.Abs(float64(r.Latency.P50/want.median)-1) > 0.012 {
					t.Errorf("got %d of %q, with a median of %v", r.Count, r.Name(), r.Latency.P50)
				}
				same := func(a, b profile.Request) bool {
					return a.Name() == b.Name() && a.Count == b.Count && a.Latency == b.Latency && slices.Equal(a.Services(), b.Services())
				}
				if !slices.EqualFunc(got.Requests, fromFile.Requests, same) {
					t.Error("the file gives other request types")
				}
			})
		})
	}
}
