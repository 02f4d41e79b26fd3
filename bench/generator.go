package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/deploy/twin/play"
	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	// generatorCommand is the argument with which this program runs as the generator, in a container.
	generatorCommand = "serve-generator"
	// streamTimeout is the latency that a failed or shed request counts as.
	streamTimeout = 6 * time.Second
	// The cpusets that make a host of one core, with the generator outside it.
	servicesCPU, generatorCPU = "0", "1"
)

// endpoint is where an application takes requests.
type endpoint struct {
	// URLs take turns.
	URLs []string
	// Twin, if set, names a profile whose requests are sent to Addresses instead.
	Twin      string
	Addresses map[string]string
	// SLO, if set, is what a result's SecondsOver and InTime are counted against.
	SLO time.Duration
}

// stream is the open-loop load on one application.
type stream struct {
	To    endpoint
	Curve load.Curve
	Seed  uint64
}

// generator is a container that sends several streams at once. It lasts from trial
// to trial, and keeps its connections, so that a trial costs only its own length.
type generator struct {
	rig       *rig
	container *testbed.Container
}

// startGenerator gives it four times the usual weight, so that it sends on time where it shares a CPU.
// A far higher one would make the kernel crowd everything else onto the other CPU.
func (r *rig) startGenerator(ctx context.Context, dockerFlags ...string) (*generator, error) {
	binary, err := testbed.Build(ctx, "trimtab/bench")
	if err != nil {
		return nil, err
	}
	flags := append([]string{"--volume=" + binary + ":/bench:ro", "--entrypoint=/bench", "--cpu-shares=4096"}, dockerFlags...)
	c, err := r.Run(ctx, "generator", flags, generatorCommand)
	if err != nil {
		return nil, err
	}
	g := &generator{r, c}
	return g, await(ctx, "the generator answers", func() error {
		_, err := g.send(ctx, nil)
		return err
	})
}

// send returns a result for each stream, once all have ended.
func (g *generator) send(ctx context.Context, streams []stream) (results []load.Result, err error) {
	body, err := json.Marshal(streams)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address(g.container), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := g.rig.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("the generator answered %s: %s", response.Status, text)
	}
	err = json.NewDecoder(response.Body).Decode(&results)
	return results, err
}

func serveGenerator() error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	server := http.Server{Addr: ":8080", ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var (
			streams []stream
			results []load.Result
		)
		err := json.NewDecoder(r.Body).Decode(&streams)
		if err == nil {
			results, err = runStreams(r.Context(), client, streams)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(results) // the benchmark has gone
	})}
	return server.ListenAndServe()
}

func runStreams(ctx context.Context, client *http.Client, streams []stream) ([]load.Result, error) {
	results := make([]load.Result, len(streams))
	group, ctx := errgroup.WithContext(ctx)
	for i, s := range streams {
		group.Go(func() error {
			request, err := s.To.request(client, s.Seed)
			if err == nil {
				results[i], err = load.Plan{Curve: s.Curve, Seed: s.Seed, Timeout: streamTimeout, MaxInFlight: 1000, SLO: s.To.SLO}.Run(ctx, request)
			}
			return err
		})
	}
	return results, group.Wait()
}

func (e endpoint) request(client *http.Client, seed uint64) (load.Request, error) {
	if e.Twin == "" {
		return load.Get(client, e.URLs...), nil
	}
	app, err := play.Open(e.Twin)
	if err != nil {
		return nil, err
	}
	app.Addresses = e.Addresses
	return app.Mix(client, seed), nil
}
