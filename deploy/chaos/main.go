// Chaos runs a seeded campaign of faults against Trimtab on a Swarm of private engines,
// while a checker that takes nothing from Trimtab reads the kernel and Docker. It needs root.
//
// The seed fixes the faults and their order. How they interleave is up to the machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"trimtab/internal/testbed"
)

// plan is one campaign.
type plan struct {
	faults int
	seed   uint64
	// binary stands in for this tree's, unless it is empty. logs gets the daemons', likewise.
	binary, logs string
	// patience is how long the cluster gets to converge once every fault is healed.
	patience time.Duration
	log      *slog.Logger
}

// outcome counts the faults that landed, by kind, and what the checker found.
type outcome struct {
	faults          map[string]int
	readings, moves int
	violations      []string
}

func main() {
	p := plan{patience: 3 * time.Minute, log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flag.IntVar(&p.faults, "faults", 500, "number of faults")
	flag.Uint64Var(&p.seed, "seed", 1, "seed of their order")
	flag.StringVar(&p.binary, "binary", "", "`file` of another build to try")
	flag.StringVar(&p.logs, "logs", "build/chaos", "`directory` for the daemons' logs")
	flag.Parse()
	if p.faults < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "chaos: want at least one fault, and no argument")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	o, err := p.run(ctx)
	stop()

	fmt.Print("| Fault | Times |\n|---|---|\n")
	for _, kind := range slices.Sorted(maps.Keys(o.faults)) {
		fmt.Printf("| %s | %d |\n", kind, o.faults[kind])
	}
	fmt.Printf("\n%d readings of a container, %d moves, %d violations.\n", o.readings, o.moves, len(o.violations))
	for _, v := range o.violations {
		fmt.Println("-", v)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
	}
	if err != nil || len(o.violations) > 0 {
		os.Exit(1)
	}
}

func (p plan) run(ctx context.Context) (o outcome, err error) {
	lab, err := testbed.StartLab(ctx, 3, 3)
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	c := newCampaign(p, lab)
	err = c.run(ctx)
	return outcome{c.landed, c.checker.readings, c.moves, c.checker.violations()}, errors.Join(err, c.readLogs())
}
