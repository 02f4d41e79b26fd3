package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/cpu"
	"trimtab/model/sizing"
)

const (
	ticksPerReport = 10
	// policyStaleAfter is when a silent coordinator's word on latency stops
	// counting. The rest of its policy stands.
	policyStaleAfter = 10 * time.Second
)

func (a *Agent) loop(ctx context.Context, snapshots mailbox[docker.Snapshot], policies mailbox[model.Policy]) {
	// Until Docker has spoken, no container is known to be there or to be gone.
	select {
	case <-ctx.Done():
		return
	case s := <-snapshots:
		a.readBrake()
		a.reconcile(ctx, time.Now(), s)
	}

	ticker := time.NewTicker(sizing.Tick)
	defer ticker.Stop()
	for ticks := 0; ; {
		select {
		case <-ctx.Done():
			return
		case s := <-snapshots:
			a.reconcile(ctx, time.Now(), s)
			a.sizeMemory(ctx, time.Now())
		case <-a.disk.written:
			a.sizeMemory(ctx, time.Now())
		case outcome := <-a.recorded:
			a.takeRecorded(time.Now(), outcome)
		case p := <-policies:
			a.obey(time.Now(), p)
			a.followPackets()
		case round := <-a.packets.Rounds():
			a.takePackets(round)
		case <-ticker.C:
			began := time.Now()
			// The first report waits for the second sample, which makes use known.
			ticks++
			if ticks%ticksPerReport == 1 {
				a.packets.Ask() // a tick ahead, so that the report has the answer
			}
			reporting := ticks%ticksPerReport == 2
			if reporting {
				a.readBrake() // before the tick, so that a report of a pause shows its effect
			}
			a.tick(ctx, began)
			if reporting {
				a.capDisks(time.Now())
				a.tidy(ctx, began)
				a.report(began)
			}
			a.lastTick.Store(&began)
			a.metrics.tick.Observe(time.Since(began).Seconds())
		}
	}
}

// tick is one turn of the fast loop: observe, decide, apply.
func (a *Agent) tick(ctx context.Context, now time.Time) {
	for _, t := range a.tracked {
		a.sample(t)
	}
	a.sampleHost()

	a.decide(now, sizing.Decide)
	for _, d := range a.cpu.Decide(time.Now(), a.forCPU(now)) {
		a.apply(a.find(d.Container), d)
	}

	for _, t := range a.tracked {
		a.release(now, t)
		a.verify(ctx, now, t)
		a.setOOMScore(now, t)
	}
	a.recordMemory(ctx, now)
}

// forCPU lists the running containers for the CPU controller. The result is valid until the next call.
func (a *Agent) forCPU(now time.Time) []cpu.Container {
	a.cpuInput = a.cpuInput[:0]
	for _, t := range a.tracked {
		a.cpuInput = append(a.cpuInput, t.ForCPU(now))
	}
	return a.cpuInput
}

// sizeMemory runs between ticks, when Docker has news or the journal has been written. A container
// that has just started or been killed may not have 100 ms to wait for its learned size.
func (a *Agent) sizeMemory(ctx context.Context, now time.Time) {
	a.decide(now, sizing.DecideMemory)
	for _, t := range a.tracked {
		a.setOOMScore(now, t)
	}
	a.recordMemory(ctx, now)
}

func (a *Agent) decide(now time.Time, decide func(time.Time, *sizing.Host, []*sizing.Container) []model.Decision) {
	a.countKills(now)
	for _, t := range slices.Concat(a.tracked, a.stopped) {
		a.authorize(now, t)
	}
	for _, d := range decide(time.Now(), a.host, a.sized) {
		a.apply(a.find(d.Container), d)
	}
}

// tidy does the chores that can wait a second.
func (a *Agent) tidy(ctx context.Context, now time.Time) {
	a.sweepJournal(now)
	a.recordStopped(ctx, now)
	a.tidyKills(now)
	a.listSized(now)
	if now.Sub(a.policyAt) > policyStaleAfter {
		a.host.FastLoopOff, a.cpu.FastLoopOff = false, false // with nobody to move the baselines, its reflexes are all there is
		for _, t := range a.tracked {
			t.Policy = t.Policy.Lasting()
		}
	}
	for _, t := range a.tracked {
		a.learned.seen(now, t.Info)
	}
	for _, service := range a.learned.forget(now) {
		a.metrics.forget(service)
	}
	a.learned.saveIfDue(now, a.policy)
}

// obey takes a coordinator's policy, unless it is a deposed one's or unreadable.
func (a *Agent) obey(now time.Time, p model.Policy) {
	if p, a.standing.policy = p.Succeed(a.policy); a.standing.policy != nil {
		return
	}
	if !sameOrders(a.policy, p) {
		a.learned.changed = true
	}
	a.policy, a.policyAt = p, now
	a.host.FastLoopOff, a.cpu.FastLoopOff = p.FastLoopOff, p.FastLoopOff
	for _, t := range slices.Concat(a.tracked, a.stopped) {
		before := t.Policy
		t.Policy = p.For(t.Info.Service)
		if a.unpin(t) || !maps.Equal(before.Labels, t.Policy.Labels) {
			a.relabel(now, t)
		}
	}
}

// sameOrders reports whether two policies agree on all that must outlast a
// restart at once. The rest is saved on the usual beat.
func sameOrders(a, b model.Policy) bool {
	if a.Epoch != b.Epoch || a.Revision != b.Revision || len(a.Pauses) != len(b.Pauses) {
		return false
	}
	for i, p := range a.Pauses {
		if q := b.Pauses[i]; p.Service != q.Service || !p.Since.Equal(q.Since) {
			return false
		}
	}
	return hasPinsOf(a, b) && hasPinsOf(b, a)
}

func hasPinsOf(a, b model.Policy) bool {
	for service, p := range b.Services {
		if a.Services[service].Pin != p.Pin {
			return false
		}
	}
	return true
}
