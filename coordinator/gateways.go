package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/route"
)

const (
	maxGateways = 256
	// gatewayGoneAfter is the silence after which the others get a gateway's share.
	gatewayGoneAfter = 5 * time.Second
	// addressesLast is the silence after which a node's report no longer vouches for its containers' addresses.
	addressesLast = goneAfter / 2
	// loanLasts outlasts the second that an agent may take to hear of a stretch.
	loanLasts = 3 * time.Second
	// healingNotedEvery keeps a busy gateway from flooding the history.
	healingNotedEvery = 10 * time.Second
)

// gateways is what the coordinator knows of them, under its lock.
type gateways struct {
	heard map[string]gateway
	// healings holds the latest of each rule for each service on each node.
	healings map[healingKey]healing
	// hurry, if set, makes the host's own agent ask for its policy now.
	hurry func()
}

type gateway struct {
	route.Report
	at time.Time
}

type healingKey struct {
	rule          model.Rule
	service, node string
}

type healing struct {
	model.Healing
	at, noted time.Time
}

// HurryWith is for a coordinator in its agent's process, and comes before any exchange.
func (c *Coordinator) HurryWith(hurry func()) { c.gateways.hurry = hurry }

// GatewayToken is what a gateway shows. Gateways also encrypt their tickets with it.
func (c *Coordinator) GatewayToken() string { return c.gatewayToken }

// Routes takes a gateway's report, and answers with its table.
func (c *Coordinator) Routes(_ context.Context, report route.Report) (route.Table, error) {
	if report.Version > route.Version {
		return route.Table{}, badRequest(fmt.Sprintf("the report has version %d and this coordinator reads up to %d; upgrade the coordinator first", report.Version, route.Version))
	}
	now, report := time.Now(), report.Bounded()
	c.mu.Lock()
	g := &c.gateways
	maps.DeleteFunc(g.heard, func(id string, other gateway) bool { return id == report.ID || now.Sub(other.at) >= gatewayGoneAfter })
	var err error
	switch {
	// A table made before the agents have reported would take every route away.
	case len(c.nodes) == 0 || c.member != nil && now.Sub(c.opened) < goneAfter:
		err = api.Unavailable(errors.New("the coordinator is starting"))
	case len(g.heard) >= maxGateways:
		err = conflict("the limit is %d gateways", maxGateways)
	}
	if err != nil {
		c.mu.Unlock()
		return route.Table{}, err
	}
	records := c.takeHealings(now, report.Healings)
	report.Healings = nil
	g.heard[report.ID] = gateway{report, now}
	peers := g.live(now)
	var nodes []route.Node
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		n := c.nodes[name]
		cpus := model.Cores(len(n.Host.CPUs.CPUs()))
		silent := now.Sub(n.heard) >= addressesLast || slices.ContainsFunc(n.Problems, func(p model.Problem) bool { return p.Code == model.ProblemEngine })
		nodes = append(nodes, route.Node{
			Name: name, CPU: min(cpus, n.Ceiling.Or(cpus)), Containers: n.Containers, Local: c.member == nil || name == report.Node, Silent: silent,
		})
	}
	names, state := c.tracker.Names(), c.state
	c.mu.Unlock()

	if g.hurry != nil && slices.ContainsFunc(records, func(r record) bool { return r.Rule == model.RuleStretch }) {
		g.hurry()
	}
	if len(records) > 0 {
		c.store.save(state, records)
	}
	table := route.Build(nodes, c.learning.latest.Load().profile, names.Service, report, peers)
	table.OneHost = c.member == nil
	return table, nil
}

// takeHealings returns those that go in the history. It heeds only services that run where they are said to.
func (c *Coordinator) takeHealings(now time.Time, healings []route.Healing) (records []record) {
	g := &c.gateways
	maps.DeleteFunc(g.healings, func(_ healingKey, h healing) bool { return now.Sub(h.at) >= healingNotedEvery })
	for _, h := range healings {
		containers := c.nodes[h.Node].Containers
		at := slices.IndexFunc(containers, func(c model.ContainerReport) bool { return c.Service == h.Service })
		if at < 0 || c.nodes[h.Node].gone(now) || h.Rule != model.RuleStretch && h.Rule != model.RuleDelaySlot {
			continue
		}
		key := healingKey{h.Rule, h.Service, h.Node}
		next := healing{model.Healing{Rule: h.Rule, Cores: max(h.Cores, 0), Reason: fmt.Sprintf("%.400s", h.Reason)}, now, g.healings[key].noted}
		if now.Sub(next.noted) >= healingNotedEvery {
			next.noted = now
			records = append(records, record{model.Action{
				Decision: model.Decision{Container: containers[at].ID, Rule: h.Rule, Cause: model.CauseNone, Reason: next.Reason},
				Time:     now, Name: containers[at].Name, Service: h.Service, Outcome: model.OutcomeApplied,
			}, h.Node})
		}
		g.healings[key] = next
	}
	return records
}

// stretch puts a gateway's loan in place of any slower healing that offers less.
func (g *gateways) stretch(now time.Time, node, service string, slower model.Healing) model.Healing {
	if loan := g.healings[healingKey{model.RuleStretch, service, node}]; now.Sub(loan.at) < loanLasts && loan.Cores > slower.Cores {
		return loan.Healing
	}
	return slower
}

func (g *gateways) live(now time.Time) (reports []route.Report) {
	for _, one := range g.heard {
		if now.Sub(one.at) < gatewayGoneAfter {
			reports = append(reports, one.Report)
		}
	}
	slices.SortFunc(reports, func(a, b route.Report) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return reports
}

func (g *gateways) problems(now time.Time) []model.Problem { return route.Shedding(g.live(now)) }

func (g *gateways) describe(now time.Time) []api.Gateway {
	all, reports := []api.Gateway{}, g.live(now)
	for _, r := range reports {
		r.Classes, r.Queues, r.Problems = api.List(r.Classes), api.List(r.Queues), api.List(r.Problems)
		all = append(all, api.Gateway{Report: r, Share: r.Share(reports)})
	}
	return all
}
