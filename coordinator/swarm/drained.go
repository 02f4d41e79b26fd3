package swarm

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/placement"
)

const problemNodeNeeded model.ProblemCode = "node-needed"

// DrainWatcher looks after the nodes that consolidations have left behind. It says when a drained node is needed again, and
// clears up after a consolidation that the log has lost, or that an operator has overruled.
type DrainWatcher struct {
	*Planner
	next    time.Time
	problem atomic.Pointer[model.Problem]
}

// Step looks at the nodes. Only one goroutine may call it, and only while this coordinator acts.
func (w *DrainWatcher) Step(ctx context.Context) error {
	began := time.Now()
	if began.Before(w.next) {
		return nil
	}
	defer func() { w.next = time.Now().Add(pollDuty * min(time.Since(began), time.Second)) }()
	nodes, err := w.Engine.Nodes(ctx)
	if err != nil {
		return err
	}
	if err := w.sweep(ctx, nodes); err != nil {
		return err
	}
	log := w.Lease.Stored().Moves
	if log.Consolidation.Running() || !slices.ContainsFunc(nodes, func(n placement.Node) bool { return n.Standing == placement.Drained }) {
		w.problem.Store(nil)
		return nil
	}
	cluster, err := w.cluster(ctx)
	if err != nil {
		return err
	}
	var problem *model.Problem
	if needed, is := log.NeededAgain(cluster, starved(w.State.Snapshot())); is {
		problem = &model.Problem{Code: problemNodeNeeded, Message: fmt.Sprintf(
			"%s, which Trimtab drained, is needed again: %s. Switch it on, and run `docker node update --availability active %[1]s`", needed.Node, needed.Reason)}
	}
	w.problem.Store(problem)
	return nil
}

func (w *DrainWatcher) sweep(ctx context.Context, nodes []placement.Node) error {
	orders := placement.Leftovers(nodes)
	if orders == nil || w.DryRun || w.Lease.Stored().Moves.Consolidation.Running() {
		return nil
	}
	// The log is read after the nodes, so a node that a successor has cordoned cannot be taken for a leftover.
	var running bool
	if err := w.Lease.Update(ctx, func(s *election.ClusterState) { running = s.Moves.Consolidation.Running() }); err != nil || running {
		return err
	}
	return w.setStandings(ctx, orders)
}

// Problems has one problem while a drained node is needed again. It is safe for concurrent use.
func (w *DrainWatcher) Problems() []model.Problem {
	if problem := w.problem.Load(); problem != nil && w.Lease.ActingEpoch() != 0 {
		return []model.Problem{*problem}
	}
	return nil
}

// starved names the services that miss their SLO on a host that has no more CPU or memory for them.
func starved(snap *state.Snapshot) (services []string) {
	hostIsFull := func(p model.Problem) bool { return p.Code == model.ProblemHostCPU || p.Code == model.ProblemHostMemory }
	for n := range snap.Live() {
		for i := range n.Containers {
			if c := &n.Containers[i]; slices.ContainsFunc(c.Problems, hostIsFull) && suffering(snap.Services[c.Service]) != "" {
				services = append(services, c.Service)
			}
		}
	}
	return services
}
