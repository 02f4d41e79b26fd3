package main

import (
	"context"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// readingsPerSecond matches the agent's tick, so no quota goes unseen for long.
const readingsPerSecond = 10

// allocation is the mean CPU of a container over a run.
type allocation struct {
	Used model.Cores `json:"used"`
	// Allocated is, for each second, the larger of mean quota and use. Without
	// a quota it is the use.
	Allocated model.Cores `json:"allocated"`
}

type reading struct {
	at time.Time
	testbed.Kernel
}

// watchAllocations reads the containers' cgroups for a number of seconds.
func watchAllocations(ctx context.Context, seconds int, containers []*testbed.Container) (map[string]allocation, error) {
	readings, start := make([][]reading, len(containers)), time.Now()
	for n := range seconds*readingsPerSecond + 1 {
		if err := load.Sleep(ctx, time.Until(start.Add(time.Duration(n)*time.Second/readingsPerSecond))); err != nil {
			return nil, err
		}
		for i, c := range containers {
			kernel, err := c.Kernel()
			if err != nil {
				return nil, err
			}
			readings[i] = append(readings[i], reading{time.Now(), kernel})
		}
	}
	allocations := map[string]allocation{}
	for i, c := range containers {
		allocations[c.Name] = allocationOf(readings[i])
	}
	return allocations, nil
}

// allocationOf takes the readings of whole seconds, and the one that ends the last.
func allocationOf(readings []reading) allocation {
	used := func(from, to reading) model.Cores {
		return model.Cores((to.CPUTime - from.CPUTime).Seconds() / to.at.Sub(from.at).Seconds())
	}
	last := len(readings) - 1
	a := allocation{Used: used(readings[0], readings[last])}
	for first := 0; first < last; first += readingsPerSecond {
		var quota model.Cores
		for _, r := range readings[first : first+readingsPerSecond] {
			quota += r.Limits.CPU.Or(0) / readingsPerSecond
		}
		a.Allocated += max(quota, used(readings[first], readings[first+readingsPerSecond])) / model.Cores(last/readingsPerSecond)
	}
	return a
}
