package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"trimtab/internal/api"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

// noRecovery is the one rule whose violation ends a Swarm's campaign, since every later check would fail for the same reason.
const noRecovery = "no recovery"

// converge records a violation of a rule unless check passes within the patience.
func (c *campaign) converge(ctx context.Context, rule string, check func(context.Context) error) error {
	for deadline, wait := time.Now().Add(c.patience), time.Duration(0); ; wait = 500 * time.Millisecond {
		if err := c.pass(ctx, wait); err != nil {
			return err
		}
		timed, cancel := context.WithTimeout(ctx, 5*commandTimeout)
		err := check(timed)
		cancel()
		if err == nil {
			return nil
		} else if time.Now().After(deadline) {
			c.checker.violate(rule, "at "+time.Now().Format(time.TimeOnly), err.Error())
			c.keepNewEvidence(ctx)
			if rule == noRecovery {
				return fmt.Errorf("%s: %w", rule, err)
			}
			return nil
		}
	}
}

// review heals every fault. The cluster must then recover, with the operator's pins, updates and labels in force.
func (c *campaign) review(ctx context.Context) error {
	began := time.Now()
	for i := range c.healings {
		c.healings[i].at = began
	}
	c.shuffler.active.Store(false)
	if err := c.converge(ctx, noRecovery, c.whole); err != nil {
		return err
	}
	err := errors.Join(c.converge(ctx, "pin lost", c.pinHolds), c.converge(ctx, "update undone", c.updatesHold))
	if len(c.landed) == 0 { // the first review only waits for the start
		return errors.Join(err, c.learnSecrets(ctx))
	}
	err = errors.Join(err, c.converge(ctx, "label of manage lost", c.egressHolds))
	err = errors.Join(err, c.converge(ctx, "gateway down", c.gatewaysServe), c.converge(ctx, "restart loop not cured", c.loopsCured))
	err = errors.Join(err, c.converge(ctx, "count not as labelled", c.countFollowsLabels))
	took := time.Since(began).Round(time.Second)
	c.longestRecovery = max(c.longestRecovery, took)
	c.background.Wait()
	err = errors.Join(err, c.converge(ctx, "OOM kill not reported", c.killsReported()), c.converge(ctx, "leftover constraint", c.unconstrained))
	err = errors.Join(err, c.converge(ctx, "incident lost or doubled", c.incidentsSurvive))
	if !c.short {
		err = errors.Join(err, c.converge(ctx, "packets not timed", c.packetsTimed), c.converge(ctx, "no trend", c.trendsGrow), c.converge(ctx, "disk cap left", c.capsLifted))
		c.checkLogs()
		c.checkMessages()
	}
	c.log.Info("reviewed", "recovered", took, "took", time.Since(began).Round(time.Second), "moves", len(c.moves))
	c.reportProgress()
	return err
}

// replaceUnplugged kills a task that has no network interface, so that Swarm replaces it. After a restart, Docker 28 can retry a
// start, take the first attempt's exit for the second's, and remove the interfaces of a task that lives on.
func (c *campaign) replaceUnplugged(ctx context.Context, n *testbed.Node) error {
	for _, s := range c.checker.running(n, "") {
		devices, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", s.PID))
		if err == nil && strings.HasPrefix(s.service, "chaos_") && !strings.Contains(string(devices), "eth") {
			_, err = n.Docker(ctx, "rm", "--force", s.ID)
			c.log.Warn("removing a task that Docker left with no network", "task", s.Name, "error", err)
			return fmt.Errorf("%s has no network", s.Name)
		}
	}
	return nil
}

func (c *campaign) whole(ctx context.Context) error {
	for _, n := range c.Nodes {
		if err := c.replaceUnplugged(ctx, n); err != nil {
			return err
		}
		for _, service := range []string{"chaos_web", "chaos_busy", "chaos_cache", "chaos_pinned", "chaos_stranger", leaker, neighbour} {
			if found := c.checker.running(n, service); len(found) != 1 || c.restarting[n] != nil {
				return fmt.Errorf("%s has %d tasks on %s", service, len(found), n.Hostname)
			} else if service == "chaos_web" && !found[0].touched {
				return fmt.Errorf("%s on %s does not have the weight of its class", service, n.Hostname)
			}
		}
	}
	_, err := c.Nodes[0].Settled(ctx, c.Nodes...)
	return err
}

func (c *campaign) pinHolds(ctx context.Context) error {
	status, err := c.Nodes[0].Settled(ctx, c.Nodes...)
	if err != nil {
		return err
	}
	var pin float64
	for _, p := range status.Pins {
		pin = float64(p.CPU.Or(0))
	}
	if !slices.Contains(c.pins, pin) {
		return fmt.Errorf("the pin is %v, and should be one of %v", pin, c.pins)
	}
	for _, n := range c.Nodes {
		for _, s := range c.checker.running(n, "chaos_pinned") {
			if k, there := s.kernel(); pin != 0 && (!there || !near(quotaOf(k), pin)) {
				return fmt.Errorf("the quota on %s is %v, and the pin %v", n.Hostname, k.Limits.CPU, pin)
			}
		}
	}
	return nil
}

