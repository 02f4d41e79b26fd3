package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

const (
	// longestConsolidation is far more than two moves there and back need, with a coordinator dead for much of the time.
	longestConsolidation = 10 * time.Minute
	// meanKillGap is the mean time between kills of coordinators.
	meanKillGap = 8 * time.Second
)

// endings are what an operator or the load does to a consolidation, in turn. Each comes at a random moment.
var endings = []struct {
	name   string
	inject func(*consolidations, context.Context) error
}{
	{"Nothing but kills", func(*consolidations, context.Context) error { return nil }},
	{"SLO missed", func(c *consolidations, ctx context.Context) error { return c.tuneWeb(ctx, "sleep=2s") }},
	{"Pause", func(c *consolidations, ctx context.Context) error {
		_, err := c.worker().Trimtab(ctx, "pause", "--addr", api.DefaultAgentAddr)
		return err
	}},
	{"Node made active", func(c *consolidations, ctx context.Context) error {
		return c.docker(ctx, "node update --availability active "+c.worker().Hostname)
	}},
}

// consolidations is the part of a campaign that gives up a node again and again, while it kills coordinators. It has a Swarm of its
// own, since that of the other faults has only managers, and plain containers on each.
type consolidations struct {
	plan
	*testbed.Lab
	checker *checker
	dice    *rand.Rand
	// keepEvidence saves the state of the cluster after a violation.
	keepEvidence func(context.Context)
	// killed counts the kills of coordinators, and ends how each kind of round ended.
	killed int
	ends   []string
}

// consolidate runs the plan's rounds, and adds what they found to an outcome.
func (p plan) consolidate(ctx context.Context, o *outcome) (err error) {
	lab, err := testbed.StartLab(ctx, 3, 2)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	// The other campaign lends its checker's list of violations, its receiver, its search of the logs and its keeping of evidence.
	other := newCampaign(p, lab, *o, "consolidations")
	defer other.close()
	c := &consolidations{plan: p, Lab: lab, checker: other.checker, keepEvidence: other.keepNewEvidence, dice: rand.New(rand.NewPCG(p.seed, 1))}
	if err = other.openInbox(); err == nil {
		err = c.run(ctx)
	}
	other.checkLogs()
	o.consolidations, o.consolidationKills, o.violations = c.ends, c.killed, append(o.violations, other.checker.violations()...)
	return err
}

func (c *consolidations) worker() *testbed.Node { return c.Nodes[2] }

func (c *consolidations) docker(ctx context.Context, command string) error {
	_, err := c.Nodes[0].Docker(ctx, strings.Fields(command)...)
	return err
}

func (c *consolidations) run(ctx context.Context) error {
	const create = "service create --detach --no-resolve-image --endpoint-mode dnsrr --network shop --replicas 3 --update-parallelism 3 --update-monitor 1s " +
		"--update-order start-first -l trimtab.enable=true -l trimtab.placement.allow=no-healthcheck "
	err := errors.Join(c.StartTrimtab(),
		c.docker(ctx, "network create --driver overlay --attachable shop"),
		c.docker(ctx, create+"--name web -l trimtab.slo=p90=1s "+testbed.Image+" serve --work 1ms"),
		c.docker(ctx, create+"--name queue "+testbed.Image+" idle"),
		c.docker(ctx, "run --detach --restart always --network shop "+testbed.Image+" load --url http://web:8080/ --balance --peak 20 --seconds 3600"))
	for round := 0; round < c.rounds && err == nil; round++ {
		err = c.round(ctx, round)
	}
	return err
}

