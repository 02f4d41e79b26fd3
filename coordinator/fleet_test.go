package coordinator

import (
	"encoding/json"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/test/fleet"
)

// agents has a fleet's nodes report to a coordinator.
type agents struct {
	fixture
	nodes    []*fleet.Node
	policies []model.Policy
}

func (f fixture) withAgents(size fleet.Fleet) *agents {
	a := &agents{fixture: f, policies: make([]model.Policy, size)}
	for i := range int(size) {
		a.nodes = append(a.nodes, size.Node(i, 100))
	}
	return a
}

// run spreads the reports evenly over each second.
func (a *agents) run(length time.Duration) {
	for range length / time.Second {
		began := time.Now()
		for i, node := range a.nodes {
			report := node.Report(time.Now())
			report.Epoch, report.Revision = a.policies[i].Epoch, a.policies[i].Revision
			a.policies[i] = a.exchange(report)
			time.Sleep(time.Until(began.Add(time.Duration(i+1) * time.Second / time.Duration(len(a.nodes)))))
		}
		must(a.t, a.incidents.Step(a.t.Context()))
	}
}

// The proxy has enough replicas for its sums to be reused.
func TestAFleetIsMeasuredWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = fleet.Fleet(40)
		a := open(t, t.TempDir()).withAgents(size)
		a.run(25 * time.Second)
		status := a.views.Status()
		timed := slices.DeleteFunc(status.Containers, func(c api.Container) bool { return !c.Traffic.Known() })
		if len(status.Nodes) != int(size) || len(timed) != int(size)*fleet.ContainersPerNode || len(status.Problems) > 0 {
			t.Errorf("%d nodes have %d timed containers, and the problems are %v", len(status.Nodes), len(timed), status.Problems)
		}
		if open := a.incidents.Select((*incident.Incident).Open); len(open) != size.Troubled() {
			t.Errorf("want %d incidents, got %+v", size.Troubled(), open)
		}
		for i, policy := range a.policies {
			if l, known := policy.Services["stack0_proxy"].Latency.Get(); !known || l.Slack() < 0.9 {
				t.Errorf("node %d has the proxy's latency as %+v", i, l)
			}
		}
	})
}

func TestServicesPastTheLimitAreReportedWithoutSpans(t *testing.T) {
	for limit, reported := range map[int]bool{1: true, 2: false} {
		f, err := tryOpen(t, t.TempDir(), limit)
		must(t, err)
		f.exchange(shop())
		problems := f.views.Status().Problems
		if slices.ContainsFunc(problems, func(p model.Problem) bool { return p.Code == "service-limit" }) != reported {
			t.Errorf("with room for %d of 2 services, the problems are %v", limit, problems)
		}
	}
}

// BenchmarkFleet runs in real time, since much of the work is periodic. So its figure is the CPU time for a report, which
// includes making one up and leaves out the network. It needs -benchtime 30x to fill the windows.
func BenchmarkFleet(b *testing.B) {
	cpuTime := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, size := range []fleet.Fleet{100, 1000} {
		a := open(b, b.TempDir()).withAgents(size)
		b.Run(fmt.Sprint("reports/", size), func(b *testing.B) {
			before := cpuTime()
			for b.Loop() {
				a.run(time.Second)
			}
			b.ReportMetric(float64((cpuTime()-before).Microseconds())/float64(b.N*int(size)), "cpu-µs/report")
		})
		b.Run(fmt.Sprint("status/", size), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				a.run(time.Second)
				b.StartTimer()
				_, err := json.Marshal(a.views.Status())
				must(b, err)
			}
		})
	}
}
