package agent

import (
	"context"
	"time"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/bandwidth"
	"trimtab/model/cpu"
	"trimtab/model/memory"
)

const (
	ticksPerReport = 10
	// After policyStaleAfter with no answer from the coordinator, the latencies in its last policy are ignored. The rest
	// of the policy stays in force.
	policyStaleAfter = 10 * time.Second
)

// loop runs until ctx ends. It ticks every 100 ms, reports every second, and handles events in between.
func (a *Agent) loop(ctx context.Context, snapshots mailbox[docker.Snapshot], policies mailbox[model.Policy]) {
	a.readHostKills()
	// Nothing more is done before Docker's first snapshot, since no container is yet known to be running or gone.
	select {
	case <-ctx.Done():
		return
	case s := <-snapshots:
		a.readPauses()
		a.reconcile(ctx, time.Now(), s)
	}

	ticker := time.NewTicker(memory.Tick)
	defer ticker.Stop()
	for ticks := 0; ; {
		select {
		case <-ctx.Done():
			return
		case s := <-snapshots:
			a.reconcile(ctx, time.Now(), s)
			a.sizeMemory(ctx, time.Now())
		case <-a.disk.Written():
			a.sizeMemory(ctx, time.Now())
		case result := <-a.syncer.Results():
			a.syncer.Finish(time.Now(), result)
		case p := <-policies:
			a.applyPolicy(time.Now(), p)
			a.followPackets()
		case round := <-a.packets.Rounds():
			a.receivePackets(round)
		case <-ticker.C:
			began := time.Now()
			// The first report waits for the second sample, which makes use known.
			ticks++
			if ticks%ticksPerReport == 1 {
				a.packets.RequestRound() // a tick ahead, so that the report has the answer
			}
			reporting := ticks%ticksPerReport == 2
			if reporting {
				a.readPauses() // before the tick, so that a report of a pause shows its effect
			}
			a.tick(ctx, began)
			if reporting {
				a.capDisks(time.Now())
				a.housekeep(ctx, began)
				a.report(began)
			}
			a.lastTick.Store(&began)
			a.metrics.tick.Observe(time.Since(began).Seconds())
		}
	}
}

// tick is one turn of the fast loop: sample, decide, apply, and check that the limits still hold.
func (a *Agent) tick(ctx context.Context, now time.Time) {
	for _, t := range a.running {
		a.sample(t)
	}
	a.sampleHost()

	a.decideMemory(now)
	for _, t := range a.running {
		for _, d := range bandwidth.Decide(&a.host.Facts, t.ForBandwidth()) {
			a.apply(t, d)
		}
	}
	for _, d := range a.cpu.Decide(time.Now(), a.forCPU(now)) {
		a.apply(a.find(d.Container), d)
	}

	for _, t := range a.running {
		a.release(now, t)
		a.verify(ctx, now, t)
		a.setOOMScore(now, t)
	}
	a.syncMemory(ctx, now)
}

// forCPU lists the running containers for the CPU controller. The result is valid until the next call.
func (a *Agent) forCPU(now time.Time) []cpu.Container {
	a.cpuInput = a.cpuInput[:0]
	for _, t := range a.running {
		a.cpuInput = append(a.cpuInput, t.ForCPU(now))
	}
	return a.cpuInput
}

// sizeMemory runs between ticks, after a Docker event or a journal write. A container that has just started or been
// killed may need its service's known memory size before the next tick.
func (a *Agent) sizeMemory(ctx context.Context, now time.Time) {
	a.decideMemory(now)
	for _, t := range a.running {
		a.setOOMScore(now, t)
	}
	a.syncMemory(ctx, now)
}

// decideMemory runs the memory controller, and applies its decisions. It first works out which containers may
// be written to, which the CPU controller relies on too.
func (a *Agent) decideMemory(now time.Time) {
	a.countKills(now)
	for _, t := range a.all() {
		a.authorize(now, t)
	}
	for _, d := range memory.Decide(time.Now(), a.host, a.memoryInput) {
		a.apply(a.find(d.Container), d)
	}
}

// housekeep does the work that is needed only once a second.
func (a *Agent) housekeep(ctx context.Context, now time.Time) {
	a.restoreOrphans(now)
	a.syncStopped(ctx, now)
	a.readHostKills()
	a.forgetKills(now)
	a.listMemoryInput(now)
	if now.Sub(a.policyAt) > policyStaleAfter {
		a.host.FastLoopOff, a.cpu.FastLoopOff = false, false // with no scaler to move the baselines, only the fast loop can react
		for _, t := range a.running {
			t.Policy = t.Policy.Lasting()
		}
	}
	for _, t := range a.running {
		a.state.seen(now, t.Info)
	}
	for _, service := range a.state.forget(now) {
		a.metrics.forget(service)
	}
	a.state.saveIfDue(now, a.policy)
}
