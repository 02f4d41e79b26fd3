package main

import (
	"cmp"
	"context"
	_ "embed" // stack.yml
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

//go:embed stack.yml
var stack string

const (
	// reviewEvery is the number of faults between times at which all is healed, and must converge.
	reviewEvery = 50
	// The faults seldom leave the cluster fit to start a move. So after every lullEvery
	// they wait for one, for lull at most, and the next then land in the middle of it.
	lullEvery, lull = 17, 12 * time.Second
	// commandTimeout gives up on a command that a fault has hung.
	commandTimeout = 3 * time.Second
	// solo is a managed container on each node, outside Swarm, that the operator updates.
	solo = "solo"
	// usualMemory is what most containers declare.
	usualMemory = 48 * model.MiB
	// gatewayPort is that of each node's gateway.
	gatewayPort = ":8000"
)

// campaign belongs to one goroutine. Only the requests, the leaks, the scans, the checker, the shuffler and restarts of dockerd run beside it.
type campaign struct {
	plan
	*testbed.Lab
	checker  *checker
	client   *http.Client
	shuffler *shuffler
	inbox    testbed.Inbox
	release  testbed.Release
	cleanUps []func()

	// earlier is the outcome of the Swarms before this one.
	earlier outcome
	// dir, if set, gets this Swarm's logs. documented counts the violations whose evidence is there.
	dir        string
	documented int

	landed, midMove          map[string]int
	moves                    map[uint64]placement.Outcome
	requests, served, echoed atomic.Int64
	longestRecovery          time.Duration

	// countsReset holds the numbers of the moves after which the campaign has scaled their service back.
	countsReset map[uint64]bool

	// healings are due at their time, and each is the only one with its name.
	healings []healing
	// restarting holds, by node, the result of a restart of dockerd that is under way.
	restarting map[*testbed.Node]chan error
	// pins are the quotas that may be pinned: the last that was acknowledged, and any asked for since. Zero is none.
	pins []float64
	// egress holds, like pins, the values that `trimtab manage` may have set.
	egress []string
	// updates holds the operator's latest on each node.
	updates map[*testbed.Node]update
	// soloMemory holds, like pins, the limits that solo may declare on each node.
	soloMemory map[*testbed.Node][]model.Bytes
	// journalLost holds the ids of the containers that ran while their node's journal was corrupted.
	journalLost map[string]bool

	// incidents holds the id of each that a review has listed, and announced those that the next review must list too.
	incidents map[uint64]bool
	announced []incident.Incident
	// secrets describes each text that nothing may show.
	secrets map[string]string
	// volume is the flag that gives a container the file on the disk.
	volume string

	// background runs the leaks, and the requests during a scan.
	background sync.WaitGroup
	// visitors holds the names of the containers that faults have started to stay until the next review, and removed those of earlier ones.
	visitors map[*testbed.Node][]string
	removed  map[string]bool
	// killsChecked is when the kills were last compared with Trimtab's reports.
	killsChecked                time.Time
	agentStarted, engineStarted map[*testbed.Node]time.Time
}

type healing struct {
	name string
	at   time.Time
	heal func(context.Context) error
}

// newCampaign keeps its logs under a name in the plan's directory.
func newCampaign(p plan, lab *testbed.Lab, earlier outcome, name string) *campaign {
	lab.Binary = cmp.Or(p.binary, lab.Binary)
	c := &campaign{
		earlier: earlier, release: lab.Nodes[0].Release(), egress: []string{""}, incidents: map[uint64]bool{}, secrets: map[string]string{},
		plan: p, Lab: lab, checker: newChecker(lab.Nodes, p.log), client: lab.HTTP(), shuffler: &shuffler{log: p.log},
		landed: map[string]int{}, midMove: map[string]int{}, moves: map[uint64]placement.Outcome{}, countsReset: map[uint64]bool{},
		restarting: map[*testbed.Node]chan error{}, pins: []float64{0}, updates: map[*testbed.Node]update{},
		soloMemory: map[*testbed.Node][]model.Bytes{}, journalLost: map[string]bool{}, visitors: map[*testbed.Node][]string{}, removed: map[string]bool{},
		agentStarted: map[*testbed.Node]time.Time{}, engineStarted: map[*testbed.Node]time.Time{},
	}
	if p.logs != "" {
		c.dir = filepath.Join(p.logs, name)
	}
	return c
}

func (c *campaign) close() {
	for _, cleanUp := range c.cleanUps {
		cleanUp()
	}
}

func (c *campaign) run(ctx context.Context) error {
	if err := errors.Join(c.openInbox(), c.deploy(ctx)); err != nil {
		return err
	}
	var beside sync.WaitGroup
	defer beside.Wait()
	defer c.background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	beside.Go(func() { c.checker.watch(ctx) })
	for _, n := range c.Nodes {
		beside.Go(func() { c.sendLoad(ctx, n) })
		beside.Go(func() { c.sendUploads(ctx, n) })
		beside.Go(func() { c.shuffler.run(ctx, n) })
	}

	var deck []fault
	order := rand.New(rand.NewPCG(c.seed, 0))
	for done, reviewed, lulled := 0, -reviewEvery, 0; c.earlier.landed()+done < c.faults; {
		if done-reviewed == reviewEvery {
			if err := c.review(ctx); err != nil {
				return err
			}
			reviewed = done
			c.removeVisitors(ctx)
			c.shuffler.active.Store(done > 0) // no service may move in its first minute
			if err := c.converge(ctx, "order refused", c.giveOrders); err != nil {
				return err
			}
		}
		if done >= reviewEvery && (done-reviewed)%lullEvery == 0 && lulled != done {
			lulled = done
			for until := time.Now().Add(lull); !c.checker.moveUnderWay() && time.Now().Before(until); {
				if err := c.pass(ctx, 100*time.Millisecond); err != nil {
					return err
				}
			}
		}
		if len(deck) == 0 {
			deck = shuffled(order, c.short)
		}
		f, n := deck[0], c.Nodes[order.IntN(len(c.Nodes))]
		// Each fault has a random source of its own, so that one which cannot land changes no later one.
		timed, cancel := context.WithTimeout(ctx, commandTimeout)
		began, moving := time.Now(), c.checker.moveUnderWay()
		err := f.inject(c, timed, n, rand.New(rand.NewPCG(order.Uint64(), 0)))
		cancel()
		if deck = deck[1:]; err == nil {
			done++
			c.landed[f.name]++
			if moving {
				c.midMove[f.name]++
			}
			c.log.Info(f.name, "node", n.Hostname, "number", c.earlier.landed()+done, "moving", moving)
		} else {
			c.log.Info(f.name+" did not land", "node", n.Hostname, "error", err)
		}
		if err := c.pass(ctx, time.Duration(order.ExpFloat64()*float64(c.meanGap))-time.Since(began)); err != nil {
			return err
		}
	}
	if err := c.review(ctx); err != nil {
		return err
	}
	return c.finish(ctx)
}

// giveOrders gives a series of faults an acknowledged pin and label that it could lose.
func (c *campaign) giveOrders(ctx context.Context) error {
	var orders errgroup.Group
	orders.Go(func() error { return c.setPin(ctx, c.Nodes[0], 0.3) })
	orders.Go(func() error { return c.setEgress(ctx, c.Nodes[0], "8mbit") })
	return orders.Wait()
}

func (c *campaign) deploy(ctx context.Context) error {
	var nodes errgroup.Group
	for _, n := range c.Nodes {
		c.soloMemory[n] = []model.Bytes{usualMemory}
		nodes.Go(func() error {
			// The state directory gets a file system of its own, so that a fault can fill it.
			if _, err := n.Shell(ctx, `mkdir -p "$TRIMTAB_STATE_DIR"; mount -t tmpfs -o size=32m tmpfs "$TRIMTAB_STATE_DIR"`); err != nil {
				return err
			}
			_, err := n.Run(ctx, solo, strings.Fields(declaring(usualMemory)+"--restart=always -l trimtab.enable=true -l trimtab.class=gold -l trimtab.cpu.max=0.4"), "idle")
			return err
		})
		nodes.Go(func() error { return startNeighbours(ctx, n) })
	}
	if !c.short {
		nodes.Go(func() error { return c.startReaders(ctx) })
	}
	if err := nodes.Wait(); err != nil {
		return err
	}
	deploy := c.Nodes[0].Command(ctx, "docker", "stack", "deploy", "--resolve-image=never", "--compose-file=-", "chaos")
	deploy.Stdin = strings.NewReader(stack)
	if out, err := deploy.CombinedOutput(); err != nil {
		return fmt.Errorf("deploy the stack: %w: %s", err, out)
	}
	return nil
}

// pass lets time go by, in which it heals what is due and, as systemd would, starts what has ended.
func (c *campaign) pass(ctx context.Context, d time.Duration) (err error) {
	c.keepNewEvidence(ctx)
	for until := time.Now().Add(d); err == nil; {
		c.healings = slices.DeleteFunc(c.healings, func(h healing) bool {
			due := time.Now().After(h.at)
			if due {
				err = errors.Join(err, h.heal(ctx))
			}
			return due
		})
		for _, n := range c.Nodes {
			select {
			case failure := <-c.restarting[n]:
				delete(c.restarting, n)
				c.engineStarted[n] = time.Now()
				err = errors.Join(err, failure)
			default:
			}
			if (n.Agent == nil || n.Agent.Ended()) && c.holdOff("agent", n, time.Second, nil) {
				err = errors.Join(err, n.StartAgent())
				c.agentStarted[n] = time.Now()
			}
			if (n.Coordinator == nil || n.Coordinator.Ended()) && c.holdOff("coordinator", n, time.Second, nil) {
				err = errors.Join(err, n.StartCoordinator("--placement-settle=1s", "--moves-per-hour=1000"))
			}
			if (n.Gateway == nil || n.Gateway.Ended()) && c.holdOff("gateway", n, time.Second, nil) {
				err = errors.Join(err, n.StartGateway("--gateway-listen=0.0.0.0"+gatewayPort))
			}
		}
		if time.Now().After(until) {
			break
		}
		err = errors.Join(err, load.Sleep(ctx, min(time.Until(until), 100*time.Millisecond)))
	}
	return err
}

// holdOff claims a name on a node for some time, and then calls heal unless it is nil. It reports false if the name is taken.
func (c *campaign) holdOff(name string, n *testbed.Node, d time.Duration, heal func(context.Context) error) bool {
	name += " on " + n.Hostname
	if slices.ContainsFunc(c.healings, func(h healing) bool { return h.name == name }) {
		return false
	}
	if heal == nil {
		heal = func(context.Context) error { return nil }
	}
	c.healings = append(c.healings, healing{name, time.Now().Add(d), heal})
	return true
}
