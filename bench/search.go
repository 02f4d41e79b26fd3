package main

import "math"

const (
	// searchStep is the ratio between the loads of one search.
	searchStep = 1.15
	// searchTrials is enough to go from a full core to a fifth of one.
	searchTrials = 12
)

// highestLoad steps up from start while the strain is at most 1, or down while it is not, until it has
// a load on each side. It returns where the strain crosses 1 on a straight line between the two, in logarithms.
// It returns 0 if no load passed.
func highestLoad(start float64, strainAt func(level float64) (float64, error)) (float64, error) {
	var passed, failed struct{ level, strain float64 }
	level := start
	for range searchTrials {
		strain, err := strainAt(level)
		if err != nil {
			return 0, err
		}
		if strain <= 1 {
			passed.level, passed.strain = level, strain
			level *= searchStep
		} else {
			failed.level, failed.strain = level, strain
			level /= searchStep
		}
		if passed.level > 0 && failed.level > 0 {
			return passed.level * math.Pow(searchStep, math.Log(1/passed.strain)/math.Log(failed.strain/passed.strain)), nil
		}
	}
	return passed.level, nil
}
