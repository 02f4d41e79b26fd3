// Package synthetic holds what the synthetic services of the testbeds share.
package synthetic

import (
	"context"
	"crypto/sha256"
	"net/http"
	"runtime"
	"time"

	"github.com/openzipkin/zipkin-go/reporter"
	httpreporter "github.com/openzipkin/zipkin-go/reporter/http"
	"golang.org/x/sys/unix"
)

// Burn computes until it has had d of CPU time, or ctx ends. Time spent
// throttled or waiting for a core does not count, so a shortage of CPU makes
// it take longer, as it would any real work.
func Burn(ctx context.Context, d time.Duration) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var digest [sha256.Size]byte
	for start := ThreadTime(); ThreadTime()-start < d && ctx.Err() == nil; {
		for range 128 {
			digest = sha256.Sum256(digest[:])
		}
	}
}

// ThreadTime is the CPU time that the calling thread has had.
func ThreadTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		panic(err) // every Linux has this clock
	}
	return time.Duration(now.Nano())
}

// Serve serves until ctx ends, and then gives the requests in flight a second to finish.
func Serve(ctx context.Context, server *http.Server) error {
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close sees to the rest
	return server.Close()
}

// Reporter sends spans to a Zipkin URL, and is nil if that is empty. Leave it
// open at exit: a flush waits for a collector that may have gone.
func Reporter(url string) reporter.Reporter {
	if url == "" {
		return nil
	}
	return httpreporter.NewReporter(url, httpreporter.Client(lossyClient{}))
}

// lossyClient makes the reporter drop a batch that cannot be delivered. Left to
// itself, it keeps up to a thousand spans and encodes them all again for each
// new one, which would slow every run that has no Trimtab listening.
type lossyClient struct{}

func (lossyClient) Do(req *http.Request) (*http.Response, error) {
	if resp, err := http.DefaultClient.Do(req); err == nil {
		return resp, nil
	}
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
}
