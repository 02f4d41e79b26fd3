package coordinator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/view"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/slo"
)

// Exchange takes an agent's report and answers with its policy, from memory. It keeps
// the report's containers, problems and pauses, which must not change afterwards.
func (c *Coordinator) Exchange(_ context.Context, report model.Report) (model.Policy, error) {
	now := time.Now()
	firstReport, err := c.observe(now, &report)
	if err != nil {
		return model.Policy{}, err
	}
	c.leader.ObserveEpoch(report.Epoch, firstReport)
	policy := c.policy(now, &report)
	// Another coordinator may have taken over meanwhile.
	if err := c.leader.Fence(policy.Epoch); err != nil {
		return model.Policy{}, err
	}
	return policy, nil
}

// observe hands a report to the state, the learners and the store. A standby does only this with one.
func (c *Coordinator) observe(now time.Time, report *model.Report) (firstReport bool, err error) {
	if report.Version > model.ExchangeVersion {
		return false, fmt.Errorf("refuse the report of node %.100q: it has version %d and this coordinator reads up to %d; upgrade the coordinator first",
			report.Node, report.Version, model.ExchangeVersion)
	}
	boundNames(report)
	observed, err := c.state.Observe(now, report)
	if err != nil {
		return false, err
	}
	c.profiler.Observe(now, report, observed, c.state.Latencies)
	rounds := c.scaler.Observe(now, report, observed, callGraph{observed.Names, c.profiler, c.state})
	c.incidents.Observe(now, rounds, observed.Records)
	c.meters.Observe(now, report, observed)
	c.usage.Observe(now, report, observed.Replicas)
	c.store.Save(c.state.Durable(), observed.Records)

	// This needs the whole cluster, so it runs once in each step of a trend, however many agents report.
	if c.trends.Due(now) {
		snap := c.state.ServiceSnapshot()
		c.trends.Add(now, view.Samples(snap, c.incidents.Select((*incident.Incident).Outage)))
		c.usage.ObserveTraffic(now, snap.Services, c.incidents.UnusuallySlow())
	}
	return observed.FirstReport, nil
}

// callGraph tells the scaler who waits on whom. Traces show it through the profiler, and packets through the state.
type callGraph struct {
	slo.Names
	*learn.Profiler
	*state.State
}

// boundNames shortens the names that an agent of an earlier release passes on whole. It copies the
// containers before it changes them, since an agent in this process still owns them.
func boundNames(report *model.Report) {
	report.Node = model.BoundName(report.Node)
	tooLong := func(c model.ContainerReport) bool {
		return max(len(c.Name), len(c.Service), len(c.ShortName)) > model.MaxNameBytes
	}
	if !slices.ContainsFunc(report.Containers, tooLong) {
		return
	}
	report.Containers = slices.Clone(report.Containers)
	for i := range report.Containers {
		c := &report.Containers[i]
		c.Name, c.Service, c.ShortName = model.BoundName(c.Name), model.BoundName(c.Service), model.BoundName(c.ShortName)
	}
}
