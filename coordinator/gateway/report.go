package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

const (
	reportEvery, reportAtMostEvery = time.Second, 100 * time.Millisecond
	exchangeWithin                 = 3 * time.Second
	// tableLasts is how long a table is up to date, unless an exchange fails first.
	tableLasts = exchangeWithin + 2*reportEvery
	// plansLast is how long request types, the cluster and shared limits are kept without a new table.
	plansLast   = 10 * time.Second
	maxHealings = 256
)

// Source answers a report with the routes.
type Source func(context.Context, route.Report) (route.Table, error)

// reporting is the state of the exchange with the coordinator, and what the next report will say.
type reporting struct {
	// offered counts the new requests since the last report, which was made at since. demand is their smoothed rate.
	offered  int
	demand   float64
	since    time.Duration
	healings []route.Healing
	// lost is why the last exchange failed, and heard is when one last succeeded.
	lost  error
	heard time.Time
}

// addHealing keeps the first healing of each rule, service and node.
func (r *reporting) addHealing(h route.Healing) {
	same := func(other route.Healing) bool {
		return other.Rule == h.Rule && other.Service == h.Service && other.Node == h.Node
	}
	if len(r.healings) < maxHealings && !slices.ContainsFunc(r.healings, same) {
		r.healings = append(r.healings, h)
	}
}

// tableIsFresh reports whether the routing table is up to date. It is called under the lock.
func (g *Gateway) tableIsFresh() bool {
	return g.reporting.lost == nil && time.Since(g.reporting.heard) < tableLasts
}

// reportLoop exchanges reports for tables until ctx ends.
func (g *Gateway) reportLoop(ctx context.Context, source Source) {
	var (
		last   route.Table
		heard  time.Time
		logged []model.Problem
	)
	for ctx.Err() == nil {
		report := g.report()
		problems := slices.Clone(report.Problems)
		for _, q := range report.Queues {
			if q.Shed > 0 {
				problems = append(problems, model.Problem{Code: route.ProblemShedding, Message: q.Service + " is full, so requests are being shed"})
			}
		}
		for _, p := range problems {
			if !slices.Contains(logged, p) {
				g.config.Log.Warn(p.Message, "problem", p.Code)
			}
		}
		logged = problems

		attempt, cancel := context.WithTimeout(ctx, exchangeWithin)
		table, err := source(attempt, report)
		cancel()
		switch {
		case err == nil && table.Version > route.Version:
			err = fmt.Errorf("they are of version %d, and this gateway reads up to %d; upgrade it", table.Version, route.Version)
		case err == nil:
			last, heard = table, time.Now()
			g.exchanged(heard, nil) // first, so that the new replicas can be dialled at once
			err = g.setTable(table)
		case !heard.IsZero() && time.Since(heard) > plansLast:
			err = errors.Join(err, g.setTable(withoutPlans(last)))
		}
		g.exchanged(heard, err)

		sleep(ctx, reportAtMostEvery, nil)
		if !heard.IsZero() || g.now() > plansLast { // a gateway that is starting asks ten times a second
			sleep(ctx, reportEvery-reportAtMostEvery, g.reportNow)
		}
	}
}

func (g *Gateway) exchanged(heard time.Time, lost error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reporting.heard, g.reporting.lost = heard, lost
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration, interrupt <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-interrupt:
	case <-time.After(d):
	}
}

func withoutPlans(t route.Table) route.Table {
	t.Backends, t.Cluster = slices.Clone(t.Backends), vmlp.Cluster{}
	for i := range t.Backends {
		t.Backends[i].Kinds, t.Backends[i].SharedLimit = nil, admission.SharedLimit{}
	}
	return t
}

func (g *Gateway) report() route.Report {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, n := g.now(), &g.reporting
	if elapsed := (now - n.since).Seconds(); elapsed > 0 {
		n.demand += (float64(n.offered)/elapsed - n.demand) * (1 - math.Exp(-elapsed/2))
	}
	r := route.Report{
		Version: route.Version, ID: strconv.FormatUint(g.tickets.gateway, 36), Node: g.config.Node, Demand: math.Round(100*n.demand) / 100,
		Classes: g.config.Classes.Names, Queues: g.queues(), Problems: []model.Problem{}, Healings: n.healings,
	}
	n.offered, n.since, n.healings = 0, now, nil
	for _, message := range g.directory.problems(g.tableIsFresh()) {
		r.Problems = append(r.Problems, model.Problem{Code: problemGateway, Message: message})
	}
	if err := n.lost; err != nil && now > exchangeWithin {
		r.Problems = append(r.Problems, model.Problem{Code: problemGateway, Message: fmt.Sprintf("get the routes: %v; keeping the last known, where their addresses are verified", err)})
	}
	return r
}

func (g *Gateway) queues() []route.Queue {
	queues, now := []route.Queue{}, g.now()
	for _, name := range slices.Sorted(maps.Keys(g.directory.backends)) {
		b := g.directory.backends[name]
		queues = append(queues, route.Queue{
			Service: name, Replicas: b.pool.Len(), Kinds: len(b.Kinds), Load: b.entry.Load(), Shed: b.shed.Total(now), MakesCalls: g.makesCalls(b),
		})
	}
	return queues
}
