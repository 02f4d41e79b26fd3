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

	"trimtab/internal/load"
)

const (
	// readyWithin is how long a server gets to give its first good answer.
	readyWithin = time.Minute
	maxInFlight = 250
)

func loadCommand(flags *flag.FlagSet) func(context.Context) error {
	rate := flags.Float64("rate", 100, "requests a second to each server")
	seconds := flags.Uint("seconds", 10, "how long the load lasts")
	seed := flags.Uint64("seed", 1, "seed of the arrival times")
	connections := flags.Int("connections", 1, "requests to send each server at once beforehand, which opens that many connections")
	pause := flags.Duration("pause", 0, "wait between those requests and the load")

	return func(ctx context.Context) error {
		// A collection would delay requests inside the client, where no packet shows it.
		debug.SetGCPercent(-1)
		debug.SetMemoryLimit(512 << 20)

		names, requests := flags.Args(), make([]load.Request, flags.NArg())
		var warming errgroup.Group
		for i, target := range names {
			name, address, _ := strings.Cut(target, "=")
			request, err := requestTo(address)
			if err != nil {
				return fmt.Errorf("%s: %w", target, err)
			}
			names[i], requests[i] = name, request
			warming.Go(func() error { return warm(ctx, request, *connections) })
		}
		if err := errors.Join(warming.Wait(), load.Sleep(ctx, *pause)); err != nil {
			return err
		}

		var (
			results = map[string]load.Result{}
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
				result, err := load.Plan{
					Curve: slices.Repeat(load.Curve{*rate}, int(*seconds)), Seed: *seed<<16 + uint64(i),
					Timeout: 10 * time.Second, MaxInFlight: maxInFlight, Sleep: timer.sleep,
				}.Run(ctx, requests[i])
				mu.Lock()
				defer mu.Unlock()
				results[name] = result
				return err
			})
		}
		if err := sending.Wait(); err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(results)
	}
}

func requestTo(address string) (load.Request, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	switch u.Scheme {
	case "http", "https":
		// The servers have self-signed certificates. A transport with a TLS configuration of its own offers no HTTP/2.
		transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		return load.Get(&http.Client{Transport: transport}, address), nil
	case "redis":
		return pooled(u.Host, nil, askRedis), nil
	case "postgres":
		return pooled(u.Host, greetPostgres, askPostgres), nil
	case "grpc":
		return checkHealth(u.Host)
	}
	return nil, errors.New("want NAME=URL, with the scheme http, https, redis, postgres or grpc")
}

// warm waits for a first good answer, and then sends some requests at once.
func warm(ctx context.Context, request load.Request, connections int) error {
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	for err := request(ctx, 0); err != nil; err = request(ctx, 0) {
		if load.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("wait for a first answer: %w", err)
		}
	}
	var group errgroup.Group
	for n := range connections {
		group.Go(func() error { return request(ctx, n) })
	}
	return group.Wait()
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
