package swarm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model/placement"
)

// PlanConsolidation says which nodes can be given up, with room to lose so many more. It may take seconds in a large cluster.
func (p *Planner) PlanConsolidation(ctx context.Context, tolerate int) (api.ConsolidationPlan, error) {
	plan, _, err := p.planConsolidation(ctx, tolerate)
	return plan, err
}

func (p *Planner) planConsolidation(ctx context.Context, tolerate int) (api.ConsolidationPlan, placement.Cluster, error) {
	if tolerate < 0 || tolerate > api.MaxTolerate {
		return api.ConsolidationPlan{}, placement.Cluster{}, api.BadRequest("tolerate: want a number of nodes, from 0 to %d", api.MaxTolerate)
	}
	p.searching.Lock()
	defer p.searching.Unlock()
	cluster, err := p.cluster(ctx)
	if err != nil {
		return api.ConsolidationPlan{}, cluster, api.Unavailable(err)
	}
	return api.ConsolidationPlan{ConsolidationPlan: placement.Consolidate(cluster, tolerate), Log: p.Moves()}, cluster, nil
}

// Consolidate makes that plan, and hands its nodes to the Mover.
func (p *Planner) Consolidate(request api.ConsolidateRequest) (api.ConsolidationPlan, error) {
	ctx, earlier := context.Background(), p.Lease.Stored().Moves
	switch {
	case p.DryRun:
		return api.ConsolidationPlan{}, errDryRun
	case earlier.Busy():
		return api.ConsolidationPlan{}, errBusy
	}
	plan, cluster, err := p.planConsolidation(ctx, request.Tolerate.Or(placement.DefaultTolerate))
	switch {
	case err != nil, len(plan.Drain) == 0:
		return plan, err
	case plan.Observation.Short && !request.Force:
		return plan, api.Conflict("%v, which may have missed the busiest hour; wait for a whole day, or add --force", plan.Observation)
	}
	run, err := plan.Begin(cluster, p.conditions())
	if err != nil {
		return plan, api.Conflict("no node is given up now: %v", err)
	}
	if plan.Log, err = p.order(ctx, earlier, func(l placement.Log) placement.Log { l.Consolidation = run; return l }); err == nil {
		p.Log.Info("consolidation ordered through the API", "nodes", run.Names(), "tolerate", run.Tolerate)
	}
	return plan, err
}

func (p *Planner) conditions() placement.Conditions {
	snap := p.State.Snapshot()
	_, paused := snap.Durable.Pauses.Covering(snap.Now)
	when := placement.Conditions{Now: snap.Now.UTC(), Paused: paused || p.DryRun}
	for _, name := range slices.Sorted(maps.Keys(snap.Services)) {
		if how := suffering(snap.Services[name]); how != "" {
			when.Suffering = name + " " + how
			break
		}
	}
	return when
}

// suffering says how a service misses its SLO, if it does.
func suffering(s state.Service) string {
	if !s.SLO.Known() {
		return ""
	}
	if latency, measured := s.Latency().Get(); measured && latency.Slack() < 0 {
		return fmt.Sprintf("misses its SLO, with %v", latency)
	}
	if s.Failing() {
		return "misses its SLO, with requests that fail"
	}
	return ""
}

// guard turns the running consolidation back, or stops it, if it must be.
func (m *Mover) guard(ctx context.Context) error {
	log := m.Lease.Stored().Moves
	if !log.Consolidation.Running() {
		return nil
	}
	when := m.conditions()
	if log.Guard(when).Consolidation.Stage == log.Consolidation.Stage {
		return nil
	}
	return m.changeLog(ctx, func(l placement.Log) placement.Log { return l.Guard(when) })
}

// consolidate takes the running consolidation one step further, while no task is moving.
func (m *Mover) consolidate(ctx context.Context, log placement.Log) error {
	began := time.Now()
	if began.Before(m.nextReplanned) {
		return nil
	}
	cluster, err := m.cluster(ctx)
	if err != nil {
		return err
	}
	// The step is planned outside the update, which would hold up the renewal of the lease.
	when := m.conditions()
	when.MeasuredSince = m.created
	next, orders := log.Guard(when).Consolidate(cluster, when)
	if orders == nil && next.Last == log.Last && next.Consolidation.Stage == log.Consolidation.Stage {
		m.nextReplanned = time.Now().Add(pollDuty * min(time.Since(began), time.Second/2))
	}
	current := false
	err = m.changeLog(ctx, func(l placement.Log) placement.Log {
		if current = l.Last == log.Last && l.Consolidation.Running() && l.Consolidation.Since.Equal(log.Consolidation.Since); current {
			return next
		}
		return l
	})
	if err != nil || !current {
		return err
	}
	return m.setStandings(ctx, orders)
}

// setStandings carries out orders for nodes. The caller has just proved, by an update, that this coordinator still acts.
func (p *Planner) setStandings(ctx context.Context, orders []placement.NodeOrder) error {
	for _, order := range orders {
		if p.Lease.ActingEpoch() == 0 {
			return election.ErrDeposed
		}
		p.Log.Info("updating a node for a consolidation", "node", order.Node.Hostname, "was", order.Node.Standing, "becomes", order.Standing)
		if err := p.Engine.SetStanding(ctx, order); err != nil {
			return err
		}
	}
	return nil
}
