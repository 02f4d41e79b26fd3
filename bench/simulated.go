package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
	"trimtab/model/admission"
	"trimtab/model/simulate"
)

var simulatedLoads = []float64{0.5, 0.7, 0.9, 1.1}

// vmlp reproduces the paper's simulation, and checks the simulator against the twin.
type vmlp struct{}

type vmlpRun struct {
	Load float64
	Seed uint64
	simulate.Result
}

func (vmlp) name() string                { return "v-mlp" }
func (vmlp) declareFlags(*pflag.FlagSet) {}

func (vmlp) run(ctx context.Context, s settings) (report, error) {
	errorOf, err := againstTwin(ctx, s)
	if err != nil {
		return report{}, err
	}
	runs, err := sweepLoads(ctx, s)
	if err != nil {
		return report{}, err
	}
	of := func(load float64, p simulate.Pattern, scheduler simulate.Scheduler, quantity func(vmlpRun) float64) series {
		return seriesOf(slices.DeleteFunc(slices.Clone(runs), func(r vmlpRun) bool { return r.Load != load || r.Pattern != p || r.Scheduler != scheduler }), quantity)
	}
	p99, use := func(r vmlpRun) float64 { return r.P99 }, func(r vmlpRun) float64 { return r.Utilization }
	tails, ablations := table{{"p99 ms at load"}}, table{{"p99 against v-MLP at load"}}
	for _, scheduler := range simulate.Schedulers() {
		tails[0] = append(tails[0], string(scheduler))
	}
	tails[0] = append(tails[0], "v-MLP against FairSched", "Its utilization against FairSched")
	for _, scheduler := range simulate.Ablations() {
		ablations[0] = append(ablations[0], string(scheduler))
	}
	for _, load := range simulatedLoads {
		for _, p := range simulate.Patterns() {
			tail, ablation, whole := []string{fmt.Sprint(load, ", ", p)}, []string{fmt.Sprint(load, ", ", p)}, of(load, p, simulate.VMLP, p99)
			for _, scheduler := range simulate.Schedulers() {
				tail = append(tail, fmt.Sprintf("%.0f", of(load, p, scheduler, p99).median()))
			}
			for _, scheduler := range simulate.Ablations() {
				ablation = append(ablation, fmt.Sprintf("%.2f", of(load, p, scheduler, p99).over(whole).median()))
			}
			tails = append(tails, append(tail, whole.over(of(load, p, simulate.FairSched, p99)).text(2), of(load, p, simulate.VMLP, use).over(of(load, p, simulate.FairSched, use)).text(2)))
			ablations = append(ablations, ablation)
		}
	}
	return report{
		method: "The first two tables are simulated, with the defaults of `trimtab simulate` and one seed for each repetition. The paper reports p99 up to 50% lower, and utilization up to 15% higher. " +
			"The last sets the simulator beside the SocialNetwork twin on one core, under steady load. Its one fitted figure is the CPU that a call costs, taken from the twin's capacity.",
		tables: []table{tails, ablations, errorOf}, raw: runs,
	}, nil
}

func sweepLoads(ctx context.Context, s settings) ([]vmlpRun, error) {
	config, err := simulate.Paper()
	if err != nil {
		return nil, err
	}
	schedulers := slices.Concat(simulate.Schedulers(), simulate.Ablations())
	runs := make([]vmlpRun, 0, len(simulatedLoads)*s.repetitions*len(simulate.Patterns())*len(schedulers))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for _, config.Load = range simulatedLoads {
		for n := range s.repetitions {
			config.Seed = s.seed + uint64(n)
			e, err := simulate.Prepare(config)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, errors.Join(err, group.Wait())
			}
			for _, p := range simulate.Patterns() {
				for _, scheduler := range schedulers {
					runs = append(runs, vmlpRun{Load: config.Load, Seed: config.Seed})
					run := &runs[len(runs)-1]
					group.Go(func() error { run.Result = e.Run(scheduler, p); return nil })
				}
			}
		}
	}
	return runs, group.Wait()
}

func againstTwin(ctx context.Context, s settings) (rows table, err error) {
	const seconds = 20
	rows = table{{"Share of capacity", "Twin, p50 ms", "Simulated, over that", "Twin, p99 ms", "Simulated, over that"}}
	err = withOneCore(ctx, func(t *oneCore) error {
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
		s.log.Info("v-mlp", "capacity", t.capacity, "call_cost", callCost)
		for _, share := range []float64{0.3, 0.6, 0.85} {
			predicted, err := predict(share, callCost)
			runs := make([]load.Result, s.repetitions)
			for n := 0; n < len(runs) && err == nil; n++ {
				runs[n], err = t.offer(ctx, share, seconds, s.seed+uint64(n), 0, "")
			}
			if err != nil {
				return err
			}
			p50, p99 := seriesOf(runs, func(r load.Result) float64 { return milliseconds(r.P50) }), seriesOf(runs, func(r load.Result) float64 { return milliseconds(r.P99) })
			rows = append(rows, []string{fmt.Sprint(share), p50.text(1), fmt.Sprintf("%.2f", predicted.P50/p50.median()), p99.text(1), fmt.Sprintf("%.2f", predicted.P99/p99.median())})
		}
		return nil
	})
	return rows, err
}

// acwrr reproduces the queues of the carry-on WRR paper.
type acwrr struct{}

func (acwrr) name() string                { return "acwrr" }
func (acwrr) declareFlags(*pflag.FlagSet) {}

func (acwrr) run(_ context.Context, s settings) (report, error) {
	all := simulate.Rounds(s.seed)
	rows := table{{"Enqueueing", "Discipline", "Delay of gold, silver, bronze", "Mean delay", "Latency", "Spread of makespans", "Delay against the paper's ACWRR", "Latency against it"}}
	for _, q := range all {
		paper := all[slices.IndexFunc(all, func(p simulate.Queues) bool {
			return p.Enqueueing == q.Enqueueing && p.Discipline == admission.PaperCarryOn
		})]
		rows = append(rows, []string{
			string(q.Enqueueing), "`" + string(q.Discipline) + "`", fmt.Sprintf("%.1f, %.1f, %.1f", q.Delay[0], q.Delay[1], q.Delay[2]), fmt.Sprintf("%.1f", q.MeanDelay),
			fmt.Sprintf("%.2f", q.Latency), fmt.Sprintf("%.0f", q.Spread), fmt.Sprintf("%.2f", q.MeanDelay/paper.MeanDelay), fmt.Sprintf("%.2f", q.Latency/paper.Latency),
		})
	}
	return report{
		method: "Simulated: 1,078 workloads of equal cost, with times in turns, as means of 200 seeds. With random enqueueing the paper has WRR at 1.387 × the delay and 1.138 × the latency, " +
			"with equal enqueueing at 0.955 ×, and with double at 22 ×.",
		tables: []table{rows}, raw: all,
	}, nil
}
