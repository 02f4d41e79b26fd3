package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"trimtab/bench/protocols/result"
	"trimtab/internal/load"
)

const maxInFlight = 250

func loadCommand(flags *flag.FlagSet) func(context.Context) error {
	rate := flags.Float64("rate", 100, "mean requests a second to each server; seconds take turns at 1.5 and 0.5 times that")
	seconds := flags.Uint("seconds", 10, "how long the load lasts")
	seed := flags.Uint64("seed", 1, "seed of the arrival times")
	connections := flags.Int("connections", 1, "connections to open to each server beforehand; gRPC uses one")
	pause := flags.Duration("pause", 0, "wait between opening them and the load")

	return func(ctx context.Context) error {
		// A collection would delay requests inside the client, where no packet shows it.
		debug.SetGCPercent(-1)
		debug.SetMemoryLimit(512 << 20)

		names, pools := flags.Args(), make([]*pool, flags.NArg())
		var warming errgroup.Group
		for i, target := range names {
			name, address, _ := strings.Cut(target, "=")
			newRequest, err := sessionsWith(address)
			if err != nil {
				return fmt.Errorf("%s: %w", target, err)
			}
			names[i], pools[i] = name, newPool(newRequest)
			warming.Go(func() error { return pools[i].fill(ctx, max(*connections, 1)) })
		}
		if err := errors.Join(warming.Wait(), load.Sleep(ctx, *pause)); err != nil {
			return err
		}

		var (
			results = map[string]result.Client{}
			mu      sync.Mutex
			sending errgroup.Group
		)
		for i, name := range names {
			sending.Go(func() error {
				timer, err := newTimer()
				if err != nil {
					return err
				}
				defer timer.file.Close()
				seen, err := load.Plan{
					Curve: slices.Repeat(load.Curve{1.5 * *rate, 0.5 * *rate}, int(*seconds))[:*seconds], Seed: *seed<<16 + uint64(i),
					Timeout: 10 * time.Second, MaxInFlight: maxInFlight, Sleep: timer.sleep,
				}.Run(ctx, pools[i].request)
				mu.Lock()
				defer mu.Unlock()
				results[name] = result.Client{Result: seen, FromWrite: pools[i].laps.p99()}
				return err
			})
		}
		if err := sending.Wait(); err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(results)
	}
}

// sessionsWith returns what makes a pool's sessions with the server at a URL.
func sessionsWith(address string) (func(*stopwatch) load.Request, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	switch u.Scheme {
	case "http", "https":
		return func(watch *stopwatch) load.Request {
			// The servers have self-signed certificates. A transport with a TLS configuration of its own offers no HTTP/2.
			return load.Get(&http.Client{Transport: &http.Transport{DialContext: watch.dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}, address)
		}, nil
	case "redis":
		return func(watch *stopwatch) load.Request { return storeRequest(watch, u.Host, nil, askRedis) }, nil
	case "postgres":
		return func(watch *stopwatch) load.Request { return storeRequest(watch, u.Host, greetPostgres, askPostgres) }, nil
	case "grpc":
		request, err := checkHealth(u.Host)
		return func(*stopwatch) load.Request { return request }, err
	}
	return nil, errors.New("want NAME=URL, with the scheme http, https, redis, postgres or grpc")
}

// timer sleeps on a timerfd. Go's own timers wake up to 1 ms late, which is as
// large as the difference between latencies that the benchmark looks for.
type timer struct {
	fd   int
	file *os.File
}

func newTimer() (timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return timer{}, fmt.Errorf("create a timer: %w", err)
	}
	return timer{fd, os.NewFile(uintptr(fd), "timer")}, nil
}

func (t timer) sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil); err != nil {
		return fmt.Errorf("set a timer: %w", err)
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return errors.Join(err, ctx.Err())
}
