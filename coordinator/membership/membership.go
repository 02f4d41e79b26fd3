// Package membership tells the coordinator who else is in its cluster. Under `trimtab up`
// that is [Local]: one agent, in the same process. Under `trimtab coordinator` it is [Gossip].
package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/model"
)

const (
	problemSwarm    model.ProblemCode = "swarm"
	problemStandby  model.ProblemCode = "no-coordinator"
	problemNoReport model.ProblemCode = "no-report"
)

const pingTimeout = time.Second

// ping asks a coordinator for the epoch that it acts under. Gossip takes far longer to notice a death.
const ping gossip.Route[struct{}, uint64] = "ping"

// Local is the membership of a coordinator that runs in its only agent's process.
type Local struct{}

// OneHost is true.
func (Local) OneHost() bool { return true }

// Agents is empty, since the agent is known only by its reports.
func (Local) Agents() []string { return nil }

// Describe adds nothing to a status.
func (Local) Describe(*api.Status) {}

// Gossip is the membership of a coordinator that agents reach over the network.
type Gossip struct {
	Mesh *gossip.Mesh
	// Node is this coordinator's name.
	Node    string
	InSwarm bool
	State   *state.State
	// ActingEpoch returns zero while this coordinator stands by.
	ActingEpoch func() uint64
	// Failures returns the errors of the coordinator's loops that are failing.
	Failures func() []error
	// Problems returns those of the Swarm's nodes. It is set with InSwarm.
	Problems func() []model.Problem
}

// OneHost is false.
func (*Gossip) OneHost() bool { return false }

// Agents names the nodes whose agents gossip, whether or not they report.
func (g *Gossip) Agents() (nodes []string) {
	for _, m := range g.Mesh.Members(gossip.Agent) {
		nodes = append(nodes, m.Node)
	}
	return nodes
}

// Rank returns this coordinator's position among the live ones.
func (g *Gossip) Rank() int {
	return slices.IndexFunc(g.Mesh.Members(gossip.Coordinator), func(c gossip.Member) bool { return c.Node == g.Node })
}

// ServePings answers other coordinators' calls of Acts.
func (g *Gossip) ServePings() {
	ping.Serve(g.Mesh, func(struct{}) (uint64, error) { return g.ActingEpoch(), nil })
}

// Acts reports whether the coordinator on a node answers, within a second, that it acts under an epoch.
func (g *Gossip) Acts(ctx context.Context, node string, epoch uint64) bool {
	coordinators := g.Mesh.Members(gossip.Coordinator)
	at := slices.IndexFunc(coordinators, func(c gossip.Member) bool { return c.Node == node })
	if at < 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	answer, err := ping.Call(ctx, g.Mesh, coordinators[at], struct{}{})
	return err == nil && answer == epoch
}

// Announce tells the other members whether this coordinator acts, and under which epoch.
func (g *Gossip) Announce() { g.Mesh.Announce(g.ActingEpoch()) }

// Describe adds the cluster's members and problems to a status.
func (g *Gossip) Describe(s *api.Status) {
	s.Cluster = &api.Cluster{Epoch: g.State.Durable().Epoch, Revision: g.State.Catalog().Revision, Sampling: g.State.Sampling()}
	add := func(code model.ProblemCode, format string, args ...any) {
		s.Problems = append(s.Problems, model.Problem{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if g.ActingEpoch() != 0 {
		s.Cluster.Acting = g.Node
	} else {
		add(problemStandby, "no acting coordinator is in reach of %s, so this is a standby's view. Agents keep their last policy, and nothing can be changed", g.Node)
	}

	coordinators := g.Mesh.Members(gossip.Coordinator)
	if g.InSwarm {
		s.Problems = append(s.Problems, g.Problems()...)
	} else if len(coordinators) > 1 {
		add(problemSwarm, "outside a Swarm, coordinators share nothing; run only one")
	}
	reporting := map[string]bool{}
	for _, n := range s.Nodes {
		reporting[n.Name] = n.State == api.NodeAlive
	}
	for _, m := range slices.Concat(coordinators, g.Mesh.Members(gossip.Agent)) {
		s.Cluster.Members = append(s.Cluster.Members, api.Member{Node: m.Node, Role: string(m.Role), Address: m.Addr.String(), Keys: api.List(m.Keys)})
		if m.Role == gossip.Agent && !reporting[m.Node] {
			add(problemNoReport, "the agent on %s gossips but does not report; unless it is starting, see its log, and open TCP port %d", m.Node, g.Mesh.Self().Addr.Port())
		}
	}
	s.Problems = append(s.Problems, g.Mesh.Problems()...)
	for _, err := range g.Failures() {
		add(problemSwarm, "%v", err)
	}
}