// until starts the coordinators that have ended, as systemd would, and waits for a check to pass.
func (c *consolidations) until(ctx context.Context, patience time.Duration, check func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; {
		for _, n := range c.Nodes[:2] {
			if n.Coordinator.Ended() {
				if err := n.StartCoordinator(); err != nil {
					return err
				}
			}
		}
		timed, cancel := context.WithTimeout(ctx, 5*commandTimeout)
		err := check(timed)
		cancel()
		if err == nil || time.Now().After(deadline) || load.Sleep(ctx, 500*time.Millisecond) != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

func (c *consolidations) latest(ctx context.Context) (api.ConsolidationPlan, error) {
	return testbed.Ask[api.ConsolidationPlan](ctx, c.worker(), "plan", "--consolidate")
}

// begin orders a consolidation. The command would wait for its end, so it is given up on, as by Ctrl-C.
func (c *consolidations) begin(ctx context.Context) error {
	plan, err := c.latest(ctx)
	if err != nil || plan.Log.Consolidation.Running() {
		return err
	}
	if len(plan.Moves) == 0 {
		return fmt.Errorf("there is nothing to move: %+v", plan.Keep)
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	_, err = c.worker().Trimtab(ctx, "plan", "--consolidate", "--apply", "--force")
	return errors.Join(errors.New("none has begun"), err)
}

func (c *consolidations) round(ctx context.Context, round int) error {
	ending := endings[round%len(endings)]
	if err := c.until(ctx, c.patience, c.begin); err != nil {
		return fmt.Errorf("begin consolidation %d: %w", round+1, err)
	}
	var watching sync.WaitGroup
	watched, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { c.checker.watchNodes(watched, c.Nodes[0]) })

	// Every ending comes before the two moves and the watch after them can be over.
	injectAt, killAt := time.Now().Add(upTo(c.dice, 30*time.Second)), time.Now().Add(upTo(c.dice, meanKillGap))
	var injected bool
	var run *placement.Consolidation
	err := c.until(ctx, longestConsolidation, func(ctx context.Context) error {
		if !injected && time.Now().After(injectAt) {
			injected = ending.inject(c, ctx) == nil
		}
		plan, err := c.latest(ctx)
		if run = plan.Log.Consolidation; err == nil && !run.Running() {
			return nil
		}
		if time.Now().After(killAt) {
			killAt = time.Now().Add(c.kill(ctx))
		}
		return errors.Join(fmt.Errorf("it is at %+v", run), err)
	})
	if err == nil {
		c.ends = append(c.ends, fmt.Sprintf("%s: %s", ending.name, run.Stage))
		c.log.Info("a consolidation has ended", "ending", ending.name, "injected", injected, "stage", run.Stage, "reason", run.Reason, "kills", c.killed)
		drained := run.Stage == placement.StageDrained
		if drained && injected && round%len(endings) > 0 {
			c.checker.violate("drained in spite of a fault", ending.name, c.worker().Hostname)
		}
		err = c.until(ctx, c.patience, func(context.Context) error { return atRest(c.Nodes[0], drained) })
	}
	stop()
	watching.Wait()
	if err != nil && ctx.Err() == nil {
		c.checker.violate("left over from a consolidation", fmt.Sprint("round ", round+1), err.Error())
	}
	c.keepEvidence(ctx)
	return c.until(ctx, c.patience, c.reset)
}

// kill kills the acting coordinator, and at times the other too. It returns the time until the next kill.
func (c *consolidations) kill(ctx context.Context) time.Duration {
	status, err := testbed.Ask[api.Status](ctx, c.worker(), "status")
	if err != nil || status.Cluster == nil || status.Cluster.Acting == "" {
		return 0
	}
	both := c.dice.IntN(5) == 0
	for _, n := range c.Nodes[:2] {
		if both || n.Hostname == status.Cluster.Acting {
			n.Coordinator.Stop(syscall.SIGKILL)
			c.killed++
		}
	}
	// A restarted coordinator may need 30 s to measure demand and 30 s more to watch the SLOs, so some gaps must be longer than that.
	if both || c.dice.IntN(3) == 0 {
		return 100 * time.Second
	}
	return upTo(c.dice, 2*meanKillGap)
}

func (c *consolidations) tuneWeb(ctx context.Context, query string) error {
	tasks, err := c.Tasks(ctx, "web")
	for _, t := range tasks {
		_, failure := t.Node.Docker(ctx, "exec", t.ID, "/workload", "probe", "--url", "http://127.0.0.1:8080/tune?"+query)
		err = errors.Join(err, failure)
	}
	return err
}

// reset undoes a round's ending, and has Swarm put a task of each service on the worker again.
func (c *consolidations) reset(ctx context.Context) error {
	_, err := c.worker().Trimtab(ctx, "resume", "--addr", api.DefaultAgentAddr)
	if err := errors.Join(err, c.docker(ctx, "node update --availability active "+c.worker().Hostname), c.tuneWeb(ctx, "work=1ms")); err != nil {
		return err
	}
	for _, service := range []string{"web", "queue"} {
		tasks, failure := c.Tasks(ctx, service)
		if failure == nil && !slices.ContainsFunc(tasks, func(t testbed.Task) bool { return t.Node == c.worker() }) {
			failure = c.docker(ctx, "service update --detach --no-resolve-image --force "+service)
		}
		err = errors.Join(err, failure)
	}
	return err
}
