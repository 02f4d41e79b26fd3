package coordinator

import (
	"sync"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/trend"
)

// allManaged names the series of the sum, since no service has an empty name.
const allManaged = ""

// trends is only in memory: a longer record is Prometheus's job.
type trends struct {
	mu    sync.Mutex
	book  *trend.Book
	noted time.Time
}

// noteTrends reads the view once in each step, however many agents report. The ledger gets its latencies from the same view.
func (c *Coordinator) noteTrends(now time.Time) {
	t := &c.trends
	t.mu.Lock()
	defer t.mu.Unlock()
	if step := now.Truncate(trend.Every); !step.Equal(t.noted) {
		t.noted = step
		v := c.view()
		t.book.Add(now, v.readings())
		c.ledger.noteTraffic(now, v.services)
	}
}

func (v view) readings() map[string]trend.Reading {
	zero := trend.Amounts{Used: model.Some(0.0), Limit: model.Some(0.0), Declared: model.Some(0.0)}
	readings, all := map[string]trend.Reading{}, trend.Reading{CPU: zero, Memory: zero}
	for n := range v.live() {
		for i := range n.Containers {
			c := v.describe(n.Node, n.Containers[i], model.StateRunning)
			r, seen := readings[c.Service]
			if l, _ := v.services[c.Service].describe().Get(); !seen {
				r = trend.Reading{CPU: zero, Memory: zero, ObservedMS: l.ObservedMS, TargetMS: l.TargetMS}
				if traffic := v.services[c.Service].traffic; traffic.Source != "" {
					r.Rate, r.ErrorRate = model.Some(traffic.Rate), model.Some(traffic.ErrorRate())
				}
			}
			cpu, memory := amountsOf(c.CPU), amountsOf(c.Memory)
			r.CPU, r.Memory = r.CPU.Plus(cpu), r.Memory.Plus(memory)
			readings[c.Service] = r
			if c.Managed && cpu.Declared.Known() {
				all.CPU = all.CPU.Plus(cpu)
			}
			if c.Managed && memory.Declared.Known() {
				all.Memory = all.Memory.Plus(memory)
			}
		}
	}
	readings[allManaged] = all
	return readings
}

type amount interface {
	model.Quantity
	model.Cores | model.Bytes
}

func amountsOf[T amount](r api.Resource[T]) trend.Amounts {
	number := func(x T, known bool) model.Optional[float64] {
		if !known {
			return model.Optional[float64]{}
		}
		return model.Some(float64(x))
	}
	return trend.Amounts{Used: number(r.Used.Get()), Limit: number(r.Limit.Get()), Declared: number(r.Declared.Get())}
}

// trend finds a service that no longer runs by its full name, as history does.
func (c *Coordinator) trend(name string, since time.Duration) (api.Trend, error) {
	var unknown error
	if name != allManaged {
		name, unknown = c.fullName(name)
	}
	c.trends.mu.Lock()
	defer c.trends.mu.Unlock()
	now := time.Now()
	points, step := c.trends.book.Points(now, name, min(since, trend.Longest))
	if len(points) == 0 && unknown != nil {
		return api.Trend{}, unknown
	}
	return api.Trend{Service: name, Now: now, StepSeconds: step.Seconds(), Points: api.List(points)}, nil
}
