package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	// longShare of the requests are long, and cost longTimes as much as the short ones.
	longShare, longTimes = 0.1, 20
	// costSpread is the standard deviation of the log of a route's costs.
	costSpread = 0.5
	// mixedReplicas is the number of each service's replicas.
	mixedReplicas = 2
)

// mixedService is a service with a short route and a long one, and what was measured of it.
type mixedService struct {
	Name string `json:"name"`
	// Workers is the number of gunicorn's sync workers in a replica, or zero for a Go server.
	Workers int `json:"workers"`
	// Resource is what a request uses, "cpu" or "wait", and Short how much of it a short one uses on average.
	Resource string        `json:"resource"`
	Short    time.Duration `json:"short_ns"`
	// Overhead is what each request takes beyond that.
	Overhead time.Duration `json:"overhead_ns"`
	// Sweep has a run of HAProxy for each of MaxConns, in which 0 is no limit. Chosen is an index into both.
	MaxConns []int      `json:"maxconns"`
	Sweep    []mixedRun `json:"sweep"`
	Chosen   int        `json:"chosen"`
	// Runs is indexed by load, arm and repetition.
	Runs [][][]mixedRun `json:"runs"`

	replicas []string
}

// mixedServices returns one service that is bound by its workers, and two that are bound by the services' core. Each has as many MaxConns.
func mixedServices() []*mixedService {
	const ms = time.Millisecond
	return []*mixedService{
		{Name: "gunicorn", Workers: 4, Resource: "wait", Short: 10 * ms, MaxConns: []int{0, 4, 5, 6, 8}},
		{Name: "go", Resource: "cpu", Short: 2 * ms, MaxConns: []int{0, 1, 2, 4, 8}},
		{Name: "gunicorn-cpu", Workers: 3, Resource: "cpu", Short: 2 * ms, MaxConns: []int{0, 1, 2, 3, 6}},
	}
}

func (s *mixedService) host() string { return s.Name + ".test" }

// places is how many requests the service can work on at full speed.
func (s *mixedService) places() float64 {
	if s.Resource == "cpu" {
		return 1
	}
	return float64(mixedReplicas * s.Workers)
}

// capacity is the requests a second that keep every place busy.
func (s *mixedService) capacity() float64 {
	return s.places() / (s.Short.Seconds()*(1-longShare+longShare*longTimes) + s.Overhead.Seconds())
}

// start runs the replicas, and measures the overhead of a request. Replicas that only wait stay off the services' core.
func (s *mixedService) start(ctx context.Context, r *rig, network string) error {
	cpu := generatorCPU
	if s.Resource == "cpu" {
		cpu = servicesCPU
	}
	flags := []string{
		"--network=" + network, "--cpuset-cpus=" + cpu, "--label=com.docker.compose.project=bench", "--label=com.docker.compose.service=" + s.Name,
		"--label=trimtab.http.port=8080", "--label=trimtab.http.host=" + s.host(), "--label=trimtab.slo=" + shortLongSLO.String(),
	}
	var urls []string
	for i := range mixedReplicas {
		c, err := s.startReplica(ctx, r, fmt.Sprint(s.Name, "-", i), flags)
		if err != nil {
			return err
		}
		s.replicas = append(s.replicas, c.IP+":8080")
		urls = append(urls, s.url(s.replicas[i], "items", 1, float64(s.Short)))
		if err := await(ctx, c.Name+" answers", func() error { return load.Get(r.client, urls[i])(ctx, 0) }); err != nil {
			return err
		}
	}
	// Each replica has clients of its own, so that neither is ever idle. The first round lets every worker start.
	rates := make([]float64, len(urls))
	for _, lasts := range []time.Duration{time.Second, 2 * time.Second} {
		if err := inParallel(0, len(urls), func(i int) (err error) {
			rates[i], err = closedLoop(ctx, 2*max(s.Workers, 1), lasts, load.Get(r.client, urls[i]))
			return err
		}); err != nil {
			return err
		}
	}
	s.Overhead = time.Duration(s.places()/(rates[0]+rates[1])*float64(time.Second)) - s.Short
	return nil
}

func (s *mixedService) startReplica(ctx context.Context, r *rig, name string, flags []string) (*testbed.Container, error) {
	if s.Workers == 0 {
		return r.serve(ctx, name, flags)
	}
	return runDebian(ctx, r, name, flags, "/usr/bin/gunicorn", "--bind=:8080", fmt.Sprint("--workers=", s.Workers), "--chdir=/site", "tasks")
}

// url carries the request's cost in its query, which no proxy reads, so that every arm gets the same work.
func (s *mixedService) url(address, route string, id int, cost float64) string {
	return fmt.Sprintf("http://%s/work/%s/%d?%s=%.0fns", address, route, id, s.Resource, cost)
}

// streams returns the short requests and the long ones of a trial, which go to some addresses in turn.
func (s *mixedService) streams(to []string, share float64, seconds int, seed uint64) []stream {
	of := func(route string, part float64, mean time.Duration, seed uint64) stream {
		rate, random := part*share*s.capacity(), rand.New(rand.NewPCG(seed, 1))
		out := stream{Curve: slices.Repeat(load.Curve{rate}, seconds), Seed: seed}
		costs, sum := make([]float64, max(out.Curve.Requests(seed), 1)), 0.0
		for i := range costs {
			costs[i] = math.Exp(costSpread * random.NormFloat64())
			sum += costs[i]
		}
		// By chance alone the work of a trial would be 6% off its mean, so that 95% could be an overload.
		scale := rate * float64(seconds) * float64(mean) / sum
		for i, cost := range costs {
			out.To.URLs = append(out.To.URLs, s.url(to[i%len(to)], route, random.IntN(1e6), scale*cost))
		}
		return out
	}
	return []stream{of("items", 1-longShare, s.Short, 2*seed), of("reports", longShare, longTimes*s.Short, 2*seed+1)}
}
