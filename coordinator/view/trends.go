package view

import (
	"sync"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/trend"
)

// allManaged names the series of the sum, since no service has an empty name.
const allManaged = ""

// Trends holds the recent time series behind the dashboard's charts. It is only in memory,
// since a longer record is Prometheus's job. It is safe for concurrent use.
type Trends struct {
	mu     sync.Mutex
	series *trend.Store
	// step is the start of the latest step for which Due returned true.
	step time.Time
}

// NewTrends returns trends for at most maxServices services, and their sum.
func NewTrends(maxServices int) *Trends { return &Trends{series: trend.NewStore(maxServices + 1)} }

// Due returns true once in each step of the series. That caller should then call Add.
func (t *Trends) Due(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := t.step
	t.step = now.Truncate(trend.Every)
	return !t.step.Equal(last)
}

// Add adds a point to each service's series.
func (t *Trends) Add(now time.Time, snap *state.Snapshot) {
	readings := readingsOf(snap)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.series.Add(now, readings)
}

func (t *Trends) points(now time.Time, service string, since time.Duration) ([]trend.Point, time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.series.Points(now, service, min(since, trend.Longest))
}

func readingsOf(snap *state.Snapshot) map[string]trend.Reading {
	zero := trend.Amounts{Used: model.Some(0.0), Limit: model.Some(0.0), Declared: model.Some(0.0)}
	readings, all := map[string]trend.Reading{}, trend.Reading{CPU: zero, Memory: zero}
	for n := range snap.Live() {
		for i := range n.Containers {
			c := describeContainer(snap, n.Node, n.Containers[i], model.StateRunning)
			r, seen := readings[c.Service]
			if l, _ := describeLatency(snap.Services[c.Service]).Get(); !seen {
				r = trend.Reading{CPU: zero, Memory: zero, ObservedMS: l.ObservedMS, TargetMS: l.TargetMS}
				if traffic := snap.Services[c.Service].Traffic; traffic.Source != "" {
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

// Trend returns one service's series, or the sum of the managed ones if name is empty.
func (v *Views) Trend(name string, since time.Duration) (api.Trend, error) {
	name, unknown := v.fullName(name)
	now := time.Now()
	points, step := v.Trends.points(now, name, since)
	if len(points) == 0 && unknown != nil {
		return api.Trend{}, unknown
	}
	return api.Trend{Service: name, Now: now, StepSeconds: step.Seconds(), Points: api.List(points)}, nil
}
