package main

import "testing"

func TestFewestNodesLeavesRoomToLoseAnyOne(t *testing.T) {
	for _, test := range []struct {
		tasks   []float64
		onFirst float64
		want    int
	}{
		{[]float64{3, 3, 4}, 0, 2},
		{[]float64{3, 3, 4}, 1, 3},
		{[]float64{5, 5, 5, 5}, 0, 3},
		// The sum would fit on two nodes, but no two of the tasks fit on one.
		{[]float64{6, 6, 6}, 0, 4},
		{[]float64{11}, 0, 5},
	} {
		if got := fewestNodes(test.tasks, test.onFirst, 10, 5); got != test.want {
			t.Errorf("%v beside %v need %d nodes, want %d", test.tasks, test.onFirst, got, test.want)
		}
	}
}
