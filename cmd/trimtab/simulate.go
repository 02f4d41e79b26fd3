package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/cli"
	"trimtab/internal/command/simulation"
	"trimtab/model/simulate"
)

func (c *app) simulateCommand() *cobra.Command {
	var o simulation.Options
	command := &cobra.Command{
		Use:   "simulate",
		Short: "Compare request schedulers on a simulated cluster",
		Long: `Run the gateway's scheduler beside the four baselines of the v-MLP paper, under its three
load patterns, and then the queues of the carry-on WRR paper. The same seed gives the same
figures. It needs no Docker.

Stage times are multiplied by one factor, so that the peak asks for --load of all CPU.`,
		Example: `  trimtab simulate
  trimtab simulate --band high --ablations --out results

  # The conditions under which the paper's gain appears
  trimtab simulate --band high --allocating

  # Your own application, at its real speed
  trimtab profile --profile shop.json
  trimtab simulate --profile shop.json --machines 5 --cores 8 --rate 800 --load 0`,
		Args: takes(""),
		RunE: func(*cobra.Command, []string) error {
			result, err := simulation.Run(o)
			if err != nil {
				return err
			}
			err = cli.PrintSimulation(c.out, result)
			if o.Out != "" {
				err = errors.Join(err, result.Save(o.Out, cli.Render(result, cli.Simulation)))
			}
			return err
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.ProfileFile, "profile", "", "`file` from analyze --profile (default the paper's five request types)")
	flags.Var(count(&o.Machines, 100), "machines", "machines in the cluster")
	flags.Var(count(&o.Cores, 4), "cores", "cores in each")
	flags.Var(number(&o.Rate, "1000", 0.001, 1e6), "rate", "requests a second at the peak")
	flags.Var(number(&o.Load, "0.9", 0, 3), "load", "share of all CPU that the peak asks for; 0 keeps the profile's own times")
	flags.Var(choice(&o.Band, "", simulation.All, "mixed", "low", "mid", "high"), "band", "volatility of the requests; all runs each of the others (default all, or mixed with --profile)")
	flags.Var(number(&o.Contention, fmt.Sprint(simulate.UsualContention), 0, 10), "contention", "extra work for a stage that is left almost none of its core, as a share of its own")
	flags.BoolVar(&o.Allocating, "allocating", false, "keep a stage's resources idle from when it is due until it starts")
	flags.Var(durationIn(&o.Duration, "100s", time.Second, 24*time.Hour), "duration", "simulated time in which requests arrive")
	flags.Uint64Var(&o.Seed, "seed", 1, "seed of the arrivals and their work")
	flags.BoolVar(&o.Ablations, "ablations", false, "also run the paper's form of v-MLP, and each mechanism off")
	flags.Var(choice(&o.Experiment, simulation.All, simulation.All, simulation.VMLP, simulation.CarryOn), "experiment", "which to run; as JSON, all prints v-mlp")
	flags.StringVar(&o.Out, "out", "", "`directory` to write the tables, JSON and SVG plots to")
	c.formatFlag(command)
	return command
}
