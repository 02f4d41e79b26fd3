package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/openzipkin/zipkin-go/reporter"
	"github.com/openzipkin/zipkin-go/reporter/recorder"
)

func start(t *testing.T, s *service, spans reporter.Reporter) *httptest.Server {
	t.Helper()
	handler, err := s.handler(spans)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func get(t *testing.T, url string, wantStatus int) string {
	t.Helper()
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != wantStatus {
		t.Fatalf("%s: got %s, %.80q, %v; want status %d", url, resp.Status, body, err, wantStatus)
	}
	return string(body)
}

func TestCallsMakeOneTrace(t *testing.T) {
	spans := recorder.NewReporter()
	back := start(t, &service{name: "back"}, spans)
	front := start(t, &service{name: "front", callees: []string{back.URL}}, spans)
	get(t, front.URL, http.StatusOK)
	get(t, front.URL+"/healthz", http.StatusOK)
	front.Close() // waits for the handlers, and so for their spans
	back.Close()

	recorded, seen := spans.Flush(), map[string]bool{}
	for _, span := range recorded {
		seen[span.LocalEndpoint.ServiceName+" "+string(span.Kind)] = span.TraceID == recorded[0].TraceID
	}
	if len(recorded) != 3 || !seen["front SERVER"] || !seen["front CLIENT"] || !seen["back SERVER"] {
		t.Errorf("got %d spans; in the first one's trace: %v", len(recorded), seen)
	}
}

func TestFailedCallFailsTheRequest(t *testing.T) {
	back := start(t, &service{}, nil)
	get(t, start(t, &service{callees: []string{back.URL + "/missing"}}, nil).URL, http.StatusBadGateway)
}

func TestHeldMemoryIsResidentUntilFreed(t *testing.T) {
	residentMiB := func() int {
		statm, err := os.ReadFile("/proc/self/statm")
		if err != nil {
			t.Fatal(err)
		}
		pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
		if err != nil {
			t.Fatal(err)
		}
		return pages * os.Getpagesize() >> 20
	}
	url, began := start(t, &service{}, nil).URL, time.Now()
	get(t, url+"/hold?mib=100&rate=500", http.StatusOK)
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("100 MiB in %v is faster than the rate asked for", took)
	}
	held := residentMiB()
	get(t, url+"/hold?mib=0", http.StatusOK)
	if freed := held - residentMiB(); freed < 80 {
		t.Errorf("freeing 100 MiB gave back %d", freed)
	}
}

func TestControls(t *testing.T) {
	url := start(t, &service{}, nil).URL
	if body := get(t, url+"/bytes?n=100001", http.StatusOK); len(body) != 100001 {
		t.Errorf("got %d bytes of 100001", len(body))
	}
	get(t, url+"/tune?send=5000&sleep=1ms", http.StatusOK)
	if body := get(t, url, http.StatusOK); len(body) != 5000 {
		t.Errorf("got %d bytes of 5000 after tuning", len(body))
	}
	for path, want := range map[string]string{
		"/tune?read=1": "read must", "/tune?direct=1": "direct must", "/tune?work=3": "work must",
		"/work?cpu=5": "cpu must", "/spin?threads=-1": "threads must", "/hold": "mib must",
		"/hold?mib=1&rate=fast": "rate must", "/bytes?n=1e6": "n must",
	} {
		if body := get(t, url+path, http.StatusBadRequest); !strings.HasPrefix(body, want) {
			t.Errorf("%s: got %q, want %q", path, body, want)
		}
	}
}
