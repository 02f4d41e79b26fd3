package forward

import (
	"log/slog"
	"net/http"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/tracing/internal/queue"
)

type roundTripper func() *http.Response

func (f roundTripper) RoundTrip(*http.Request) (*http.Response, error) {
	if reply := f(); reply.StatusCode != 0 {
		return reply, nil
	}
	return nil, syscall.ECONNREFUSED
}

func TestWhichFailuresAreRetried(t *testing.T) {
	const outage = 30 * time.Second
	for _, c := range []struct {
		status     int
		retryAfter string
		attempts   int // for a 500
		want       result
		earliest   time.Duration
	}{
		{0, "", 1, resultSent, outage},
		{429, "90", 1, resultSent, 90 * time.Second},
		{503, "Sat, 01 Jan 2000 00:02:00 GMT", 1, resultSent, 2 * time.Minute},
		{503, "soon", 1, resultSent, outage},
		{502, "", 1, resultSent, outage},
		{504, "", 1, resultSent, outage},
		{500, "", zipkinServerErrorAttempts, resultSent, outage},
		{500, "", 1, resultFailed, 0},
		{400, "", 1, resultFailed, 0},
		{413, "", 1, resultFailed, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			client := &http.Client{Transport: roundTripper(func() *http.Response {
				if time.Since(began) >= outage {
					return &http.Response{StatusCode: http.StatusOK}
				}
				return &http.Response{StatusCode: c.status, Header: http.Header{"Retry-After": {c.retryAfter}}}
			})}
			b := &backend{log: slog.New(slog.DiscardHandler), send: httpSender{client, &url.URL{Scheme: "http", Host: "127.0.0.1"}, "", c.attempts}.send}
			b.deliver(t.Context(), t.Context(), queue.Batch{})
			if took := time.Since(began); b.results[c.want].Load() != 1 || took < c.earliest || took > c.earliest+longestPause {
				t.Errorf("%+v: not %s after %v", c, resultNames[c.want], took)
			}
			if reported := b.lastFailure.Load() != nil; reported != (c.want == resultFailed) {
				t.Errorf("%+v: reported is %v", c, reported)
			}
		})
	}
}
