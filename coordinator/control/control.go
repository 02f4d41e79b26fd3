// Package control carries out the operator's commands: pause, resume, pin, unpin, manage and unmanage.
//
// Each has two steps. The first checks the request and commits it to the durable state,
// from where it reaches agents in their next policy. The second, Confirm, waits for their
// reports to show it, so that a change is called applied only when it is.
package control

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/coordinator/view"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

const confirmEvery = 50 * time.Millisecond

// Committer makes a change to the pauses, pins or labels last, on disk or in Swarm, and puts it in force.
type Committer interface {
	Commit(change func(*state.Durable)) (warnings []string, err error)
}

// Membership names the nodes that have an agent, whether or not it reports.
type Membership interface{ Agents() []string }

// Scaling lifts the pin that an operator's update has put on a service's count of replicas.
type Scaling interface {
	view.Scaling
	UnpinReplicas(service string) (pinned bool, err error)
}

// Commands is safe for concurrent use.
type Commands struct {
	State      *state.State
	Committer  Committer
	Store      *store.Store
	Views      *view.Views
	Usage      *learn.Usage
	Membership Membership
	Scaling    Scaling
	// MaxServices bounds the services with a pin, and those with labels set.
	MaxServices int
	Log         *slog.Logger
}

// awaitAgents waits until ctx ends, or done holds for the latest report of every live node.
// A gone node is not waited for, but is named as unconfirmed if its last report does not pass.
func (c *Commands) awaitAgents(ctx context.Context, done func(*state.Node) bool) api.Receipt {
	for {
		nodes, now := c.State.Nodes(), time.Now()
		unconfirmed, waiting := []string{}, len(nodes) == 0
		for i := range nodes {
			if n := &nodes[i]; !done(n) {
				unconfirmed, waiting = append(unconfirmed, n.Node), waiting || !n.Gone(now)
			}
		}
		if waiting {
			select {
			case <-time.After(confirmEvery):
				continue
			case <-ctx.Done():
			}
		}
		// An agent that has never reported has not confirmed anything either.
		for _, agent := range c.Membership.Agents() {
			if !slices.ContainsFunc(nodes, func(n state.Node) bool { return n.Node == agent }) {
				unconfirmed = append(unconfirmed, agent)
			}
		}
		slices.Sort(unconfirmed)
		return api.Receipt{Applied: len(nodes) > 0 && len(unconfirmed) == 0, Unconfirmed: unconfirmed}
	}
}

// memoryRisks warns of the containers that may be OOM-killed once their memory limit can no
// longer grow. The name is that of a service or container, or empty for all.
func (c *Commands) memoryRisks(nodes []state.Node, name string, freeze advice.Freeze) (warnings []string) {
	for container := range state.ContainersOn(nodes) {
		if !covers(name, container) {
			continue
		}
		if risk := freeze.Risk(container, c.Usage.Held(container.Service)); risk != "" {
			warnings = append(warnings, risk)
		}
	}
	slices.Sort(warnings)
	return warnings
}

// covers reports whether a pause of this name applies to a container.
func covers(name string, c *model.ContainerReport) bool {
	return name == "" || name == c.Service || name == c.ShortName || name == c.Name
}
