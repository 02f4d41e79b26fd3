package coordinator

import (
	"context"
	"errors"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/route"
)

// addressesLast is how long after a node's last report gateways may still trust its containers' addresses.
const addressesLast = state.GoneAfter / 2

// HurryWith names a function that makes the agent in this process ask for its policy now,
// so that a gateway's resource stretch need not wait for the next report. It comes before any exchange.
func (c *Coordinator) HurryWith(hurry func()) { c.hurry = hurry }

// GatewayToken is the token that a gateway shows. Gateways also encrypt their tickets with it.
func (c *Coordinator) GatewayToken() string { return c.tokens.Gateway }

// Routes takes a gateway's report, and answers with its routing table.
func (c *Coordinator) Routes(_ context.Context, report route.Report) (route.Table, error) {
	if report.Version > route.Version {
		return route.Table{}, api.BadRequest("the report has version %d and this coordinator reads up to %d; upgrade the coordinator first", report.Version, route.Version)
	}
	now, report := time.Now(), report.Bounded()
	nodes, oneHost := c.state.Nodes(), c.members.OneHost()
	// A table that was made before all agents have reported would take their routes away.
	if len(nodes) == 0 || !oneHost && now.Sub(c.opened) < state.GoneAfter {
		return route.Table{}, api.Unavailable(errors.New("the coordinator is starting"))
	}
	gateways, records, err := c.state.ObserveGateway(now, report)
	if err != nil {
		return route.Table{}, api.Conflict("%v", err)
	}
	if slices.ContainsFunc(records, func(r state.Record) bool { return r.Rule == model.RuleStretch }) {
		c.hurry()
	}
	c.store.Save(c.state.Durable(), records)

	backends := make([]route.Node, len(nodes))
	for i, n := range nodes {
		lostDocker := slices.ContainsFunc(n.Problems, func(p model.Problem) bool { return p.Code == model.ProblemEngine })
		backends[i] = route.Node{
			Name: n.Node, CPU: n.Cores().Or(0), Containers: n.Containers,
			Local: oneHost || n.Node == report.Node, Silent: lostDocker || now.Sub(n.Heard) >= addressesLast,
		}
	}
	table := route.Build(backends, c.profiler.Snapshot().Profile, c.state.Names().Service, report, gateways)
	table.OneHost = oneHost
	return table, nil
}
