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
	"trimtab/test/spantest"
	"trimtab/test/testenv"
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
	want := must(analyze(Limits{}, strings.NewReader(spantest.ZipkinTrace)))
	if r := want.Profile.Requests[0]; r.Name() != "web /cart" || r.Stages[0].Own.P50 != 5 || r.Stages[1].Service != "redis" {
		t.Fatalf("got %+v", want)
	}
	// One id stays in hex, so the others must decode to the same numbers.
	inBase64 := strings.NewReplacer(`"0000000000000000000000000000000A"`, `"AAAAAAAAAAAAAAAAAAAACg=="`,
		`"spanId":"0000000000000001"`, `"spanId":"AAAAAAAAAAE="`).Replace(spantest.OTLPExport)
	for name, text := range map[string]string{
		"Zipkin query":       "[" + spantest.ZipkinTrace + "]",
		"times respelled":    strings.NewReplacer("9000", "9000.0", "4000", `"4000"`, "1000000", "1e6").Replace(spantest.ZipkinTrace),
		"Zipkin lines":       spantest.ZipkinRoot + "\r\n\r\n" + spantest.ZipkinCall,
		"lines of batches":   "[" + spantest.ZipkinRoot + "]\n[" + spantest.ZipkinCall + "]\n",
		"a very long line":   spantest.ZipkinRoot + "\n[" + spantest.ZipkinCall + strings.Repeat(" ", 2<<20) + "]",
		"files joined":       spantest.ZipkinRoot + "\n[\n" + spantest.ZipkinCall + "\n]",
		"gzip":               zipped("["+spantest.ZipkinRoot+",") + zipped(spantest.ZipkinCall+"]"),
		"UTF-16":             must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(spantest.ZipkinTrace)),
		"Jaeger query":       `{"data":[` + spantest.JaegerTrace + `],"total":0,"errors":null}`,
		"Jaeger trace":       spantest.JaegerTrace,
		"Jaeger query v3":    `{"result":` + spantest.OTLPExport + `}`,
		"OTLP":               spantest.OTLPExport,
		"odd endpoints":      strings.ReplaceAll(spantest.ZipkinTrace, `"localEndpoint":{`, `"errors":7,"remoteEndpoint":{"port":80.0},"localEndpoint":{"ipv4":"localhost","ipv6":0,"port":"80",`),
		"Grafana download":   strings.NewReplacer("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans").Replace(spantest.OTLPExport),
		"Tempo query":        strings.Replace(inBase64, "resourceSpans", "batches", 1),
		"Tempo query v2":     `{"trace":` + inBase64 + `,"metrics":{}}`,
		"OTLP resource last": `{"resourceSpans":[{` + spantest.OTLPScopes + "," + spantest.OTLPResource + `}]}`,
	} {
		if got, err := analyze(Limits{}, iotest.HalfReader(strings.NewReader(text))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadFilesNameTheCauseAndKeepTheRest(t *testing.T) {
	lines := zipped(spantest.ZipkinRoot + "\n" + spantest.ZipkinCall + "\n")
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
		{"[\n" + spantest.ZipkinRoot + ",\n" + spantest.ZipkinCall[:50], 1, 0, true, "from line 2: the JSON is cut short"},
		{zipped(spantest.ZipkinTrace)[:20], 0, 0, true, "cut short"},
		{lines[:len(lines)-8] + "checksum", 2, 0, true, "checksum"},
		{"[" + spantest.ZipkinRoot + `,{"name":"` + strings.Repeat("x", 1<<18) + `"}]`, 1, 0, true, "64 KiB: raise --max-span-bytes"},
		{"[" + spantest.ZipkinRoot + strings.Repeat(" ", 100<<10) + "," + spantest.ZipkinCall + "]", 1, 0, true, "64 KiB: raise --max-span-bytes"},
		{`{"data":[` + strings.Repeat("\t", 100<<10) + spantest.JaegerTrace + "]}", 0, 0, true, "64 KiB: raise --max-span-bytes"},
		{"[]", 0, 0, false, "input holds no spans"},
		{`{"data":[],"errors":null}`, 0, 0, false, "input holds no spans"},
		{`{"data":null,"errors":[{"code":404,"msg":"trace not found"}]}`, 0, 1, true, "the query failed: trace not found"},
		{`{"errors":[{"msg":"timeout"}],"data":[` + spantest.JaegerTrace + "]}", 2, 1, false, "the query failed: timeout"},
		{"[7,7,7," + spantest.ZipkinRoot + "]", 1, 3, false, "[input: line 1: this is not a Zipkin v2 span, a Jaeger trace or an OTLP export]"},
		{strings.Repeat("[", 20_000), 0, 1, true, "nests deeper"},
		{"[\n" + spantest.ZipkinRoot + ",\n7,\n" + spantest.ZipkinCall + "]", 2, 1, false, "input: line 3: found a JSON number"},
		{spantest.ZipkinRoot + "\n" + spantest.ZipkinCall[:50] + "\n" + spantest.ZipkinCall, 2, 1, false, "line 2: the JSON is cut short"},
		{"# export\n" + spantest.ZipkinRoot + "\n" + spantest.ZipkinCall, 2, 1, false, "line 1: not valid JSON"},
		{strings.Replace(spantest.JaegerTrace, `"p1"`, `"p2"`, 1), 1, 1, false, `process "p2"`},
		{strings.Replace(spantest.JaegerTrace, `4000`, `-4`, 1), 1, 1, false, "-4"},
		{strings.Replace(spantest.OTLPExport, `"1005000000"`, `"5"`, 1), 1, 1, false, "duration"},
		{strings.Replace(spantest.OTLPExport, `[{"scope"`, `[7,{"scope"`, 1), 2, 1, false, "must begin with {"},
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
			fmt.Fprint(w, `{"data":[`+spantest.JaegerTrace+`]}`)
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
	for _, sent := range []string{"", "[" + spantest.ZipkinRoot, spantest.ZipkinRoot + "\n" + spantest.ZipkinCall + "\n"} {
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
		spantest.ZipkinTrace, spantest.ZipkinRoot + "\n" + spantest.ZipkinCall, `{"data":[` + spantest.JaegerTrace + `]}`, spantest.OTLPExport, zipped(spantest.ZipkinTrace), strings.Repeat(`{"data":[`, 50),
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
