// Package simulation runs the experiments of model/simulate, and saves their results and plots.
package simulation

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"trimtab/internal/command/analyze"
	"trimtab/internal/plot"
	"trimtab/model/simulate"
)

// The experiments.
const (
	All     = "all"
	VMLP    = "v-mlp"
	CarryOn = "acwrr"
)

// Options are those of `trimtab simulate`.
type Options struct {
	simulate.Config
	// ProfileFile replaces the paper's request types.
	ProfileFile string
	Experiment  string
	// Out, unless empty, is a directory that Run creates for Result.Save.
	Out string
	// Ablations also runs v-MLP with each of its mechanisms off.
	Ablations bool
}

// Result is what was run.
type Result struct {
	// Experiment and Runs are v-MLP's, and nil if it was left out.
	*simulate.Experiment
	Runs []simulate.Result
	// Queues are carry-on WRR's, and nil if it was left out.
	Queues []simulate.Queues
}

// Run runs the experiments, on every CPU.
func Run(o Options) (s Result, err error) {
	if o.Experiment != CarryOn {
		if s.Experiment, err = o.prepare(); err != nil {
			return s, err
		}
	}
	if o.Out != "" {
		if err := os.MkdirAll(o.Out, 0o755); err != nil {
			return s, fmt.Errorf("create --out: %w", err)
		}
	}
	if s.Experiment != nil {
		schedulers := simulate.Schedulers()
		if o.Ablations {
			schedulers = append(schedulers, simulate.Ablations()...)
		}
		s.Runs = runAll(s.Experiment, schedulers)
	}
	if o.Experiment != VMLP {
		s.Queues = simulate.Rounds(o.Seed)
	}
	return s, nil
}

func (o Options) prepare() (*simulate.Experiment, error) {
	paper, err := simulate.Paper()
	if o.Profile = paper.Profile; o.ProfileFile != "" {
		o.Profile, err = analyze.ReadProfile(o.ProfileFile)
	}
	if err != nil {
		return nil, err
	}
	return simulate.Prepare(o.Config)
}

func runAll(e *simulate.Experiment, schedulers []simulate.Scheduler) (results []simulate.Result) {
	for _, p := range simulate.Patterns() {
		for _, s := range schedulers {
			results = append(results, simulate.Result{Scheduler: s, Pattern: p})
		}
	}
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i, r := range slices.Backward(results) { // the slowest first
		runs.Go(func() error { results[i] = e.Run(r.Scheduler, r.Pattern); return nil })
	}
	_ = runs.Wait()
	return results
}

// Save writes the tables, the results as JSON, and SVG plots of them into dir.
func (s Result) Save(dir, tables string) error {
	var errs []error
	save := func(name string, data []byte, err error) {
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	save("tables.txt", []byte(tables), nil)

	if s.Experiment != nil {
		data, err := json.MarshalIndent(s.Runs, "", "  ")
		save("v-mlp.json", data, err)
		tail := plot.Chart{Title: "p99 latency, simulated", Unit: "ms"}
		for _, pattern := range simulate.Patterns() {
			use := plot.Chart{Title: "Utilization under " + string(pattern) + ", simulated", Unit: "%", Labels: []string{"0 s", (s.Duration / 2).String(), s.Duration.String()}}
			tail.Labels = append(tail.Labels, string(pattern))
			for _, r := range s.Runs {
				if r.Pattern == pattern {
					tail.Add(string(r.Scheduler), r.P99)
					for _, share := range r.Curve {
						use.Add(string(r.Scheduler), 100*share)
					}
				}
			}
			save("utilization-"+string(pattern)+".svg", use.Lines(), nil)
		}
		save("p99.svg", tail.Bars(), nil)
	}
	if s.Queues != nil {
		data, err := json.MarshalIndent(s.Queues, "", "  ")
		save("acwrr.json", data, err)
		delay := plot.Chart{Title: "Mean delay, simulated", Unit: "turns"}
		for i, q := range s.Queues {
			if delay.Add(string(q.Discipline), q.MeanDelay); i == 0 || q.Enqueueing != s.Queues[i-1].Enqueueing {
				delay.Labels = append(delay.Labels, string(q.Enqueueing))
			}
		}
		save("delay.svg", delay.Bars(), nil)
	}
	return errors.Join(errs...)
}
