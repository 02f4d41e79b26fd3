package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// The containers outside Swarm that run short of memory. The last three get a number after their name.
const (
	// leaker is managed, and shares a parent cgroup with neighbour, which is not.
	leaker, neighbour = "leaker", "neighbour"
	// curable needs more than it declares as it starts, and hopeless more than its labels allow.
	curable, hopeless = "curable", "hopeless"
	// doomed has no label and no restart policy, so it is killed once and stays down.
	doomed = "doomed"
)

// overreaching are those that the campaign itself can get killed.
var overreaching = []string{leaker, curable, hopeless, doomed}

// The declared limits fit the parent with 32 MiB to spare, which is all that leaker may grow by.
const (
	parentMemory    = 176 * model.MiB
	leakerMemory    = 32 * model.MiB
	neighbourMemory = 112 * model.MiB
	// neighbourUse leaves room for the program itself.
	neighbourUse = 96 * model.MiB
	// curableNeed is past the 32 MiB that it declares.
	curableNeed = 48 * model.MiB
)

// Each has a port of its own, so that a request for memory cannot reach another container that has taken its address.
var ports = map[string]string{leaker: ":8081", neighbour: ":8082"}

// declaring returns the flags of a memory limit with no swap. Trimtab changes Docker's record of the limit, and cannot change the label.
func declaring(memory model.Bytes) string {
	return fmt.Sprintf(" --stop-timeout=1 --cpus=0.2 --memory=%d --memory-swap=%[1]d -l %s=%[1]d ", int64(memory), declaredLabel)
}

// startNeighbours must come before the agent, which reads a parent's limit when it finds a container.
func startNeighbours(ctx context.Context, n *testbed.Node) error {
	shared := "--restart=always --cgroup-parent=/" + n.Name() + "/shared"
	_, err := n.Run(ctx, neighbour, strings.Fields(shared+declaring(neighbourMemory)), "serve", "--listen", ports[neighbour])
	if err != nil {
		return err
	}
	first, err := n.Run(ctx, leaker, strings.Fields(shared+declaring(leakerMemory)+"-l trimtab.enable=true -l trimtab.memory.max=256m"), "serve", "--listen", ports[leaker])
	if err != nil {
		return err
	}
	file, err := first.CgroupFile("memory.limit_in_bytes")
	if err != nil {
		return err
	}
	parent, name := filepath.Dir(filepath.Dir(file)), filepath.Base(file)
	if _, err := os.Stat(file); err != nil {
		name = "memory.max"
	}
	return os.WriteFile(filepath.Join(parent, name), fmt.Append(nil, int64(parentMemory)), 0)
}

// hold makes leaker or neighbour take or free memory, at rate MiB/s.
func (c *campaign) hold(ctx context.Context, n *testbed.Node, service string, memory model.Bytes, rate int) error {
	found := c.checker.running(n, service)
	if len(found) == 0 {
		return errBusy
	}
	client := n.HTTP()
	defer client.CloseIdleConnections()
	return load.Get(client, fmt.Sprintf("http://%s%s/hold?mib=%d&rate=%d", found[0].IP, ports[service], int64(memory/model.MiB), rate))(ctx, 0)
}

// leak grows leaker while neighbour is empty, and then fills neighbour inside its own limit.
// The small leak fits in what the parent can spare. The large one fits only in neighbour's share.
func (c *campaign) leak(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	const lasts = 15 * time.Second
	if !c.holdOff("leak", n, lasts, nil) {
		return errBusy
	}
	if err := errors.Join(c.hold(ctx, n, neighbour, 0, 0), c.hold(ctx, n, leaker, 0, 0)); err != nil {
		return err
	}
	size := pick[model.Bytes](dice, 32, 84, 84) * model.MiB
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lasts)
		defer cancel()
		_ = c.hold(ctx, n, leaker, size, 16)           // it may be killed
		_ = c.hold(ctx, n, neighbour, neighbourUse, 0) // if it is killed, the checker says so
	})
	return nil
}

// starving starts a container that needs more memory than it declares, and keeps it until the next review has passed.
func starving(kind string, need model.Bytes, flags string) injection {
	return func(c *campaign, ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
		if c.restarting[n] != nil { // only one node restarts at a time, so the next can start a container
			n = c.Nodes[(slices.Index(c.Nodes, n)+1)%len(c.Nodes)]
		}
		if slices.ContainsFunc(c.visitors[n], func(name string) bool { return kindOf(name) == kind }) {
			return errBusy
		}
		name := fmt.Sprint(kind, dice.Uint32())
		c.visitors[n] = append(c.visitors[n], name) // one that failed may have started all the same
		_, err := n.Docker(ctx, strings.Fields(fmt.Sprint("run --detach --pull=never --network=none --name=", name, declaring(32*model.MiB), flags,
			" ", testbed.Image, " serve --hold=", int64(need/model.MiB)))...)
		return err
	}
}

// loopsCured demands that each curable container runs, with all that it needs.
func (c *campaign) loopsCured(context.Context) error {
	for _, n := range c.Nodes {
		for _, s := range c.checker.seen(n, curable) {
			if k, there := s.kernel(); !s.created && (!there || k.Memory < curableNeed) {
				return fmt.Errorf("%s on %s holds %v of the %v that it needs; running: %v", s.Name, n.Hostname, k.Memory, curableNeed, there)
			}
		}
	}
	return nil
}

// removeVisitors makes way for new ones. One that stays is checked like any other.
func (c *campaign) removeVisitors(ctx context.Context) {
	for n, names := range c.visitors {
		for _, name := range names {
			timed, cancel := context.WithTimeout(ctx, 5*commandTimeout)
			_, _ = n.Docker(timed, "rm", "--force", name)
			cancel()
			c.removed[name] = true
		}
	}
	clear(c.visitors)
}

// updateMemory is the operator's `docker update --memory`, which Trimtab must tell from its own.
func (c *campaign) updateMemory(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	memory := model.Bytes(49+dice.IntN(16)) * model.MiB
	_, err := n.Docker(ctx, "update", fmt.Sprint("--memory=", int64(memory)), fmt.Sprint("--memory-swap=", int64(memory)), solo)
	if err == nil {
		c.soloMemory[n] = nil
	}
	c.soloMemory[n] = append(c.soloMemory[n], memory) // one that failed may have been made all the same
	return err
}

// declared gives a subject the memory that the operator last set, if Docker's record is one that the operator may have set.
func (c *campaign) declared(n *testbed.Node, s subject) subject {
	if asked := c.soloMemory[n]; s.service == solo && slices.Contains(asked, s.recorded) {
		s.memory = s.recorded
	} else if s.service == solo {
		s.memory = asked[0]
	}
	return s
}
