package main

import (
	"context"
	"net/http"
	"time"

	"trimtab/deploy/twin/play"
	"trimtab/internal/load"
	"trimtab/test/testbed"
)

// twin is an application that plays a shipped profile.
type twin struct {
	*play.Application
	name string
	// gateway is where inner calls go, or empty.
	gateway string
	// collector is where spans go, or empty.
	collector string
}

func openTwin(name string) (*twin, error) {
	app, err := play.Open(name)
	return &twin{Application: app, name: name}, err
}

func (t *twin) entry() string { return t.Requests[0].Service }

func (t *twin) start(ctx context.Context, r *rig, flagsOf func(string) []string) ([]*testbed.Container, error) {
	binary, err := testbed.Build(ctx, "trimtab/deploy/twin")
	if err != nil {
		return nil, err
	}
	services := t.Services()
	containers := make([]*testbed.Container, len(services))
	err = inParallel(0, len(services), func(i int) (err error) {
		containers[i], err = r.Run(ctx, services[i], append(flagsOf(services[i]), "--volume", binary+":/twin:ro", "--entrypoint=/twin"),
			"serve", "--profile", t.name, "--zipkin="+t.collector, "--gateway="+t.gateway, services[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	t.Addresses = map[string]string{}
	for _, c := range containers {
		t.Addresses[c.Name] = c.IP + ":" + play.Port
	}
	return containers, nil
}

func (t *twin) warm(ctx context.Context, client *http.Client, send func() error) error {
	if t.gateway != "" {
		return load.Sleep(ctx, time.Second) // it cannot answer before the gateway runs
	}
	if err := await(ctx, t.name+" answers", func() error { return t.Check(ctx, client) }); err != nil {
		return err
	}
	return send()
}
