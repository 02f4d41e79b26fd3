package route

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// ProblemShedding is that of a service whose requests a gateway has refused in the last ShedWindow.
const ProblemShedding model.ProblemCode = "shedding"

// ShedWindow is how long a shed request is reported.
const ShedWindow = 30 * time.Second

// RecentCount counts the events of the last ShedWindow, by the second.
type RecentCount struct {
	buckets [ShedWindow / time.Second]struct {
		second time.Duration
		count  int
	}
}

// Add counts one event.
func (c *RecentCount) Add(now time.Duration) {
	b, second := &c.buckets[now%ShedWindow/time.Second], now.Truncate(time.Second)
	if b.second != second {
		b.second, b.count = second, 0
	}
	b.count++
}

// Total returns the number of events in the last ShedWindow.
func (c *RecentCount) Total(now time.Duration) (total int) {
	for _, b := range c.buckets {
		if now-b.second < ShedWindow {
			total += b.count
		}
	}
	return total
}

// Shedding returns a problem for each service that any of the gateways sheds requests for.
func Shedding(gateways []Report) (problems []model.Problem) {
	shed := map[string]int{}
	for _, r := range gateways {
		for _, q := range r.Queues {
			if q.Shed > 0 {
				shed[q.Service] += q.Shed
			}
		}
	}
	for _, service := range slices.Sorted(maps.Keys(shed)) {
		problems = append(problems, model.Problem{Code: ProblemShedding, Message: fmt.Sprintf(
			"%s is full: the gateway shed %d of its requests in the last %v; give it more replicas or CPU", service, shed[service], ShedWindow)})
	}
	return problems
}
