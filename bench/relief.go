package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	reliefTarget = 150 * time.Millisecond
	// reliefTimeout is the time recorded for a quota that was never raised.
	reliefTimeout = 5 * time.Second
)

// relief times how long a container that is short of CPU waits for more.
type relief struct{ trials int }

type reliefTrial struct {
	Took      time.Duration            `json:"took_ns"`
	From      model.Limit[model.Cores] `json:"from"`
	To        model.Limit[model.Cores] `json:"to"`
	Restarted bool                     `json:"restarted"`
}

func (*relief) name() string { return "relief" }

func (b *relief) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.trials, "relief-trials", 14, "trials in each repetition")
}

func (b *relief) run(ctx context.Context, s settings) (report, error) {
	var repetitions [][]reliefTrial
	random := rand.New(rand.NewPCG(s.seed, 0))
	for n := range s.repetitions {
		s.log.Info("relief", "repetition", n+1)
		err := withRig(ctx, func(r *rig) error {
			trials, err := b.repetition(ctx, r, random)
			repetitions = append(repetitions, trials)
			return err
		})
		if err != nil {
			return report{}, err
		}
	}
	return reliefReport(repetitions), nil
}

// repetition gives each trial a container of its own, since a raised quota
// holds for minutes.
func (b *relief) repetition(ctx context.Context, r *rig, random *rand.Rand) ([]reliefTrial, error) {
	names, containers := make([]string, b.trials), make([]*testbed.Container, b.trials)
	err := inParallel(0, b.trials, func(i int) (err error) {
		names[i] = "step-" + strconv.Itoa(i)
		containers[i], err = r.serve(ctx, names[i], []string{enable, "--cpus=0.25", "--memory=128m"})
		return err
	})
	if err != nil {
		return nil, err
	}
	var trials []reliefTrial
	err = r.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
		if err := d.awaitManaged(ctx, names...); err != nil {
			return err
		}
		for _, c := range containers {
			// A whole second covers every phase of the agent's cycles and the kernel's.
			if err := load.Sleep(ctx, 200*time.Millisecond+time.Duration(random.Int64N(int64(time.Second)))); err != nil {
				return err
			}
			trial, err := step(ctx, r, c)
			if err != nil {
				return err
			}
			trials = append(trials, trial)
		}
		return nil
	})
	return trials, err
}

// step makes a container want a whole core, and watches its quota.
func step(ctx context.Context, r *rig, c *testbed.Container) (reliefTrial, error) {
	file, err := quotaFile(c)
	if err != nil {
		return reliefTrial{}, err
	}
	before, err := c.Kernel()
	if err != nil {
		return reliefTrial{}, err
	}
	trial := reliefTrial{Took: reliefTimeout, From: before.Limits.CPU, To: before.Limits.CPU}

	// The answer may itself be throttled, so the watch does not wait for it.
	began, stepped := time.Now(), make(chan error, 1)
	go func() { stepped <- r.get(ctx, c, "/spin?threads=1") }()
	for seen := []byte(nil); time.Since(began) < reliefTimeout; time.Sleep(time.Millisecond) {
		// To read every limit this often would take CPU that the agent could give it.
		text, err := os.ReadFile(file)
		if err != nil {
			return trial, err
		}
		if bytes.Equal(text, seen) {
			continue
		}
		seen = text
		now, err := c.Kernel()
		if err != nil {
			return trial, err
		}
		if trial.From.Below(now.Limits.CPU) {
			trial.Took, trial.To = time.Since(began), now.Limits.CPU
			break
		}
	}
	if err := errors.Join(<-stepped, r.get(ctx, c, "/spin?threads=0")); err != nil {
		return trial, err
	}
	after, err := r.Container(ctx, c.Name)
	if err != nil {
		return trial, err
	}
	trial.Restarted = after.PID != c.PID
	return trial, nil
}

func quotaFile(c *testbed.Container) (string, error) {
	v2, err := c.CgroupFile("cpu.max")
	if _, missing := os.Stat(v2); missing == nil {
		return v2, err
	}
	return c.CgroupFile("cpu.cfs_quota_us")
}

func reliefReport(repetitions [][]reliefTrial) report {
	quantile := func(trials []reliefTrial, q float64) float64 {
		took := seriesOf(trials, func(t reliefTrial) float64 { return milliseconds(t.Took) })
		slices.Sort(took)
		return load.Quantile(took, q)
	}
	all := slices.Concat(repetitions...)
	pooled, each := []string{fmt.Sprintf("All %d", len(all))}, []string{"By repetition"}
	for _, q := range []float64{0.5, 0.95, 1} {
		pooled = append(pooled, fmt.Sprintf("%.0f", quantile(all, q)))
		each = append(each, seriesOf(repetitions, func(trials []reliefTrial) float64 { return quantile(trials, q) }).text(0))
	}
	restarts, unraised := 0, 0
	for _, trial := range all {
		if trial.Restarted {
			restarts++
		}
		if trial.To == trial.From {
			unraised++
		}
	}
	p95 := quantile(all, 0.95)
	return report{
		method: fmt.Sprintf("An idle container with a limit of 0.25 cores starts a busy thread, at a random phase. "+
			"The time runs from the request that starts it until the kernel's quota, read every millisecond, is above what it was. "+
			"A quota that is not raised within %v counts as that long; there were %d.", reliefTimeout, unraised),
		tables: []table{{{"Trials", "p50 ms", "p95 ms", "Max ms"}, pooled, each}},
		targets: []target{
			{fmt.Sprintf("Quota raised within %v at p95", reliefTarget), fmt.Sprintf("%.0f ms", p95), p95 <= milliseconds(reliefTarget)},
			{"No container restarts", fmt.Sprintf("%d restarts", restarts), restarts == 0},
		},
		raw: repetitions,
	}
}
