package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/model"
)

// agentCost compares the CPU that Trimtab adds to a host with what streaming
// `docker stats` adds, which only watches.
type agentCost struct {
	small, headline, large int
	window, settle         time.Duration
	headlineOnly           bool
}

// fleetCost holds the runs on one set of containers.
type fleetCost struct {
	Containers int `json:"containers"`
	// Work is the CPU time that each burns every 100 ms.
	Work time.Duration `json:"work"`
	Runs []costRun     `json:"runs"`
}

// costRun is one repetition: the cores that each program used in each arm.
type costRun struct {
	Nothing map[string]model.Cores `json:"nothing"`
	Stats   map[string]model.Cores `json:"docker_stats"`
	Trimtab map[string]model.Cores `json:"trimtab"`
	Memory  footprint              `json:"trimtab_memory"`
}

func (*agentCost) name() string { return "agent-cost" }

func (b *agentCost) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.small, "cost-small", 10, "containers in the small fleet")
	positiveVar(flags, &b.headline, "cost-containers", 100, "containers in the fleets that the targets are about")
	positiveVar(flags, &b.large, "cost-large", 300, "containers in the large fleet")
	flags.BoolVar(&b.headlineOnly, "cost-headline-only", false, "leave out the small and the large fleet")
	flags.DurationVar(&b.window, "cost-window", 10*time.Second, "how long each arm is measured; 30s evens out the shims' periodic garbage collection")
	flags.DurationVar(&b.settle, "cost-settle", 2*time.Second, "wait between Trimtab managing every container and its window")
}

func (b *agentCost) run(ctx context.Context, s settings) (report, error) {
	if b.small > b.headline || b.headline > b.large || b.window <= 0 {
		return report{}, errors.New("want --cost-small ≤ --cost-containers ≤ --cost-large, and a --cost-window above zero")
	}
	sizes := []int{b.small, b.headline, b.large}
	if b.headlineOnly {
		sizes = []int{b.headline}
	}
	fleets, err := b.grow(ctx, s, 0, sizes...)
	if err != nil {
		return report{}, err
	}
	for _, work := range []time.Duration{50 * time.Microsecond, time.Millisecond} {
		active, err := b.grow(ctx, s, work, b.headline)
		if err != nil {
			return report{}, err
		}
		fleets = append(fleets, active...)
	}
	return b.report(fleets...), nil
}

// grow measures one engine at each size in turn.
func (b *agentCost) grow(ctx context.Context, s settings, work time.Duration, sizes ...int) ([]fleetCost, error) {
	workload := []string{"idle"}
	if work > 0 {
		workload = append(workload, "--every=100ms", "--work="+work.String())
	}
	var fleets []fleetCost
	err := withRig(ctx, func(r *rig) error {
		var names []string
		for _, size := range sizes {
			running := len(names)
			for i := running; i < size; i++ {
				names = append(names, "fleet-"+strconv.Itoa(i))
			}
			err := inParallel(running, size, func(i int) error {
				_, err := r.Run(ctx, names[i], []string{enable, "--cpus=0.5", "--memory=128m"}, workload...)
				return err
			})
			if err != nil {
				return err
			}
			fleet := fleetCost{Containers: size, Work: work}
			for n := range s.repetitions {
				s.log.Info("agent-cost", "containers", size, "work", work, "repetition", n+1)
				run, err := b.repetition(ctx, r, names)
				if err != nil {
					return err
				}
				fleet.Runs = append(fleet.Runs, run)
			}
			fleets = append(fleets, fleet)
		}
		return nil
	})
	return fleets, err
}

func (b *agentCost) repetition(ctx context.Context, r *rig, names []string) (run costRun, err error) {
	if err := r.awaitRest(ctx); err != nil {
		return run, err
	}
	if run.Nothing, err = r.cpuByProgram(ctx, b.window); err != nil {
		return run, err
	}
	if run.Stats, err = b.streamStats(ctx, r, len(names)); err != nil {
		return run, err
	}
	if err := r.awaitRest(ctx); err != nil {
		return run, err
	}
	err = r.withTrimtab(ctx, func(ctx context.Context, d *daemon) (err error) {
		if err := errors.Join(d.awaitManaged(ctx, names...), load.Sleep(ctx, b.settle)); err != nil {
			return err
		}
		if run.Trimtab, err = r.cpuByProgram(ctx, b.window); err != nil {
			return err
		}
		if run.Memory, err = footprintOf(d.pid); err == nil && run.Memory.BPF == 0 {
			return errors.New("the agent has loaded no eBPF program, and so times no packets")
		}
		// An agent that had dropped its containers would be cheap indeed.
		return errors.Join(err, d.checkManaged(ctx, names...))
	})
	return run, err
}

