package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/internal/testbed"
	"trimtab/model/placement"
)

const (
	shuffleEvery = time.Second
	// crowding begins the shuffler's own constraints. Trimtab's go by a node's id.
	crowding = "node.hostname=="
	// moveLabel is on a service while a move steers it.
	moveLabel = "trimtab-move"
)

// shuffler is an operator who keeps a move under way, for faults to land in.
// It crowds a service onto one node, lets it go, and applies the plan that spreads it again.
type shuffler struct {
	nodes []*testbed.Node
	log   *slog.Logger
	// While active is not set, it only takes its own constraints away.
	active atomic.Bool
}

func (s *shuffler) run(ctx context.Context) {
	for turn := 0; load.Sleep(ctx, shuffleEvery) == nil; turn++ {
		timed, cancel := context.WithTimeout(ctx, commandTimeout)
		_ = s.step(timed, s.nodes[turn%len(s.nodes)]) // the faults fail many, and the next node may do better
		cancel()
	}
}

func (s *shuffler) step(ctx context.Context, n *testbed.Node) error {
	update := func(service, flag string) error {
		_, err := n.Docker(ctx, "service", "update", "--detach", "--no-resolve-image", flag, service)
		return err
	}
	all, err := specs(n)
	for _, spec := range all {
		for _, constraint := range spec.TaskTemplate.Placement.Constraints {
			if strings.HasPrefix(constraint, crowding) {
				return update(spec.Name, "--constraint-rm="+constraint)
			}
		}
	}
	if err != nil || !s.active.Load() {
		return err
	}
	plan, err := testbed.Ask[api.Plan](ctx, n, "plan")
	if err != nil {
		return err
	}
	if len(plan.Moves) > 0 && plan.Log.Flight == nil && len(plan.Log.Waiting) == 0 {
		// It would wait for the move, which goes on without it.
		_, err = n.Trimtab(ctx, "plan", "--apply", "--max-moves=1")
		return err
	}
	for _, service := range []string{"chaos_drifter", "chaos_roamer"} {
		if atRest(plan, service) {
			s.log.Info("crowding", "service", service, "node", n.Hostname)
			return update(service, "--constraint-add="+crowding+n.Hostname)
		}
	}
	return nil
}

// atRest reports whether a service could move, and every node could take it, but no move is due.
func atRest(p api.Plan, service string) bool {
	return !slices.ContainsFunc(p.Held, func(h placement.Held) bool { return h.Service == service }) &&
		!slices.ContainsFunc(p.Moves, func(m placement.Move) bool { return m.Service == service }) &&
		!slices.ContainsFunc(p.Nodes, func(n placement.NodeLoad) bool { return n.Closed != "" })
}

// spec has the parts of a service's that a move changes.
type spec struct {
	Name         string
	Labels       map[string]string
	TaskTemplate struct {
		Placement struct{ Constraints []string }
	}
	UpdateConfig struct {
		Parallelism int
		Delay       time.Duration
	}
}

func specs(n *testbed.Node) ([]spec, error) {
	engine := engineClient(n)
	defer engine.CloseIdleConnections()
	services, ok := getJSON[[]struct{ Spec spec }](engine, "/services")
	if !ok {
		return nil, fmt.Errorf("%s does not list the services", n.Hostname)
	}
	all := make([]spec, len(services))
	for i, s := range services {
		all[i] = s.Spec
	}
	return all, nil
}

// leftovers is empty for a spec that is as stack.yml has it.
func (s spec) leftovers() string {
	left := slices.Clone(s.TaskTemplate.Placement.Constraints)
	if mark, marked := s.Labels[moveLabel]; marked {
		left = append(left, "the label "+moveLabel+"="+mark)
	}
	if u := s.UpdateConfig; u.Parallelism != 3 || u.Delay != 0 {
		left = append(left, fmt.Sprintf("the update policy %+v", u))
	}
	return strings.Join(left, ", ")
}
