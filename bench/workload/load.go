package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"time"

	"trimtab/internal/load"
)

// readyWithin is how long the targets get to give their first good answer.
const readyWithin = time.Minute

func loadCommand(flags *flag.FlagSet) func(context.Context) error {
	var (
		plan load.Plan
		urls []string
	)
	flags.Func("url", "`URL` to fetch; if repeated, they take turns", func(url string) error {
		urls = append(urls, url)
		return nil
	})
	file := flags.String("curve", "", "`file` with one rate on each line, a line a second (default: a built-in bursty curve)")
	from := flags.Int("from", 0, "second of the curve to start at")
	seconds := flags.Int("seconds", 30, "how long the load lasts")
	peak := flags.Float64("peak", 100, "requests per second that the curve's peak is scaled to")
	untilStopped := flags.Bool("until-stopped", false, "on SIGTERM, print the result so far")
	flags.Uint64Var(&plan.Seed, "seed", 1, "seed of the arrival times")
	flags.DurationVar(&plan.Timeout, "timeout", 10*time.Second, "time after which a request has failed")
	flags.DurationVar(&plan.SLO, "slo", 0, "latency against which seconds over the SLO are counted")
	balanced := flags.Bool("balance", false, "take turns among all the addresses of the URL's host, and follow them as they change")
	flags.IntVar(&plan.MaxInFlight, "max-in-flight", 1000, "concurrent requests beyond which more are shed")

	return func(ctx context.Context) error {
		if len(urls) == 0 {
			return errors.New("no target: give --url")
		}
		curve, err := load.Bursty(load.MaxSeconds), error(nil)
		if *file != "" {
			if curve, err = load.ReadCurve(*file); err != nil {
				return err
			}
		}
		if curve, err = curve.Excerpt(*from, *seconds); err != nil {
			return err
		}
		plan.Curve = curve.WithPeak(*peak)

		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: plan.MaxInFlight}}
		get := load.Get(client, urls...)
		if *balanced {
			if get, err = balance(ctx, client, urls[0]); err != nil {
				return err
			}
		}
		if err := awaitReady(ctx, get, len(urls)); err != nil {
			return err
		}
		if *untilStopped {
			plan.Enough, ctx = ctx.Done(), context.WithoutCancel(ctx)
		}
		result, err := plan.Run(ctx, get)
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(result)
	}
}

// awaitReady keeps the start-up of the targets out of the measurement.
func awaitReady(ctx context.Context, get load.Request, targets int) error {
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	for n := range targets {
		for err := get(ctx, n); err != nil; err = get(ctx, n) {
			if load.Sleep(ctx, 100*time.Millisecond) != nil {
				return fmt.Errorf("wait for a first answer: %w", err)
			}
		}
	}
	return nil
}
