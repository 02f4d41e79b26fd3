package tracing

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/test/testenv"
)

// One trace, in each format.
const (
	zipkinRoot = `{"traceId":"a","id":"1","name":"/cart","kind":"SERVER","timestamp":1000000,"duration":9000,"localEndpoint":{"serviceName":"web"}}`
	zipkinCall = `{"traceId":"a","id":"2","parentId":"1","name":"get","kind":"CLIENT","timestamp":1001000,"duration":4000,` +
		`"localEndpoint":{"serviceName":"web"},"tags":{"db.system":"redis"}}`
	zipkinTrace     = "[" + zipkinRoot + "," + zipkinCall + "]"
	jaegerTraceJSON = `{"traceID":"a","spans":[
		{"traceID":"a","spanID":"1","operationName":"/cart","references":null,"startTime":1000000,"duration":9000,"processID":"p1",
		 "tags":[{"key":"span.kind","value":"server"}]},
		{"traceID":"a","spanID":"2","operationName":"get","startTime":1001000,"duration":4000,"processID":"p1",
		 "references":[{"refType":"CHILD_OF","traceID":"f","spanID":"9"},{"refType":"CHILD_OF","traceID":"a","spanID":"1"}],
		 "tags":[{"key":"span.kind","value":"client"},{"key":"db.system","value":"redis"}]}],
		"processes":{"p1":{"serviceName":"web"}}}`
	otlpResource = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"web"}}]}`
	otlpScopes   = `"scopeSpans":[{"scope":{},"spans":[
		{"traceId":"0000000000000000000000000000000A","spanId":"0000000000000001","name":"/cart","kind":2,
		 "startTimeUnixNano":"1000000000","endTimeUnixNano":1009000000},
		{"traceId":"0000000000000000000000000000000A","spanId":"0000000000000002","parentSpanId":"0000000000000001","name":"get","kind":"SPAN_KIND_CLIENT",
		 "startTimeUnixNano":"1001000000","endTimeUnixNano":"1005000000","attributes":[{"key":"db.system","value":{"stringValue":"redis"}}]}]}]`
	otlpExport = `{"resourceSpans":[{` + otlpResource + "," + otlpScopes + `}]}`
)

func wholeHistory() profile.Limits {
	limits := profile.DefaultLimits()
	limits.History, limits.Latencies = 10_000, 10_000
	return limits
}

func analyze(limits Limits, from io.Reader) (Analysis, error) {
	a := NewAnalyzer(limits, wholeHistory())
	err := a.Read("input", from)
	return a.Finish(), err
}

func TestEveryFormOfFileGivesTheSameProfile(t *testing.T) {
	want := must(analyze(Limits{}, strings.NewReader(zipkinTrace)))
	if r := want.Profile.Requests[0]; r.Name() != "web /cart" || r.Stages[0].Own.P50 != 5 || r.Stages[1].Service != "redis" {
		t.Fatalf("got %+v", want)
	}
	// One id stays in hex, so the others must decode to the same numbers.
	inBase64 := strings.NewReplacer(`"0000000000000000000000000000000A"`, `"AAAAAAAAAAAAAAAAAAAACg=="`,
		`"spanId":"0000000000000001"`, `"spanId":"AAAAAAAAAAE="`).Replace(otlpExport)
	for name, text := range map[string]string{
		"Zipkin query":       "[" + zipkinTrace + "]",
		"times respelled":    strings.NewReplacer("9000", "9000.0", "4000", `"4000"`, "1000000", "1e6").Replace(zipkinTrace),
		"Zipkin lines":       zipkinRoot + "\r\n\r\n" + zipkinCall,
		"lines of batches":   "[" + zipkinRoot + "]\n[" + zipkinCall + "]\n",
		"a very long line":   zipkinRoot + "\n[" + zipkinCall + strings.Repeat(" ", 2*sniffBytes) + "]",
		"files joined":       zipkinRoot + "\n[\n" + zipkinCall + "\n]",
		"gzip":               zipped("["+zipkinRoot+",") + zipped(zipkinCall+"]"),
		"UTF-16":             must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(zipkinTrace)),
		"Jaeger query":       `{"data":[` + jaegerTraceJSON + `],"total":0,"errors":null}`,
		"Jaeger trace":       jaegerTraceJSON,
		"Jaeger query v3":    `{"result":` + otlpExport + `}`,
		"OTLP":               otlpExport,
		"odd endpoints":      strings.ReplaceAll(zipkinTrace, `"localEndpoint":{`, `"errors":7,"remoteEndpoint":{"port":80.0},"localEndpoint":{"ipv4":"localhost","ipv6":0,"port":"80",`),
		"Grafana download":   strings.NewReplacer("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans").Replace(otlpExport),
		"Tempo query":        strings.Replace(inBase64, "resourceSpans", "batches", 1),
		"Tempo query v2":     `{"trace":` + inBase64 + `,"metrics":{}}`,
		"OTLP resource last": `{"resourceSpans":[{` + otlpScopes + "," + otlpResource + `}]}`,
	} {
		if got, err := analyze(Limits{}, iotest.HalfReader(strings.NewReader(text))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadFilesNameTheCauseAndKeepTheRest(t *testing.T) {
	lines := zipped(zipkinRoot + "\n" + zipkinCall + "\n")
	for _, c := range []struct {
		text            string
		spans, rejected int64
		fails           bool
		says            string
	}{
		{" \n", 0, 0, true, "it is empty"},
		{"service,name\n", 0, 0, true, "from line 1: not valid JSON"},
		{`{"services":{}}`, 0, 1, true, "no usable span: line 1: this is not a Zipkin v2 span"},
		{`[{"traceId":"1","id":"1","binaryAnnotations":[]}]`, 0, 1, true, "Zipkin v1"},
		{"[\n" + zipkinRoot + ",\n" + zipkinCall[:50], 1, 0, true, "from line 2: the JSON is cut short"},
		{zipped(zipkinTrace)[:20], 0, 0, true, "cut short"},
		{lines[:len(lines)-8] + "checksum", 2, 0, true, "checksum"},
		{"[" + zipkinRoot + `,{"name":"` + strings.Repeat("x", 1<<18) + `"}]`, 1, 0, true, "64 KiB: raise --max-span-bytes"},
		{"[" + zipkinRoot + strings.Repeat(" ", 100<<10) + "," + zipkinCall + "]", 1, 0, true, "64 KiB: raise --max-span-bytes"},
		{`{"data":[` + strings.Repeat("\t", 100<<10) + jaegerTraceJSON + "]}", 0, 0, true, "64 KiB: raise --max-span-bytes"},
		{"[]", 0, 0, false, "input holds no spans"},
		{`{"data":[],"errors":null}`, 0, 0, false, "input holds no spans"},
		{`{"data":null,"errors":[{"code":404,"msg":"trace not found"}]}`, 0, 1, true, "the query failed: trace not found"},
		{`{"errors":[{"msg":"timeout"}],"data":[` + jaegerTraceJSON + "]}", 2, 1, false, "the query failed: timeout"},
		{"[7,7,7," + zipkinRoot + "]", 1, 3, false, "[input: line 1: " + errNoSpan.Error() + "]"},
		{strings.Repeat("[", 20_000), 0, 1, true, "nests deeper"},
		{"[\n" + zipkinRoot + ",\n7,\n" + zipkinCall + "]", 2, 1, false, "input: line 3: found a JSON number"},
		{zipkinRoot + "\n" + zipkinCall[:50] + "\n" + zipkinCall, 2, 1, false, "line 2: the JSON is cut short"},
		{"# export\n" + zipkinRoot + "\n" + zipkinCall, 2, 1, false, "line 1: not valid JSON"},
		{strings.Replace(jaegerTraceJSON, `"p1"`, `"p2"`, 1), 1, 1, false, `process "p2"`},
		{strings.Replace(jaegerTraceJSON, `4000`, `-4`, 1), 1, 1, false, "-4"},
		{strings.Replace(otlpExport, `"1005000000"`, `"5"`, 1), 1, 1, false, "duration"},
		{strings.Replace(otlpExport, `[{"scope"`, `[7,{"scope"`, 1), 2, 1, false, "must begin with {"},
	} {
		got, err := analyze(Limits{RequestBytes: 64 * model.KiB}, strings.NewReader(c.text))
		if said := fmt.Sprint(err, got.Warnings); got.Spans != c.spans || got.Rejected != c.rejected || (err != nil) != c.fails || !strings.Contains(said, c.says) {
			t.Errorf("%.60q: got %+v, %s", c.text, got.AssemblyCounts, said)
		}
	}
}

func TestFetch(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch _, password, _ := req.BasicAuth(); {
		case req.URL.Path == "/search":
			fmt.Fprint(w, "<html>")
		case password != "secret" || req.FormValue("service") == "":
			http.Error(w, "parameter 'service' is required", http.StatusBadRequest)
		default:
			fmt.Fprint(w, `{"data":[`+jaegerTraceJSON+`]}`)
		}
	}))
	defer backend.Close()
	a := NewAnalyzer(Limits{}, wholeHistory())
	for path, says := range map[string]string{
		"/api/traces?service=web": "<nil>", "/api/traces": "400 Bad Request: parameter", "/search": "web page", "/%zz": "bad URL",
	} {
		err := a.Fetch(t.Context(), strings.Replace(backend.URL, "//", "//ann:secret@", 1)+path)
		if said := fmt.Sprint(err); !strings.Contains(said, says) || strings.Contains(said, "secret") {
			t.Errorf("%s: got %s", path, said)
		}
	}
	if got := a.Finish(); got.Spans != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestFetchGivesUpOnSilence(t *testing.T) {
	for _, sent := range []string{"", "[" + zipkinRoot, zipkinRoot + "\n" + zipkinCall + "\n"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if sent != "" {
				fmt.Fprint(w, sent)
				_ = http.NewResponseController(w).Flush()
			}
			<-req.Context().Done()
		}))
		a := NewAnalyzer(Limits{}, wholeHistory())
		a.silence = 50 * time.Millisecond
		if err := a.Fetch(t.Context(), backend.URL); !strings.Contains(fmt.Sprint(err), "nothing came for 50ms") {
			t.Errorf("after %q: got %v", sent, err)
		}
		backend.Close()
	}
}

// Each read makes the decoder scan a run of space again, so there must be few.
func TestALongValueTakesFewReads(t *testing.T) {
	const limit = 4 * model.MiB
	m := meter{from: iotest.HalfReader(strings.NewReader(strings.Repeat(" ", int(2*limit)))), limit: limit}
	buffer, reads := make([]byte, 2*limit), 0
	for ; m.err == nil && reads < 20; reads++ {
		_, _ = m.Read(buffer) // the meter keeps its error
	}
	if m.err == nil || m.used > limit+32*model.KiB {
		t.Errorf("%d reads took %v: %v", reads, m.used, m.err)
	}
}

// publicTraces holds what each file is known to contain. Medians are rounded.
var publicTraces = []struct {
	file          string
	traces, spans int64
	// Of the most frequent request type:
	name     string
	count    int64
	services int
	median   float64
	band     profile.Band
}{
	{"trainticket.zipkin.json.gz", 4483, 321_068, "ts-gateway-service /api/v1/travelservice/trips/left", 1183, 10, 243, profile.BandMid},
	{"socialnetwork-compose-post.jaeger.json.gz", 20, 660, "nginx-web-server /wrk2-api/post/compose", 20, 12, 4.3, profile.BandMid},
	{"hotel-load100.jaeger.json.gz", 1000, 11_000, "frontend HTTP GET /hotels", 1000, 6, 31.4, profile.BandHigh},
	{"hotel-load150.jaeger.json.gz", 1000, 11_000, "frontend HTTP GET /hotels", 1000, 6, 34.7, profile.BandHigh},
	{"example.otlp.json", 1, 1, "my.service I'm a server span", 1, 1, 1000, profile.BandLow},
	{"zipkin/ascend.json", 1, 8, "mobile-gateway GET /mobile-gateway/content/personal", 1, 3, 38.8, profile.BandLow},
	{"zipkin/envoy.json", 1, 1, "unknown GET /", 1, 1, 127, profile.BandLow},
	{"zipkin/messaging-kafka.json", 1, 28, "servicea on-message", 3, 2, 223.097, profile.BandLow},
	{"zipkin/messaging2.json", 1, 11, "mobile-gateway POST /mobile-gateway/transfer-service/transactions/{id}/", 1, 4, 29.1, profile.BandLow},
	{"zipkin/skew.json", 1, 4, "servicea get", 1, 2, 99.4, profile.BandLow},
	{"zipkin/smartthings-mobile-web-install.json", 1, 1041, "coreSrv get /login/tokenauth", 1, 16, 36.7, profile.BandLow},
}

// receivedAsZipkin sends a file's spans to a receiver, a thousand at a time.
func receivedAsZipkin(t *testing.T, data []byte) []model.Span {
	if unzipped, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data = must(io.ReadAll(unzipped))
	}
	var spans []json.RawMessage
	if err := json.Unmarshal(data, &spans); err != nil {
		t.Fatal(err)
	}
	r := newRig(Limits{})
	for batch := range slices.Chunk(spans, 1000) {
		post(r.Zipkin(), zipkinPath, bytes.NewReader(must(json.Marshal(batch))))
	}
	return r.spans
}

func TestPublicTraces(t *testing.T) {
	for _, want := range publicTraces {
		t.Run(want.file, func(t *testing.T) {
			data := must(os.ReadFile(testenv.Data(t, "traces/"+want.file)))
			got := must(analyze(Limits{PendingBytes: 256 * model.MiB}, bytes.NewReader(data)))
			if got.Traces != want.traces || got.Spans != want.spans || got.Rejected+got.Late != 0 {
				t.Errorf("got %+v, %v", got.AssemblyCounts, got.Warnings)
			}
			if strings.Contains(want.file, "zipkin") {
				if live := profileOf(t, receivedAsZipkin(t, data)); !reflect.DeepEqual(live, got.Profile) {
					t.Error("the receiver gives another profile than the file")
				}
			}
			r := got.Profile.Requests[0]
			if r.Name() != want.name || r.Count != want.count || len(r.Services()) != want.services || r.Band != want.band ||
				math.Abs(float64(r.Latency.P50)-want.median) > want.median*0.012 {
				t.Errorf("got %d of %q, median %v, volatility %v, through %v", r.Count, r.Name(), r.Latency.P50, r.Volatility, r.Services())
			}
		})
	}
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{
		zipkinTrace, zipkinRoot + "\n" + zipkinCall, `{"data":[` + jaegerTraceJSON + `]}`, otlpExport, zipped(zipkinTrace), strings.Repeat(`{"data":[`, 50),
		`[{"traceId":"1","id":"1","parentId":"2"},{"traceId":"1","id":"2","parentId":"1"}]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		a := NewAnalyzer(Limits{}, profile.DefaultLimits())
		_ = a.Read("input", bytes.NewReader(data)) // whatever the error, every span is accounted for
		if got := a.Finish(); got.Spans+got.Duplicates+got.Rejected != a.SpansRead()+a.bad {
			t.Errorf("read %d and %d bad: %+v", a.SpansRead(), a.bad, got.AssemblyCounts)
		}
	})
}
