package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

const (
	labNodeCores = 0.5
	// Each service gets the same requests, and a heavy one works longer on each.
	heavyServices, lightServices = 3, 6
	heavyWork, lightWork         = 10 * time.Millisecond, time.Millisecond
	ratePerService               = 20
	placedSeconds                = 90

	simulatedNodes, simulatedTasks = 1000, 10_000
)

// placing compares Swarm's own spread with the same services after `plan --apply`.
type placing struct{}

type placingRun struct {
	// HeavyTogether is the most heavy services that Swarm put on one node.
	HeavyTogether int
	Moves         int
	Swarm, Placed load.Result

	Planning                    time.Duration
	Planned                     int
	BusiestBefore, BusiestAfter float64
}

func (placing) name() string                { return "placement" }
func (placing) declareFlags(*pflag.FlagSet) {}

func (placing) run(ctx context.Context, s settings) (report, error) {
	runs := make([]placingRun, s.repetitions)
	for i := range runs {
		seed := s.seed + uint64(i)
		runs[i].simulate(seed)
		if err := withLab(ctx, 1, func(lab *testbed.Lab) error { return runs[i].onLab(ctx, lab, seed) }); err != nil {
			return report{}, err
		}
		s.log.Info("placement", "run", fmt.Sprintf("%+v", runs[i]))
	}

	rows := table{{"Run", "Heavy services on one node", "Moves", "p99 ms, Swarm's spread", "p99 ms, placed", "Ratio"}}
	ratio := func(r placingRun) float64 { return float64(r.Placed.P99) / float64(r.Swarm.P99) }
	for i, r := range runs {
		rows = append(rows, []string{strconv.Itoa(i + 1), strconv.Itoa(r.HeavyTogether), strconv.Itoa(r.Moves),
			fmt.Sprintf("%.0f", milliseconds(r.Swarm.P99)), fmt.Sprintf("%.0f", milliseconds(r.Placed.P99)), fmt.Sprintf("%.2f", ratio(r))})
	}
	ratios, seconds := seriesOf(runs, ratio), seriesOf(runs, func(r placingRun) float64 { return r.Planning.Seconds() })
	return report{
		method: fmt.Sprintf("Three nodes of %v cores run %d heavy services (%v a request) and %d light ones (%v), created in a seeded random order, "+
			"with no limits. Each gets %d requests a second for %d s as Swarm placed them, and the same again after `plan --apply`. "+
			"The large cluster is simulated, and planned with no limit on moves.",
			labNodeCores, heavyServices, heavyWork, lightServices, lightWork, ratePerService, placedSeconds),
		tables: []table{rows, {
			{"Simulated", "Seconds", "Moves", "Busiest node before, %", "After, %"},
			{fmt.Sprintf("%d nodes, %d tasks", simulatedNodes, simulatedTasks), seconds.text(2),
				seriesOf(runs, func(r placingRun) float64 { return float64(r.Planned) }).text(0),
				seriesOf(runs, func(r placingRun) float64 { return 100 * r.BusiestBefore }).text(0),
				seriesOf(runs, func(r placingRun) float64 { return 100 * r.BusiestAfter }).text(0)},
		}},
		targets: []target{
			{"p99 30% below Swarm's own spread", ratios.text(2) + " ×", ratios.median() <= 0.7},
			{"a plan in 2 s", seconds.text(2) + " s", seconds.median() <= 2},
		},
		raw: runs,
	}, nil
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

func placedName(i int) string { return "service" + strconv.Itoa(i) }
func placedPort(i int) string { return strconv.Itoa(8100 + i) }

func (r *placingRun) onLab(ctx context.Context, lab *testbed.Lab, seed uint64) error {
	manager := lab.Nodes[0]
	for _, n := range lab.Nodes {
		if err := n.Resize(labNodeCores); err != nil {
			return err
		}
	}
	for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(heavyServices + lightServices) {
		work := lightWork
		if i < heavyServices {
			work = heavyWork
		}
		if _, err := manager.Docker(ctx, strings.Fields(fmt.Sprintf(
			"service create --detach --no-resolve-image --name %s --publish mode=host,published=%s,target=8080 "+
				"-l trimtab.enable=true -l trimtab.placement.allow=singleton,no-healthcheck %s serve --work %v", placedName(i), placedPort(i), testbed.Image, work))...); err != nil {
			return err
		}
	}
	var err error
	if r.Swarm, r.HeavyTogether, err = loadLab(ctx, lab, seed); err != nil {
		return err
	}
	plan, err := testbed.Ask[api.Plan](ctx, manager, "plan", "--apply")
	if err != nil {
		return err
	}
	r.Moves = len(plan.Moves)
	r.Placed, _, err = loadLab(ctx, lab, seed)
	return err
}

// loadLab sends the load to wherever the services now run.
func loadLab(ctx context.Context, lab *testbed.Lab, seed uint64) (result load.Result, heavyTogether int, err error) {
	client, urls, heavy := lab.HTTP(), make([]string, heavyServices+lightServices), map[*testbed.Node]int{}
	defer client.CloseIdleConnections()
	for i := range urls {
		var node *testbed.Node
		if err := await(ctx, placedName(i)+" answers", func() error {
			tasks, err := lab.Tasks(ctx, placedName(i))
			if err != nil || len(tasks) != 1 {
				return errors.Join(err, fmt.Errorf("it has %d tasks", len(tasks)))
			}
			node, urls[i] = tasks[0].Node, "http://"+tasks[0].Node.IP+":"+placedPort(i)+"/"
			return load.Get(client, urls[i])(ctx, 0)
		}); err != nil {
			return result, 0, err
		}
		if i < heavyServices {
			heavy[node]++
			heavyTogether = max(heavyTogether, heavy[node])
		}
	}
	plan := load.Plan{Curve: slices.Repeat(load.Curve{float64(ratePerService * len(urls))}, placedSeconds), Seed: seed, Timeout: 10 * time.Second, MaxInFlight: 1000}
	random := rand.New(rand.NewPCG(seed, 1))
	targets := make([]string, 2*placedSeconds*ratePerService*len(urls))
	for i := range targets {
		targets[i] = urls[random.IntN(len(urls))] // taking turns would make each service's arrivals regular
	}
	result, err = plan.Run(ctx, load.Get(client, targets...))
	return result, heavyTogether, err
}

// simulatedCluster spreads tasks by count, as Swarm does. Their demand is log-normal and peaks at any
// hour; a fifth of the services are confined to a zone, and each calls two others.
func simulatedCluster(seed uint64) (c placement.Cluster) {
	random := rand.New(rand.NewPCG(seed, 2))
	const zones = 4
	for i := range simulatedNodes {
		c.Nodes = append(c.Nodes, placement.Node{
			ID: strconv.Itoa(i), Hostname: "node" + strconv.Itoa(i), Active: true, Watched: true,
			Labels: map[string]string{"zone": strconv.Itoa(i % zones)}, Size: placement.Resources{CPU: 16, Memory: 64 * model.GiB},
		})
	}
	for tasks := 0; tasks < simulatedTasks; {
		i := len(c.Services)
		s := placement.Service{ID: strconv.Itoa(i), Labels: model.RawLabels{"trimtab.enable": "true", "trimtab.placement.allow": "singleton"}}
		s.Name, s.Replicas = placedName(i), min(1+random.IntN(9), simulatedTasks-tasks)
		demand := placement.Load{Memory: model.Bytes(1+random.IntN(4)) * model.GiB}
		size, phase := min(0.4*math.Exp(random.NormFloat64()), 5), 2*math.Pi*random.Float64()
		for hour := range demand.CPU {
			demand.CPU[hour] = model.Cores(size * (1 + 0.6*math.Sin(phase+2*math.Pi*float64(hour)/24)))
		}
		s.Load, s.Peers = model.Some(demand), []placement.Peer{{Service: placedName(i + 1), Share: 0.5}, {Service: placedName(i / 2), Share: 0.5}}
		stride := 1
		if i%5 == 0 {
			stride, s.Rules.Constraints = zones, []string{"node.labels.zone==" + strconv.Itoa(tasks%zones)}
		}
		for replica := range s.Replicas {
			s.Tasks = append(s.Tasks, placement.Task{Node: strconv.Itoa((tasks + replica*stride) % simulatedNodes), Slot: replica + 1, State: placement.Running, Health: placement.Passing, Wanted: true})
		}
		c.Services, tasks = append(c.Services, s), tasks+s.Replicas
	}
	return c
}

func (r *placingRun) simulate(seed uint64) {
	c := simulatedCluster(seed)
	began := time.Now()
	plan := placement.Make(c, simulatedTasks)
	r.Planning, r.Planned = time.Since(began), len(plan.Moves)
	for _, n := range plan.Nodes {
		r.BusiestBefore, r.BusiestAfter = max(r.BusiestBefore, n.Before.CPU), max(r.BusiestAfter, n.After.CPU)
	}
}
