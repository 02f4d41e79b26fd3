package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"trimtab/model"
	"trimtab/test/testbed"
)

type injection func(*campaign, context.Context, *testbed.Node, *rand.Rand) error

// A fault has not landed if inject fails.
type fault struct {
	name   string
	cards  int
	inject injection
}

var errBusy = errors.New("an earlier fault is in the way")

// shuffled returns the faults in a random order, in which every kind comes up once before any does twice.
func shuffled(dice *rand.Rand, short bool) []fault {
	kinds := []fault{
		{"SIGKILL of an agent", 5, (*campaign).killAgent},
		{"SIGKILL of a coordinator", 4, (*campaign).killCoordinator},
		{"SIGKILL of a coordinator that scales", 2, (*campaign).killDuringScaling},
		{"SIGKILL of a gateway", 3, (*campaign).killGateway},
		{"Reload or handover", 2, (*campaign).signal},
		{"dockerd restart", 1, (*campaign).restartEngine},
		{"Partition", 1, dropping("")},
		{"Partition of gossip alone", 1, dropping("-p tcp --dport 7382:7383", "-p udp --dport 7382:7383")},
		{"Packet loss of 30%", 2, dropping("-m statistic --mode random --probability 0.3")},
		{"Container churn", 5, (*campaign).churn},
		{"Redeploy", 2, (*campaign).redeploy},
		{"docker update", 3, (*campaign).update},
		{"Pin or unpin", 4, (*campaign).pin},
		{"docker update of memory", 2, (*campaign).updateMemory},
		{"Leak beside a neighbour", 3, (*campaign).leak},
		{"Restart loop that growth cures", 1, starving(curable, curableNeed, "--restart=always -l trimtab.enable=true -l trimtab.memory.max=128m")},
		{"Restart loop past the range", 1, starving(hopeless, 96*model.MiB, "--restart=always -l trimtab.enable=true -l trimtab.memory.max=48m")},
		{"OOM kill with no label", 1, starving(doomed, 96*model.MiB, "")},
		{"Memory wave", 5, (*campaign).wave},
		{"Full disk", 2, (*campaign).fillDisk},
		{"Corrupt store", 2, (*campaign).corrupt},
		{"Skewed span clock", 2, spans(200, 48*time.Hour)},
		{"Span flood", 1, spans(30_000, 0)},
	}
	if !short {
		kinds = append(kinds,
			fault{"`manage` sets or unsets a label", 4, (*campaign).manage},
			fault{"Slow service", 2, (*campaign).slowDown},
			fault{"Batch work on the disk", 2, (*campaign).scan},
			fault{"Receiver down", 1, (*campaign).refuseMessages},
		)
	}
	var rest []fault
	for _, f := range kinds {
		rest = append(rest, slices.Repeat([]fault{f}, f.cards-1)...)
	}
	for _, part := range [][]fault{kinds, rest} {
		dice.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
	}
	return append(kinds, rest...)
}

func upTo(dice *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(dice.Int64N(int64(most)))
}

func (c *campaign) kill(role string, p *testbed.Process, n *testbed.Node, dice *rand.Rand) error {
	if p.Ended() {
		return errBusy
	}
	p.Stop(syscall.SIGKILL)
	c.holdOff(role, n, upTo(dice, 4*time.Second), nil)
	return nil
}

func (c *campaign) killAgent(_ context.Context, n *testbed.Node, dice *rand.Rand) error {
	return c.kill("agent", n.Agent, n, dice)
}

func (c *campaign) killCoordinator(_ context.Context, n *testbed.Node, dice *rand.Rand) error {
	return c.kill("coordinator", n.Coordinator, n, dice)
}

func (c *campaign) killGateway(_ context.Context, n *testbed.Node, dice *rand.Rand) error {
	return c.kill("gateway", n.Gateway, n, dice)
}

func (c *campaign) signal(_ context.Context, n *testbed.Node, dice *rand.Rand) error {
	p := pick(dice, n.Agent, n.Coordinator)
	if p.Ended() {
		return errBusy
	}
	p.Signal(pick(dice, syscall.SIGUSR1, syscall.SIGUSR2))
	if p == n.Agent {
		c.agentStarted[n] = time.Now()
	}
	return nil
}

func pick[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }

func (c *campaign) restartEngine(ctx context.Context, n *testbed.Node, _ *rand.Rand) error {
	if len(c.restarting) > 0 {
		return errBusy
	}
	done := make(chan error, 1)
	c.restarting[n] = done
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.patience)
		defer cancel()
		done <- n.Restart(ctx)
	}()
	return nil
}

// dropping drops the packets that match, to and from the other nodes.
func dropping(matches ...string) injection {
	return func(c *campaign, ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
		rules := func(ctx context.Context, verb string) error {
			var script string
			for _, match := range matches {
				script += fmt.Sprintf("iptables -w %s INPUT -i eth0 %s -j DROP; iptables -w %[1]s OUTPUT -o eth0 %[2]s -j DROP\n", verb, match)
			}
			_, err := n.Shell(context.WithoutCancel(ctx), script)
			return err
		}
		if !c.holdOff("network", n, time.Second+upTo(dice, 20*time.Second), func(ctx context.Context) error { return rules(ctx, "-D") }) {
			return errBusy
		}
		return rules(ctx, "-I")
	}
}

