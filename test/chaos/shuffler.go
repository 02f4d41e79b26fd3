package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	shuffleEvery = time.Second
	// crowding is the start of each of the shuffler's own constraints. Trimtab's constraints use a node's id instead.
	crowding = "node.hostname=="
	// moveLabel is on a service while one of its tasks is being moved.
	moveLabel = "trimtab-move"
)

// shuffler is an operator who keeps a move under way, for faults to land in.
// It crowds a service onto one node, lets it go, and applies the plan that spreads it again.
type shuffler struct {
	log *slog.Logger
	// While active is not set, it only takes its own constraints away.
	active atomic.Bool
	// updated is when it last changed a service, in nanoseconds.
	updated atomic.Int64
}

// run works on one node. Each has its own, so that a node that hangs holds up no other.
func (s *shuffler) run(ctx context.Context, n *testbed.Node) {
	engine := engineClient(n)
	for load.Sleep(ctx, shuffleEvery) == nil {
		timed, cancel := context.WithTimeout(ctx, commandTimeout)
		_ = s.step(timed, n, engine) // the faults fail many
		cancel()
	}
}

func (s *shuffler) step(ctx context.Context, n *testbed.Node, engine *http.Client) error {
	update := func(service, flag string) error {
		_, err := n.Docker(ctx, "service", "update", "--detach", "--no-resolve-image", flag, service)
		return err
	}
	all, err := specs(n)
	if err != nil {
		return err
	}
	moving := false
	for _, spec := range all {
		constraints, marked := spec.TaskTemplate.Placement.Constraints, spec.Labels[moveLabel] != ""
		moving = moving || marked
		if at := slices.IndexFunc(constraints, func(c string) bool { return strings.HasPrefix(c, crowding) }); at >= 0 && s.claim() {
			return update(spec.Name, "--constraint-rm="+constraints[at])
		}
		if spec.Mode.Replicated != nil && len(constraints) == 0 && s.active.Load() && spread(engine, spec.Name) && s.claim() {
			s.log.Info("crowding", "service", spec.Name, "node", n.Hostname)
			return update(spec.Name, "--constraint-add="+crowding+n.Hostname)
		}
	}
	if !moving && s.active.Load() {
		// It would wait for the move, which goes on without it.
		_, err = n.Trimtab(ctx, "plan", "--apply", "--max-moves=1")
	}
	return err
}

// claim spaces the updates out, so that Swarm has acted on a constraint before it goes.
func (s *shuffler) claim() bool {
	last, now := s.updated.Load(), time.Now().UnixNano()
	return time.Duration(now-last) > shuffleEvery && s.updated.CompareAndSwap(last, now)
}

// spread reports whether a service has a task on each of the three nodes, so that no move is due.
func spread(engine *http.Client, service string) bool {
	tasks, _ := getJSON[[]struct{ NodeID string }](engine, "/tasks?filters="+url.QueryEscape(`{"service":["`+service+`"],"desired-state":["running"]}`))
	nodes := map[string]bool{}
	for _, t := range tasks {
		nodes[t.NodeID] = true
	}
	return len(nodes) == 3 && !nodes[""]
}

// spec has the parts of a service's that a move changes.
type spec struct {
	Name         string
	Labels       map[string]string
	Mode         struct{ Replicated *struct{ Replicas int } }
	TaskTemplate struct {
		Placement struct {
			Constraints []string
			MaxReplicas int
		}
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
	if r, most := s.Mode.Replicated, s.TaskTemplate.Placement.MaxReplicas; r != nil && r.Replicas != 3 || most != 0 {
		left = append(left, fmt.Sprintf("the replicas %+v, at most %d on a node", r, most))
	}
	return strings.Join(left, ", ")
}
