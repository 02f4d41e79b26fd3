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

	"trimtab/model/placement"
	"trimtab/test/testbed"
)

// plan is one campaign.
type plan struct {
	faults int
	seed   uint64
	// rounds is how many consolidations follow the faults.
	rounds int
	// binary is the Trimtab to test, or empty to build this tree's. logs, if set, is the directory that gets the daemons' logs.
	binary, logs string
	// race builds this tree's binary with the race detector.
	race bool
	// meanGap is the time between faults. It is shorter than most of them last, so that they overlap.
	meanGap time.Duration
	// patience is how long the cluster gets to converge once every fault is healed.
	patience time.Duration
	log      *slog.Logger
}

// outcome counts the faults that landed, by kind, and what the checker found.
type outcome struct {
	faults map[string]int
	// midMove counts the faults that landed while a move was under way.
	midMove map[string]int
	// moves are by number.
	moves    map[uint64]placement.Outcome
	readings int
	// requests went to a gateway, and served of them got a good answer.
	requests, served int64
	// echoed counts the uploads that came back whole, and kills the OOM kills in Docker's events.
	echoed          int64
	kills           int
	longestRecovery time.Duration
	// consolidations says how each ended, and consolidationKills counts the coordinators that were killed during them.
	consolidations     []string
	consolidationKills int
	violations         []string
}

func main() {
	p := plan{meanGap: 700 * time.Millisecond, log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flag.IntVar(&p.faults, "faults", 500, "number of faults")
	flag.IntVar(&p.rounds, "consolidations", len(endings), "number of consolidations, in which coordinators are killed")
	flag.Uint64Var(&p.seed, "seed", 1, "seed of their order")
	flag.StringVar(&p.binary, "binary", "", "`file` of another build to try")
	flag.StringVar(&p.logs, "logs", "build/chaos", "`directory` for the daemons' logs")
	flag.BoolVar(&p.race, "race", false, "build Trimtab with the race detector")
	flag.DurationVar(&p.patience, "patience", 3*time.Minute, "`time` that the cluster gets to recover once the faults are healed")
	flag.Parse()
	if p.faults < 1 || p.rounds < 0 || flag.NArg() > 0 || p.race && p.binary != "" {
		fmt.Fprintln(os.Stderr, "chaos: want at least one fault, no argument, and not both --race and --binary")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	o, err := p.run(ctx)
	if err == nil && p.rounds > 0 {
		err = p.consolidate(ctx, &o)
	}
	stop()

	fmt.Print("| Fault | Times | During a move |\n|---|---|---|\n")
	for _, kind := range slices.Sorted(maps.Keys(o.faults)) {
		fmt.Printf("| %s | %d | %d |\n", kind, o.faults[kind], o.midMove[kind])
	}
	ends := map[placement.Outcome]int{}
	for _, end := range o.moves {
		ends[end]++
	}
	fmt.Printf("\n%d moves were ordered", len(o.moves))
	for _, end := range slices.Sorted(maps.Keys(ends)) {
		fmt.Printf(", %d %s", ends[end], end)
	}
	fmt.Printf(".\nThe gateways served %d of %d requests, and %d uploads whole. The longest recovery took %v.\n", o.served, o.requests, o.echoed, o.longestRecovery)
	fmt.Printf("%d consolidations had %d coordinators killed, and ended as %q.\n", len(o.consolidations), o.consolidationKills, o.consolidations)
	fmt.Printf("%d readings of a container, %d OOM kills, %d violations.\n", o.readings, o.kills, len(o.violations))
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
	if p.race {
		if p.binary, err = testbed.BuildWithRaceDetector(ctx, "trimtab/cmd/trimtab"); err != nil {
			return o, err
		}
		// Each command would otherwise sleep for a second as it exits.
		if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
			return o, err
		}
	}
	lab, err := testbed.StartLab(ctx, 3, 3)
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	c := newCampaign(p, lab)
	err = errors.Join(c.run(ctx), c.readLogs())
	for _, n := range lab.Nodes {
		o.kills += len(c.checker.kills(n))
	}
	return outcome{
		echoed: c.echoed.Load(), kills: o.kills,
		faults: c.landed, midMove: c.midMove, moves: c.moves, readings: c.checker.readings, requests: c.requests.Load(), served: c.served.Load(),
		longestRecovery: c.longestRecovery, violations: c.checker.violations(),
	}, err
}
