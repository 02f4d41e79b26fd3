package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// settledAge is the age at which Trimtab no longer treats a container as starting.
const settledAge = 30 * time.Second

// sharedCore is a mix that runs on one core. Its containers serve every trial of every arm.
type sharedCore struct {
	mix
	rig       *rig
	generator *generator
	started   time.Time
	// endpoints and containers are in the order of the applications.
	endpoints  []endpoint
	containers [][]*testbed.Container
}

// trial is one run of a mix at one load.
type trial struct {
	Load float64 `json:"load"`
	Seed uint64  `json:"seed"`
	// Results and Used are in the order of the applications. Used is the CPU time that
	// the requests took, over the trial's length, so it is above 1 in all if work was left at the end.
	Results []load.Result `json:"results"`
	Used    []model.Cores `json:"used"`
}

func (t trial) used() (cores float64) {
	for _, used := range t.Used {
		cores += float64(used)
	}
	return cores
}

// lateness is the highest ratio of an application's p99 to its SLO.
func (m mix) lateness(t trial) (worst float64) {
	for i, app := range m.Applications {
		worst = max(worst, t.Results[i].P99.Seconds()/app.SLO.Seconds())
	}
	return worst
}

// strain is at most 1 if every SLO held, on a load that the core could carry for good.
// Without the second test a short trial would pass by leaving a backlog.
func (m mix) strain(t trial) float64 { return max(m.lateness(t), t.used()) }

func withSharedCore(ctx context.Context, s settings, m mix, use func(*sharedCore) error) error {
	return withWeightedRig(ctx, s, func(r *rig) (err error) {
		c := &sharedCore{mix: m, rig: r}
		// Containers find each other by name only on a network of their own.
		const network = "--network=mix"
		if _, err := r.Docker(ctx, "network", "create", "mix"); err != nil {
			return err
		}
		if c.generator, err = r.startGenerator(ctx, network, "--cpuset-cpus="+generatorCPU); err != nil {
			return err
		}
		for _, app := range m.Applications {
			to, containers, err := app.start(ctx, r, []string{network, "--cpuset-cpus=" + servicesCPU, enable}, []string{"--label=trimtab.slo=" + app.SLO.String()})
			if err != nil {
				return err
			}
			request, err := to.request(r.client, tuningSeed)
			if err == nil {
				err = await(ctx, app.Name+" answers", func() error { return request(ctx, 0) })
			}
			if err != nil {
				return err
			}
			c.endpoints, c.containers = append(c.endpoints, to), append(c.containers, containers)
		}
		c.started = time.Now()
		return use(c)
	})
}

func (c *sharedCore) try(ctx context.Context, level float64, seed uint64, seconds int) (trial, error) {
	t := trial{Load: level, Seed: seed}
	var streams []stream
	for i, to := range c.endpoints {
		streams = append(streams, stream{to, c.curve(i, level, seconds), seed*100 + uint64(i)})
	}
	before, err := cpuTimes(c.containers...)
	if err != nil {
		return t, err
	}
	if t.Results, err = c.generator.send(ctx, streams); err != nil {
		return t, err
	}
	after, err := cpuTimes(c.containers...)
	for i := range after {
		t.Used = append(t.Used, model.Cores((after[i]-before[i]).Seconds()/float64(seconds)))
	}
	return t, err
}

// cpuTimes returns the CPU time that each group of containers has used.
func cpuTimes(groups ...[]*testbed.Container) ([]time.Duration, error) {
	times := make([]time.Duration, len(groups))
	for i, containers := range groups {
		for _, c := range containers {
			kernel, err := c.Kernel()
			if err != nil {
				return nil, err
			}
			times[i] += kernel.CPUTime
		}
	}
	return times, nil
}

func namesOf(groups ...[]*testbed.Container) (names []string) {
	for _, c := range slices.Concat(groups...) {
		names = append(names, c.Name)
	}
	return names
}

// weights returns a multiple of the default weight for each application, in proportion
// to its SLO to the power of -exponent. The tightest and the loosest lie equally far from 1.
func (m mix) weights(exponent float64) series {
	slos := seriesOf(m.Applications, func(a application) float64 { return a.SLO.Seconds() })
	middle := math.Sqrt(slices.Min(slos) * slices.Max(slos))
	return seriesOf(slos, func(slo float64) float64 { return math.Pow(middle/slo, exponent) })
}

// withWeights gives every container its application's weight, for as long as use takes.
func (c *sharedCore) withWeights(exponent float64, use func() error) error {
	set := func(weights series) (err error) {
		for i, containers := range c.containers {
			for _, container := range containers {
				file, errFile := container.CgroupFile("cpu.stat")
				err = errors.Join(err, errFile, setWeight(filepath.Dir(file), weights[i]))
			}
		}
		return err
	}
	if err := set(c.weights(exponent)); err != nil {
		return err
	}
	return errors.Join(use(), set(c.weights(0)))
}

// setWeight gives a cgroup a multiple of the default CPU weight, within the kernel's range.
func setWeight(dir string, multiple float64) error {
	file, value := filepath.Join(dir, "cpu.shares"), min(max(1024*multiple, 2), 262144)
	if _, err := os.Stat(file); err != nil {
		file, value = filepath.Join(dir, "cpu.weight"), min(max(100*multiple, 1), 10000)
	}
	if err := os.WriteFile(file, []byte(strconv.Itoa(int(math.Round(value)))), 0); err != nil {
		return fmt.Errorf("set a CPU weight: %w", err)
	}
	return nil
}

// withWeightedRig is withRig, with --engine-weight given to the parent of the engine's containers.
func withWeightedRig(ctx context.Context, s settings, use func(*rig) error) error {
	return withRig(ctx, func(r *rig) error {
		if s.engineWeight == 1 {
			return use(r)
		}
		// The parent exists once it has had a container.
		c, err := r.Run(ctx, "first", []string{"--network=none"}, "idle")
		if err != nil {
			return err
		}
		file, err := c.CgroupFile("cpu.stat")
		if err == nil {
			err = errors.Join(setWeight(filepath.Dir(filepath.Dir(file)), float64(s.engineWeight)), r.remove(ctx, c.Name))
		}
		if err != nil {
			return err
		}
		return use(r)
	})
}
