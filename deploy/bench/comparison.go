package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"trimtab/internal/plot"
)

// comparison is arms that ran side by side. Trimtab is the last.
type comparison struct {
	Name string        `json:"name"`
	SLO  time.Duration `json:"slo_ns"`
	// Runs are by arm, then repetition.
	Runs [][]twinRun `json:"runs"`
}

// compare interleaves the arms. Every run is tied to this build of Trimtab, so
// that a new build is not set beside baselines from another day.
func (l *lab) compare(ctx context.Context, curve string, slo time.Duration, arms ...trial) (comparison, error) {
	c := comparison{Name: l.stack.name + ", " + curve, SLO: slo, Runs: make([][]twinRun, len(arms))}
	for n := range l.repetitions {
		for i := range arms {
			// The order rotates, so that a drift in the machine favours no arm.
			arm := (n + i) % len(arms)
			t := arms[arm]
			// Every arm has the label, so that the containers are made once.
			t.Curve, t.Seed, t.Build, t.SLO = l.curves[curve], l.seed+uint64(n), l.build, slo
			run, err := l.run(ctx, t)
			if err != nil {
				return c, err
			}
			c.Runs[arm] = append(c.Runs[arm], run)
		}
	}
	return c, nil
}

func p99Of(r twinRun) float64       { return milliseconds(r.Load.P99) }
func allocatedOf(r twinRun) float64 { return float64(r.Total.Allocated) }

func (c comparison) meets(runs []twinRun) bool {
	return seriesOf(runs, p99Of).median() <= milliseconds(c.SLO)
}

func tableOf(all []comparison) table {
	t := table{{"Load, and its SLO", "Arm", "p99 ms", "Cores allocated", "Used", "Burst"}}
	for _, c := range all {
		name := fmt.Sprintf("%s: %.0f ms", c.Name, milliseconds(c.SLO))
		for _, runs := range c.Runs {
			p99, allocated := seriesOf(runs, p99Of).text(0), seriesOf(runs, allocatedOf).text(2)
			if runs[0].Trial.Arm == unlimitedArm {
				allocated = "unlimited"
			}
			if !c.meets(runs) {
				p99 += ", **over**"
			}
			t = append(t, []string{
				name, runs[0].Trial.String(), p99, allocated,
				fmt.Sprintf("%.2f", seriesOf(runs, func(r twinRun) float64 { return float64(r.Total.Used) }).median()),
				fmt.Sprintf("%.2f", seriesOf(runs, func(r twinRun) float64 { return float64(r.Total.Burst) }).median()),
			})
			name = ""
		}
	}
	return t
}

// plotOf gives each comparison a group of bars, and each of its arms the series that name chooses.
func plotOf(all []comparison, title, unit string, of func(twinRun) float64, name func(arm int, t trial) string) *plot.Chart {
	chart := &plot.Chart{Title: title, Unit: unit}
	for _, c := range all {
		chart.Labels = append(chart.Labels, strings.NewReplacer("socialnetwork", "social", "trainticket", "train", ", ", "\n").Replace(c.Name))
		for arm, runs := range c.Runs {
			chart.Add(name(arm, runs[0].Trial), seriesOf(runs, of).median())
		}
	}
	return chart
}
