package tracing

import (
	"bytes"
	"compress/gzip"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"trimtab/model"
	"trimtab/test/spantest"
)

const goodSpan = `{"traceId":"a","id":"b"}`

// rig is a receiver that keeps its spans and its log.
type rig struct {
	*Receiver
	mu    sync.Mutex
	spans []model.Span
	// senders counts the spans of each, which are kept without it.
	senders map[model.Sender]int
	log     bytes.Buffer
}

func newRig(limits Limits) *rig {
	r := &rig{senders: map[model.Sender]int{}}
	r.Receiver = NewReceiver(limits, func(spans []model.Span) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, s := range spans {
			r.senders[s.Sender]++
			s.Sender = 0
			r.spans = append(r.spans, s)
		}
	}, slog.New(slog.NewTextHandler(&r.log, nil)))
	return r
}

func (r *rig) got() []model.Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

// post takes headers as names and values in turn.
func post(h http.Handler, path string, body io.Reader, headers ...string) *httptest.ResponseRecorder {
	req := httptest.NewRequest(http.MethodPost, path, body)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, req)
	return reply
}

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	w.Close()
	return b.String()
}

func TestRefusalsNameTheirCause(t *testing.T) {
	asGzip, asProto := []string{"Content-Encoding", "gzip"}, []string{"Content-Type", "application/x-protobuf"}
	huge := "[" + strings.Repeat(" ", 1<<20) + "]"
	for _, c := range []struct {
		name, body string
		headers    []string
		status     int
		reason     reason
		says       string
	}{
		{"empty", "", nil, 400, malformed, "not valid JSON"},
		{"cut short", "[" + goodSpan + ",{", nil, 400, malformed, "not valid JSON at byte 27"},
		{"no array", goodSpan, nil, 400, malformed, "JSON array"},
		{"only bad spans", `[{"id":"1"}]`, nil, 400, badSpan, "span 1 of the batch: the trace id is missing"},
		{"JSON as protobuf", "[" + goodSpan + "]", asProto, 400, malformed, "protobuf"},
		{"not gzip", "[" + goodSpan + "]", asGzip, 400, malformed, "gzip"},
		{"gzip cut short", zipped("[" + goodSpan + "]")[:30], asGzip, 400, malformed, "gzip"},
		{"other encoding", "[]", []string{"Content-Encoding", "br"}, 415, unsupported, `"br"`},
		{"a page's fetch", "[" + goodSpan + "]", []string{"Origin", "https://evil.example", "Content-Type", "text/plain"}, 403, browser, "web pages"},
		{"a rebound name", "[" + goodSpan + "]", []string{"Origin", "http://example.com", "Content-Type", jsonType}, 403, browser, "web pages"},
		{"a sandboxed page", "[" + goodSpan + "]", []string{"Origin", "null"}, 403, browser, "web pages"},
		{"no origin", "[" + goodSpan + "]", []string{"Sec-Fetch-Site", "same-origin"}, 403, browser, "web pages"},
		{"an old browser's form", "[" + goodSpan + "]", []string{"Content-Type", "Text/Plain; charset"}, 415, unsupported, jsonType},
		{"too large", huge, nil, 413, tooLarge, "1 MiB"},
		{"bomb", zipped(huge), asGzip, 413, tooLarge, "--max-span-bytes"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(Limits{RequestBytes: model.MiB})
			sized, chunked := strings.NewReader(c.body), io.MultiReader(strings.NewReader(c.body))
			for _, body := range []io.Reader{sized, chunked} {
				reply := post(r.Zipkin(), zipkinPath, body, c.headers...)
				if reply.Code != c.status || !strings.Contains(reply.Body.String(), c.says) {
					t.Errorf("got %d %q, want %d with %q", reply.Code, reply.Body, c.status, c.says)
				}
			}
			if r.Counts() != (model.SpanCounts{Rejected: 2}) || r.rejected[c.reason].count.Load() != 2 || len(r.got()) > 0 {
				t.Errorf("counted %+v, want 2 as %s", r.Counts(), reasons[c.reason].name)
			}
			if !strings.Contains(r.log.String(), reasons[c.reason].name) {
				t.Errorf("the log says %q", &r.log)
			}
		})
	}
}

func TestCurlAndNodeAreNoBrowsers(t *testing.T) {
	for _, headers := range [][]string{nil, {"Content-Type", "application/x-www-form-urlencoded"}, {"Content-Type", jsonType, "Sec-Fetch-Mode", "cors"}} {
		if reply := post(newRig(Limits{}).Zipkin(), zipkinPath, strings.NewReader(spantest.ZipkinTrace), headers...); reply.Code != http.StatusAccepted {
			t.Errorf("with %q: got %d %q", headers, reply.Code, reply.Body)
		}
	}
}

