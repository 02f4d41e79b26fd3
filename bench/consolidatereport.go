package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"
)

func consolidateReport(runs []consolidatingRun) report {
	rows := table{{"Run", "Demand, cores", "Nodes by exhaustive search", "Nodes kept", "Moves", "Ended as", "Seconds", "Worst p99, ms", "Requests", "Failed"}}
	var fewest, failed int
	var worst time.Duration
	for i, r := range runs {
		demand, requests, misses, p99 := r.GeneratorCores, 0, 0, time.Duration(0)
		for _, cores := range r.TaskCores {
			demand += cores
		}
		for _, result := range r.Results {
			requests, misses, p99 = requests+result.Requests, misses+result.Misses(), max(p99, result.P99)
		}
		if r.Kept == r.Fewest {
			fewest++
		}
		failed, worst = failed+misses, max(worst, p99)
		rows = append(rows, []string{
			strconv.Itoa(i + 1), fmt.Sprintf("%.2f", demand), strconv.Itoa(r.Fewest), strconv.Itoa(r.Kept), strconv.Itoa(r.Moves), cmp.Or(string(r.Stage), "not begun"),
			fmt.Sprintf("%.0f", r.Took.Seconds()), fmt.Sprintf("%.0f", milliseconds(p99)), strconv.Itoa(requests), strconv.Itoa(misses),
		})
	}
	seconds := seriesOf(runs, func(r consolidatingRun) float64 { return r.Planning.Seconds() })
	return report{
		method: fmt.Sprintf("%d nodes of %v cores, one of them the manager, run %d services with a p99 SLO of %v and no spans. Each gets %d requests a second "+
			"from before `plan --consolidate --apply --force` until it ends. The exhaustive search may move any task, and reads demand from the cgroups. "+
			"The large cluster is simulated.", lightNodes, labNodeCores, len(lightStack), runs[0].SLO, ratePerService),
		tables: []table{rows, {
			{"Simulated", "Seconds", "Nodes kept"},
			{fmt.Sprintf("%d nodes, %d tasks", simulatedNodes, simulatedTasks), seconds.text(2),
				seriesOf(runs, func(r consolidatingRun) float64 { return float64(r.SimulatedKept) }).text(0)},
		}},
		targets: []target{
			{"the fewest nodes that an exhaustive search finds", fmt.Sprintf("in %d runs of %d", fewest, len(runs)), fewest == len(runs)},
			{fmt.Sprintf("every p99 within %v", runs[0].SLO), fmt.Sprintf("%.0f ms at worst", milliseconds(worst)), worst <= runs[0].SLO},
			{"no failed request", strconv.Itoa(failed), failed == 0},
			{"a plan for 1,000 nodes in 5 s", seconds.text(2) + " s", slices.Max(seconds) <= 5},
		},
		raw: runs,
	}
}
