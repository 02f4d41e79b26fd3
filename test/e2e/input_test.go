package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestBadLabelIsNamedAndCostsNoOtherContainer(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	bad := h.run("bad", everyKnob+" slo=soon cpu.maximum=2", "idle")
	elsewhere := h.run("elsewhere", "enable=true cpuset=4000", "idle")
	good := h.run("good", everyKnob, "idle")
	writes := watchWrites(bad)
	d := h.up()
	good.fullyManaged()

	entry := d.reports(bad, "has a bad label", has(model.ProblemBadLabel))
	h.must(mentions(problem(entry.Problems, model.ProblemBadLabel), "trimtab.slo", "soon", "did you mean trimtab.cpu.max"))
	d.logs("container=bad", "trimtab.slo")
	h.must(mentions(h.trimtab("status"), "trimtab.slo"))
	if entry.Managed || writes() > 0 {
		t.Errorf("%d writes to %+v", writes(), entry)
	}
	entry = d.reports(elsewhere, "asks for a CPU that is not here", has(model.ProblemUnsupported))
	h.must(mentions(problem(entry.Problems, model.ProblemUnsupported), "trimtab.cpuset", "4000"))
}

func TestMissingSocketIsNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	socket := filepath.Join(t.TempDir(), "absent.sock")
	for _, command := range []string{"up", "doctor"} {
		cmd := h.Command(t.Context(), h.binary, command, "--state-dir", h.stateDir)
		cmd.Env = append(cmd.Env, "DOCKER_HOST=unix://"+socket)
		r := h.finish(cmd)
		if err := mentions(r.output(), socket, "does not exist", "DOCKER_HOST"); err != nil || r.status != 1 {
			t.Errorf("%s ended with %d: %v", command, r.status, err)
		}
	}
}

// span is a server span of the given service, in Zipkin's JSON.
func span(id int, service string, took time.Duration) string {
	return fmt.Sprintf(`{"traceId":"%016x","id":"%016[1]x","kind":"SERVER","name":"get","timestamp":%d,"duration":%d,"localEndpoint":{"serviceName":%q}}`,
		id, time.Now().Add(-took).UnixMicro(), took.Microseconds(), service)
}

func TestBadSpansCostOnlyThemselves(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up("--spans")
	post := func(body string, header http.Header, want int, words ...string) {
		t.Helper()
		status, answer, err := h.request(http.MethodPost, spansURL, strings.NewReader(body), header)
		h.must(err)
		if err := mentions(answer, words...); err != nil || status != want {
			t.Errorf("got %d, want %d: %v", status, want, err)
		}
	}
	post("<spans/>", nil, http.StatusBadRequest, "JSON")

	var bomb bytes.Buffer
	zip := gzip.NewWriter(&bomb)
	fmt.Fprint(zip, "[", strings.Repeat(" ", 17<<20), "]")
	h.must(zip.Close())
	post(bomb.String(), http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {"gzip"}}, http.StatusRequestEntityTooLarge, "16 MiB")

	post("["+span(1, "web", time.Millisecond)+`,{"traceId":"not hex","id":"1"},`+span(2, "web", time.Millisecond)+"]", nil, http.StatusAccepted)
	h.eventually("two are accepted and three rejected", func() error {
		counts := d.status().Spans.SpanCounts
		return unless(counts == model.SpanCounts{Accepted: 2, Rejected: 3}, counts)
	})
	if accepted, rejected := d.metric("spans_accepted_total"), d.metric("spans_rejected_total"); accepted != 2 || rejected != 3 {
		t.Errorf("the metrics count %v accepted and %v rejected", accepted, rejected)
	}
}

func TestForgedSpansMoveNothingOutOfRange(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.run("web", "--cpus=0.2 --memory=64m enable=true slo=10ms cpu.max=0.3", "idle")
	plain := h.run("plain", "--cpus=0.2 slo=10ms", "idle")
	writes := watchWrites(plain)
	d := h.up("--spans")
	d.reports(web, "is sampled", sampled)
	var spans []string
	for i := 1; i < 400; i += 2 {
		spans = append(spans, span(i, "web", 20*time.Second), span(i+1, "plain", 20*time.Second))
	}
	_, _, err := h.request(http.MethodPost, spansURL, strings.NewReader("["+strings.Join(spans, ",")+"]"), nil)
	h.must(err)
	d.reports(web, "seems far past its SLO", func(s api.Container) bool { return s.Latency.Or(api.Latency{}).Slack.Or(0) < -100 })
	d.ticks()
	if l := web.limits(); l.CPU.Or(99) > 0.3 || l.Memory.Or(0) != 64*model.MiB || writes() > 0 {
		t.Errorf("spans led to %+v, and %d writes to an unlabelled container", l, writes())
	}
}

