package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"trimtab/internal/plot"
)

func (m mixRuns) highest(arm capacityArm) series {
	return seriesOf(m.Searches[arm], func(s loadSearch) float64 { return s.Highest })
}

// ratio compares two arms, repetition by repetition. It is nil unless both ran, and base held its SLOs at some load.
func (m mixRuns) ratio(arm, base capacityArm) series {
	if len(m.Searches[arm]) == 0 || len(m.Searches[base]) == 0 || slices.Min(m.highest(base)) == 0 {
		return nil
	}
	return m.highest(arm).over(m.highest(base))
}

// percentUsed is the share of the core in use at an arm's highest load, scaled from the trial that passed nearest to it.
func (m mixRuns) percentUsed(arm capacityArm) series {
	return seriesOf(m.Searches[arm], func(s loadSearch) (percent float64) {
		// A search only climbs after a pass, so its last pass is its highest.
		for _, t := range s.Trials {
			if m.Mix.strain(t) <= 1 {
				percent = 100 * min(t.used()*s.Highest/t.Load, 1)
			}
		}
		return percent
	})
}

// estimates divides Trimtab's estimate by what it carried in each repetition. It is nil if there is none.
func (m mixRuns) estimates() series {
	estimate, known := m.Estimate.Get()
	if !known || slices.Min(m.highest(trimtabArm)) == 0 {
		return nil
	}
	return seriesOf(m.highest(trimtabArm), func(highest float64) float64 { return estimate / highest })
}

func ratioText(ratios series) string {
	if ratios == nil {
		return "–"
	}
	return ratios.text(2)
}

func capacityTable(all ...mixRuns) table {
	t := table{{"Mix", "Arm", "Highest load, requests/s", "Core in use, %", "÷ no limits", "÷ fixed weights"}}
	for _, m := range all {
		name := m.Mix.Name
		for _, arm := range capacityArms {
			if len(m.Searches[arm]) == 0 {
				continue
			}
			t = append(t, []string{
				name, m.title(arm), seriesOf(m.highest(arm), m.Mix.rate).text(0), m.percentUsed(arm).text(0),
				ratioText(m.ratio(arm, noLimitsArm)), ratioText(m.ratio(arm, weightsArm)),
			})
			name = ""
		}
	}
	return t
}

func (m mixRuns) title(arm capacityArm) string {
	if arm != weightsArm {
		return arm.title()
	}
	weights := m.Mix.weights(m.Exponent)
	var parts []string
	for _, weight := range weights {
		parts = append(parts, fmt.Sprintf("%.4g", math.Round(10*weight/slices.Min(weights))/10))
	}
	return fmt.Sprintf("%s, %s", arm.title(), strings.Join(parts, ":"))
}

// atLeast is the target that the median of some ratios reaches a figure. There is none without ratios.
func atLeast(want string, ratios series, least float64) []target {
	if ratios == nil {
		return nil
	}
	return []target{{want, fmt.Sprintf("%.2f ×", ratios.median()), ratios.median() >= least}}
}

func searchMethod(m mix) string {
	return fmt.Sprintf("The services share one core, with no limits and only the labels `enable` and `slo`. The generator has another core. "+
		"A trial lasts %d s, and passes if every p99 is inside its SLO and the work fits the core. "+
		"The highest load is interpolated between a trial that passed and one, %.0f%% higher, that failed. "+
		"Each Trimtab starts knowing nothing, and sees %d s at half a core first.", m.Seconds, 100*(searchStep-1), leadInSeconds)
}

func capacityReport(all []mixRuns) report {
	r := report{method: searchMethod(all[0].Mix), tables: []table{capacityTable(all...)}, raw: all}
	r.plot = &plot.Chart{Title: "Highest load inside every SLO", Unit: "% of the core in use"}
	var gains series
	var perMix []target
	for _, m := range all {
		r.plot.Labels = append(r.plot.Labels, m.Mix.Name)
		for _, arm := range []capacityArm{noLimitsArm, weightsArm, trimtabArm} {
			if len(m.Searches[arm]) > 0 {
				r.plot.Add(arm.title(), m.percentUsed(arm).median())
			}
		}
		if gain := m.ratio(trimtabArm, noLimitsArm); gain != nil {
			gains = append(gains, gain.median())
		}
		perMix = slices.Concat(perMix,
			atLeast(m.Mix.Name+": never under no limits", m.ratio(trimtabArm, noLimitsArm), 1),
			atLeast(m.Mix.Name+": ≥ 0.95 × the best fixed weights", m.ratio(trimtabArm, weightsArm), 0.95))
		if len(m.Searches[trimtabArm]) > 0 {
			estimate := target{m.Mix.Name + ": the headroom estimate is within 20%", "unknown", false}
			if ratios := m.estimates(); ratios != nil {
				estimate.got, estimate.met = ratios.text(2)+" × the highest load", math.Abs(ratios.median()-1) <= 0.2
			}
			perMix = append(perMix, estimate)
		}
	}
	r.targets = append(atLeast("≥ 1.3 × no limits, at the median of the mixes", gains, 1.3), perMix...)
	return r
}

func shiftReport(m mixRuns) report {
	return report{
		method:  fmt.Sprintf("Each service in turn takes %g × its usual load for %d s. ", shiftFactor, m.Mix.Seconds/len(m.Mix.Applications)) + searchMethod(m.Mix),
		tables:  []table{capacityTable(m)},
		targets: atLeast(fmt.Sprintf("≥ 1.1 × the best fixed weights, in turns of %d s", m.Mix.Seconds/len(m.Mix.Applications)), m.ratio(trimtabArm, weightsArm), 1.1),
		raw:     m,
	}
}
