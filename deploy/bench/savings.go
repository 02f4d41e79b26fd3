package main

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// baselineArms starts with the arm whose limits the others start from.
var baselineArms = []twinArm{staticArm, burstArm, utilizationArm, captainArm}

// sweepOf lists each baseline's settings, from generous to tight.
var sweepOf = map[twinArm][]float64{
	staticArm:      {10, 8, 6, 5, 4.5, 4, 3.5, 3, 2.75, 2.5, 2.25, 2, 1.75, 1.5, 1},
	burstArm:       {8, 5, 4, 3, 2.5, 2.25, 2, 1.75, 1.5, 1.25, 1, 0.8, 0.6, 0.4, 0.2},
	utilizationArm: {0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8},
	captainArm:     {0, 0.01, 0.02, 0.04, 0.1, 0.2, 0.3},
}

// savings sets Trimtab's allocation beside that of the best baselines at one SLO.
type savings struct {
	*twinFlags
	quick []string
}

func (*savings) name() string { return "savings" }

func (b *savings) declareFlags(flags *pflag.FlagSet) {
	b.declare(flags)
	flags.StringSliceVar(&b.quick, "savings-quick", nil, "run only these arms, once, on the tuning excerpt: none, static, burst, utilization, captain, trimtab. "+
		"ARM=SETTING skips the sweep; Trimtab's setting is that of the static limits that it starts from")
}