func (c *campaign) churn(ctx context.Context, n *testbed.Node, dice *rand.Rand) (err error) {
	switch victims := c.checker.running(n, pick(dice, "chaos_web", "chaos_cache", "chaos_pinned", "chaos_roamer")); {
	case dice.IntN(2) == 0 && len(victims) > 0:
		_, err = n.Docker(ctx, "kill", victims[0].ID)
	case dice.IntN(4) == 0:
		_, err = n.Docker(ctx, "restart", "--time=0", solo)
	default:
		name := fmt.Sprint("brief", dice.Uint32())
		c.holdOff(name, n, upTo(dice, 5*time.Second), func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, commandTimeout)
			defer cancel()
			_, _ = n.Docker(ctx, "rm", "--force", name) // one that stays is checked like any other
			return nil
		})
		_, err = n.Run(ctx, name, strings.Fields(declaring(usualMemory)+"-l trimtab.enable=true -l trimtab.class=bronze -l trimtab.net.egress=5mbit"), "idle")
	}
	return err
}

func (c *campaign) redeploy(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	limit := func(memory model.Bytes) string {
		return fmt.Sprintf("--limit-memory=%d --container-label-add=%s=%[1]d", int64(memory), declaredLabel)
	}
	change := pick(dice, "--force", limit(usualMemory), limit(56*model.MiB), "--label-add=trimtab.class=bronze", "--label-add=trimtab.class=gold")
	_, err := n.Docker(ctx, strings.Fields("service update --detach --no-resolve-image "+change+" "+pick(dice, "chaos_web", "chaos_cache", "chaos_pinned", "chaos_roamer"))...)
	return err
}

// update is a `docker update` that Docker acknowledged.
type update struct {
	pid   int
	cores float64
}

func (c *campaign) update(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	found := c.checker.running(n, solo)
	// Until it is managed, an update would only be what it declares.
	if len(found) == 0 || !found[0].touched {
		return errBusy
	}
	cores := float64(21+dice.IntN(19)) / 100
	if cores == found[0].cores {
		return errors.New("it declares that already")
	}
	delete(c.updates, n)
	_, err := n.Docker(ctx, "update", fmt.Sprint("--cpus=", cores), solo)
	if err == nil {
		c.updates[n] = update{found[0].PID, cores}
	}
	return err
}

func (c *campaign) pin(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	return c.setPin(ctx, n, pick(dice, 0.0, 1, 1, 1, 1, 1)*float64(25+dice.IntN(50))/100)
}

func (c *campaign) setPin(ctx context.Context, n *testbed.Node, cores float64) error {
	args := []string{"pin", "chaos_pinned", fmt.Sprint("--cpus=", cores)}
	if cores == 0 {
		args = []string{"unpin", "chaos_pinned"}
	}
	_, err := n.Trimtab(ctx, args...)
	if err == nil {
		c.pins = nil
	}
	c.pins = append(c.pins, cores) // one that failed may have been made all the same
	return err
}

// wave fills the cache nearly to the limit that the kernel has now, and never past it. A kill can then only be Trimtab's doing.
func (c *campaign) wave(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	found := c.checker.running(n, "chaos_cache")
	if len(found) != 1 {
		return errBusy
	}
	k, err := found[0].Kernel()
	if err != nil {
		return err
	}
	const ownUse = 10 // MiB, with the probe
	mib := pick(dice, 0, 1, 1, 1) * (int(k.Limits.Memory.Or(0)>>20)*95/100 - ownUse)
	// The request is made from inside the container, since a successor at its address may have a lower limit.
	_, err = n.Docker(ctx, "exec", found[0].ID, "/workload", "probe", "--url", fmt.Sprint("http://127.0.0.1:8080/hold?mib=", mib))
	return err
}

func (c *campaign) fillDisk(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	free := func(ctx context.Context) error {
		_, err := n.Shell(ctx, `rm -f "$TRIMTAB_STATE_DIR/filler"`)
		return err
	}
	if !c.holdOff("disk", n, time.Second+upTo(dice, 15*time.Second), free) {
		return errBusy
	}
	_, err := n.Shell(ctx, `cat /dev/zero 2>&1 >"$TRIMTAB_STATE_DIR/filler" | grep -q space`)
	return err
}

// corrupt overwrites part of a state file under its daemon, which then dies and has to read it.
func (c *campaign) corrupt(ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
	file, owner := pick(dice, "coordinator.db", "agent.json", "journal/*.json"), n.Agent
	if file == "coordinator.db" {
		owner = n.Coordinator
	} else {
		delete(c.updates, n) // only the journal tells an update from what was declared
	}
	if strings.HasPrefix(file, "journal") {
		for _, s := range c.checker.seen(n, "") {
			c.journalLost[s.ID] = true
		}
	}
	owner.Stop(syscall.SIGKILL)
	_, err := n.Shell(ctx, fmt.Sprintf(`for file in "$TRIMTAB_STATE_DIR"/%s; do
		size=$(stat -c %%s "$file")
		yes %d | head -c $((size / 4 + 1)) | dd of="$file" seek=$((size * %d / 100)) oflag=seek_bytes conv=notrunc
	done`, file, dice.Uint64(), dice.IntN(75)))
	return err
}

// spans sends slow spans in the name of web, each from a clock that is off by up to skew.
func spans(count int, skew time.Duration) injection {
	return func(_ *campaign, ctx context.Context, n *testbed.Node, dice *rand.Rand) error {
		var batch []string
		for range count {
			start := time.Now().Add(time.Duration((2*dice.Float64() - 1) * float64(skew)))
			batch = append(batch, fmt.Sprintf(`{"traceId":"%016x","id":"0000000000000001","kind":"SERVER","name":"get /%d","timestamp":%d,"duration":%d,"localEndpoint":{"serviceName":"web"}}`,
				dice.Uint64(), dice.IntN(1000), start.UnixMicro(), 1+dice.IntN(2e6)))
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://127.0.0.1:9411/api/v2/spans", strings.NewReader("["+strings.Join(batch, ",")+"]"))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Close = true
		response, err := n.HTTP().Do(request)
		if err == nil {
			response.Body.Close()
		}
		return err
	}
}
