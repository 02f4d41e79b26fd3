package main

import (
	"math"
	"testing"
)

func TestTheCapacityOfASpread(t *testing.T) {
	// A node's busiest second has twice the sizes of the group that bursts, and half of the others'.
	fills := func(sizes float64) float64 { return placedNodeCores / (sizes * ratePerService * placedWork.Seconds()) }
	mixed, sorted := spread{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3}, spread{0, 1, 1, 1, 0, 2, 2, 2, 0, 3, 3, 3}
	if got := mixed.capacity(); math.Abs(got-fills(3*1.3)) > 1e-9 {
		t.Errorf("%v carries %v", mixed, got)
	}
	if got := sorted.capacity(); math.Abs(got-fills(2*3.3)) > 1e-9 {
		t.Errorf("%v carries %v", sorted, got)
	}
	// 12 services can be put in four threes in 12! / (3!⁴ × 4!) ways.
	if best, even := survey(); len(even) != 15_400 || even[0] != sorted.capacity() || best < even[len(even)-1] || best <= mixed.capacity() {
		t.Errorf("the best carries %v, and %d even spreads from %v to %v", best, len(even), even[0], even[len(even)-1])
	}
}

func BenchmarkPlan1000Nodes(b *testing.B) {
	for b.Loop() {
		r := placingRun{Seed: 100}
		r.simulate()
		b.ReportMetric(float64(r.Planned), "moves")
		b.ReportMetric(100*r.BusiestAfter, "busiest-%")
	}
}
