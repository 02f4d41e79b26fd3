package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model/placement"
)

const (
	planTimeout = 8 * time.Second
	// maxReplicas bounds the tasks of a first placement.
	maxReplicas = 10_000
)

// Planner answers the API's requests for placement. It changes no service's placement itself:
// it queues moves in the cluster state, for a Mover. It is safe for concurrent use.
type Planner struct {
	Engine   *docker.Engine
	Lease    *election.Lease
	State    *state.State
	Profiler *learn.Profiler
	Usage    *learn.Usage
	// DryRun allows plans, and refuses every change.
	DryRun bool
	Log    *slog.Logger

	// searching lets one plan of a consolidation be made at a time, so that requests cannot take every core.
	searching sync.Mutex
}

// Moves lists the moves that are waiting, under way and done.
func (p *Planner) Moves() api.Moves { return describeLog(p.Lease.Stored().Moves) }

func describeLog(l placement.Log) api.Moves {
	return api.Moves{Waiting: api.List(l.Queue), Current: l.Migration, Done: api.List(l.Done), Consolidation: l.Consolidation}
}

// Plan proposes at most limit moves, or the default number if limit is zero.
func (p *Planner) Plan(ctx context.Context, limit int) (api.Plan, error) {
	if limit < 0 || limit > api.MaxMoves {
		return api.Plan{}, api.BadRequest("limit: want a number of moves, up to %d", api.MaxMoves)
	}
	cluster, err := p.cluster(ctx)
	if err != nil {
		return api.Plan{}, api.Unavailable(err)
	}
	return api.Plan{Plan: placement.Make(cluster, cmp.Or(limit, api.DefaultMoves)), Log: p.Moves()}, nil
}

var (
	errDryRun = api.Conflict("the acting coordinator runs with --dry-run, so it changes no service")
	errBusy   = api.Conflict("earlier moves are under way; `trimtab plan` shows them")
)

// Apply makes a plan and queues its moves.
func (p *Planner) Apply(request api.ApplyRequest) (api.Plan, error) {
	if p.DryRun {
		return api.Plan{}, errDryRun
	}
	ctx, earlier := context.Background(), p.Lease.Stored().Moves
	plan, err := p.Plan(ctx, request.Limit)
	if err != nil {
		return api.Plan{}, err
	}
	plan.Log, err = p.order(ctx, earlier, func(l placement.Log) placement.Log { return l.Enqueue(time.Now().UTC(), plan.Moves, false) })
	if err == nil {
		p.Log.Info("moves ordered through the API", "moves", len(plan.Moves))
	}
	return plan, err
}

// order adds work to the log, unless a task has been on its way since earlier was read. A plan that was made then is not to be trusted.
func (p *Planner) order(ctx context.Context, earlier placement.Log, add func(placement.Log) placement.Log) (log api.Moves, err error) {
	busy := earlier.Busy()
	err = p.Lease.Update(ctx, func(s *election.ClusterState) {
		busy = busy || s.Moves.Busy() || s.Moves.Last != earlier.Last
		if !busy {
			s.Moves = add(s.Moves)
		}
		log = describeLog(s.Moves)
	})
	switch {
	case err != nil:
		return log, api.Unavailable(err)
	case busy:
		return log, errBusy
	}
	return log, nil
}

// First chooses nodes for a stack that is about to be deployed.
func (p *Planner) First(request api.FirstRequest) (placement.Initial, error) {
	graph, window, replicas := p.graph(), p.Usage.Window(time.Now()), 0
	stack := make([]placement.Service, len(request.Services))
	for i, spec := range request.Services {
		if replicas += min(max(spec.Replicas, 1), maxReplicas+1); replicas > maxReplicas {
			return placement.Initial{}, api.BadRequest("the limit is %d tasks in a stack", maxReplicas)
		}
		stack[i].Spec = spec
		p.measure(&stack[i], graph, window)
	}
	cluster, err := p.clusterIn(context.Background(), window)
	if err != nil {
		return placement.Initial{}, api.Unavailable(err)
	}
	first, err := placement.Place(cluster, stack)
	if err != nil {
		return first, api.Conflict("%v", err)
	}
	return first, nil
}

// RollBack returns a service to the spec before its last deploy, even if a move has come since.
// It takes the full name, since a service that needs it may have no running task to be found by.
func (p *Planner) RollBack(request api.Rollback) (api.Rollback, error) {
	if p.DryRun {
		return request, errDryRun
	}
	ctx, cancel := context.WithTimeout(context.Background(), planTimeout)
	defer cancel()
	services, err := p.Engine.Services(ctx)
	if err != nil {
		return request, api.Unavailable(err)
	}
	at := slices.IndexFunc(services, func(s placement.Service) bool { return s.Name == request.Service })
	if at < 0 {
		return request, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("no Swarm service is called %.80q; give its full name, as `docker service ls` does", request.Service)}
	}
	if s := &services[at]; s.Override != "" || s.OverrideInRollback {
		return request, api.Conflict("cannot roll %s back while one of its tasks is being moved", s.Name)
	}
	switch err := p.Engine.RollBack(ctx, &services[at]); {
	case errors.Is(err, docker.ErrNoRollback):
		return request, api.Conflict("cannot roll %s back: %v", request.Service, err)
	case err != nil:
		return request, api.Unavailable(fmt.Errorf("roll %s back: %w", request.Service, err))
	}
	p.Log.Info("rolled back through the API", "service", request.Service)
	return request, nil
}
