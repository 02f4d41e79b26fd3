package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
	"trimtab/model/simulate"
	"trimtab/test/testbed"
)

// calibration sets the simulator beside real containers. It measures the cost of contention, and predicts the twin's latency.
type calibration struct {
	seconds int
	parts   []string
}

// stageWork is a kind of stage, of about 10 ms.
type stageWork struct {
	name       string
	kib, steps int
}

// The second fits a core's own cache, and the third only the cache that cores share.
var stageWorks = []stageWork{{"Hashing", 0, 120_000}, {"Reading 512 KiB", 512, 2_000_000}, {"Reading 16 MiB", 16 << 10, 200_000}}

// shortage leaves a stage a share of its core, through rivals that do the same work or through a quota.
type shortage struct {
	name   string
	share  float64
	rivals int
}

var shortages = []shortage{{"Alone", 1, 0}, {"1 rival", 0.5, 1}, {"3 rivals", 0.25, 3}, {"Quota of 0.5", 0.5, 0}, {"Quota of 0.25", 0.25, 0}}

type calibrationRuns struct {
	Stages []stageRun `json:"stages"`
	Twin   []twinLoad `json:"twin"`
}

// stageRun is the time of one kind of stage under one shortage.
type stageRun struct {
	Work      string  `json:"work"`
	Shortage  string  `json:"shortage"`
	Stages    int     `json:"stages"`
	Mean      float64 `json:"mean_ms"`
	Deviation float64 `json:"deviation_ms"`
	CPU       float64 `json:"cpu_ms"`
}

// twinLoad is the twin at a share of its capacity, beside the simulator's prediction.
type twinLoad struct {
	Share        float64       `json:"share"`
	CallCost     time.Duration `json:"call_cost_ns"`
	P50          series        `json:"p50_ms"`
	P99          series        `json:"p99_ms"`
	SimulatedP50 float64       `json:"simulated_p50_ms"`
	SimulatedP99 float64       `json:"simulated_p99_ms"`
}

func (*calibration) name() string { return "calibration" }

func (b *calibration) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "calibration-seconds", 2, "how long each stage is repeated")
	flags.StringSliceVar(&b.parts, "calibration-parts", []string{"stages", "twin"}, "parts to run")
}

func (*calibration) replay(m json.RawMessage) (report, error) { return reportOn(m, calibrationReport) }

func (b *calibration) run(ctx context.Context, s settings) (report, error) {
	var runs calibrationRuns
	parts, err := pick("part", []string{"stages", "twin"}, b.parts, func(name string) string { return name })
	if err == nil && slices.Contains(parts, "stages") {
		runs.Stages, err = b.timeStages(ctx, s)
	}
	if err == nil && slices.Contains(parts, "twin") {
		runs.Twin, err = againstTwin(ctx, s)
	}
	if err != nil {
		return report{}, err
	}
	return calibrationReport(runs), nil
}

func (b *calibration) timeStages(ctx context.Context, s settings) (runs []stageRun, err error) {
	err = withWeightedRig(ctx, s, func(r *rig) error {
		for n := range s.repetitions {
			for _, work := range stageWorks {
				for i := range shortages {
					run, err := r.timeStage(ctx, work, shortages[(n+i)%len(shortages)], b.seconds)
					if err != nil {
						return err
					}
					s.log.Info("calibration", "run", run)
					runs = append(runs, run)
				}
			}
		}
		return nil
	})
	return runs, err
}

func (r *rig) timeStage(ctx context.Context, work stageWork, short shortage, seconds int) (run stageRun, err error) {
	flags := []string{"--network=none", "--cpuset-cpus=" + servicesCPU}
	stage := []string{"stage", fmt.Sprint("--kib=", work.kib), fmt.Sprint("--steps=", work.steps)}
	for i := range short.rivals {
		rival, errRun := r.Run(ctx, "rival-"+strconv.Itoa(i), flags, append(stage, "--for="+patience.String())...)
		if errRun != nil {
			return run, errRun
		}
		defer func() { err = errors.Join(err, r.remove(ctx, rival.Name)) }()
	}
	if short.rivals == 0 && short.share < 1 {
		flags = append(flags, fmt.Sprint("--cpus=", short.share))
	}
	out, err := r.Docker(ctx, slices.Concat([]string{"run", "--rm", "--pull=never"}, flags, []string{testbed.Image}, stage, []string{fmt.Sprintf("--for=%ds", seconds)})...)
	if err != nil {
		return run, err
	}
	var times []struct{ Wall, CPU time.Duration }
	if err := json.Unmarshal([]byte(out), &times); err != nil {
		return run, fmt.Errorf("read the times of %s: %w", work.name, err)
	}
	run = stageRun{Work: work.name, Shortage: short.name, Stages: len(times)}
	var meanSquare float64
	for _, t := range times {
		wall, n := milliseconds(t.Wall), float64(len(times))
		run.Mean, run.CPU, meanSquare = run.Mean+wall/n, run.CPU+milliseconds(t.CPU)/n, meanSquare+wall*wall/n
	}
	run.Deviation = math.Sqrt(max(meanSquare-run.Mean*run.Mean, 0))
	return run, nil
}

