package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/profile"
)

const (
	planTimeout = 8 * time.Second
	// maxReplicas bounds the tasks of a first placement.
	maxReplicas = 10_000
)

// cluster joins what Swarm knows with what agents have measured.
func (m *mover) cluster(ctx context.Context) (placement.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	cluster, err := m.engine.Cluster(ctx)
	if err != nil {
		return cluster, err
	}
	v, graph := m.c.view(), m.c.graph()
	observe, swarms := v.observer(), map[string]*placement.Service{}
	for i := range cluster.Services {
		s := &cluster.Services[i]
		m.c.measure(s, graph)
		observe(s)
		swarms[s.Name] = s
	}
	for _, n := range v.nodes {
		at := slices.IndexFunc(cluster.Nodes, func(node placement.Node) bool {
			return node.ID == n.SwarmNode || n.SwarmNode == "" && node.Hostname == n.Node
		})
		if at < 0 || n.gone(v.now) {
			continue
		}
		node := &cluster.Nodes[at]
		node.Watched, node.Ceiling = true, n.Ceiling
		var othersMean placement.Load
		for i := range n.Containers {
			c := &n.Containers[i]
			if s := swarms[c.Service]; s != nil && c.Writes {
				s.Storage = max(s.Storage, placement.Mounts)
			} else if s == nil {
				load, known := m.c.demandOf(c, graph.Bands[c.Service])
				mean, _ := m.c.demandOf(c, profile.BandLow)
				node.Others.Add(&load, 1)
				othersMean.Add(&mean, 1)
				node.Unmeasured = node.Unmeasured || !known
			}
		}
		node.OthersMean = model.Some(othersMean)
	}
	return cluster, nil
}

// demandOf goes by a container's present use until its service has a history.
func (c *Coordinator) demandOf(container *model.ContainerReport, band profile.Band) (load placement.Load, known bool) {
	if load, known = c.ledger.load(container.Service, band, 1).Get(); known {
		return load, true
	}
	usage, known := container.Usage.Get()
	return placement.Flat(placement.Resources{CPU: usage.CPU, Memory: usage.Memory}), known
}

func (c *Coordinator) graph() placement.Graph {
	c.mu.Lock()
	names := c.tracker.Names()
	c.mu.Unlock()
	return placement.NewGraph(c.learning.latest.Load().profile, names.Service, c.calls.pairs())
}

func (c *Coordinator) measure(s *placement.Service, graph placement.Graph) {
	s.Load, s.Peers = c.ledger.load(s.Name, graph.Bands[s.Name], s.Replicas), graph.Peers(s.Name)
	s.Mean = c.ledger.load(s.Name, profile.BandLow, s.Replicas)
}

// observer returns a function that adds to a service what the live agents say of it:
// the health of its tasks, and whether a pause or a dry run covers any of them.
func (v view) observer() func(*placement.Service) {
	held, health := map[string]bool{}, map[string]placement.Health{}
	for _, n := range v.nodes {
		if n.gone(v.now) {
			continue
		}
		for i := range n.Containers {
			c := &n.Containers[i]
			_, paused := v.state.Pauses.Covering(v.now, c.ShortName, c.Name)
			held[c.Service] = held[c.Service] || paused || c.Paused || n.Mode == model.ModeDryRun
			switch {
			case !c.Usage.Known(): // its samples have gone stale, and so may the rest
			case c.Unready:
				health[c.ID] = placement.Failing
			case c.HealthCheck:
				health[c.ID] = placement.Passing
			default:
				health[c.ID] = placement.Unchecked
			}
		}
	}
	return func(s *placement.Service) {
		_, paused := v.state.Pauses.Covering(v.now, s.Name)
		s.Braked = paused || held[s.Name]
		for i := range s.Tasks {
			s.Tasks[i].Health = health[s.Tasks[i].Container]
		}
	}
}

func (m *mover) route(mux *http.ServeMux) {
	mux.Handle(api.PathPlan, answer(func(r *http.Request) (api.Plan, error) {
		limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "0"))
		if err != nil {
			limit = -1
		}
		return m.plan(r.Context(), limit)
	}))
	mux.Handle(api.PathMoves, answer(func(*http.Request) (api.Moves, error) { return describeLog(m.last.Load().Moves), nil }))
	mux.Handle(api.PathApply, change(m.apply))
	mux.Handle(api.PathFirst, change(m.first))
	mux.Handle(api.PathRollback, change(m.rollBack))
}

