package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

const (
	labNodeCores = 0.5

	// Together, the nodes of the placement benchmark have one core.
	placedNodes, placedNodeCores = 4, 0.25
	placedWork, placedSLO        = 3 * time.Millisecond, 250 * time.Millisecond
	// ratePerService is the mean requests a second of a service of size 1, at a load of 1.
	ratePerService = 20
	trialSeconds   = 12
	// Before it plans, Trimtab sees watchedShare of the highest load that the start can carry, for watchedSeconds.
	watchedShare, watchedSeconds = 0.85, 66
	// guessedUse is the share of the busiest node, in its bursts, that the requests' work takes in a search's first trial.
	guessedUse = 0.65
)

// placing finds the highest load inside every SLO as Swarm has spread some services, and again after `plan --apply`.
type placing struct{}

// placingRun is one start.
type placingRun struct {
	Seed uint64
	// Start and End are the spreads before and after the moves.
	Start, End    spread
	Moves         []placement.Move
	Swarm, Placed loadSearch

	Planning                    time.Duration
	Planned                     int
	BusiestBefore, BusiestAfter float64
}

func (placing) name() string                { return "placement" }
func (placing) declareFlags(*pflag.FlagSet) {}

func (placing) run(ctx context.Context, s settings) (report, error) {
	runs := make([]placingRun, s.repetitions)
	for i := range runs {
		runs[i].Seed = s.seed + uint64(i)
		runs[i].simulate()
	}
	err := withNodes(ctx, placedNodes, 1, func(lab *testbed.Lab) error {
		for _, n := range lab.Nodes {
			if err := n.Resize(placedNodeCores); err != nil {
				return err
			}
		}
		for i := range runs {
			if err := (&placedStack{settings: s, lab: lab, client: lab.HTTP(), seed: runs[i].Seed}).measure(ctx, &runs[i]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return placingReport(runs), nil
}

func (r *placingRun) simulate() {
	c := simulatedCluster(r.Seed)
	began := time.Now()
	plan := placement.Make(c, simulatedTasks)
	r.Planning, r.Planned = time.Since(began), len(plan.Moves)
	for _, n := range plan.Nodes {
		r.BusiestBefore, r.BusiestAfter = max(r.BusiestBefore, n.Before.CPU), max(r.BusiestAfter, n.After.CPU)
	}
}

// withLab lends use a Swarm of three nodes on which Trimtab has settled.
func withLab(ctx context.Context, managers int, use func(*testbed.Lab) error) error {
	return withNodes(ctx, 3, managers, use)
}

func withNodes(ctx context.Context, nodes, managers int, use func(*testbed.Lab) error) error {
	lab, err := testbed.StartLab(ctx, nodes, managers)
	if err != nil {
		return err
	}
	if err = lab.StartTrimtab(); err == nil {
		err = await(ctx, "the cluster settles", func() error { _, err := lab.Nodes[0].Settled(ctx, lab.Nodes...); return err })
	}
	if err == nil {
		err = use(lab)
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, lab.Logs())
	}
	return errors.Join(err, lab.Close())
}

// placedStack is the services of one start.
type placedStack struct {
	settings
	lab    *testbed.Lab
	client *http.Client
	seed   uint64
	// on and urls say where the services ran when they were last located.
	on   spread
	urls [placedServices]string
}

// serviceName has the seed in it, so that no start finds the history of an earlier one.
func (p *placedStack) serviceName(i int) string { return fmt.Sprintf("run%d_%s", p.seed, shortName(i)) }

func placedPort(i int) string { return strconv.Itoa(8100 + i) }

func (p *placedStack) measure(ctx context.Context, r *placingRun) (err error) {
	defer p.client.CloseIdleConnections()
	manager, names := p.lab.Nodes[0], []string{}
	for _, i := range rand.New(rand.NewPCG(p.seed, 0)).Perm(placedServices) {
		names = append(names, p.serviceName(i))
		if _, err := manager.Docker(ctx, strings.Fields(fmt.Sprintf(
			"service create --detach --no-resolve-image --name %s --publish mode=host,published=%s,target=8080 -l trimtab.enable=true -l trimtab.slo=%v "+
				"-l trimtab.placement.allow=singleton,no-healthcheck %s serve --work %v", p.serviceName(i), placedPort(i), placedSLO, testbed.Image, placedWork))...); err != nil {
			return err
		}
	}
	if err := p.locate(ctx); err != nil {
		return err
	}
	settled := time.Now().Add(settledAge)
	r.Start = p.on
	if r.Swarm, err = p.search(ctx); err != nil {
		return err
	}
	if _, err := p.try(ctx, watchedShare*r.Swarm.Highest, watchedSeconds+int(max(time.Until(settled).Seconds(), 0))); err != nil {
		return err
	}
	plan, err := testbed.Ask[api.Plan](ctx, manager, "plan", "--apply")
	if err != nil {
		return err
	}
	r.Moves = plan.Moves
	for _, m := range r.Moves {
		p.log.Info("placement", "moved", m.Service, "to", m.To, "reason", m.Reason)
	}
	if err := p.locate(ctx); err != nil {
		return err
	}
	r.End = p.on
	if r.Placed, err = p.search(ctx); err != nil {
		return err
	}
	if _, err := manager.Docker(ctx, append([]string{"service", "rm"}, names...)...); err != nil {
		return err
	}
	// Swarm counts a task that is stopping, so the next start would not be even.
	return await(ctx, "the tasks are gone", func() error {
		for _, n := range p.lab.Nodes {
			if left, err := n.Docker(ctx, "ps", "--all", "--quiet"); err != nil || left != "" {
				return errors.Join(err, fmt.Errorf("%s has %q", n.Hostname, left))
			}
		}
		return nil
	})
}

// locate waits until each service has one task, which answers.
func (p *placedStack) locate(ctx context.Context) error {
	return await(ctx, "every service answers", func() error {
		var running []string
		for node, n := range p.lab.Nodes {
			out, err := n.Docker(ctx, "ps", "--format", `{{.Label "com.docker.swarm.service.name"}}`)
			if err != nil {
				return err
			}
			running = append(running, strings.Fields(out)...)
			for i := range p.on {
				if slices.Contains(strings.Fields(out), p.serviceName(i)) {
					p.on[i], p.urls[i] = node, "http://"+n.IP+":"+placedPort(i)+"/"
				}
			}
		}
		if len(running) != placedServices {
			return fmt.Errorf("the tasks are %v", running)
		}
		for i := range p.urls {
			if err := load.Get(p.client, p.urls[i])(ctx, 0); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *placedStack) search(ctx context.Context) (search loadSearch, err error) {
	search.Highest, err = highestLoad(guessedUse*p.on.capacity(), func(level float64) (float64, error) {
		t, err := p.try(ctx, level, trialSeconds)
		search.Trials = append(search.Trials, t)
		return worstP99(t).Seconds() / placedSLO.Seconds(), err
	})
	if err == nil && search.Highest == 0 {
		err = errors.New("no load was inside every SLO")
	}
	return search, err
}

func (p *placedStack) try(ctx context.Context, level float64, seconds int) (t trial, err error) {
	var streams []stream
	for i, url := range p.urls {
		curve := make(load.Curve, seconds)
		for second := range curve {
			curve[second] = level * placedRate(i, second)
		}
		streams = append(streams, stream{endpoint{URLs: []string{url}}, curve, p.seed*100 + uint64(i)})
	}
	t = trial{Load: level, Seed: p.seed}
	if t.Results, err = runStreams(ctx, p.client, streams); err == nil {
		p.log.Info("placement", "spread", p.on, "load", fmt.Sprintf("%.2f", level), "worst_p99", worstP99(t).Round(time.Millisecond))
	}
	return t, err
}

func worstP99(t trial) (worst time.Duration) {
	for _, r := range t.Results {
		worst = max(worst, r.P99)
	}
	return worst
}
