// Package forward is a store-and-forward proxy for span batches. It passes each batch on, byte for byte, to the
// operator's tracing backend, and retries with exponential backoff. Its queues are in memory, so batches that a backend
// has not taken 3 s after a stop are lost, and counted.
package forward

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
	"trimtab/tracing/internal/queue"
)

const (
	httpSenders = 4
	sendTimeout = 10 * time.Second
	// The pause before a retry doubles from firstPause to longestPause. A backend
	// may ask for a longer one, up to longestRetryAfter.
	firstPause, longestPause, longestRetryAfter = 250 * time.Millisecond, 4 * time.Second, 5 * time.Minute
	// drainTimeout is all that a slow or absent backend can add to a shutdown.
	drainTimeout = 3 * time.Second
	// failureShownFor is how long Errors reports a lost or refused batch.
	failureShownFor = 5 * time.Minute
	logEvery        = 10 * time.Second
)

// Destination takes the batches of one protocol.
type Destination interface {
	// Offer queues a copy of a batch, and reports whether there was room for it. It never waits.
	Offer(queue.Batch) bool
}

// discard is the destination of a protocol that is not forwarded.
type discard struct{}

func (discard) Offer(queue.Batch) bool { return true }

// Config names the backends. A protocol with none is not forwarded.
type Config struct {
	Zipkin, OTLP model.Optional[*url.URL]
	// Jaeger is the HOST:PORT of a UDP listener, or empty.
	Jaeger string
	// QueueBytes bounds the batches that wait for one backend.
	QueueBytes model.Bytes
	Log        *slog.Logger
}

// Forwarder runs the backends. It is safe for concurrent use, and is a prometheus.Collector.
type Forwarder struct {
	Zipkin, OTLP, Jaeger Destination
	// Stop sends what is queued for up to 3 s, and counts and logs what is left. It may be called again.
	Stop func()

	backends []*backend
	// A batch that comes back is recognized by this Via header, or by this UDP source address.
	via       string
	udpSource atomic.Pointer[string]
}

// Start starts the senders of each backend. With no backend it starts nothing, and needs no Stop.
func Start(c Config) *Forwarder {
	f := &Forwarder{Zipkin: discard{}, OTLP: discard{}, Jaeger: discard{}, via: "1.1 trimtab-" + rand.Text()}
	ctx, cancel := context.WithCancel(context.Background())
	draining, drain := context.WithCancel(ctx)
	var senders sync.WaitGroup
	start := func(protocol string, count int, whenFull result, send func(context.Context, queue.Batch) error) *backend {
		b := &backend{protocol: protocol, queue: queue.New(c.QueueBytes), whenFull: whenFull, log: c.Log, send: send}
		for i := range b.logs {
			b.logs[i].Interval = logEvery
		}
		for range count {
			senders.Go(func() {
				for batch := range b.queue.All() {
					b.deliver(ctx, draining, batch)
				}
			})
		}
		f.backends = append(f.backends, b)
		return b
	}
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: httpSenders, IdleConnTimeout: time.Minute},
		Timeout:   sendTimeout,
		// A redirect would turn the POST into a GET, whose success means nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if to, set := c.Zipkin.Get(); set {
		f.Zipkin = start("zipkin", httpSenders, resultRefused, httpSender{client, to, f.via, zipkinServerErrorAttempts}.send)
	}
	if to, set := c.OTLP.Get(); set {
		f.OTLP = start("otlp", httpSenders, resultRefused, httpSender{client, to, f.via, 1}.send)
	}
	udp := &udpSender{address: c.Jaeger, source: &f.udpSource}
	if c.Jaeger != "" {
		f.Jaeger = start("jaeger", 1, resultDropped, udp.send)
	}
	f.Stop = sync.OnceFunc(func() {
		for _, b := range f.backends {
			b.queue.Close()
		}
		drain()
		defer time.AfterFunc(drainTimeout, cancel).Stop()
		senders.Wait()
		cancel()
		client.CloseIdleConnections()
		udp.close()
		for _, b := range f.backends {
			if dropped := b.results[resultDropped].Load(); dropped > 0 {
				c.Log.Warn("spans were not forwarded before the stop", "protocol", b.protocol, "dropped_batches", dropped)
			}
		}
	})
	return f
}

// SentVia reports whether an HTTP request with this Via header has passed through f before.
func (f *Forwarder) SentVia(header string) bool { return strings.Contains(header, f.via) }

// SentFrom reports whether f itself sent a datagram that came from this address and port.
func (f *Forwarder) SentFrom(address string) bool {
	own := f.udpSource.Load()
	return own != nil && *own == address
}

// Errors returns one error for each backend whose batches were lost or refused in the last 5 minutes.
func (f *Forwarder) Errors() (errs []error) {
	for _, b := range f.backends {
		if last := b.lastFailure.Load(); last != nil && time.Since(last.at) < failureShownFor {
			errs = append(errs, last.err)
		}
	}
	return errs
}

var batchesDesc = prometheus.NewDesc("trimtab_span_batches_forwarded_total",
	"Batches for a backend: sent, retried, failed for good, refused for a full queue, or dropped.", []string{"protocol", "result"}, nil)

// Describe implements prometheus.Collector.
func (*Forwarder) Describe(ch chan<- *prometheus.Desc) { ch <- batchesDesc }

// Collect implements prometheus.Collector.
func (f *Forwarder) Collect(ch chan<- prometheus.Metric) {
	for _, b := range f.backends {
		for result, name := range resultNames {
			ch <- prometheus.MustNewConstMetric(batchesDesc, prometheus.CounterValue, float64(b.results[result].Load()), b.protocol, name)
		}
	}
}
