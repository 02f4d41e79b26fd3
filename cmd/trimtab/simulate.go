package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/simulate"
)

type simulateOptions struct {
	simulate.Config
	file, experiment, out string
	ablations             bool
}

func (c *cli) simulateCommand() *cobra.Command {
	var o simulateOptions
	command := &cobra.Command{
		Use:   "simulate",
		Short: "Compare request schedulers on a simulated cluster",
		Long: `Run the gateway's scheduler beside the four baselines of the v-MLP paper, under its three
load patterns, and then the queues of the carry-on WRR paper. The same seed gives the same
figures. It needs no Docker.

Stage times are multiplied by one factor, so that the peak asks for --load of all CPU.`,
		Example: `  trimtab simulate
  trimtab simulate --ablations --out results

  # Your own application, at its real speed
  trimtab profile --profile shop.json
  trimtab simulate --profile shop.json --machines 5 --cores 8 --rate 800 --load 0`,
		Args: takes(""),
		RunE: func(*cobra.Command, []string) error { return c.simulate(o) },
	}
	flags := command.Flags()
	flags.StringVar(&o.file, "profile", "", "`file` from analyze --profile (default the paper's five request types)")
	flags.Var(count(&o.Machines, 100), "machines", "machines in the cluster")
	flags.Var(count(&o.Cores, 4), "cores", "cores in each")
	flags.Var(number(&o.Rate, "1000", 0.001, 1e6), "rate", "requests a second at the peak")
	flags.Var(number(&o.Load, "0.9", 0, 3), "load", "share of all CPU that the peak asks for; 0 keeps the profile's own times")
	flags.Var(durationIn(&o.Duration, "100s", time.Second, 24*time.Hour), "duration", "simulated time in which requests arrive")
	flags.Uint64Var(&o.Seed, "seed", 1, "seed of the arrivals and their work")
	flags.BoolVar(&o.ablations, "ablations", false, "also run v-MLP with each mechanism off")
	flags.Var(choice(&o.experiment, "all", "all", "v-mlp", "acwrr"), "experiment", "which to run; as JSON, all prints v-mlp")
	flags.StringVar(&o.out, "out", "", "`directory` to write the tables, JSON and SVG plots to")
	c.formatFlag(command)
	return command
}

func number(target *float64, initial string, least, most float64) pflag.Value {
	return newOption(target, "number", initial, func(text string) (float64, error) {
		if n, err := strconv.ParseFloat(text, 64); err == nil && n >= least && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("want a number from %.7g to %.7g, with a decimal point if any", least, most)
	})
}

// simulation is what was run. Either part may be absent.
type simulation struct {
	*simulate.Experiment
	results []simulate.Result
	queues  []simulate.Queues
}

func (c *cli) simulate(o simulateOptions) (err error) {
	var s simulation
	if o.experiment != "acwrr" {
		if s.Experiment, err = o.prepare(); err != nil {
			return err
		}
	}
	if o.out != "" {
		if err := os.MkdirAll(o.out, 0o755); err != nil {
			return fmt.Errorf("create --out: %w", err)
		}
	}
	if s.Experiment != nil {
		schedulers := simulate.Schedulers()
		if o.ablations {
			schedulers = append(schedulers, simulate.Ablations()...)
		}
		s.results = runAll(s.Experiment, schedulers)
	}
	if o.experiment != "v-mlp" {
		s.queues = simulate.Rounds(o.Seed)
	}

	if s.Experiment == nil {
		err = report(c, s.queues, func(p *page, _ []simulate.Queues) { s.write(p) })
	} else {
		err = report(c, s.results, func(p *page, _ []simulate.Result) { s.write(p) })
	}
	if o.out != "" {
		err = errors.Join(err, s.save(o.out))
	}
	return err
}

func (o simulateOptions) prepare() (*simulate.Experiment, error) {
	paper, err := simulate.Paper()
	if o.Profile = paper.Profile; o.file != "" {
		o.Profile, err = readProfile(o.file)
	}
	if err != nil {
		return nil, err
	}
	return simulate.Prepare(o.Config)
}

func readProfile(path string) (profile.Profile, error) {
	file, err := os.Open(path)
	if err != nil {
		return profile.Profile{}, err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("%s: the limit is %v for a profile", path, maxProfileBytes)
	if info, err := file.Stat(); err == nil && model.Bytes(info.Size()) > maxProfileBytes {
		return profile.Profile{}, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), int64(maxProfileBytes)+1))
	if err != nil {
		return profile.Profile{}, err
	}
	if model.Bytes(len(data)) > maxProfileBytes {
		return profile.Profile{}, tooLarge
	}
	p, err := profile.Parse(data)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return p, err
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