func TestClosedByDefault(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// This address plays the host's public address. It exists only in the engine's network.
	const public = "192.0.2.1"
	h.must(h.Command(t.Context(), "ip", "address", "add", public+"/32", "dev", "lo").Run())
	d := h.up("--spans")
	for _, port := range []string{"7380", "9411"} {
		if _, _, err := h.request(http.MethodGet, "http://"+public+":"+port, nil, nil); err == nil {
			t.Errorf("port %s is open on a public address", port)
		}
	}
	d.kill()

	d = h.up("--listen", "0.0.0.0:7380")
	bearer := func(file string) http.Header {
		token, err := os.ReadFile(filepath.Join(h.stateDir, file))
		h.must(err)
		return http.Header{"Authorization": {"Bearer " + strings.TrimSpace(string(token))}, "Content-Type": {"application/json"}}
	}
	remote := "http://" + public + ":7380"
	for _, tc := range []struct {
		method, url string
		header      http.Header
		allowed     bool
	}{
		{http.MethodGet, remote + "/metrics", nil, false},
		{http.MethodGet, remote + api.PathStatus, nil, false},
		{http.MethodGet, remote + "/metrics", bearer(api.ReadTokenFile), true},
		{http.MethodPost, apiURL + api.PathPause, nil, false},
		{http.MethodPost, apiURL + api.PathPause, bearer(api.ReadTokenFile), false},
		{http.MethodPost, apiURL + api.PathResume, bearer(api.AdminTokenFile), true},
	} {
		status, answer, err := h.request(tc.method, tc.url, strings.NewReader("{}"), tc.header)
		h.must(err)
		if refused := status == http.StatusUnauthorized || status == http.StatusForbidden; tc.allowed && status != http.StatusOK || !tc.allowed && !refused {
			t.Errorf("%s %s: %d %.200s", tc.method, tc.url, status, answer)
		}
	}
	if pauses := d.status().Pauses; len(pauses) > 0 {
		t.Errorf("a refused request left %+v", pauses)
	}
}

func TestAConsumerIsMeasuredBesideHeldConnections(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	worker := h.run("worker", "slo=1s", "idle")
	d := h.up("--spans")
	d.reports(worker, "is sampled", sampled)

	// More connections than a listener takes, some with a POST that never ends.
	dial := h.client.Transport.(*http.Transport).DialContext
	for i := range 1100 {
		conn, err := dial(t.Context(), "tcp", "127.0.0.1:9411")
		h.must(err)
		defer conn.Close()
		if i >= 1000 {
			fmt.Fprint(conn, "POST /api/v2/spans HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n[")
		}
	}

	var polls, handlers []string
	for i := 1; i <= 20; i++ {
		const form = `{"traceId":"%x",%s,"timestamp":%d,"duration":%d,"localEndpoint":{"serviceName":"worker"}}`
		began := time.Now().Add(-time.Second).UnixMicro()
		polls = append(polls, fmt.Sprintf(form, i, `"id":"1","kind":"CONSUMER","name":"poll"`, began-20_000_000, 20_000_000))
		handlers = append(handlers, fmt.Sprintf(form, i, `"id":"2","parentId":"1","name":"bill"`, began, 400_000))
	}
	for _, batch := range [][]string{polls, handlers} {
		status, answer, err := h.request(http.MethodPost, spansURL, strings.NewReader("["+strings.Join(batch, ",")+"]"), nil)
		if err != nil || status != http.StatusAccepted {
			t.Fatalf("got %d %q, %v", status, answer, err)
		}
	}
	d.reports(worker, "takes as long as its handler", func(c api.Container) bool {
		l := c.Latency.Or(api.Latency{})
		return l.Spans == len(handlers) && l.ObservedMS.Or(0) > 390 && l.ObservedMS.Or(0) < 410
	})
}
