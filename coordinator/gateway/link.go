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
	"trimtab/model/route"
	"trimtab/model/schedule"
)

const (
	reportEvery, reportAtMostEvery = time.Second, 100 * time.Millisecond
	exchangeWithin                 = 3 * time.Second
	// tableLasts is how long a table is up to date, unless an exchange fails first.
	tableLasts = exchangeWithin + 2*reportEvery
	// plansLast is how long request types and timelines are kept without word of the cluster.
	plansLast = 10 * time.Second
)

// Source answers a report with the routes.
type Source func(context.Context, route.Report) (route.Table, error)

// news is what the next report will say.
type news struct {
	offered  int
	demand   float64
	since    time.Duration
	healings []route.Healing
	// lost is why the last exchange failed, and heard is when one last succeeded.
	lost  error
	heard time.Time
}

// tableIsFresh is called under the lock.
func (g *Gateway) tableIsFresh() bool {
	return g.news.lost == nil && time.Since(g.news.heard) < tableLasts
}

// follow exchanges reports for tables until ctx ends.
func (g *Gateway) follow(ctx context.Context, source Source) {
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
		switch cancel(); {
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

		if rest(ctx, reportAtMostEvery, nil); !heard.IsZero() || g.now() > plansLast {
			rest(ctx, reportEvery-reportAtMostEvery, g.hurry)
		}
	}
}

func (g *Gateway) exchanged(heard time.Time, lost error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.news.heard, g.news.lost = heard, lost
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func rest(ctx context.Context, d time.Duration, hurry <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-hurry:
	case <-time.After(d):
	}
}

func withoutPlans(t route.Table) route.Table {
	t.Backends, t.Cluster = slices.Clone(t.Backends), schedule.Cluster{}
	for i := range t.Backends {
		t.Backends[i].Kinds, t.Backends[i].Accord = nil, schedule.Accord{}
	}
	return t
}

func (g *Gateway) report() route.Report {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, n := g.now(), &g.news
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
