package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// maxRequests bounds the memory of a run, which keeps every latency.
const maxRequests = 20_000_000

// Plan is a reproducible load.
type Plan struct {
	Curve Curve
	Seed  uint64
	// Timeout runs from when a request was due, so a run ends at most this
	// long after its curve.
	Timeout time.Duration
	// MaxInFlight bounds concurrent requests. One that falls due beyond it is shed.
	MaxInFlight int
	// SLO, if set, is the latency up to which a request counts as InTime.
	SLO time.Duration
	// Sleep, if set, replaces this package's Sleep in the wait for each request, which can end 1 ms late.
	Sleep func(context.Context, time.Duration) error
	// Enough, once it is closed, ends the run before its curve does. The result is then that of the requests so far.
	Enough <-chan struct{}
}

// A Request makes the nth request of a run, and gives up when ctx ends.
type Request func(ctx context.Context, n int) error

// Result summarizes a run. A request that failed or was shed is a miss, and
// enters the quantiles as if it had taken the whole timeout.
type Result struct {
	Requests int `json:"requests"`
	Failed   int `json:"failed"`
	// TimedOut counts the failed requests that got no answer at all within the timeout.
	TimedOut int `json:"timed_out,omitzero"`
	Shed     int `json:"shed"`
	InTime   int `json:"in_time,omitzero"`
	// SecondsOver counts the seconds of the curve whose requests had a p99 over the plan's SLO, if it has one.
	SecondsOver int `json:"seconds_over,omitzero"`
	// FirstError is why the first failed request failed.
	FirstError string        `json:"first_error,omitempty"`
	P50        time.Duration `json:"p50_ns"`
	P95        time.Duration `json:"p95_ns"`
	P99        time.Duration `json:"p99_ns"`
	Max        time.Duration `json:"max_ns"`
	// LagP99 is how late requests were sent. It is part of their latency, and
	// shows whether the generator itself was short of CPU.
	LagP99 time.Duration `json:"lag_p99_ns"`
	// SentP99 is P99 with each request timed from when it was sent, and so without that lag.
	SentP99 time.Duration `json:"sent_p99_ns,omitzero"`
}

// Misses counts the requests that got no good answer in time.
func (r Result) Misses() int { return r.Failed + r.Shed }

// Run sends the plan's load and waits for the answers.
func (p Plan) Run(ctx context.Context, request Request) (Result, error) {
	if err := p.Curve.check(); err != nil {
		return Result{}, fmt.Errorf("generate load: %w", err)
	}
	if p.Timeout <= 0 || p.MaxInFlight <= 0 {
		return Result{}, errors.New("generate load: the timeout and the number of requests in flight must be above zero")
	}

	schedule := slices.Collect(p.Curve.arrivals(p.Seed))
	var (
		result    = Result{Requests: len(schedule)}
		latencies = slices.Repeat([]time.Duration{p.Timeout}, len(schedule))
		lags      = make([]time.Duration, len(schedule))
		slots     = make(chan struct{}, p.MaxInFlight)
		failures  sync.Mutex
		inFlight  sync.WaitGroup
	)
	send := func(n int, due time.Time) {
		defer func() { <-slots }()
		ctx, cancel := context.WithDeadline(ctx, due.Add(p.Timeout))
		defer cancel()
		lags[n] = time.Since(due)
		err := request(ctx, n)
		if err == nil {
			latencies[n] = time.Since(due)
			return
		}
		failures.Lock()
		defer failures.Unlock()
		if ctx.Err() != nil {
			result.TimedOut++
		}
		if result.Failed++; result.Failed == 1 {
			result.FirstError = err.Error()
		}
	}

	if p.Sleep == nil {
		p.Sleep = Sleep
	}
	var err error
	start := time.Now()
	for n, offset := range schedule {
		due := start.Add(offset)
		if err = p.Sleep(ctx, time.Until(due)); err != nil {
			break
		}
		if closed(p.Enough) {
			result.Requests = n
			break
		}
		select {
		case slots <- struct{}{}:
			inFlight.Go(func() { send(n, due) })
		default:
			result.Shed++
		}
	}
	inFlight.Wait()
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return Result{}, fmt.Errorf("generate load: %w", err)
	}

	schedule, latencies, lags = schedule[:result.Requests], latencies[:result.Requests], lags[:result.Requests]
	if p.SLO > 0 {
		result.SecondsOver = secondsOver(p.SLO, schedule, latencies)
	}
	sinceSent := make([]time.Duration, len(schedule))
	for n := range sinceSent {
		sinceSent[n] = latencies[n] - lags[n]
	}
	slices.Sort(sinceSent)
	slices.Sort(latencies)
	slices.Sort(lags)
	result.InTime, _ = slices.BinarySearch(latencies, min(p.SLO, p.Timeout))
	result.P50, result.P95 = Quantile(latencies, 0.50), Quantile(latencies, 0.95)
	result.P99, result.Max = Quantile(latencies, 0.99), Quantile(latencies, 1)
	result.LagP99, result.SentP99 = Quantile(lags, 0.99), Quantile(sinceSent, 0.99)
	return result, nil
}

func secondsOver(slo time.Duration, schedule, latencies []time.Duration) (over int) {
	for from := 0; from < len(schedule); {
		to, _ := slices.BinarySearch(schedule, schedule[from].Truncate(time.Second)+time.Second)
		if Quantile(slices.Sorted(slices.Values(latencies[from:to])), 0.99) > slo {
			over++
		}
		from = to
	}
	return over
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Get returns a Request that fetches the URLs in turn. Any status but 200 is a failure.
func Get(client *http.Client, urls ...string) Request {
	return func(ctx context.Context, n int) error {
		url := urls[n%len(urls)]
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil {
			return fmt.Errorf("get %s: %w", url, err)
		}
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("get %s: %s", url, resp.Status)
		}
		return nil
	}
}

// Quantile returns the least of the sorted values that a share q of them do
// not exceed, or zero if there are none.
func Quantile[T ~int64 | ~float64](sorted []T, q float64) T {
	if len(sorted) == 0 {
		return 0
	}
	// The allowance keeps a product such as 0.07 × 100 from rounding up to 8.
	rank := int(math.Ceil(q*float64(len(sorted)) - 1e-9))
	return sorted[max(rank, 1)-1]
}

// Sleep waits for d, or returns the error of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
