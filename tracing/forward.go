package tracing

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"trimtab/model"
)

const (
	// queueBytes bounds the batches that wait for one backend.
	queueBytes  = 32 * model.MiB
	httpSenders = 4
	sendTimeout = 10 * time.Second
	// The pause before a retry doubles from firstPause to longestPause. A backend
	// may ask for a longer one, up to longestRetryAfter.
	firstPause, longestPause, longestRetryAfter = 250 * time.Millisecond, 4 * time.Second, 5 * time.Minute
	// drainTimeout is all that a slow or absent backend can add to a shutdown.
	drainTimeout = 3 * time.Second
	// troubleShownFor keeps a lost or refused batch in the status.
	troubleShownFor = 5 * time.Minute
)

var errQueueFull = errors.New("the queue for the backend is full")

// Backends are where batches are passed on to, byte for byte and so in the
// protocol that they came in. An empty field forwards nothing.
type Backends struct {
	// Zipkin and OTLP are HTTP URLs; one with no path gets the protocol's own.
	// OTLP that came over gRPC goes on over HTTP.
	Zipkin, OTLP string
	// Jaeger is the HOST:PORT of a UDP listener.
	Jaeger string
}

// backends holds nil for each protocol that is not forwarded.
type backends struct {
	zipkin, otlp, jaeger *backend
	// A batch that comes back is known by this Via header, or this UDP source.
	via          string
	jaegerSource atomic.Pointer[string]
}

func (b *backends) all() []*backend {
	return slices.DeleteFunc([]*backend{b.zipkin, b.otlp, b.jaeger}, func(b *backend) bool { return b == nil })
}

// result is what became of a batch, or of one attempt to send it.
type result int

const (
	resultSent result = iota
	resultRetried
	// resultFailed is a batch that the backend will never take.
	resultFailed
	// resultRefused is a batch whose sender was told to send it again.
	resultRefused
	// resultDropped is a datagram that found the queue full, or a batch that was left at a stop.
	resultDropped
)

var resultNames = [...]string{"sent", "retried", "failed", "refused", "dropped"}

// backend is the queue of batches for one destination.
type backend struct {
	protocol string
	queue    *queue
	send     func(context.Context, parcel) error
	results  [len(resultNames)]atomic.Int64
	logs     [len(resultNames)]rate.Sometimes
	// notBefore is the time that the backend's last Retry-After named.
	notBefore atomic.Pointer[time.Time]
	trouble   atomic.Pointer[trouble]
}

type trouble struct {
	err error
	at  time.Time
}

// transientError is a failure after which a batch is sent again.
type transientError struct {
	error
	// after is the pause that the backend asked for, if any.
	after time.Duration
	// attempts bounds the attempts where the batch itself may be at fault. Zero is no bound.
	attempts int
}

func refuseLoop() *refusal {
	return refuse(loop, "this batch was forwarded from here and came back: forward to a backend that does not send to Trimtab")
}

// Forward starts passing batches on. It is called at most once. Stop sends what
// is queued for up to drainTimeout, and counts and logs what is left.
func (r *Receiver) Forward(to Backends) (stop func(), err error) {
	zipkin, zipkinErr := backendURL(to.Zipkin, zipkinPath, "--zipkin-forward")
	otlp, otlpErr := backendURL(to.OTLP, otlpPath, "--otlp-forward")
	if err := errors.Join(zipkinErr, otlpErr); err != nil {
		return nil, err
	}
	if _, _, err := net.SplitHostPort(to.Jaeger); to.Jaeger != "" && err != nil {
		return nil, fmt.Errorf("forward spans: %w; give --jaeger-forward a HOST:PORT", err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	draining, drain := context.WithCancel(ctx)
	var senders sync.WaitGroup
	start := func(protocol string, count int, send func(context.Context, parcel) error) *backend {
		b := &backend{protocol: protocol, queue: newQueue(queueBytes), send: send}
		for i := range b.logs {
			b.logs[i].Interval = logEvery
		}
		for range count {
			senders.Go(func() {
				for p := range b.queue.all() {
					b.deliver(ctx, draining, r.log, p)
				}
			})
		}
		return b
	}
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: httpSenders, IdleConnTimeout: time.Minute},
		Timeout:   sendTimeout,
		// A redirect would turn the POST into a GET, whose success means nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	started := &backends{via: "1.1 trimtab-" + rand.Text()}
	if zipkin != nil {
		started.zipkin = start("zipkin", httpSenders, poster{client, zipkin, started.via, zipkinServerErrorAttempts}.send)
	}
	if otlp != nil {
		started.otlp = start("otlp", httpSenders, poster{client, otlp, started.via, 1}.send)
	}
	udp := &datagrams{address: to.Jaeger, source: &started.jaegerSource}
	if to.Jaeger != "" {
		started.jaeger = start("jaeger", 1, udp.send)
	}
	r.backends.Store(started)
	return sync.OnceFunc(func() {
		for _, b := range started.all() {
			b.queue.close()
		}
		drain()
		defer time.AfterFunc(drainTimeout, cancel).Stop()
		senders.Wait()
		cancel()
		client.CloseIdleConnections()
		udp.close()
		for _, b := range started.all() {
			if dropped := b.results[resultDropped].Load(); dropped > 0 {
				r.log.Warn("spans were not forwarded before the stop", "protocol", b.protocol, "dropped_batches", dropped)
			}
		}
	}), nil
}

func backendURL(text, path, flag string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("forward spans: give %s a URL such as http://HOST:PORT%s", flag, path)
	}
	if strings.Trim(u.Path, "/") == "" {
		u.Path = path
	}
	return u, nil
}

// deliver sends a batch until the backend has taken or rejected it, or ctx ends.
// Once draining has ended, it pauses no longer than it must.
func (b *backend) deliver(ctx, draining context.Context, log *slog.Logger, p parcel) {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, min(2*pause, longestPause) {
		if until := b.notBefore.Load(); until != nil {
			sleep(ctx, time.Until(*until))
		}
		if ctx.Err() != nil {
			b.results[resultDropped].Add(1)
			return
		}
		err := b.send(ctx, p)
		if err == nil {
			b.results[resultSent].Add(1)
			return
		}
		transient, again := errors.AsType[transientError](err)
		if !again || transient.attempts > 0 && attempt >= transient.attempts {
			b.note(log, resultFailed, err)
			return
		}
		b.note(log, resultRetried, err)
		if transient.after > 0 {
			b.notBefore.Store(new(time.Now().Add(min(transient.after, longestRetryAfter))))
		}
		sleep(ctx, firstPause)
		sleep(draining, pause-firstPause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// note counts what went wrong, and logs it unless the like was logged just now.
func (b *backend) note(log *slog.Logger, what result, err error) {
	total, message := b.results[what].Add(1), "spans are not forwarded yet, and will be sent again"
	if what != resultRetried {
		message = "spans were not forwarded"
		b.trouble.Store(&trouble{fmt.Errorf("%s batches for the backend were %s, %d so far: %w", b.protocol, resultNames[what], total, err), time.Now()})
	}
	b.logs[what].Do(func() {
		log.Warn(message, "protocol", b.protocol, "result", resultNames[what], "error", err, "total", total)
	})
}

// ForwardErrors tells of each backend for which batches were lately lost or refused.
func (r *Receiver) ForwardErrors() (errs []error) {
	for _, b := range r.backends.Load().all() {
		if t := b.trouble.Load(); t != nil && time.Since(t.at) < troubleShownFor {
			errs = append(errs, t.err)
		}
	}
	return errs
}
