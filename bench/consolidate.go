package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

const (
	lightNodes = 4
	// fillLimit is the share of a node that the manual says a consolidation may fill.
	fillLimit = 0.8
	// demandWindow is how long the benchmark measures demand itself, for its own search.
	demandWindow = 10 * time.Second
)

// lightStack uses about a quarter of the four nodes, which is too much for one of them.
var lightStack = []struct {
	name     string
	replicas int
	work     time.Duration
}{{"web", 4, 9 * time.Millisecond}, {"api", 3, 9 * time.Millisecond}, {"search", 1, 4 * time.Millisecond}}

// consolidating gives up nodes under load, and compares their number with an exhaustive search.
type consolidating struct{ sloMS int }

type consolidatingRun struct {
	// TaskCores is each task's demand and GeneratorCores that of the load generators, as read from their cgroups.
	TaskCores      []float64
	GeneratorCores float64
	// Kept counts the nodes that Docker shows as active afterwards, and Fewest is what the exhaustive search needs.
	Kept, Fewest, Moves int
	Stage               placement.Stage
	Reason              string
	SLO, Took           time.Duration
	Results             []load.Result

	Planning      time.Duration
	SimulatedKept int
}

func (*consolidating) name() string { return "consolidate" }

func (b *consolidating) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.sloMS, "consolidate-slo-ms", 250, "SLO of the services of consolidate, which a busy machine needs raised")
}

func (*consolidating) replay(m json.RawMessage) (report, error) {
	return reportOn(m, consolidateReport)
}

