package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// The paper's starting point and steps. The sweep covers four of each.
const (
	paperCPU    model.Cores = 0.25
	paperMemory             = 64 * model.MiB
	sweptSteps              = 4
	sweptFor                = 5
	boundPeak               = 30
	// leastSLO keeps a service that takes a millisecond from missing by scheduling noise alone.
	leastSLO = 50 * time.Millisecond
	// The scalers that have no fast loop get windows of 2 s in place of 5, and the load curve plays three times as fast, so that a run is short.
	shortWindows = "--window=2s"
	curveSpeed   = 3
)

// boundServices run side by side, and call nobody.
var boundServices = [...]struct {
	name, work string
	read       model.Bytes
}{{"cpu-bound", "10ms", 8 * model.MiB}, {"memory-bound", "500us", 150 * model.MiB}, {"mixed", "8ms", 100 * model.MiB}}

// memoryArms begin with the one that the others are set against.
var memoryArms = []struct {
	name  string
	flags []string
}{
	{"Growing both", []string{"--policy=both", shortWindows}},
	{"The paper's rule", []string{"--policy=paper", shortWindows}},
	{"The evidence rule, no fast loop", []string{"--policy=evidence", "--no-fast-loop", shortWindows}},
	{"Trimtab", nil},
}

// memorySaved reproduces the paper's comparison with a scaler that grows CPU and memory together.
type memorySaved struct {
	seconds int
	curve   string
}

// boundRun is one service in one run. All but Early is of the last third.
type boundRun struct {
	Early   load.Result `json:"early"`
	Load    load.Result `json:"load"`
	CPU     allocation  `json:"cpu"`
	Memory  model.Bytes `json:"memory_limit"`
	Trusted bool        `json:"trusted"`
}

type boundRuns [len(boundServices)]boundRun

// memoryRaw is every measurement. Runs are by arm, and then by repetition.
type memoryRaw struct {
	Seconds int                               `json:"seconds"`
	SLOs    [len(boundServices)]time.Duration `json:"slos_ns"`
	Runs    [][]boundRuns                     `json:"runs"`
}

// boundLab holds what the runs have in common.
type boundLab struct {
	*rig
	dir  string
	slos [len(boundServices)]time.Duration
}

func (*memorySaved) name() string { return "memory" }

func (b *memorySaved) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "memory-seconds", 33, "length of each run")
	flags.StringVar(&b.curve, "memory-curve", "bursty", "excerpt to report on; built-in needs no data")
}

