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
	"trimtab/model/profile"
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
	// ProfileFile replaces the paper's request types. Config.Band may also be
	// All. If it is empty, it is All for the paper's types and Mixed for a file's.
	ProfileFile string
	Experiment  string
	// Out, unless empty, is a directory that Run creates for Result.Save.
	Out string
	// Ablations also runs the paper's form of v-MLP, and v-MLP with each of its mechanisms off.
	Ablations bool
}

// Result is what was run.
type Result struct {
	// Streams are v-MLP's, and nil if it was left out.
	Streams []Stream
	// Queues are carry-on WRR's, and nil if it was left out.
	Queues []simulate.Queues
}

// Stream is every scheduler and pattern on the requests of one band.
type Stream struct {
	*simulate.Experiment
	Runs []simulate.Result
}

// Runs returns those of all streams.
func (s Result) Runs() (all []simulate.Result) {
	for _, stream := range s.Streams {
		all = append(all, stream.Runs...)
	}
	return all
}

// Run runs the experiments, on every CPU.
func Run(o Options) (s Result, err error) {
	if o.Experiment != CarryOn {
		if s.Streams, err = o.prepare(); err != nil {
			return s, err
		}
	}
	if o.Out != "" {
		if err := os.MkdirAll(o.Out, 0o755); err != nil {
			return s, fmt.Errorf("create --out: %w", err)
		}
	}
	schedulers := simulate.Schedulers()
	if o.Ablations {
		schedulers = append(schedulers, simulate.Ablations()...)
	}
	for i, stream := range s.Streams {
		s.Streams[i].Runs = runAll(stream.Experiment, schedulers)
	}
	if o.Experiment != VMLP {
		s.Queues = simulate.Rounds(o.Seed)
	}
	return s, nil
}

func (o Options) prepare() (streams []Stream, err error) {
	paper, err := simulate.Paper()
	if o.Profile = paper.Profile; o.ProfileFile != "" {
		o.Profile, err = analyze.ReadProfile(o.ProfileFile)
	}
	if err != nil {
		return nil, err
	}
	bands := []profile.Band{o.Band}
	if o.Band == All || o.Band == "" && o.ProfileFile == "" {
		bands = append([]profile.Band{simulate.Mixed}, slices.DeleteFunc(simulate.Bands(), func(b profile.Band) bool {
			return !slices.ContainsFunc(o.Profile.Requests, func(r profile.Request) bool { return r.Band == b })
		})...)
	}
	for _, o.Band = range bands {
		e, err := simulate.Prepare(o.Config)
		if err != nil {
			return nil, err
		}
		streams = append(streams, Stream{Experiment: e})
	}
	return streams, nil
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

	if s.Streams != nil {
		data, err := json.MarshalIndent(s.Runs(), "", "  ")
		save("v-mlp.json", data, err)
	}
	for _, stream := range s.Streams {
		for name, svg := range stream.plots() {
			save(name, svg, nil)
		}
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

// plots returns a stream's SVG files by name. A name ends in the band, unless the stream is mixed.
func (s Stream) plots() map[string][]byte {
	files, ending, of := map[string][]byte{}, ".svg", ", simulated"
	if s.Band != simulate.Mixed {
		ending, of = fmt.Sprintf("-%s.svg", s.Band), fmt.Sprintf(", %s volatility, simulated", s.Band)
	}
	tail := plot.Chart{Title: "p99 latency" + of, Unit: "ms"}
	for _, pattern := range simulate.Patterns() {
		use := plot.Chart{Title: "Utilization under " + string(pattern) + of, Unit: "%", Labels: []string{"0 s", (s.Duration / 2).String(), s.Duration.String()}}
		tail.Labels = append(tail.Labels, string(pattern))
		for _, r := range s.Runs {
			if r.Pattern == pattern {
				tail.Add(string(r.Scheduler), r.P99)
				for _, share := range r.Curve {
					use.Add(string(r.Scheduler), 100*share)
				}
			}
		}
		files["utilization-"+string(pattern)+ending] = use.Lines()
	}
	files["p99"+ending] = tail.Bars()
	return files
}
