package main

import (
	"context"
	"time"

	"trimtab/internal/load"
)

// collector is where an application sends its spans.
const collector = "http://host.docker.internal:9411/api/v2/spans"

// twinTimeout is the latency that a failed or shed request counts as.
const twinTimeout = 10 * time.Second

// stack is a twin's containers, which serve run after run.
type stack struct {
	rig  *rig
	name string
	app  *twin
	// peak is the requests per second that every curve's peak is scaled to.
	peak float64

	// dockerFlags go to every container, and entryFlags to the entry's.
	dockerFlags, entryFlags []string
	// The network lasts as long as the engine, because Docker 20.10 can lose count
	// of its endpoints and then never removes it (moby/moby#43286).
	networked bool
	running   bool
}

func (s *stack) start(ctx context.Context, slo time.Duration) error {
	if err := s.stop(ctx); err != nil {
		return err
	}
	if !s.networked {
		if _, err := s.rig.Docker(ctx, "network", "create", s.name); err != nil {
			return err
		}
		s.networked = true
	}
	_, err := s.app.start(ctx, s.rig, func(service string) []string {
		flags := append([]string{"--network", s.name, "--add-host=host.docker.internal:host-gateway", enable, "--label=trimtab.class=gold"}, s.dockerFlags...)
		if service != s.app.entry() {
			return flags
		}
		if slo > 0 {
			flags = append(flags, "--label=trimtab.slo="+slo.String())
		}
		return append(flags, s.entryFlags...)
	})
	if err != nil {
		return err
	}
	s.running = true
	// Connections and heaps grow to their working size outside any measurement.
	return s.app.warm(ctx, s.rig.client, func() error {
		_, err := s.send(ctx, load.Curve{1, 1, 1}, 0)
		return err
	})
}

func (s *stack) stop(ctx context.Context) error {
	if !s.running {
		return nil
	}
	s.running = false
	s.rig.client.CloseIdleConnections()
	return s.rig.remove(ctx, s.app.Services()...)
}

func (s *stack) send(ctx context.Context, curve load.Curve, seed uint64) (load.Result, error) {
	plan := load.Plan{Curve: curve.WithPeak(s.peak), Seed: seed, Timeout: twinTimeout, MaxInFlight: 1000}
	return plan.Run(ctx, s.app.Mix(s.rig.client, seed))
}
