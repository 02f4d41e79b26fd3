package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"trimtab/internal/load"
)

// The services of the placement benchmark are in groups that burst in turn. Each group has a service of each size.
const placedGroups, placedServices = 3, placedGroups * len(placedSizes)

var placedSizes = [...]float64{0.7, 0.9, 1.1, 1.3}

// shortName is a letter for the service's group, and a number for its size.
func shortName(service int) string {
	return fmt.Sprintf("%c%d", 'a'+service/len(placedSizes), 1+service%len(placedSizes))
}

// placedRate is a service's requests in one second, at a load of 1.
func placedRate(service, second int) float64 {
	offset := service / len(placedSizes) * len(burstCycle) / placedGroups
	return ratePerService * placedSizes[service%len(placedSizes)] * burstCycle[(second+offset)%len(burstCycle)]
}

// spread has the node of each service.
type spread [placedServices]int

func (s spread) String() string {
	nodes := make([]string, placedNodes)
	for service, node := range s {
		nodes[node] = strings.TrimSpace(nodes[node] + " " + shortName(service))
	}
	return strings.Join(nodes, ", ")
}

// capacity is the load at which the requests' work alone would fill a node in its busiest second.
func (s spread) capacity() float64 {
	var busiest float64
	for second := range burstCycle {
		var rates [placedNodes]float64
		for service, node := range s {
			rates[node] += placedRate(service, second)
		}
		busiest = max(busiest, slices.Max(rates[:]))
	}
	return placedNodeCores / (busiest * placedWork.Seconds())
}

// survey returns the highest capacity of any spread, and the capacities of the spreads with equal counts in ascending order.
// The nodes are alike, so it leaves out the spreads that only number them differently.
func survey() (best float64, even []float64) {
	var s spread
	var counts [placedNodes]int
	var place func(service, used int)
	place = func(service, used int) {
		if service == placedServices {
			capacity := s.capacity()
			if best = max(best, capacity); slices.Max(counts[:]) == placedServices/placedNodes {
				even = append(even, capacity)
			}
			return
		}
		for node := range min(used+1, placedNodes) {
			s[service] = node
			counts[node]++
			place(service+1, max(used, node+1))
			counts[node]--
		}
	}
	place(0, 0)
	slices.Sort(even)
	return best, even
}

func placingReport(runs []placingRun) report {
	const aim, something = 1.3, 1.1
	best, even := survey()
	gaining := func(ratio float64) string {
		count, _ := slices.BinarySearch(even, math.Nextafter(best/ratio, math.Inf(1)))
		return fmt.Sprintf("%.0f%%", 100*float64(count)/float64(len(even)))
	}
	ratio := func(r placingRun) float64 { return r.Placed.Highest / r.Swarm.Highest }
	starts := table{{"Seed", "Swarm's spread", "Moves", "Highest load before", "After", "Ratio", "Computed ratio", "Best possible, computed"}}
	for _, r := range runs {
		starts = append(starts, []string{
			strconv.FormatUint(r.Seed, 10), r.Start.String(), strconv.Itoa(len(r.Moves)), fmt.Sprintf("%.2f", r.Swarm.Highest), fmt.Sprintf("%.2f", r.Placed.Highest),
			fmt.Sprintf("%.2f", ratio(r)), fmt.Sprintf("%.2f", r.End.capacity()/r.Start.capacity()), fmt.Sprintf("%.2f", best/r.Start.capacity()),
		})
	}
	ratios, seconds := seriesOf(runs, ratio), seriesOf(runs, func(r placingRun) float64 { return r.Planning.Seconds() })
	return report{
		method: fmt.Sprintf("%d nodes of %v cores run %d services (%v a request, a p99 SLO of %v), created in a seeded random order, with no limits and no spans. "+
			"%d groups of them burst in turn. The highest load inside every SLO is searched for in trials of %d s, as Swarm placed them and after one `plan --apply`. "+
			"The large cluster is simulated, and planned with no limit on moves.",
			placedNodes, placedNodeCores, placedServices, placedWork, placedSLO, placedGroups, trialSeconds),
		tables: []table{starts, {
			{"Even spreads, computed", fmt.Sprintf("With %v × or more to gain", something), fmt.Sprintf("With %v × or more", aim), "Median to gain"},
			{strconv.Itoa(len(even)), gaining(something), gaining(aim), fmt.Sprintf("%.2f ×", best/load.Quantile(even, 0.5))},
		}, {
			{"Simulated", "Seconds", "Moves", "Busiest node before, %", "After, %"},
			{fmt.Sprintf("%d nodes, %d tasks", simulatedNodes, simulatedTasks), seconds.text(2),
				seriesOf(runs, func(r placingRun) float64 { return float64(r.Planned) }).text(0),
				seriesOf(runs, func(r placingRun) float64 { return 100 * r.BusiestBefore }).text(0),
				seriesOf(runs, func(r placingRun) float64 { return 100 * r.BusiestAfter }).text(0)},
		}},
		targets: []target{
			{fmt.Sprintf("%v × the load of Swarm's own spread", aim), ratios.text(2) + " ×", ratios.median() >= aim},
			{"a plan in 2 s", seconds.text(2) + " s", seconds.median() <= 2},
		},
		raw: runs,
	}
}
