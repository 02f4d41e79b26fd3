package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

// swarmView is one reading of the Swarm's nodes, and of the tasks that it wants to run.
type swarmView struct {
	nodes []swarmNode
	tasks []swarmTask
}

type swarmNode struct {
	ID   string
	Spec struct {
		Role, Availability string
		Labels             map[string]string
	}
}

type swarmTask struct {
	ServiceID, NodeID string
	Status            struct{ State string }
}

func viewSwarm(manager *testbed.Node) (v swarmView, ok bool) {
	engine := engineClient(manager)
	defer engine.CloseIdleConnections()
	if v.nodes, ok = getJSON[[]swarmNode](engine, "/nodes"); ok {
		v.tasks, ok = getJSON[[]swarmTask](engine, "/tasks?filters="+url.QueryEscape(`{"desired-state":["running"]}`))
	}
	return v, ok
}

// watchNodes checks each reading against the one before, until ctx ends.
func (c *checker) watchNodes(ctx context.Context, manager *testbed.Node) {
	var before swarmView
	for load.Sleep(ctx, readEvery) == nil {
		now, ok := viewSwarm(manager)
		if !ok {
			continue
		}
		for rule, detail := range now.broken(before) {
			c.violate(rule, "a consolidation", detail)
		}
		before = now
	}
}

// broken returns the rules that must hold at every moment, and do not. Each service has three replicas.
func (v swarmView) broken(before swarmView) map[string]string {
	broken := map[string]string{}
	if len(v.nodes) < len(before.nodes) {
		broken["node removed"] = fmt.Sprint(v.nodes)
	}
	for _, n := range v.nodes {
		if n.Spec.Role == "manager" && (n.Spec.Availability != "active" || len(n.Spec.Labels) > 0) {
			broken["manager touched"] = fmt.Sprint(n)
		}
		// A drain stops tasks at once, so they show only in the reading before.
		if n.Spec.Availability == "drain" && slices.ContainsFunc(before.tasks, func(t swarmTask) bool { return t.NodeID == n.ID }) {
			broken["node drained with tasks on it"] = fmt.Sprint(n)
		}
	}
	running := map[string]int{}
	for _, t := range v.tasks {
		count := running[t.ServiceID]
		if t.Status.State == "running" {
			count++
		}
		running[t.ServiceID] = count
	}
	for service, count := range running {
		if count < 2 || count > 4 {
			broken["replicas out of range"] = fmt.Sprintf("%s runs %d", service, count)
		}
	}
	return broken
}

// atRest demands every spec as it was deployed, and the worker either drained or just as it was.
func atRest(manager *testbed.Node, drained bool) error {
	v, ok := viewSwarm(manager)
	if !ok {
		return errors.New("the manager does not answer")
	}
	for _, n := range v.nodes {
		if want := drained && n.Spec.Role == "worker"; want && n.Spec.Availability != "drain" || !want && (n.Spec.Availability != "active" || len(n.Spec.Labels) > 0) {
			return fmt.Errorf("a node is left as %+v", n.Spec)
		}
	}
	all, err := specs(manager)
	for _, s := range all {
		if left := s.leftovers(); left != "" {
			return fmt.Errorf("%s has %s", s.Name, left)
		}
	}
	return err
}
