package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
)

// mixCommand sends the built-in bursty curve to several services at once, and prints a result for each host name.
func mixCommand(flags *flag.FlagSet) func(context.Context) error {
	const maxInFlight = 1000
	type stream struct {
		host string
		peak float64
		get  load.Request
	}
	var streams []stream
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxInFlight}}
	flags.Func("stream", "`PEAK=URL`: the requests a second in a burst, and where they go; may be repeated", func(text string) error {
		rate, address, _ := strings.Cut(text, "=")
		peak, errPeak := strconv.ParseFloat(rate, 64)
		u, errURL := url.Parse(address)
		if errPeak != nil || errURL != nil || u.Host == "" {
			return errors.New("want a rate and a URL, such as 100=http://web:8080/")
		}
		streams = append(streams, stream{u.Hostname(), peak, load.Get(client, address)})
		return nil
	})
	seconds := flags.Int("seconds", 30, "how long the load lasts")
	seed := flags.Uint64("seed", 1, "seed of the arrival times")

	return func(ctx context.Context) error {
		curve, err := load.Bursty(load.MaxSeconds).Excerpt(0, *seconds)
		if err != nil {
			return err
		}
		for _, s := range streams {
			if err := awaitReady(ctx, s.get, 1); err != nil {
				return fmt.Errorf("%s: %w", s.host, err)
			}
		}
		results := make([]load.Result, len(streams))
		group, ctx := errgroup.WithContext(ctx)
		for i, s := range streams {
			plan := load.Plan{Curve: curve.WithPeak(s.peak), Seed: *seed + uint64(i), Timeout: time.Minute, MaxInFlight: maxInFlight}
			group.Go(func() (err error) {
				results[i], err = plan.Run(ctx, s.get)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		byHost := map[string]load.Result{}
		for i, s := range streams {
			byHost[s.host] = results[i]
		}
		return json.NewEncoder(os.Stdout).Encode(byHost)
	}
}
