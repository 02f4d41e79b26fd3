package main

import (
	"fmt"
	"slices"
	"strings"
)

func (t scalingTrial) replicaSeconds() (sum float64) {
	for _, count := range t.Counts {
		sum += float64(count)
	}
	return sum
}

func (t scalingTrial) secondsOver() float64 { return float64(t.Result.SecondsOver) }

// errors counts the requests that failed other than by waiting too long, as those to a removed replica would.
func (t scalingTrial) errors() float64 { return float64(t.Result.Failed - t.Result.TimedOut) }

// reversals counts how often a rise of the count followed a fall.
func (t scalingTrial) reversals() (n float64) {
	path := slices.Compact(slices.Clone(t.Counts))
	for i := 2; i < len(path); i++ {
		if path[i-2] > path[i-1] && path[i] > path[i-1] {
			n++
		}
	}
	return n
}

func scalingReport(runs [][]scalingTrial) report {
	of := func(arm string, quantity func(scalingTrial) float64, loads ...string) series {
		return seriesOf(runs, func(trials []scalingTrial) (sum float64) {
			for _, t := range trials {
				if t.Arm == arm && slices.Contains(loads, t.Load) {
					sum += quantity(t)
				}
			}
			return sum
		})
	}
	rows := table{{"Load", "Arm", "Seconds over the SLO", "Replica-seconds", "Rises after a fall", "Errors"}}
	for _, t := range runs[0] {
		row := []string{t.Load, t.Arm}
		for _, quantity := range []func(scalingTrial) float64{scalingTrial.secondsOver, scalingTrial.replicaSeconds, scalingTrial.reversals, scalingTrial.errors} {
			row = append(row, of(t.Arm, quantity, t.Load).text(0))
		}
		rows = append(rows, row)
	}

	// An arm is judged on both loads together, and the HPA's best threshold is the one with the fewest seconds over the SLO.
	over := func(arm string) series { return of(arm, scalingTrial.secondsOver, stepLoad, waveLoad) }
	cost := func(arm string) series { return of(arm, scalingTrial.replicaSeconds, stepLoad, waveLoad) }
	var targets []target
	arms := scalingArms()
	hpas := slices.DeleteFunc(slices.Clone(arms), func(a scalingArm) bool { return a.threshold == 0 })
	best := slices.MinFunc(hpas, func(a, b scalingArm) int { return int(over(a.name).median() - over(b.name).median()) }).name
	against := table{{"Both loads", "Against", "Seconds over", "The HPA's", "Replica-seconds, ratio"}}
	for _, arm := range arms {
		if !strings.HasPrefix(arm.name, "Trimtab") {
			continue
		}
		for _, h := range hpas {
			against = append(against, []string{arm.name, h.name, over(arm.name).text(0), over(h.name).text(0), cost(arm.name).over(cost(h.name)).text(2)})
		}
		ours, theirs, ratio := over(arm.name).median(), over(best).median(), cost(arm.name).over(cost(best))
		targets = append(targets, target{
			fmt.Sprintf("%s: half the seconds over of the %s, on no more replica-seconds", arm.name, best),
			fmt.Sprintf("%.0f s against %.0f s, on %s ×", ours, theirs, ratio.text(2)), 2*ours <= theirs && ratio.median() <= 1,
		})
	}
	flaps, errors := of(replicasOnly, scalingTrial.reversals, stepLoad, noisyLoad), of(replicasOnly, scalingTrial.errors, stepLoad, waveLoad, noisyLoad)
	return report{
		method: fmt.Sprintf("Each replica has %v cores, and a request takes %v. The SLO is a p99 of %v. Every arm runs at once, for %d s.",
			replicaCores, replicaWork, replicaSLO, len(runs[0][0].Counts)),
		tables: []table{rows, against},
		targets: append(targets,
			target{"no flapping under a steady or noisy load", flaps.text(0) + " rises after a fall", slices.Max(flaps) == 0},
			target{"no failed request as replicas are removed", errors.text(0), slices.Max(errors) == 0}),
		raw: runs,
	}
}
