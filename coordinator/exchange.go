package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/explain"
	"trimtab/model/latency"
)

// Exchange takes an agent's report and answers with its policy, from memory. It keeps
// the report's containers, problems and pauses, which must not change afterwards.
func (c *Coordinator) Exchange(_ context.Context, report model.Report) (model.Policy, error) {
	now := time.Now()
	if err := c.take(now, &report); err != nil {
		return model.Policy{}, err
	}
	policy := c.policy(now, &report)
	c.addLifts(&policy, report.Node)
	return policy, nil
}

// take learns from a report, which is all that a standby does with one.
func (c *Coordinator) take(now time.Time, report *model.Report) error {
	if report.Version > model.ExchangeVersion {
		return fmt.Errorf("refuse the report of node %.100q: it has version %d and this coordinator reads up to %d; upgrade the coordinator first",
			report.Node, report.Version, model.ExchangeVersion)
	}
	boundNames(report)
	got, err := c.absorb(now, *report)
	if err != nil {
		return err
	}
	c.calls.observe(now, report)
	c.learning.take(now, report, got.credited, got.names, c.entryLatencies)
	c.scaling.take(now, report, got.credited, got.readings, graph{got.names, c.calls, c.learning.latest.Load()})
	c.store.save(got.state, got.records)
	if due := c.ledger.note(now, report.Containers, got.replicas); c.ledger.noteKills(now, report.OOMKills) || due {
		c.ledger.save(now)
	}
	c.noteTrends(now)
	return nil
}

// absorbed is what the rest of a report's way needs from under the lock.
type absorbed struct {
	names    latency.Names
	credited []latency.Credited
	readings []latency.Reading
	records  []record
	state    state
	replicas map[string]int
}

func (c *Coordinator) absorb(now time.Time, report model.Report) (absorbed, error) {
	c.mu.Lock()
	defer c.mu.Unlock()

	someWent := c.sweep(now)
	previous, known := c.nodes[report.Node]
	if !known && len(c.nodes) >= maxNodes {
		return absorbed{}, fmt.Errorf("refuse the report of node %q: the limit is %d nodes", report.Node, maxNodes)
	}
	// A newcomer that shows our own epoch had it from another coordinator.
	if c.seat == nil && (report.Epoch > c.state.Epoch || report.Epoch == c.state.Epoch && !known) {
		c.state.Epoch = after(report.Epoch)
		c.state.revision++
	}

	records, spans, sketches := previous.news(&report), report.Spans, report.Sketches
	readings := c.tracker.Take(now, &report, func(service string, port uint16) uint16 { return c.catalog.endpoints[service].Target(port) })
	report.Spans, report.Sketches, report.Packets, report.Actions = nil, nil, nil, nil
	next := previous
	next.Report, next.heard = report, now
	next.recentUse = previous.recentUse.Add(now, report.Containers)
	next.lifts = c.remainingLifts(&previous, &next)
	c.nodes[report.Node] = next
	if someWent || previous.gone(now) || !sameServices(previous.Containers, report.Containers) {
		c.tracker.SetServices(c.services(now))
	}
	dropped := c.tracker.Counts().OverLimit
	c.tracker.SetInner(c.learning.latest.Load().inner)
	credited := c.tracker.Credit(now, spans)
	c.tracker.Merge(now, sketches)
	if c.tracker.Counts().OverLimit > dropped {
		c.lastOverLimit = now
	}
	c.noteShortages(now, report.Containers)
	return absorbed{c.tracker.Names(), credited, readings, records, c.state, c.catalog.replicas}, nil
}

// sweep drops the nodes that have long been silent, once a second. It reports whether any node has gone since the last time.
func (c *Coordinator) sweep(now time.Time) (someWent bool) {
	if now.Sub(c.sweptAt) < time.Second {
		return false
	}
	maps.DeleteFunc(c.nodes, func(_ string, n node) bool {
		someWent = someWent || n.gone(now) && !n.gone(c.sweptAt)
		return now.Sub(n.heard) >= forgetAfter
	})
	c.sweptAt = now
	return someWent
}

// boundNames shortens the names that an agent of an earlier release passes on whole. It changes only copies of the report's lists.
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

func (c *Coordinator) noteShortages(now time.Time, containers []model.ContainerReport) {
	maps.DeleteFunc(c.shortages, func(_ string, s explain.Shortage) bool { return now.Sub(s.Seen) >= latency.Window })
	for i := range containers {
		for _, p := range containers[i].Problems {
			if p.Cause() != model.CauseNone {
				c.shortages[containers[i].Service] = explain.Shortage{Problem: p, Seen: now}
			}
		}
	}
}

// services lists those of the live nodes.
func (c *Coordinator) services(now time.Time) []latency.Service {
	var services []latency.Service
	for _, n := range c.nodes {
		if n.gone(now) {
			continue
		}
		for i := range n.Containers {
			services = append(services, serviceOf(&n.Containers[i]))
		}
	}
	return services
}

func serviceOf(c *model.ContainerReport) latency.Service {
	return latency.Service{Name: c.Service, ShortName: c.ShortName, TraceName: c.Labels.TraceName}
}

func sameServices(a, b []model.ContainerReport) bool {
	return slices.EqualFunc(a, b, func(a, b model.ContainerReport) bool { return serviceOf(&a) == serviceOf(&b) })
}
