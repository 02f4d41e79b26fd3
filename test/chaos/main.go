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
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"trimtab/test/testbed"
)

// mostSetbacks is how many Swarms in a row may break before their first series of faults is over.
const mostSetbacks = 3

// plan is one campaign.
type plan struct {
	faults int
	seed   uint64
	// short leaves out the faults and the checks that need tens of seconds to show anything.
	short bool
	// rounds is how many consolidations follow the faults.
	rounds int
	// binary is the Trimtab to test, or empty to build this tree's.
	binary string
	// logs, if set, is the directory for the daemons' logs, and for the evidence of each violation.
	logs string
	// race builds this tree's binary with the race detector.
	race bool
	// meanGap is the time between faults. It is shorter than most of them last, so that they overlap.
	meanGap time.Duration
	// patience is how long the cluster gets to converge once every fault is healed.
	patience time.Duration
	log      *slog.Logger
}

func main() {
	p := plan{meanGap: 700 * time.Millisecond}
	flag.IntVar(&p.faults, "faults", 500, "number of faults")
	flag.IntVar(&p.rounds, "consolidations", len(endings), "number of consolidations, in which coordinators are killed")
	flag.Uint64Var(&p.seed, "seed", 1, "seed of their order")
	flag.StringVar(&p.binary, "binary", "", "`file` of another build to try")
	flag.StringVar(&p.logs, "logs", "build/chaos", "`directory` in which each run makes one for its logs, its summary and the evidence of violations")
	flag.BoolVar(&p.race, "race", false, "build Trimtab with the race detector")
	flag.DurationVar(&p.patience, "patience", 3*time.Minute, "`time` that the cluster gets to recover once the faults are healed")
	flag.Parse()
	if p.faults < 1 || p.rounds < 0 || flag.NArg() > 0 || p.race && p.binary != "" {
		fmt.Fprintln(os.Stderr, "chaos: want at least one fault, no argument, and not both --race and --binary")
		os.Exit(2)
	}
	o, err := p.runWithLogs()
	fmt.Print(o.summary())
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
	}
	if err != nil || len(o.violations) > 0 {
		os.Exit(1)
	}
}

// runWithLogs runs the faults and then the consolidations, until they are done or a signal comes.
func (p plan) runWithLogs() (o *outcome, err error) {
	o = newOutcome()
	p.logs = filepath.Join(p.logs, fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid()))
	if err := os.MkdirAll(p.logs, 0o755); err != nil {
		return o, err
	}
	file, err := os.Create(filepath.Join(p.logs, "campaign.log"))
	if err != nil {
		return o, err
	}
	defer file.Close()
	p.log = slog.New(slog.NewTextHandler(io.MultiWriter(file, os.Stderr), nil))
	p.log.Info("starting", "faults", p.faults, "seed", p.seed, "logs", p.logs)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err = p.run(ctx, o); err == nil && p.rounds > 0 {
		err = p.consolidate(ctx, o)
	}
	return o, errors.Join(err, o.save(p.logs))
}

// run injects the faults. If a Swarm breaks for good, it goes on with the rest on a new one, under the next seed.
func (p plan) run(ctx context.Context, o *outcome) (err error) {
	if p.race {
		if p.binary, err = testbed.BuildWithRaceDetector(ctx, "trimtab/cmd/trimtab"); err != nil {
			return err
		}
		// Each command would otherwise sleep for a second as it exits.
		if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
			return err
		}
	}
	for setbacks := 0; ; p.seed++ {
		before := o.landed()
		if err = p.runOnSwarm(ctx, o); err == nil || ctx.Err() != nil || p.short {
			return err
		}
		p.log.Error("giving up this Swarm", "error", err)
		o.abandoned = append(o.abandoned, fmt.Sprintf("after fault %d: %v", o.landed(), err))
		if setbacks++; o.landed()-before > reviewEvery {
			setbacks = 0
		}
		if o.landed() == p.faults || setbacks == mostSetbacks {
			return err
		}
	}
}

func (p plan) runOnSwarm(ctx context.Context, o *outcome) (err error) {
	lab, err := testbed.StartLab(ctx, 3, 3)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	c := newCampaign(p, lab, *o, fmt.Sprint("swarm-", len(o.abandoned)+1))
	defer c.close()
	if err = c.run(ctx); err != nil && ctx.Err() == nil {
		c.keepEvidence(ctx, "end", err.Error())
	}
	c.checkLogs()
	c.checkMessages()
	c.keepNewEvidence(ctx)
	*o = c.outcome()
	return err
}