func (b *consolidating) run(ctx context.Context, s settings) (report, error) {
	runs := make([]consolidatingRun, s.repetitions)
	for i := range runs {
		cluster := simulatedCluster(s.seed + uint64(i))
		began := time.Now()
		runs[i].SimulatedKept = len(placement.Consolidate(cluster, placement.DefaultTolerate).Keep)
		runs[i].Planning = time.Since(began)
	}
	err := withNodes(ctx, lightNodes, 1, func(lab *testbed.Lab) error {
		for _, n := range lab.Nodes {
			if err := n.Resize(labNodeCores); err != nil {
				return err
			}
		}
		for i := range runs {
			stack := &lightLab{Lab: lab, slo: time.Duration(b.sloMS) * time.Millisecond}
			if stack.spread(ctx, i == 0); stack.err == nil {
				stack.measure(ctx, &runs[i], s.seed+uint64(i))
			}
			if stack.err != nil {
				return stack.err
			}
			s.log.Info("consolidate", "run", fmt.Sprintf("%+v", runs[i]))
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	return consolidateReport(runs), nil
}

// lightLab is the lab during one run. Its methods do nothing once one has failed.
type lightLab struct {
	*testbed.Lab
	slo time.Duration
	err error
}

func (l *lightLab) docker(ctx context.Context, format string, args ...any) (out string) {
	if l.err == nil {
		out, l.err = l.Nodes[0].Docker(ctx, strings.Fields(fmt.Sprintf(format, args...))...)
	}
	return out
}

// spread has Swarm place the stack on all the nodes.
func (l *lightLab) spread(ctx context.Context, first bool) {
	if first {
		l.docker(ctx, "network create --driver overlay --attachable shop")
	}
	for _, n := range l.Nodes[1:] {
		l.docker(ctx, "node update --availability active %s", n.Hostname)
	}
	for _, s := range lightStack {
		if first {
			l.docker(ctx, "service create --detach --no-resolve-image --endpoint-mode dnsrr --network shop --update-parallelism 0 --update-monitor 1s "+
				"--name %s --replicas %d -l trimtab.enable=true -l trimtab.slo=%v -l trimtab.placement.allow=singleton,no-healthcheck %s serve --work %v",
				s.name, s.replicas, l.slo, testbed.Image, s.work)
		} else {
			l.docker(ctx, "service update --detach --no-resolve-image --force %s", s.name)
		}
	}
	l.await(ctx, "the stack runs", func() error {
		for _, s := range lightStack {
			state := l.docker(ctx, "service inspect --format {{with.UpdateStatus}}{{.State}}{{end}} %s", s.name)
			if tasks, err := l.Tasks(ctx, s.name); err != nil || len(tasks) != s.replicas || !first && state != "completed" {
				return errors.Join(err, fmt.Errorf("%s has %d tasks, and its update is %q", s.name, len(tasks), state))
			}
		}
		return nil
	})
}

func (l *lightLab) await(ctx context.Context, what string, check func() error) {
	if l.err == nil {
		err := await(ctx, what, check)
		l.err = errors.Join(l.err, err)
	}
}

func (l *lightLab) measure(ctx context.Context, r *consolidatingRun, seed uint64) {
	const longest = 900
	manager, curve := l.Nodes[0], filepath.Join(l.Nodes[0].StateDir(), "steady.curve")
	l.err = os.WriteFile(curve, []byte(strings.Repeat("1\n", longest)), 0o644)
	for i, s := range lightStack {
		l.docker(ctx, "run --detach --name load-%s --network shop --volume %s:/curve:ro %s load --url http://%[1]s:8080/ --balance --curve /curve "+
			"--peak %[4]d --seconds %d --seed %d --slo %v --until-stopped", s.name, curve, testbed.Image, ratePerService, longest, 10*seed+uint64(i), l.slo)
	}
	if l.err == nil {
		l.err = l.readDemand(ctx, r)
	}
	r.SLO, r.Fewest = l.slo, fewestNodes(r.TaskCores, r.GeneratorCores, fillLimit*labNodeCores, lightNodes)
	l.await(ctx, "every service has been watched", func() error {
		plan, err := testbed.Ask[api.ConsolidationPlan](ctx, manager, "plan", "--consolidate")
		if err != nil || len(plan.Held) > 0 {
			return errors.Join(err, fmt.Errorf("held: %v", plan.Held), load.Sleep(ctx, time.Second))
		}
		return nil
	})
	if l.err != nil {
		return
	}

	// A consolidation that turns back is a result, and the command prints it before it fails.
	began := time.Now()
	out, err := manager.Trimtab(ctx, "plan", "--consolidate", "--apply", "--force", "--format", "json")
	var applied api.ConsolidationPlan
	if json.Unmarshal([]byte(out), &applied) != nil {
		l.err = errors.Join(err, errors.New("the command printed no plan"))
	} else if run := applied.Log.Consolidation; len(applied.Drain) > 0 {
		r.Stage, r.Reason, r.Moves, r.Took = run.Stage, run.Reason, len(applied.Moves), time.Since(began)
	}
	r.Kept = strings.Count(l.docker(ctx, "node ls --format {{.Availability}}"), "Active")
	for _, s := range lightStack {
		var result load.Result
		l.docker(ctx, "stop load-%s", s.name)
		if out := l.docker(ctx, "logs load-%s", s.name); l.err == nil {
			l.err = json.Unmarshal([]byte(out), &result)
		}
		l.docker(ctx, "rm load-%s", s.name)
		r.Results = append(r.Results, result)
	}
}

// readDemand takes the CPU use of the tasks and of the generators from the kernel, and not from Trimtab.
func (l *lightLab) readDemand(ctx context.Context, r *consolidatingRun) error {
	var tasks, generators []*testbed.Container
	for _, s := range lightStack {
		running, errTasks := l.Tasks(ctx, s.name)
		generator, err := l.Nodes[0].Container(ctx, "load-"+s.name)
		if err := errors.Join(errTasks, err); err != nil {
			return err
		}
		for _, t := range running {
			tasks = append(tasks, t.Container)
		}
		generators = append(generators, generator)
	}
	all := slices.Concat(tasks, generators)
	cores := make([]float64, len(all))
	for _, sign := range []float64{-1, 1} {
		for i, c := range all {
			k, err := c.Kernel()
			if err != nil {
				return err
			}
			cores[i] += sign * k.CPUTime.Seconds() / demandWindow.Seconds()
		}
		if sign < 0 {
			if err := load.Sleep(ctx, demandWindow); err != nil {
				return err
			}
		}
	}
	r.TaskCores = cores[:len(tasks)]
	for _, used := range cores[len(tasks):] {
		r.GeneratorCores += used
	}
	return nil
}

// fewestNodes tries every assignment of the tasks to equal nodes, of which the first already has some load. An assignment must fit,
// and leave room for the tasks of any one node on the others. It returns most if no fewer nodes do.
func fewestNodes(tasks []float64, onFirst, room float64, most int) int {
	for count := 2; count < most; count++ {
		used, on := make([]float64, count), make([][]float64, count)
		used[0] = onFirst
		var fit func(tasks []float64, lost int, then func() bool) bool
		fit = func(tasks []float64, lost int, then func() bool) bool {
			if len(tasks) == 0 {
				return then()
			}
			for n := range count {
				if before := used[n]; n != lost && before+tasks[0] <= room {
					used[n], on[n] = before+tasks[0], append(on[n], tasks[0])
					found := fit(tasks[1:], lost, then)
					if used[n], on[n] = before, on[n][:len(on[n])-1]; found {
						return true
					}
				}
			}
			return false
		}
		survives := func() bool {
			for lost := range count {
				if !fit(on[lost], lost, func() bool { return true }) {
					return false
				}
			}
			return true
		}
		if fit(tasks, -1, survives) {
			return count
		}
	}
	return most
}
