package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	zipkin "github.com/openzipkin/zipkin-go/model"

	"trimtab/internal/load"
)

// upstreamHeader is where a proxy says how many seconds it waited for its upstream.
const upstreamHeader = "X-Upstream-Seconds"

// call makes one request, and returns how long the server says it waited on its callee.
type call func(context.Context) (waited time.Duration, err error)

// keepCalling makes a request on every beat, or as soon after as the last is answered,
// until the test ends. Unmodified programs send no spans, so it reports what it
// measures as the service's own, as a sidecar would.
func (h *host) keepCalling(service, callee string, beat time.Duration, request call) {
	ctx, stop := context.WithCancel(context.Background())
	var client sync.WaitGroup
	h.t.Cleanup(func() { stop(); client.Wait() })
	client.Go(func() {
		var spans []zipkin.SpanModel
		for sent := time.Now(); ctx.Err() == nil; {
			began := time.Now()
			if waited, err := request(ctx); err == nil { // if requests fail, nothing that a test waits for comes true
				spans = append(spans, spansOf(service, callee, began, waited)...)
			}
			if time.Since(sent) > time.Second/2 {
				h.postSpans(ctx, spans)
				spans, sent = nil, time.Now()
			}
			_ = load.Sleep(ctx, beat-time.Since(began)) // the loop sees the end
		}
	})
}

func spansOf(service, callee string, began time.Time, waited time.Duration) []zipkin.SpanModel {
	served := zipkin.SpanModel{
		SpanContext: zipkin.SpanContext{TraceID: zipkin.TraceID{Low: rand.Uint64()}, ID: 1},
		Name:        "request", Kind: zipkin.Server, Timestamp: began, Duration: time.Since(began),
		LocalEndpoint: &zipkin.Endpoint{ServiceName: service},
	}
	if waited == 0 {
		return []zipkin.SpanModel{served}
	}
	called := served
	called.ID, called.ParentID, called.Kind, called.Duration = 2, new(served.ID), zipkin.Client, waited
	called.RemoteEndpoint = &zipkin.Endpoint{ServiceName: callee}
	return []zipkin.SpanModel{served, called}
}

// postSpans loses the batch if no daemon listens, as a tracer does.
func (h *host) postSpans(ctx context.Context, spans []zipkin.SpanModel) {
	body, _ := json.Marshal(spans)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, spansURL, bytes.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	if resp, err := h.client.Do(req); err == nil {
		resp.Body.Close()
	}
}

func (h *host) fetch(url func() string) call {
	return func(ctx context.Context) (time.Duration, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url(), nil)
		resp, err := h.client.Do(req)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusOK {
			return 0, unless(false, resp.Status)
		}
		waited, _ := time.ParseDuration(resp.Header.Get(upstreamHeader) + "s")
		return waited, nil
	}
}

func (c *container) fetch(path string) call { return c.h.fetch(func() string { return c.url(path) }) }