func (c *campaign) updatesHold(context.Context) error {
	for _, n := range c.Nodes {
		for _, s := range c.checker.running(n, solo) {
			s = c.declared(n, s)
			if k, there := s.kernel(); there && (k.Limits.Memory.Or(0) != s.memory || s.recorded != s.memory) {
				return fmt.Errorf("the memory on %s is %v, Docker's record %v, and the operator set %v", n.Hostname, k.Limits.Memory, s.recorded, s.memory)
			}
		}
	}
	for n, u := range c.updates {
		for _, s := range c.checker.running(n, solo) {
			if k, there := s.kernel(); there && s.PID == u.pid && !near(quotaOf(k), u.cores) {
				return fmt.Errorf("the quota on %s is %v, and the operator set %v", n.Hostname, k.Limits.CPU, u.cores)
			}
		}
	}
	return nil
}

// finish stops Trimtab, which must leave no trace.
func (c *campaign) finish(ctx context.Context) error {
	if _, err := c.Nodes[0].Trimtab(ctx, "pause", "chaos_roamer", "--addr", api.DefaultAddr); err != nil { // so that no further move begins
		c.log.Warn("could not pause", "error", err)
	}
	if err := c.converge(ctx, "leftover constraint", c.unconstrained); err != nil {
		return err
	}
	for _, n := range c.Nodes {
		cured := c.checker.running(n, curable)
		c.stop(n.Gateway, "the gateway on "+n.Hostname)
		c.stop(n.Coordinator, "the coordinator on "+n.Hostname)
		c.stop(n.Agent, "the agent on "+n.Hostname)
		c.restored(ctx, n, curable, hopeless, leaker, "chaos_cache")
		// Memory that was outgrown has to stay until it is freed.
		for _, s := range c.checker.running(n, "chaos_cache") {
			_, _ = n.Docker(ctx, "exec", s.ID, "/workload", "probe", "--url", "http://127.0.0.1:8080/hold?mib=0") // it may just have been replaced
		}
		_ = c.hold(ctx, n, leaker, 0, 0) // likewise
		if _, err := n.Shell(ctx, `"$1" restore --config=`); err != nil {
			c.checker.violate("not restored", n.Hostname, err.Error())
		}
		c.restored(ctx, n, curable, hopeless)
		for _, s := range cured {
			if k, there := s.kernel(); !there || k.Limits.Memory.Or(0) < curableNeed {
				c.checker.violate("outgrown limit put back", s.Name+" on "+n.Hostname, fmt.Sprintf("memory %v; running: %v", k.Limits.Memory, there))
			}
		}
	}
	return nil
}

// stop ends a process in good order. One that hangs is made to log its goroutines as it dies.
func (c *campaign) stop(p *testbed.Process, who string) {
	defer time.AfterFunc(c.patience, func() {
		c.checker.violate("does not stop", who, fmt.Sprint("it still ran after ", c.patience))
		p.Signal(syscall.SIGQUIT)
	}).Stop()
	p.Stop(syscall.SIGTERM)
}

// unconstrained demands every spec as the stack file has it, in all that a move changes.
func (c *campaign) unconstrained(ctx context.Context) error {
	n := c.Nodes[0]
	plan, err := testbed.Ask[api.Plan](ctx, n, "plan")
	for _, r := range plan.Log.Done {
		c.moves[r.Number] = r.Outcome
		if r.Outdated { // nothing here upgrades Docker or changes credentials
			c.checker.violate("tasks found outdated for nothing", fmt.Sprint("move ", r.Number), r.Result)
		}
	}
	if err != nil || plan.Log.Current != nil || len(plan.Log.Waiting) > 0 {
		return errors.Join(fmt.Errorf("a move is under way: %+v", plan.Log.Current), err)
	}
	for _, r := range plan.Log.Done {
		// A fault's update that changes nothing sets the raised count, and the operator is told so.
		if strings.HasPrefix(r.Result, placement.CountSet) && r.Service != elastic && !c.countsReset[r.Number] {
			if _, err := n.Docker(ctx, "service", "scale", "--detach", r.Service+"=3"); err != nil {
				return err
			}
			c.log.Warn("scaled a service back", "service", r.Service, "result", r.Result)
			c.countsReset[r.Number] = true
		}
	}
	all, err := specs(n)
	for _, s := range all {
		if left := s.leftovers(); left != "" && s.Name != elastic {
			return fmt.Errorf("%s has %s", s.Name, left)
		}
	}
	return err
}

// restored demands what was declared of all containers but those of the services that may have outgrown it.
func (c *campaign) restored(ctx context.Context, n *testbed.Node, outgrown ...string) {
	engine := engineClient(n)
	defer engine.CloseIdleConnections()
	for _, s := range c.checker.running(n, "") {
		got, ok := getJSON[inspected](engine, "/containers/"+s.ID+"/json")
		k, there := s.kernel()
		if !ok || !there {
			continue
		}
		s = c.declared(n, *subjectOf(s.ID, got))
		// With its journal lost, an agent has only Docker's record to go by, which it may have raised.
		if slices.Contains(outgrown, s.service) || c.journalLost[s.ID] && slices.Contains([]string{leaker, "chaos_cache"}, s.service) {
			s.memory, s.recorded = k.Limits.Memory.Or(0), k.Limits.Memory.Or(0)
		}
		if changes := s.changes(k, c.checker.everyCPU); changes != "" {
			c.checker.violate("not restored", s.Name+" on "+n.Hostname, changes)
		}
		shaping, _ := n.Shell(ctx, "nsenter --net --target "+strconv.Itoa(s.PID)+" sh -c 'tc qdisc; ip link' | grep -E 'htb|ingress|ifb'") // grep fails if all is well
		if shaping != "" {
			c.checker.violate("leftover qdisc", s.Name+" on "+n.Hostname, shaping)
		}
	}
}
