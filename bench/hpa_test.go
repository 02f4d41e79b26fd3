package main

import (
	"slices"
	"testing"

	"trimtab/model"
)

func TestTheRebuiltHPAFollowsItsDocumentation(t *testing.T) {
	h, count := hpa{target: 0.5, least: 2, most: 12}, 2
	for i, step := range slices.Concat(
		[]struct{ used, want float64 }{{1.09, 2}, {1.2, 3}, {9, 7}, {9, 12}, {2, 12}},
		slices.Repeat([]struct{ used, want float64 }{{0.1, 12}}, 18),
		[]struct{ used, want float64 }{{0.1, 4}, {0.1, 2}},
	) {
		if count = h.sync(count, model.Cores(step.used)); count != int(step.want) {
			t.Fatalf("sync %d gave %d replicas for %v cores, want %v", i, count, step.used, step.want)
		}
	}
}