func againstTwin(ctx context.Context, s settings) (loads []twinLoad, err error) {
	const seconds = 20
	err = withOneCore(ctx, func(t *oneCore) error {
		// The twin works for a fixed CPU time, so contention costs it nothing.
		predict := func(share float64, callCost time.Duration) (simulate.Result, error) {
			e, err := simulate.Prepare(simulate.Config{
				Profile: t.app.Profile, Machines: 1, Cores: 1, Rate: share * t.capacity, Duration: 10 * time.Minute, Seed: s.seed, CallCost: callCost, CPUOnly: true,
			})
			if err != nil {
				return simulate.Result{}, err
			}
			return e.Run(simulate.FairSched, simulate.Steady), nil
		}
		// At half of capacity the core, one of three resources, is to be half used.
		free, errFree := predict(0.5, 0)
		dear, errDear := predict(0.5, 100*time.Microsecond)
		if err := errors.Join(errFree, errDear); err != nil {
			return err
		}
		callCost := time.Duration(max(float64(100*time.Microsecond)*(0.5/3-free.Utilization)/(dear.Utilization-free.Utilization), 0))
		s.log.Info("calibration", "capacity", t.capacity, "call_cost", callCost)
		for _, share := range []float64{0.3, 0.6, 0.85} {
			predicted, err := predict(share, callCost)
			runs := make([]load.Result, s.repetitions)
			for n := 0; n < len(runs) && err == nil; n++ {
				runs[n], err = t.offer(ctx, share, seconds, s.seed+uint64(n), 0, "")
			}
			if err != nil {
				return err
			}
			loads = append(loads, twinLoad{
				Share: share, CallCost: callCost, SimulatedP50: predicted.P50, SimulatedP99: predicted.P99,
				P50: seriesOf(runs, func(r load.Result) float64 { return milliseconds(r.P50) }),
				P99: seriesOf(runs, func(r load.Result) float64 { return milliseconds(r.P99) }),
			})
		}
		return nil
	})
	return loads, err
}

func calibrationReport(runs calibrationRuns) report {
	r := report{
		method: "A stage of fixed work is repeated on one core: alone, beside rivals that do the same, and under a quota. " +
			"Left a share x of the core, it takes 1 + c × (1 − x) times the CPU time that it takes alone, and c is the simulator's cost of contention. " +
			"The twin is SocialNetwork on one core, under steady load. The one fitted figure is the CPU that a call costs, taken from the twin's capacity.",
		raw: runs,
	}
	if len(runs.Stages) > 0 {
		r.tables = append(r.tables, stageTable(runs.Stages))
	}
	if len(runs.Twin) > 0 {
		rows := table{{"Share of capacity", "Twin, p50 ms", "Simulated, over that", "Twin, p99 ms", "Simulated, over that"}}
		for _, l := range runs.Twin {
			rows = append(rows, []string{fmt.Sprint(l.Share), l.P50.text(1), fmt.Sprintf("%.2f", l.SimulatedP50/l.P50.median()), l.P99.text(1), fmt.Sprintf("%.2f", l.SimulatedP99/l.P99.median())})
		}
		r.tables = append(r.tables, rows)
	}
	return r
}

func stageTable(runs []stageRun) table {
	rows := table{{"Stage", "Shortage", "Mean, ms", "Standard deviation, ms", "CPU time, ms", "Cost of contention"}}
	for _, work := range stageWorks {
		of := func(short shortage, quantity func(stageRun) float64) series {
			return seriesOf(slices.DeleteFunc(slices.Clone(runs), func(r stageRun) bool { return r.Work != work.name || r.Shortage != short.name }), quantity)
		}
		cpu := func(r stageRun) float64 { return r.CPU }
		for _, short := range shortages {
			cost := ""
			if short.share < 1 {
				cost = seriesOf(of(short, cpu).over(of(shortages[0], cpu)), func(ratio float64) float64 { return (ratio - 1) / (1 - short.share) }).text(2)
			}
			rows = append(rows, []string{
				work.name, short.name, fmt.Sprintf("%.1f", of(short, func(r stageRun) float64 { return r.Mean }).median()),
				fmt.Sprintf("%.1f", of(short, func(r stageRun) float64 { return r.Deviation }).median()), fmt.Sprintf("%.1f", of(short, cpu).median()), cost,
			})
		}
	}
	return rows
}
