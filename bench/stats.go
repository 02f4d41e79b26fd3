package main

import (
	"fmt"
	"slices"
	"time"
)

// series is one quantity, measured once in each repetition. It is never empty.
type series []float64

// seriesOf takes one quantity from each run.
func seriesOf[Run any](runs []Run, quantity func(Run) float64) series {
	s := make(series, len(runs))
	for i, run := range runs {
		s[i] = quantity(run)
	}
	return s
}

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// over divides repetition by repetition. The arms of one repetition ran next
// to each other on the same load, so their ratio varies less than either does.
func (s series) over(base series) series {
	ratios := slices.Clone(s)
	for i := range ratios {
		ratios[i] /= base[i]
	}
	return ratios
}

// minus subtracts repetition by repetition.
func (s series) minus(base series) series {
	differences := slices.Clone(s)
	for i := range differences {
		differences[i] -= base[i]
	}
	return differences
}

// text gives the median and the range.
func (s series) text(decimals int) string {
	if len(s) == 1 {
		return fmt.Sprintf("%.*f", decimals, s[0])
	}
	return fmt.Sprintf("%.*f (%.*f to %.*f)", decimals, s.median(), decimals, slices.Min(s), decimals, slices.Max(s))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