func (b *savings) run(ctx context.Context, s settings) (report, error) {
	runs := len(b.curves)*(1+3*s.repetitions) + sweepRuns(baselineArms...)
	quick, err := parseArms(b.quick)
	if err != nil {
		return report{}, err
	}
	if len(quick) > 0 {
		runs = sweepRuns() + len(quick)
		s.log.Info("an arm with no setting also needs its sweep, of up to 8 runs a twin")
	}

	var tuned, all []comparison
	r := report{method: b.method() +
		fmt.Sprintf("Each baseline has the setting, shown in brackets, that bisection on %d s of the tuning excerpt found tightest within the SLO. ", b.tuningSeconds) +
		"A static limit is a service's mean use with no limits, plus that many standard deviations of its use in 100 ms. " +
		"Utilization and Captain start from the static limits. Trimtab starts from the cheaper of the two static arms' limits, knowing nothing, with class and SLO labels."}
	err = b.eachTwin(ctx, s, runs, func(l *lab) error {
		tuner, err := l.tuner(ctx)
		if err != nil {
			return err
		}
		if len(quick) > 0 {
			c, err := tuner.quick(ctx, quick)
			tuned = append(tuned, c)
			return err
		}
		best, err := tuner.ranked(ctx, baselineArms...)
		if err != nil {
			return err
		}
		tuned = append(tuned, tuner.comparison(best))
		static := best[slices.IndexFunc(best, func(r twinRun) bool { return r.Trial.rule() == nil })]
		for _, curve := range b.curves {
			reference, err := l.reference(ctx, l.curves[curve], l.seed, l.build)
			if err != nil {
				return err
			}
			c, err := l.compare(ctx, curve, reference.slo(), best[0].Trial, best[1].Trial, reference.trimtabFrom(static.Trial))
			if err != nil {
				return err
			}
			all, r.targets = append(all, c), append(r.targets, c.savingsTarget())
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	r.tables, r.raw = []table{tableOf(tuned)}, slices.Concat(tuned, all)
	if len(all) > 0 {
		r.tables = append(r.tables, tableOf(all))
		r.plot = plotOf(all, "CPU allocated", "cores", allocatedOf, func(arm int, _ trial) string {
			return []string{"The best baseline", "The second best", "Trimtab"}[arm]
		})
	}
	return r, nil
}

// sweepRuns is the most runs that sweeps take, with the calibration and the reference.
func sweepRuns(arms ...twinArm) int {
	runs := 2
	for _, arm := range arms {
		runs += bits.Len(uint(len(sweepOf[arm])))
	}
	return runs
}

// savingsTarget takes the cheapest baseline that meets the SLO, or else the cheapest.
func (c comparison) savingsTarget() target {
	last := len(c.Runs) - 1
	best := slices.MinFunc(c.Runs[:last], c.better)
	saved := 1 - seriesOf(c.Runs[last], allocatedOf).over(seriesOf(best, allocatedOf)).median()
	got := fmt.Sprintf("%.2f × the quota of %v", 1-saved, best[0].Trial)
	if !c.meets(best) {
		got += "; no baseline met the SLO"
	}
	if !c.meets(c.Runs[last]) {
		got += "; Trimtab missed the SLO"
	}
	return target{c.Name + ": 25% fewer cores", got, saved >= 0.25 && c.meets(c.Runs[last])}
}

func (c comparison) better(a, b []twinRun) int {
	missed := map[bool]int{false: 1}
	return cmp.Or(missed[c.meets(a)]-missed[c.meets(b)], cmp.Compare(seriesOf(a, allocatedOf).median(), seriesOf(b, allocatedOf).median()))
}

// tuner runs arms on the tuning excerpt. The cache makes a repeated sweep free.
type tuner struct {
	lab       *lab
	reference twinRun
}

func (l *lab) tuner(ctx context.Context) (tuner, error) {
	reference, err := l.reference(ctx, l.tuning, tuningSeed, "")
	return tuner{l, reference}, err
}

func (t tuner) try(ctx context.Context, arm twinArm, setting float64) (twinRun, error) {
	trial := t.reference.Trial
	trial.Arm, trial.Setting, trial.Limits = arm, setting, t.reference.Use.limits(1, setting)
	if trial.rule() != nil {
		static, err := t.sweep(ctx, staticArm)
		if err != nil {
			return static, err
		}
		trial.Limits = static.Trial.Limits
	}
	if arm == trimtabArm {
		trial.SLO, trial.Build = t.reference.slo(), t.lab.build
	}
	return t.lab.run(ctx, trial)
}

// sweep returns an arm's tightest run within the SLO, or else its most generous.
func (t tuner) sweep(ctx context.Context, arm twinArm) (twinRun, error) {
	i, err := tightest(len(sweepOf[arm]), func(i int) (bool, error) {
		run, err := t.try(ctx, arm, sweepOf[arm][i])
		return run.Load.P99 <= t.reference.slo(), err
	})
	if err != nil {
		return twinRun{}, err
	}
	return t.try(ctx, arm, sweepOf[arm][max(i, 0)])
}

// ranked returns each arm's best run, the best of them first.
func (t tuner) ranked(ctx context.Context, arms ...twinArm) ([]twinRun, error) {
	best := make([]twinRun, len(arms))
	for i, arm := range arms {
		var err error
		if best[i], err = t.sweep(ctx, arm); err != nil {
			return nil, err
		}
	}
	c := t.comparison(nil)
	slices.SortStableFunc(best, func(a, b twinRun) int { return c.better([]twinRun{a}, []twinRun{b}) })
	return best, nil
}

func (t tuner) comparison(runs []twinRun) comparison {
	c := comparison{Name: t.lab.stack.name + ", tuning", SLO: t.reference.slo(), Runs: [][]twinRun{{t.reference}}}
	for _, run := range runs {
		c.Runs = append(c.Runs, []twinRun{run})
	}
	return c
}

// choice is an arm of the quick mode. With no setting, it has the sweep's.
type choice struct {
	arm     twinArm
	setting *float64
}

func parseArms(texts []string) ([]choice, error) {
	var choices []choice
	for _, text := range texts {
		name, value, set := strings.Cut(text, "=")
		c := choice{arm: twinArm(name)}
		setting, err := strconv.ParseFloat(value, 64)
		if set {
			c.setting = &setting
		}
		known := c.arm == unlimitedArm || c.arm == trimtabArm || sweepOf[c.arm] != nil
		if inRange := err == nil && setting >= 0 && setting <= 100; !known || set && !inRange {
			return nil, fmt.Errorf("--savings-quick %q: want none, static, burst, utilization, captain or trimtab, perhaps with =SETTING from 0 to 100", text)
		}
		choices = append(choices, c)
	}
	return choices, nil
}

func (t tuner) quick(ctx context.Context, choices []choice) (comparison, error) {
	var runs []twinRun
	for _, c := range choices {
		var (
			run    twinRun
			static []twinRun
			err    error
		)
		switch {
		case c.arm == unlimitedArm:
			continue // the reference is always shown
		case c.setting != nil:
			run, err = t.try(ctx, c.arm, *c.setting)
		case c.arm != trimtabArm:
			run, err = t.sweep(ctx, c.arm)
		default:
			if static, err = t.ranked(ctx, staticArm, burstArm); err == nil {
				run, err = t.try(ctx, c.arm, static[0].Trial.Setting)
			}
		}
		if err != nil {
			return comparison{}, err
		}
		runs = append(runs, run)
	}
	return t.comparison(runs), nil
}
