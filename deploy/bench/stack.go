package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/cgroupctl"
	"trimtab/internal/load"
	"trimtab/internal/testbed"
	"trimtab/model"
)

// settled is the age at which Trimtab no longer treats a container as starting.
const settled = 30 * time.Second

// collector is where an application sends its spans.
const collector = "http://host.docker.internal:9411/api/v2/spans"

// twinTimeout is the latency that a failed or shed request counts as.
const twinTimeout = 10 * time.Second

// enforceable returns the nearest limit that the kernel and Docker both take.
func enforceable(limit model.Cores) model.Cores {
	return min(max(model.Cores(math.Round(float64(limit)*1000)/1000), leastQuota), model.Cores(runtime.NumCPU()))
}

// An application is containers that serve a seeded mix of requests.
type application interface {
	Services() []string
	// entry is the service that has the SLO.
	entry() string
	// RatePerCore is a guess, for the calibration to start from.
	RatePerCore() float64
	// start returns the containers in the order of Services.
	start(ctx context.Context, r *rig, flagsOf func(service string) []string) ([]*testbed.Container, error)
	// warm calls send once the application answers.
	warm(ctx context.Context, client *http.Client, send func() error) error
	Mix(client *http.Client, seed uint64) load.Request
}

// stack is an application's containers. They serve run after run, and are made
// afresh only when Trimtab needs another SLO.
type stack struct {
	rig  *rig
	host *cgroupctl.Host
	name string
	app  application
	// peak is the requests per second that every curve's peak is scaled to.
	peak float64

	// dockerFlags go to every container, and entryFlags to the entry's.
	dockerFlags, entryFlags []string
	// The network lasts as long as the engine, because Docker 20.10 can lose count
	// of its endpoints and then never removes it (moby/moby#43286).
	networked bool

	// groups are in the order of services, and nil while nothing runs.
	services []string
	groups   []*cgroupctl.Group
	slo      time.Duration
	started  time.Time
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
	containers, err := s.app.start(ctx, s.rig, func(service string) []string {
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
	s.services, s.slo, s.started = s.app.Services(), slo, time.Now()
	for _, c := range containers {
		group, err := s.host.Open(c.PID, c.ID)
		if err != nil {
			return err
		}
		s.groups = append(s.groups, group)
	}
	// Connections and heaps grow to their working size outside any measurement.
	return s.app.warm(ctx, s.rig.client, func() error {
		_, err := s.send(ctx, load.Curve{1, 1, 1}, 0)
		return err
	})
}

func (s *stack) stop(ctx context.Context) error {
	if s.groups == nil {
		return nil
	}
	for _, group := range s.groups {
		group.Close()
	}
	s.groups = nil
	s.rig.client.CloseIdleConnections()
	return s.rig.remove(ctx, s.services...)
}

func (s *stack) send(ctx context.Context, curve load.Curve, seed uint64) (load.Result, error) {
	plan := load.Plan{Curve: curve.WithPeak(s.peak), Seed: seed, Timeout: twinTimeout, MaxInFlight: 1000}
	return plan.Run(ctx, s.app.Mix(s.rig.client, seed))
}

func (s *stack) run(ctx context.Context, t trial) (run twinRun, err error) {
	if s.groups == nil || t.SLO > 0 && t.SLO != s.slo {
		if err := s.start(ctx, t.SLO); err != nil {
			return run, err
		}
	}
	if err := s.limit(t); err != nil {
		return run, err
	}
	if t.Arm != trimtabArm {
		err = s.rig.withSpanSink(ctx, func() (err error) {
			run, err = s.measure(ctx, t)
			return err
		})
		return run, err
	}
	// Trimtab starts from the limits that Docker declares.
	err = inParallel(0, len(s.services), func(i int) error {
		_, err := s.rig.Docker(ctx, "update", "--cpu-period=100000", fmt.Sprintf("--cpu-quota=%.0f", t.Limits[s.services[i]]*1e5), s.services[i])
		return err
	})
	if err := errors.Join(err, load.Sleep(ctx, time.Until(s.started.Add(settled)))); err != nil {
		return run, err
	}
	err = s.rig.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
		if err := d.awaitManaged(ctx, s.services...); err != nil {
			return err
		}
		if run, err = s.measure(ctx, t); err != nil {
			return err
		}
		status, err := d.status(ctx)
		if err == nil && status.Spans.Accepted == 0 {
			return errors.New("no span reached Trimtab, so it ran without its SLO")
		}
		return err
	})
	return run, err
}

func (s *stack) limit(t trial) error {
	for i, service := range s.services {
		var to model.Limits
		if limit, limited := t.Limits[service]; limited {
			to.CPU = model.LimitOf(limit)
		}
		if t.Arm == burstArm {
			to.Burst = t.Limits[service]
		}
		if err := s.groups[i].Write(model.KnobCPU, to); err != nil {
			return err
		}
	}
	return nil
}

func (s *stack) measure(ctx context.Context, t trial) (twinRun, error) {
	run := twinRun{Trial: t, Peak: s.peak, CPU: map[string]allocation{}, Use: usage{}}
	readings := make([][]reading, len(s.services))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		run.Load, err = s.send(ctx, t.Curve, t.Seed)
		return err
	})
	group.Go(func() error { return s.watch(ctx, t, readings) })
	if err := group.Wait(); err != nil {
		return run, err
	}
	for i, service := range s.services {
		a := allocationOf(readings[i])
		run.CPU[service], run.Use[service] = a, useOf(readings[i])
		run.Total.Used += a.Used
		run.Total.Allocated += a.Allocated
		run.Total.Burst += a.Burst
	}
	return run, nil
}

// watch reads every service each 100 ms, and applies the arm's rule each second.
// It keeps the files open: reopening so many would show in the latencies.
func (s *stack) watch(ctx context.Context, t trial, readings [][]reading) error {
	rules := make([]rule, len(s.groups))
	for i := range rules {
		rules[i] = t.rule()
	}
	start := time.Now()
	for n := range len(t.Curve)*readingsPerSecond + 1 {
		if err := load.Sleep(ctx, time.Until(start.Add(time.Duration(n)*time.Second/readingsPerSecond))); err != nil {
			return err
		}
		for i, group := range s.groups {
			pulse, errPulse := group.Pulse()
			now := reading{time.Now(), testbed.Kernel{CPUTime: pulse.CPUTime, Throttled: pulse.ThrottledPeriods}}
			var err error
			now.Limits, err = group.Read(model.KnobCPU)
			readings[i] = append(readings[i], now)
			if err == nil && rules[i] != nil && n > 0 && n%readingsPerSecond == 0 {
				err = steer(group, rules[i], readings[i][n-readingsPerSecond:])
			}
			if err := errors.Join(errPulse, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func steer(group *cgroupctl.Group, next rule, readings []reading) error {
	first, last := readings[0], readings[readingsPerSecond]
	limit := enforceable(last.Limits.CPU.Or(0))
	to := enforceable(next(limit, second{useOf(readings), float64(last.Throttled-first.Throttled) / readingsPerSecond}))
	// A write refills the bucket, so only a change is written.
	if to == limit {
		return nil
	}
	return group.Write(model.KnobCPU, model.Limits{CPU: model.LimitOf(to)})
}

func useOf(readings []reading) series {
	use := make(series, 0, len(readings))
	for i, to := range readings[1:] {
		from := readings[i]
		use = append(use, math.Round(1e4*(to.CPUTime-from.CPUTime).Seconds()/to.at.Sub(from.at).Seconds())/1e4)
	}
	return slices.Clip(use)
}