// statsRow matches a row of `docker stats` once it has figures in it.
var statsRow = regexp.MustCompile(`(fleet-\d+) .*[KM]iB /`)

// streamStats measures `docker stats` from when it shows every container.
func (b *agentCost) streamStats(ctx context.Context, r *rig, containers int) (map[string]model.Cores, error) {
	ctx, cancel := context.WithTimeout(ctx, patience+b.window)
	defer cancel()
	cmd := r.Command(ctx, "docker", "stats")
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start docker stats: %w", err)
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // it reports only that it was killed
	}()

	shown := map[string]bool{}
	for rows := bufio.NewScanner(out); len(shown) < containers; {
		if !rows.Scan() {
			return nil, fmt.Errorf("docker stats ended with figures for %d of %d containers", len(shown), containers)
		}
		if match := statsRow.FindStringSubmatch(rows.Text()); match != nil {
			shown[match[1]] = true
		}
	}
	go func() { _, _ = io.Copy(io.Discard, out) }() // a full pipe would stall it
	return r.cpuByProgram(ctx, b.window)
}

func millicores(byProgram map[string]model.Cores) float64 {
	var sum model.Cores
	for _, program := range slices.Sorted(maps.Keys(byProgram)) {
		sum += byProgram[program]
	}
	return float64(sum) * 1000
}

func (f fleetCost) String() string {
	if f.Work == 0 {
		return fmt.Sprintf("%d idle", f.Containers)
	}
	return fmt.Sprintf("%d working %v a tick", f.Containers, f.Work)
}

func (f fleetCost) nothing() series {
	return seriesOf(f.Runs, func(r costRun) float64 { return millicores(r.Nothing) })
}

func (f fleetCost) statsAdds() series {
	return seriesOf(f.Runs, func(r costRun) float64 { return millicores(r.Stats) }).minus(f.nothing())
}

func (f fleetCost) trimtabAdds() series {
	return seriesOf(f.Runs, func(r costRun) float64 { return millicores(r.Trimtab) }).minus(f.nothing())
}

func (f fleetCost) agentAlone() series {
	return seriesOf(f.Runs, func(r costRun) float64 { return float64(r.Trimtab["trimtab"]) * 1000 })
}

func (f fleetCost) peakMiB() series {
	return seriesOf(f.Runs, func(r costRun) float64 { return float64(r.Memory.total()) / float64(model.MiB) })
}

func (b *agentCost) report(fleets ...fleetCost) report {
	costs := table{{"Containers", "Nothing running", "`docker stats` adds", "Trimtab adds", "Trimtab's own process", "Trimtab ÷ `docker stats`", "Peak RSS with kernel maps, MiB"}}
	for _, f := range fleets {
		costs = append(costs, []string{
			f.String(), f.nothing().text(1), f.statsAdds().text(1), f.trimtabAdds().text(1), f.agentAlone().text(1),
			f.trimtabAdds().over(f.statsAdds()).text(3), f.peakMiB().text(1),
		})
	}

	var targets []target
	idle := map[int]fleetCost{}
	for _, f := range fleets {
		most := 0.1
		if f.Work == 0 {
			most, idle[f.Containers] = 0.05, f
		}
		if f.Containers != b.headline {
			continue
		}
		// Noise in the engine's own use must not hide what the agent's process took.
		added, own := f.trimtabAdds().over(f.statsAdds()).median(), f.agentAlone().over(f.statsAdds()).median()
		targets = append(targets, target{
			fmt.Sprintf("%v: ≤ %v of the CPU that `docker stats` adds", f, most),
			fmt.Sprintf("%.3f in all, %.3f in its own process", added, own), max(added, own) <= most,
		})
	}
	if large, measured := idle[b.large]; measured {
		// Taken from the agent's own process, which the noise of the shims does not blur.
		each := func(f fleetCost) float64 { return f.agentAlone().median() / float64(f.Containers) }
		growth := each(large) / each(idle[b.headline])
		targets = append(targets, target{
			fmt.Sprintf("Linear: the agent's CPU per container at %v ≤ 1.25 × that at %v", large, idle[b.headline]),
			fmt.Sprintf("%.2f ×", growth), growth <= 1.25,
		})
	}

	return report{
		method: fmt.Sprintf("CPU is in thousandths of a core, over windows of %v, summed over dockerd, containerd, the shims, "+
			"and the `docker stats` client or `trimtab up`. Every container is managed, with CPU and memory limits, and has a packet filter in its network. "+
			"Idle containers sleep; the others wake every 100 ms. At 1 ms of work the agent must read each in full on every tick. "+
			"Trimtab's window opens %v after it manages them all; its peak RSS includes its start. "+
			"The verdict takes the larger of what Trimtab adds and what its own process uses.", b.window, b.settle),
		tables: []table{costs}, targets: targets, raw: fleets,
	}
}
