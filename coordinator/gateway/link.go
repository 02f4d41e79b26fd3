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
	// plansLast is how long timelines are kept up without word of the cluster.
	plansLast = 10 * time.Second
	// stretchFrom is how long a stage must have run for a loan to be worth an agent's while.
	stretchFrom = 200 * time.Millisecond
	maxHealings = 256
)

// Source answers a report with the routes.
type Source func(context.Context, route.Report) (route.Table, error)

// news is what the next report will say.
type news struct {
	offered  int
	demand   float64
	since    time.Duration
	healings []route.Healing
	// lost is why the last exchange failed.
	lost error
	// steers is set once an inner call has come.
	steers, draining bool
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
		for _, p := range report.Problems {
			if !slices.Contains(logged, p) {
				g.config.Log.Warn(p.Message, "problem", p.Code)
			}
		}
		logged = report.Problems

		attempt, cancel := context.WithTimeout(ctx, exchangeWithin)
		table, err := source(attempt, report)
		switch cancel(); {
		case err == nil && table.Version > route.Version:
			err = fmt.Errorf("they are of version %d, and this gateway reads up to %d; upgrade it", table.Version, route.Version)
		case err == nil:
			last, heard, err = table, time.Now(), g.setTable(table)
		case !heard.IsZero() && time.Since(heard) > plansLast:
			err = errors.Join(err, g.setTable(withoutPlans(last)))
		}
		g.mu.Lock()
		g.news.lost = err
		g.mu.Unlock()

		if pause(ctx, reportAtMostEvery, nil); !heard.IsZero() || g.now() > plansLast {
			pause(ctx, reportEvery-reportAtMostEvery, g.hurry)
		}
	}
}

func pause(ctx context.Context, d time.Duration, hurry <-chan struct{}) {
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
	for _, message := range g.directory.problems {
		r.Problems = append(r.Problems, model.Problem{Code: problemGateway, Message: message})
	}
	if err := n.lost; err != nil && now > exchangeWithin {
		r.Problems = append(r.Problems, model.Problem{Code: problemGateway, Message: fmt.Sprintf("get the routes: %v; keeping the last known", err)})
	}
	return r
}

func (g *Gateway) queues() []route.Queue {
	queues := []route.Queue{}
	for _, name := range slices.Sorted(maps.Keys(g.directory.backends)) {
		b := g.directory.backends[name]
		queues = append(queues, route.Queue{Service: name, Replicas: b.pool.Len(), Kinds: len(b.Kinds), Load: b.entry.Load()})
	}
	return queues
}

// healed notes what became of a late stage's slot. The coordinator passes a stretch on to the agent.
func (g *Gateway) healed(o *schedule.Order) {
	late := fmt.Sprintf("the call to %s (%s) is %s overdue", o.Late.Service, o.Late.Operation, model.Milliseconds(o.Overdue))
	h := route.Healing{Service: o.Late.Service, Node: o.Machine}
	switch {
	case o.Verb != schedule.Lend:
		h.Rule, h.Reason = model.RuleDelaySlot, late+", so a waiting request took its slot"
		g.metrics.slots.WithLabelValues(h.Service).Inc()
	case o.Running < stretchFrom:
		return
	default:
		h.Service, h.Rule, h.Cores = o.Request.Kind.Stages[o.Stage].Service, model.RuleStretch, model.Cores(math.Ceil(float64(o.Cores)*100)/100)
		h.Reason = fmt.Sprintf("offered the %v cores of an empty slot, having run for %s; %s", h.Cores, model.Milliseconds(o.Running), late)
		g.metrics.stretches.WithLabelValues(h.Service).Inc()
		select {
		case g.hurry <- struct{}{}:
		default:
		}
	}
	same := func(other route.Healing) bool {
		return other.Rule == h.Rule && other.Service == h.Service && other.Node == h.Node
	}
	if n := &g.news; len(n.healings) < maxHealings && !slices.ContainsFunc(n.healings, same) {
		n.healings = append(n.healings, h)
	}
}

// Healthy returns nil once the gateway has routes, until it drains.
func (g *Gateway) Healthy() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.news.draining:
		return errors.New(draining.text)
	case g.directory.backends == nil:
		return errors.Join(errors.New(starting.text), g.news.lost)
	}
	return nil
}