func (b *memorySaved) run(ctx context.Context, s settings) (report, error) {
	whole, err := excerpt(b.curve, curveSpeed*max(b.seconds, 3))
	if err != nil {
		return report{}, err
	}
	var curve load.Curve
	for part := range slices.Chunk(whole, curveSpeed) {
		curve = append(curve, series(part).median())
	}
	runs, l := make([][]boundRuns, len(memoryArms)), &boundLab{}
	err = withDisk(ctx, func(r *rig, dir string) error {
		l.rig, l.dir = r, dir
		if err := l.findSLOs(ctx); err != nil {
			return err
		}
		learned, err := l.sweep(ctx)
		if err != nil {
			return err
		}
		for repetition := range s.repetitions {
			for i, arm := range memoryArms {
				run, err := l.scale(ctx, arm.flags, learned, curve.WithPeak(boundPeak), s.seed+uint64(repetition))
				if err != nil {
					return fmt.Errorf("%s: %w", arm.name, err)
				}
				for n, service := range boundServices {
					s.log.Info("memory", "arm", arm.name, "service", service.name, "memory", run[n].Memory, "cpu", run[n].CPU.Allocated, "p99", run[n].Load.P99, "model", run[n].Trusted)
				}
				runs[i] = append(runs[i], run)
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return memoryReport(memoryRaw{len(curve), l.slos, runs}), nil
}

// with runs use on new containers, which start at the paper's limits once there are SLOs.
func (l *boundLab) with(ctx context.Context, use func([]*testbed.Container) error) error {
	var containers []*testbed.Container
	var names []string
	for i, service := range boundServices {
		var flags []string
		if l.slos[i] > 0 {
			flags = append(limitFlags(paperCPU, paperMemory), enable, fmt.Sprint("--label=trimtab.slo=", l.slos[i]), "--label=trimtab.memory.max=1g")
		}
		c, err := l.serveFile(ctx, service.name, l.dir, service.read, flags)
		if err == nil {
			err = l.get(ctx, c, fmt.Sprintf("/tune?work=%s&read=%d", service.work, service.read/model.MiB))
		}
		if err != nil {
			return err
		}
		containers, names = append(containers, c), append(names, c.Name)
	}
	return errors.Join(use(containers), l.remove(ctx, names...))
}

func (l *boundLab) send(ctx context.Context, containers []*testbed.Container, curve load.Curve, seed uint64) (results [len(boundServices)]load.Result, _ error) {
	var group errgroup.Group
	for i, c := range containers {
		group.Go(func() (err error) {
			plan := load.Plan{Curve: curve, Seed: seed*uint64(len(containers)) + uint64(i), Timeout: 2 * time.Second, MaxInFlight: 200}
			results[i], err = plan.Run(ctx, load.Get(l.client, address(c)+"/"))
			return err
		})
	}
	err := group.Wait()
	return results, err
}

func flat(seconds int) load.Curve { return slices.Repeat(load.Curve{boundPeak}, seconds) }

func (l *boundLab) findSLOs(ctx context.Context) error {
	return l.with(ctx, func(containers []*testbed.Container) error {
		_, errWarm := l.send(ctx, containers, flat(3), tuningSeed)
		results, err := l.send(ctx, containers, flat(12), tuningSeed)
		for i, r := range results {
			l.slos[i] = max(2*r.P99.Round(time.Millisecond), leastSLO)
		}
		return errors.Join(errWarm, err)
	})
}

// sweep shows a dry run every pair of limits, as the paper profiles its application
// beforehand, and returns the store that it leaves.
func (l *boundLab) sweep(ctx context.Context) ([]byte, error) {
	dir, random := filepath.Join(l.dir, "sweep"), rand.New(rand.NewPCG(tuningSeed, 0))
	err := l.with(ctx, func(containers []*testbed.Container) error {
		return l.withDaemon(ctx, dir, []string{"--spans", "--dry-run", shortWindows}, func(ctx context.Context, _ *daemon) error {
			var orders [len(boundServices)][]int
			for i := range orders {
				orders[i] = random.Perm(sweptSteps * sweptSteps)
			}
			for n := range orders[0] {
				for i, c := range containers {
					limits := limitFlags(paperCPU*model.Cores(1+orders[i][n]/sweptSteps), paperMemory*model.Bytes(1+orders[i][n]%sweptSteps))
					// The kernel refuses a cut that it cannot reclaim for at once.
					err := await(ctx, c.Name+" takes its limits", func() error {
						_, err := l.Docker(ctx, slices.Concat([]string{"update"}, limits, []string{c.Name})...)
						return err
					})
					if err != nil {
						return err
					}
				}
				if _, err := l.send(ctx, containers, flat(sweptFor), tuningSeed+uint64(n)); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(stateIn(dir), "coordinator.db"))
}

// scale is one run of one arm, which starts with what the sweep has taught.
func (l *boundLab) scale(ctx context.Context, flags []string, learned []byte, curve load.Curve, seed uint64) (run boundRuns, _ error) {
	dir := filepath.Join(l.dir, "run")
	err := errors.Join(os.RemoveAll(dir), os.MkdirAll(stateIn(dir), 0o700), os.WriteFile(filepath.Join(stateIn(dir), "coordinator.db"), learned, 0o600))
	if err != nil {
		return run, err
	}
	err = l.with(ctx, func(containers []*testbed.Container) error {
		return l.withDaemon(ctx, dir, append([]string{"--spans"}, flags...), func(ctx context.Context, d *daemon) error {
			if err := d.awaitManaged(ctx, containers[0].Name); err != nil {
				return err
			}
			return l.measure(ctx, containers, curve, seed, &run)
		})
	})
	return run, err
}

func (l *boundLab) measure(ctx context.Context, containers []*testbed.Container, curve load.Curve, seed uint64, run *boundRuns) error {
	settled := 2 * len(curve) / 3
	early, err := l.send(ctx, containers, curve[:settled], seed)
	if err != nil {
		return err
	}
	var watch errgroup.Group
	var cpu map[string]allocation
	watch.Go(func() (err error) {
		cpu, err = watchAllocations(ctx, len(curve)-settled, containers)
		return err
	})
	late, err := l.send(ctx, containers, curve[settled:], seed)
	if err := errors.Join(err, watch.Wait()); err != nil {
		return err
	}
	for i, c := range containers {
		kernel, errKernel := c.Kernel()
		e, errExplain := l.explain(ctx, apiPort, c.Name)
		if err := errors.Join(errKernel, errExplain); err != nil {
			return err
		}
		run[i] = boundRun{early[i], late[i], cpu[c.Name], kernel.Limits.Memory.Or(0), e.Scaler.Model.Trusted}
	}
	return nil
}

func (*memorySaved) replay(m json.RawMessage) (report, error) { return reportOn(m, memoryReport) }

func memoryReport(raw memoryRaw) report {
	slos, runs := raw.SLOs, raw.Runs
	mebibytes := func(arm int, services ...int) series {
		return seriesOf(runs[arm], func(r boundRuns) (sum float64) {
			for _, i := range services {
				sum += float64(r[i].Memory) / float64(model.MiB)
			}
			return sum
		})
	}
	saved := func(arm int, services ...int) string {
		return seriesOf(mebibytes(arm, services...).over(mebibytes(0, services...)), func(ratio float64) float64 { return 100 * (1 - ratio) }).text(0)
	}
	apart := table{{"Service, SLO", "Arm", "Memory limit, MiB", "Less than growing both, %", "Cores allocated", "p99 ms"}}
	for i, service := range boundServices {
		for arm := range memoryArms {
			apart = append(apart, []string{
				fmt.Sprintf("%s, %s", service.name, model.Milliseconds(slos[i])), memoryArms[arm].name, mebibytes(arm, i).text(0), saved(arm, i),
				seriesOf(runs[arm], func(r boundRuns) float64 { return float64(r[i].CPU.Allocated) }).text(2),
				seriesOf(runs[arm], func(r boundRuns) float64 { return milliseconds(r[i].Load.P99) }).text(0),
			})
		}
	}
	together := table{{"Arm", "Memory limits, MiB", "Less than growing both, % (the paper: 39)", "Inside the SLO", "Runs that ended with a model"}}
	for arm := range memoryArms {
		inside, trusted := 0, 0
		for _, r := range runs[arm] {
			for i := range r {
				if r[i].Load.P99 <= slos[i] {
					inside++
				}
			}
			if r[0].Trusted {
				trusted++
			}
		}
		together = append(together, []string{memoryArms[arm].name, mebibytes(arm, 0, 1, 2).text(0), saved(arm, 0, 1, 2),
			fmt.Sprintf("%d of %d", inside, len(runs[arm])*len(boundServices)), fmt.Sprint(trusted)})
	}
	return report{
		method: fmt.Sprintf("Three services start at %v cores and %v, under %d s of load that peaks at %d requests a second each. Memory is the limit at the end; CPU and latency are of the last third. "+
			"Every arm starts with the windows of one sweep over %d pairs of limits. The SLO is twice the p99 with no limits, and at least %v.",
			paperCPU, paperMemory, raw.Seconds, boundPeak, sweptSteps*sweptSteps, leastSLO),
		tables: []table{apart, together},
		raw:    raw,
	}
}
