package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
)

// slowestRamp, in MiB/s, is where the ramps start, and the target.
const slowestRamp = 100

// memoryRamp finds the fastest growth that Trimtab keeps ahead of.
type memoryRamp struct{ mib, fastest int }

// rampStep holds the runs at one rate.
type rampStep struct {
	Rate      int       `json:"mib_per_second"`
	Managed   []rampRun `json:"managed"`
	Unmanaged []rampRun `json:"unmanaged"`
}

type rampRun struct {
	Survived bool `json:"survived"`
	// Took ends when the memory is held or the container is killed.
	Took time.Duration `json:"took_ns"`
}

func (*memoryRamp) name() string { return "memory-ramp" }

func (b *memoryRamp) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.mib, "ramp-mib", 1024, "memory that each ramp climbs to")
	positiveVar(flags, &b.fastest, "ramp-fastest", 12800, "highest rate to try, in MiB/s")
}

func (b *memoryRamp) run(ctx context.Context, s settings) (report, error) {
	var steps []rampStep
	random := rand.New(rand.NewPCG(s.seed, 0))
	climb := func(ctx context.Context, d *daemon) error {
		for rate := slowestRamp; rate <= max(b.fastest, slowestRamp); rate *= 2 {
			s.log.Info("memory-ramp", "mib_per_second", rate)
			step := rampStep{Rate: rate}
			for n := range s.repetitions {
				// A new name each time leaves the agent nothing learned to go on.
				name := fmt.Sprintf("ramp-%d-%d", rate, n)
				unmanaged, errUnmanaged := b.ramp(ctx, d.rig, name+"-unmanaged", rate, nil, func() error { return nil })
				managed, errManaged := b.ramp(ctx, d.rig, name, rate, []string{enable, "--label=trimtab.memory.max=2g"}, func() error {
					return errors.Join(d.awaitManaged(ctx, name), load.Sleep(ctx, time.Duration(random.Int64N(int64(time.Second)))))
				})
				if err := errors.Join(errUnmanaged, errManaged); err != nil {
					return err
				}
				step.Managed, step.Unmanaged = append(step.Managed, managed), append(step.Unmanaged, unmanaged)
			}
			steps = append(steps, step)
			// Past the speed at which the kernel hands out pages, every ramp is the same.
			if len(survivors(step.Managed)) < s.repetitions || b.achieved(step.Managed).median() < 0.6*float64(rate) {
				break
			}
		}
		return nil
	}
	if err := withRig(ctx, func(r *rig) error { return r.withTrimtab(ctx, climb) }); err != nil {
		return report{}, err
	}
	return b.report(steps), nil
}

func (b *memoryRamp) ramp(ctx context.Context, r *rig, name string, rate int, labels []string, ready func() error) (rampRun, error) {
	c, err := r.serve(ctx, name, append(labels, "--memory=128m", "--memory-swap=128m"))
	if err != nil {
		return rampRun{}, err
	}
	if err := ready(); err != nil {
		return rampRun{}, err
	}
	// A request on a connection that had been used would be sent again when the
	// container died, to an address where nothing answers.
	r.client.CloseIdleConnections()
	began := time.Now()
	errHold := r.get(ctx, c, fmt.Sprintf("/hold?mib=%d&rate=%d", b.mib, rate))
	run := rampRun{Survived: errHold == nil, Took: time.Since(began)}
	if errHold != nil {
		err := await(ctx, name+" is seen to have been killed", func() error {
			const killed = "137" // 128 + SIGKILL
			code, err := r.Docker(ctx, "inspect", "--format={{.State.ExitCode}}", name)
			if code != killed {
				return errors.Join(errHold, err)
			}
			return nil
		})
		if err != nil {
			return run, err
		}
	}
	return run, r.remove(ctx, name)
}

func survivors(runs []rampRun) []rampRun {
	return slices.DeleteFunc(slices.Clone(runs), func(r rampRun) bool { return !r.Survived })
}

// achieved is the rate of ramps that reached the top, in MiB/s.
func (b *memoryRamp) achieved(runs []rampRun) series {
	return seriesOf(runs, func(r rampRun) float64 { return float64(b.mib) / r.Took.Seconds() })
}

func (b *memoryRamp) report(steps []rampStep) report {
	rows := table{{"Rate asked, MiB/s", "Unmanaged: survived", "Trimtab: survived", "Rate achieved, MiB/s"}}
	fastest := target{want: fmt.Sprintf("Every ramp of %d MiB/s is survived", slowestRamp), got: "none was survived every time"}
	best := 0.0
	for _, step := range steps {
		tally := func(runs []rampRun) string { return fmt.Sprintf("%d of %d", len(survivors(runs)), len(runs)) }
		alive, achieved := survivors(step.Managed), "–"
		if len(alive) > 0 {
			achieved = b.achieved(alive).text(0)
		}
		rows = append(rows, []string{strconv.Itoa(step.Rate), tally(step.Unmanaged), tally(step.Managed), achieved})
		if len(alive) == len(step.Managed) {
			best = max(best, b.achieved(alive).median())
			fastest.got = fmt.Sprintf("the fastest survived every time was %.0f MiB/s", best)
		}
	}
	// A paced ramp falls just short of its rate; one that fell far short proves nothing.
	fastest.met = best >= 0.95*slowestRamp
	return report{
		method: fmt.Sprintf("A new container with a limit of 128 MiB and no swap touches memory at a steady rate until it holds %d MiB. "+
			"Under Trimtab it has `trimtab.memory.max=2g`. The rate doubles until a managed container is killed, "+
			"or the machine cannot fault pages in any faster.", b.mib),
		tables: []table{rows}, targets: []target{fastest}, raw: steps,
	}
}