func describeLog(l placement.Log) api.Moves {
	return api.Moves{Waiting: api.List(l.Queue), Flight: l.Flight, Done: api.List(l.Done)}
}

func (m *mover) plan(ctx context.Context, limit int) (api.Plan, error) {
	if limit < 0 || limit > api.MaxMoves {
		return api.Plan{}, badRequest(fmt.Sprintf("limit: want a number of moves, up to %d", api.MaxMoves))
	}
	cluster, err := m.cluster(ctx)
	if err != nil {
		return api.Plan{}, api.Unavailable(err)
	}
	return api.Plan{Plan: placement.Make(cluster, cmp.Or(limit, api.DefaultMoves)), Log: describeLog(m.last.Load().Moves)}, nil
}

var errDryRun = conflict("the acting coordinator runs with --dry-run, so it changes no service")

func (m *mover) apply(request api.ApplyRequest) (api.Plan, error) {
	if m.config.DryRun {
		return api.Plan{}, errDryRun
	}
	ctx, earlier := context.Background(), m.last.Load().Moves
	plan, err := m.plan(ctx, request.Limit)
	if err != nil {
		return api.Plan{}, err
	}
	// A plan that was made while a task was between nodes is not to be trusted.
	busy := earlier.Busy()
	err = m.changeLog(ctx, func(l placement.Log) placement.Log {
		if busy = busy || l.Busy() || l.Last != earlier.Last; !busy {
			l = l.Enqueue(time.Now().UTC(), plan.Moves, false)
		}
		plan.Log = describeLog(l)
		return l
	})
	switch {
	case err != nil:
		return api.Plan{}, api.Unavailable(err)
	case busy:
		return api.Plan{}, conflict("earlier moves are under way; `trimtab plan` shows them")
	}
	m.c.log.Info("moves ordered through the API", "moves", len(plan.Moves))
	return plan, nil
}

func (m *mover) first(request api.FirstRequest) (placement.First, error) {
	graph, replicas := m.c.graph(), 0
	stack := make([]placement.Service, len(request.Services))
	for i, spec := range request.Services {
		if replicas += min(max(spec.Replicas, 1), maxReplicas+1); replicas > maxReplicas {
			return placement.First{}, badRequest(fmt.Sprintf("the limit is %d tasks in a stack", maxReplicas))
		}
		stack[i].Spec = spec
		m.c.measure(&stack[i], graph)
	}
	cluster, err := m.cluster(context.Background())
	if err != nil {
		return placement.First{}, api.Unavailable(err)
	}
	first, err := placement.Place(cluster, stack)
	if err != nil {
		return first, conflict("%v", err)
	}
	return first, nil
}

// rollBack takes a service's full name, since one that needs it may have no running task to go by.
func (m *mover) rollBack(request api.Rollback) (api.Rollback, error) {
	if m.config.DryRun {
		return request, errDryRun
	}
	ctx, cancel := context.WithTimeout(context.Background(), planTimeout)
	defer cancel()
	services, err := m.engine.Services(ctx)
	if err != nil {
		return request, api.Unavailable(err)
	}
	at := slices.IndexFunc(services, func(s placement.Service) bool { return s.Name == request.Service })
	if at < 0 {
		return request, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("no Swarm service is called %.80q; give its full name, as `docker service ls` does", request.Service)}
	}
	if s := &services[at]; s.Leg != "" || s.Traced {
		return request, conflict("cannot roll %s back while one of its tasks is being moved", s.Name)
	}
	switch err := m.engine.RollBack(ctx, &services[at]); {
	case errors.Is(err, docker.ErrNoRollback):
		return request, conflict("cannot roll %s back: %v", request.Service, err)
	case err != nil:
		return request, api.Unavailable(fmt.Errorf("roll %s back: %w", request.Service, err))
	}
	m.c.log.Info("rolled back through the API", "service", request.Service)
	return request, nil
}
