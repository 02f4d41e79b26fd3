package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/agent/outbox"
	"trimtab/internal/gossip"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/fleet"
)

// mostMembers bounds the agents that join the gossip. Each member keeps a record of every other, so a thousand
// do not fit on one core. The rest make the same calls, each from a port of its own, and skip only the membership.
const mostMembers = 100

// syntheticAgents send a fleet's reports through the real transport, and acknowledge their policies without applying them.
type syntheticAgents struct {
	size                   fleet.Fleet
	joined, answered, lost atomic.Int64

	cancel  context.CancelFunc
	running sync.WaitGroup
}

type exchange func(context.Context, model.Report) (model.Policy, error)

// startAgents spreads their reports evenly over each second. The caller must call stop, even after an error.
func startAgents(ctx context.Context, size fleet.Fleet, keyFile string, seed uint64) (*syntheticAgents, error) {
	a := &syntheticAgents{size: size}
	ctx, a.cancel = context.WithCancel(ctx)
	coordinator := gossip.Member{Role: gossip.Coordinator, Addr: netip.MustParseAddrPort(crowdSeed)}
	began, loopback := time.Now(), coordinator.Addr.Addr()
	for i := range int(size) {
		node, member := size.Node(i, seed), i < mostMembers
		mesh, err := gossip.Open(gossip.Config{
			Role: gossip.Agent, Node: node.Name(), KeyFile: keyFile, Log: slog.New(slog.DiscardHandler),
			Listen: netip.AddrPortFrom(loopback, uint16(crowdFirstPort+i)), Advertise: loopback,
			Seeds: func(context.Context) []string {
				if member {
					return []string{crowdSeed}
				}
				return nil
			},
		})
		if err != nil {
			return a, err
		}
		send := exchange(gossip.NewUplink(mesh).Exchange)
		if !member {
			send = func(ctx context.Context, r model.Report) (model.Policy, error) {
				return gossip.Exchange.Call(ctx, mesh, coordinator, r)
			}
		}
		a.running.Go(func() {
			defer mesh.Close()
			a.report(ctx, node, began.Add(time.Duration(i)*time.Second/time.Duration(size)), send)
		})
	}
	return a, nil
}

// report makes one exchange at a time, as a real agent does, and skips the seconds that one takes too long for.
func (a *syntheticAgents) report(ctx context.Context, node *fleet.Node, phase time.Time, send exchange) {
	var held model.Policy
	if load.Sleep(ctx, (time.Until(phase)%time.Second+time.Second)%time.Second) != nil {
		return
	}
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		report := node.Report(time.Now())
		report.Epoch, report.Revision, report.AppliedPauses = held.Epoch, held.Revision, held.Pauses
		attempt, cancel := context.WithTimeout(ctx, outbox.ExchangeTimeout)
		policy, err := send(attempt, report)
		if cancel(); err == nil {
			policy, err = policy.Supersede(held)
		}
		if err != nil {
			a.lost.Add(1)
			continue
		}
		if held.Epoch == 0 {
			a.joined.Add(1)
		}
		held = policy
		a.answered.Add(1)
	}
}

func (a *syntheticAgents) haveJoined() error {
	if joined := a.joined.Load(); joined < int64(a.size) {
		return fmt.Errorf("only %d of %d have", joined, a.size)
	}
	return nil
}

func (a *syntheticAgents) stop() {
	a.cancel()
	a.running.Wait()
}
