package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"trimtab/agent/taps"
	"trimtab/model"
	"trimtab/model/slo"
)

// LatencySource is where the latency of requests comes from.
type LatencySource string

// The sources. Spans count under both, wherever packets give no figure.
const (
	LatencyAuto  LatencySource = "auto"
	LatencySpans LatencySource = "spans"
)

var (
	errSpansOnly    = errors.New("--latency-source is spans")
	errRemoteEngine = errors.New("the engine runs on another kernel; run trimtab on the engine's own host")
	errNotAttached  = errors.New("the agent is about to attach its packet filter")
)

// packetTiming connects the loop to package taps, and holds the latest round of timings.
type packetTiming struct {
	*taps.Follower
	// off says why no packet is timed on this host, once that is known.
	off    atomic.Pointer[error]
	latest taps.Round
}

// timePackets runs the packet filters, on its own goroutine, until ctx ends. If they cannot run, it records why and returns.
func (a *Agent) timePackets(ctx context.Context) {
	err := errRemoteEngine
	if a.cfg.LatencySource == LatencySpans {
		err = errSpansOnly
	} else if a.local {
		err = a.packets.Run(ctx)
	}
	if err != nil {
		a.packets.off.Store(&err)
	}
}

// runsAgent reports whether this agent is the container's first process, or the child of its init.
func runsAgent(c *model.Container) bool { return c.PID == os.Getpid() || c.PID == os.Getppid() }

// whyNoTap returns the reason that a container's packets are not worth timing, or nil.
func whyNoTap(c *model.Container) error {
	switch {
	case c.NoNetwork:
		return errors.New("it has no network")
	case runsAgent(c): // its span ports alone are not worth a filter on the host's network
		return errors.New(slo.OwnContainer)
	}
	return nil
}

// followPackets says which containers to time. It is called whenever they or their labels may have changed.
func (a *Agent) followPackets() {
	targets := make([]taps.Target, 0, len(a.running))
	for _, t := range a.running {
		if c := &t.Info; whyNoTap(c) == nil {
			targets = append(targets, taps.Target{ID: c.ID, Service: c.Service, PID: c.PID, Started: c.Started, Shared: c.SharedNetwork, Exclude: t.Labels.SLOExclude})
		}
	}
	a.packets.Follow(targets)
}

// receivePackets passes a round of timings to the outbox and the CPU controller. One arrives each second, just before the report.
func (a *Agent) receivePackets(round taps.Round) {
	a.packets.latest = round
	a.outbox.AddReadings(round.Readings)
	for t, packets := range a.timed {
		t.observePackets(round.Time, packets)
	}
}

// observePackets gives the CPU controller a reading. If the packets do not represent the service's requests, it passes
// no SLO, which makes the controller forget its readings.
func (t *tracked) observePackets(now time.Time, packets model.Packets) {
	var objective model.Optional[model.SLO]
	t.pairing.Observe(now, packets.Ports)
	if t.usesPackets() {
		objective = t.Labels.SLO
	}
	t.CPU.ObservePackets(now, packets, objective)
}

// usesPackets reports whether the controllers take the container's latency from its packets. If not, the paired requests
// may be mere metric scrapes, and the controllers use the latency in the policy.
func (t *tracked) usesPackets() bool { return !t.Policy.BySpans && !t.pairing.MostlyUnpaired() }

// onSLOPorts keeps only the ports that trimtab.slo.ports names, directly or through Swarm's routing mesh. With no such
// label it keeps all.
func (t *tracked) onSLOPorts(p model.Packets) model.Packets {
	if ports, mesh := t.Labels.SLOPorts, (model.Endpoint{Ingress: t.Policy.Ingress}); len(ports) > 0 {
		p.Ports = slices.DeleteFunc(slices.Clone(p.Ports), func(on model.PortTimings) bool {
			return !slices.Contains(ports, on.Port) && !slices.Contains(ports, mesh.Target(on.Port))
		})
	}
	return p
}

// timed yields each container that is timed, with what the latest round saw on the ports that
// its labels count. That is empty for a container that had no traffic.
func (a *Agent) timed(yield func(*tracked, model.Packets) bool) {
	round, seen := a.packets.latest, map[string]model.Packets{}
	for _, r := range round.Readings {
		if r.Time.Equal(round.Time) { // an older reading is the last of an earlier run
			seen[r.Container] = r.Packets
		}
	}
	for _, t := range a.running {
		if a.packets.state(t).Untimed == nil && !yield(t, t.onSLOPorts(seen[t.Info.ID])) {
			return
		}
	}
}

// state returns whether this run of a container was timed in the last round, and if not, why.
func (p *packetTiming) state(t *tracked) taps.State {
	state, known := p.latest.Containers[t.Info.ID]
	switch off := p.off.Load(); {
	case off != nil:
		return taps.State{Untimed: *off}
	case !known || state.PID != t.Info.PID:
		return taps.State{Untimed: cmp.Or(whyNoTap(&t.Info), errNotAttached)}
	}
	return state
}

// describe fills in what a report says of a running container's packets.
func (p *packetTiming) describe(t *tracked, r *model.ContainerReport) {
	state := p.state(t)
	r.Timed, r.Listening = state.Untimed == nil, state.Listening
	if !r.Timed {
		r.Untimed = state.Untimed.Error()
	}
}

// problem says what keeps packets from being timed, unless that is the operator's choice.
func (p *packetTiming) problem() error {
	if off := p.off.Load(); off != nil && !errors.Is(*off, errSpansOnly) {
		return fmt.Errorf("cannot time packets, so only spans give latency: %w", *off)
	} else if p.latest.Err != nil {
		return fmt.Errorf("cannot time every container's packets: %w", p.latest.Err)
	}
	return nil
}
