package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"trimtab/cgroupctl"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// What each service of a chain is given, and what its entry is asked.
const (
	chainCPU      model.Cores   = 0.5
	chainMemory                 = 24 * model.MiB
	chainEgress   model.Bitrate = 8e6
	chainRate                   = 20
	chainQuantile               = 0.95
	chainTarget                 = 100 * time.Millisecond
	chainTimeout                = 2 * time.Second
)

// The services run on one core, and the jobs on another. A noisy neighbour's victim joins the jobs, with a fourteenth of their
// weight. To raise the job's weight instead would draw the whole engine's weight to that core, and starve the other chains.
//
// Only a victim has a tight quota. Under one, a healthy service's garbage collection would miss the SLO with no fault injected.
var (
	jobPlace     = []string{"--cpuset-cpus=0"}
	healthyPlace = []string{"--cpuset-cpus=1", "--cpu-shares=1024", fmt.Sprint("--cpus=", chainCPU)}
	victimPlaces = map[faultKind][]string{
		noisyNeighbour: {"--cpuset-cpus=0", "--cpu-shares=72"},
		cpuLimit:       {"--cpus=0.1"},
		smallMemory:    {"--cpus=0.1"}, // or else reclaim would take much of the shared core
	}
)

var chainSLO = fmt.Sprintf("p%.0f=%v", 100*chainQuantile, chainTarget)

// chain is an entry service, its callee and that one's callee, with the client that loads them.
type chain struct {
	rig      *rig
	services map[string]*testbed.Container

	mu    sync.Mutex
	timed []timedRequest
}

// timedRequest is one request as the client saw it. One that failed took chainTimeout.
type timedRequest struct {
	due  time.Time
	took time.Duration
}

// startChain shapes the links itself, since a dry run does not.
func startChain(ctx context.Context, r *rig, host *cgroupctl.Host, dir string, number int) (*chain, error) {
	c := &chain{rig: r, services: map[string]*testbed.Container{}}
	serveFlags := []string{"--work=0", "--table=/data"}
	for _, role := range slices.Backward(chainRoles) {
		name := fmt.Sprint(role, number)
		if err := testbed.ColdFile(filepath.Join(dir, name), 2*chainMemory); err != nil {
			return nil, err
		}
		flags := slices.Concat(limitFlags(chainCPU, chainMemory), healthyPlace,
			[]string{enable, fmt.Sprint("--label=trimtab.net.egress=", chainEgress), "--volume=" + filepath.Join(dir, name) + ":/data:ro"})
		if role == entryRole {
			flags = append(flags, "--label=trimtab.slo="+chainSLO)
		}
		service, err := r.serve(ctx, name, flags, serveFlags...)
		if err != nil {
			return nil, err
		}
		group, err := host.Open(service.PID, service.ID)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(group.Write(model.KnobEgress, model.Limits{Egress: model.LimitOf(chainEgress)}), group.Close()); err != nil {
			return nil, err
		}
		c.services[role], serveFlags = service, append(serveFlags[:2:2], "--call="+address(service)+"/")
	}
	return c, nil
}

// load sends requests to the entry for this long, and notes how long each takes from when it was due.
func (c *chain) load(ctx context.Context, length time.Duration, seed uint64) error {
	get := load.Get(c.rig.client, address(c.services[entryRole])+"/")
	plan := load.Plan{Curve: slices.Repeat(load.Curve{chainRate}, int(length.Seconds())), Seed: seed, Timeout: chainTimeout, MaxInFlight: 1000}
	_, err := plan.Run(ctx, func(ctx context.Context, n int) error {
		deadline, _ := ctx.Deadline()
		request := timedRequest{deadline.Add(-chainTimeout), chainTimeout}
		err := get(ctx, n)
		if err == nil {
			request.took = time.Since(request.due)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timed = append(c.timed, request)
		return err
	})
	return err
}

// latency returns the client's latency at the SLO's quantile, of the finished requests that were due in the span before end.
func (c *chain) latency(end time.Time, span time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	var took []time.Duration
	for _, r := range c.timed {
		if age := end.Sub(r.due); age >= 0 && age < span {
			took = append(took, r.took)
		}
	}
	slices.Sort(took)
	return load.Quantile(took, chainQuantile)
}

// tune gives each service its part of a scenario. The zero scenario makes them all healthy.
func (c *chain) tune(ctx context.Context, s scenario, roles ...string) (err error) {
	for _, role := range roles {
		err = errors.Join(err, c.rig.get(ctx, c.services[role], "/tune?"+s.demandOn(role)))
	}
	return err
}

// inject applies a scenario.
func (c *chain) inject(ctx context.Context, s scenario) error {
	err := c.tune(ctx, s, chainRoles...)
	for _, f := range s.Faults {
		if place := victimPlaces[f.Kind]; place != nil {
			err = errors.Join(err, c.update(ctx, f.Victim, place))
		}
	}
	return err
}

// heal undoes inject. It lifts the limits first, since an overloaded victim may be slow to take any request.
func (c *chain) heal(ctx context.Context, s scenario) (err error) {
	for _, f := range s.Faults {
		if victimPlaces[f.Kind] != nil {
			err = errors.Join(err, c.update(ctx, f.Victim, healthyPlace))
		}
	}
	return errors.Join(err, c.tune(ctx, scenario{}, chainRoles...))
}

func (c *chain) update(ctx context.Context, role string, flags []string) error {
	_, err := c.rig.Docker(ctx, slices.Concat([]string{"update"}, flags, []string{c.services[role].Name})...)
	return err
}

// roleOf returns the role of one of the chain's services. It returns any other name as it is.
func (c *chain) roleOf(name string) string {
	for role, service := range c.services {
		if service.Name == name {
			return role
		}
	}
	return name
}
