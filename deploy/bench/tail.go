package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/pflag"
)

// sameAllocation is how far apart two allocations may be and count as equal.
const sameAllocation = 0.02

// tail sets Trimtab's p99 beside that of static limits with no less allocation.
type tail struct {
	*twinFlags
	factors []float64
}

func (*tail) name() string { return "tail" }

func (b *tail) declareFlags(flags *pflag.FlagSet) {
	flags.Float64SliceVar(&b.factors, "tail-factor", []float64{1.25, 1.5}, "static limits, as multiples of mean use")
}

func (b *tail) run(ctx context.Context, s settings) (report, error) {
	var all, distinct []comparison
	r := report{method: b.method() + "Static limits are a multiple, shown in brackets, of each service's mean use with no limits. Trimtab runs as in savings. " +
		"Where its first run takes more than a multiple allows, the multiple is raised to match. " +
		fmt.Sprintf("The target is missed if Trimtab's allocation is over %.0f%% higher.", 100*sameAllocation)}
	err := b.eachTwin(ctx, s, sweepRuns(staticArm, burstArm)+len(b.curves)*(1+(len(b.factors)+1)*s.repetitions), func(l *lab) error {
		tuner, err := l.tuner(ctx)
		if err != nil {
			return err
		}
		static, err := tuner.ranked(ctx, staticArm, burstArm)
		if err != nil {
			return err
		}
		for _, curve := range b.curves {
			c, err := b.onCurve(ctx, l, curve, static[0].Trial)
			if err != nil {
				return err
			}
			all = append(all, c)
			// Two multiples that were raised to the same are one row.
			c.Runs = slices.CompactFunc(slices.Clone(c.Runs), func(a, b []twinRun) bool { return a[0].Trial.String() == b[0].Trial.String() })
			distinct, r.targets = append(distinct, c), append(r.targets, c.tailTargets()...)
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	r.tables, r.raw = []table{tableOf(distinct)}, distinct
	r.plot = plotOf(all, "p99 at no more allocation", "ms", p99Of, func(arm int, t trial) string {
		if t.Arm == trimtabArm {
			return t.Arm.title()
		}
		return fmt.Sprintf("Static, at least %g ×", b.factors[arm])
	})
	return r, nil
}

func (b *tail) onCurve(ctx context.Context, l *lab, curve string, static trial) (comparison, error) {
	reference, err := l.reference(ctx, l.curves[curve], l.seed, l.build)
	if err != nil {
		return comparison{}, err
	}
	trimtab := reference.trimtabFrom(static)
	first, err := l.run(ctx, trimtab)
	if err != nil {
		return comparison{}, err
	}
	took := math.Ceil(100*float64(first.Total.Allocated/reference.Total.Used)) / 100
	var arms []trial
	for _, factor := range b.factors {
		factor = max(factor, took)
		arms = append(arms, trial{Arm: burstArm, Setting: factor, Limits: reference.Use.limits(factor, 0)})
	}
	return l.compare(ctx, curve, reference.slo(), append(arms, trimtab)...)
}

func (c comparison) tailTargets() (targets []target) {
	last := len(c.Runs) - 1
	for _, static := range c.Runs[:last] {
		ratio := func(of func(twinRun) float64) float64 {
			return seriesOf(c.Runs[last], of).over(seriesOf(static, of)).median()
		}
		p99, cores := ratio(p99Of), ratio(allocatedOf)
		targets = append(targets, target{
			fmt.Sprintf("%s: half the p99 of %g × mean use", c.Name, static[0].Trial.Setting),
			fmt.Sprintf("%.2f × the p99, on %.2f × the cores", p99, cores), p99 <= 0.5 && cores <= 1+sameAllocation,
		})
	}
	return targets
}