func TestASenderIsToldToRetryWhileTheSinkIsFull(t *testing.T) {
	r := newRig(Limits{})
	r.SetBackpressure(func(model.Sender) bool { return false })
	reply := post(r.OTLP(), otlpPath, strings.NewReader(spantest.OTLPExport))
	if reply.Code != http.StatusServiceUnavailable || reply.Header().Get("Retry-After") == "" || len(r.got()) > 0 {
		t.Errorf("got %d %v, and %d spans", reply.Code, reply.Header(), len(r.got()))
	}
}

func TestASlowBatchMayBeSentAgain(t *testing.T) {
	r := newRig(Limits{})
	for path, handler := range map[string]http.Handler{zipkinPath: r.Zipkin(), "/v1/traces": r.OTLP()} {
		if reply := post(handler, path, iotest.ErrReader(os.ErrDeadlineExceeded), "Content-Type", "application/json"); reply.Code != http.StatusServiceUnavailable {
			t.Errorf("%s answers %d %q", path, reply.Code, reply.Body)
		}
	}
}

func TestABatchAtTheLimitIsAccepted(t *testing.T) {
	for _, limit := range []model.Bytes{100, smallBytes, model.MiB} {
		r := newRig(Limits{RequestBytes: limit})
		body := "[" + goodSpan + strings.Repeat(" ", int(limit)-len(goodSpan)-2) + "]"
		post(r.Zipkin(), zipkinPath, strings.NewReader(body))
		post(r.Zipkin(), zipkinPath, strings.NewReader(zipped(body)), "Content-Encoding", "gzip")
		if r.Counts() != (model.SpanCounts{Accepted: 2}) {
			t.Errorf("limit %v: %+v", limit, r.Counts())
		}
	}
}

func TestRejectionsAreAllCountedButLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(Limits{})
		for range 50 {
			post(r.Zipkin(), zipkinPath, strings.NewReader("[{},"+goodSpan+",{}]"))
		}
		if lines := strings.Count(r.log.String(), "\n"); lines != 1 {
			t.Errorf("logged %d lines", lines)
		}
		want := "# HELP trimtab_spans_accepted_total Spans received and understood.\n" +
			"# TYPE trimtab_spans_accepted_total counter\ntrimtab_spans_accepted_total 50\n"
		if err := testutil.CollectAndCompare(r, strings.NewReader(want), "trimtab_spans_accepted_total"); err != nil {
			t.Error(err)
		}
		if got := r.Counts().Rejected; got != 100 {
			t.Errorf("rejected %d", got)
		}
	})
}

// stalled is a body that gives all its bytes and ends only when told.
type stalled struct {
	io.Reader
	read *atomic.Int64
	end  chan struct{}
}

func (s stalled) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if s.read.Add(int64(n)); err != nil {
		<-s.end
	}
	return n, err
}

func TestManyLargeRequestsHoldLittleAndLetSmallOnesBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(Limits{})
		large := "[" + goodSpan + strings.Repeat(" ", 1<<20) + "]"
		var read atomic.Int64
		var senders sync.WaitGroup
		end := make(chan struct{})
		const sent, admitted = 200, maxLargeQueued / 2
		for range sent {
			senders.Go(func() { post(r.Zipkin(), zipkinPath, stalled{strings.NewReader(large), &read, end}) })
		}
		synctest.Wait()
		if most := maxLarge*int64(len(large)) + sent*int64(smallBytes+1); read.Load() > most {
			t.Errorf("read %d bytes, want at most %d", read.Load(), most)
		}
		if reply := post(r.Zipkin(), zipkinPath, strings.NewReader("["+goodSpan+"]")); reply.Code != http.StatusAccepted {
			t.Errorf("a small batch got %d", reply.Code)
		}
		close(end)
		senders.Wait()
		if want := (model.SpanCounts{Accepted: admitted + 1, Rejected: sent - admitted}); r.Counts() != want {
			t.Errorf("got %+v, want %+v", r.Counts(), want)
		}
		if held := r.slots.requests.held.Total() + r.slots.large.held.Total(); held != 0 {
			t.Errorf("%d slots were never given back", held)
		}
		// With a capacity of one, the limiter admits a sender only if nothing at all is held.
		r.slots.largeQueue.Capacity = 1
		if !r.slots.largeQueue.Acquire(0, 1) {
			t.Error("places in the queue for large requests were never given back")
		}
	})
}
