package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"trimtab/deploy/twin/play"
	"trimtab/internal/load"
)

// oneCore is the SocialNetwork twin on the first core. The generator and any proxy have the rest.
type oneCore struct {
	*stack
	app *twin
	dir string
	// capacity is the requests a second that it gets through when it is never idle.
	capacity float64
}

func withOneCore(ctx context.Context, use func(*oneCore) error) error {
	app, err := openTwin("socialnetwork")
	if err != nil {
		return err
	}
	app.collector = collector
	return withDisk(ctx, func(r *rig, dir string) error {
		t := &oneCore{stack: &stack{rig: r, name: "socialnetwork", app: app, peak: 50}, app: app, dir: dir}
		t.dockerFlags = []string{"--cpuset-cpus=0", "--label=trimtab.http.port=" + play.Port}
		t.entryFlags = []string{"--label=trimtab.http.host=*"}
		err := t.start(ctx, 0)
		if err == nil {
			t.capacity, err = closedLoop(ctx, 8, 10*time.Second, app.Mix(r.client, 0))
		}
		if err == nil {
			err = use(t)
		}
		return errors.Join(err, t.stop(ctx))
	})
}

// offer sends a steady share of capacity straight to the twin, or in a class to the proxy in front.
func (t *oneCore) offer(ctx context.Context, share float64, seconds int, seed uint64, slo time.Duration, class string) (load.Result, error) {
	app, client := *t.app.Application, t.rig.client
	if class != "" {
		app.Addresses, client = map[string]string{app.Requests[0].Service: front}, &http.Client{Transport: inClass{client.Transport, class}}
	}
	plan := load.Plan{Curve: slices.Repeat(load.Curve{share * t.capacity}, seconds), Seed: seed, Timeout: twinTimeout, MaxInFlight: 1000, SLO: slo}
	return plan.Run(ctx, app.Mix(client, seed))
}

type inClass struct {
	http.RoundTripper
	class string
}

func (c inClass) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("X-Trimtab-Class", c.class)
	return c.RoundTripper.RoundTrip(r)
}
