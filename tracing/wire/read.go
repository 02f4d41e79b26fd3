package wire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/model"
)

// A series is one of the kernel's histograms. A peer's series is dropped after forgetPeerAfter with no traffic. In a
// namespace that is at its bound, any series is dropped after forgetCrowdedAfter.
const (
	forgetPeerAfter    = 5 * time.Minute
	forgetCrowdedAfter = 5 * time.Second
)

var reasons = [bpfPairingPAIRINGS]model.UnpairedReason{
	bpfPairingSTREAM:      model.UnpairedStream,
	bpfPairingHTTP2TLS:    model.UnpairedHTTP2TLS,
	bpfPairingOUT_OF_TURN: model.UnpairedOutOfTurn,
	bpfPairingPREEXISTING: model.UnpairedPreexisting,
	bpfPairingOVER_LIMIT:  model.UnpairedOverLimit,
	bpfPairingLOSS:        model.UnpairedLoss,
}

// series is the latest reading of one of the kernel's histograms.
type series struct {
	counters  bpfCounters
	changedAt monotonic
}

// monotonic is a time on the filter's clock.
type monotonic time.Duration

func (m monotonic) microseconds() uint32 { return uint32(time.Duration(m).Microseconds()) }
func (m monotonic) seconds() uint32      { return uint32(time.Duration(m) / time.Second) }

// reading collects the timings of one Read. Its keys never have Failed set, since a Timings holds both outcomes.
type reading map[bpfSeries]*model.Timings

func (r reading) of(key bpfSeries) *model.Timings {
	if key.Failed = false; r[key] == nil {
		r[key] = &model.Timings{}
	}
	return r[key]
}

// Read returns what each tap has seen since the last call, and leaves out those that saw nothing.
// It also makes room in the kernel's tables, so it must be called about once a second.
// With an error it still returns what it could read.
func (m *Monitor) Read() (map[*Tap]model.Packets, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return nil, fmt.Errorf("read the clock: %w", err)
	}
	return m.readAt(monotonic(now.Nano()))
}

func (m *Monitor) readAt(now monotonic) (map[*Tap]model.Packets, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := reading{}
	err := errors.Join(m.readHistograms(now, r), m.sweepConnections(now, r))
	packets := m.byTap(r)
	for id, t := range m.taps {
		if t.closed {
			delete(m.taps, id)
		} else {
			err = errors.Join(err, t.publishAllowance(), t.namespace.takeError())
		}
	}
	if err != nil {
		return packets, fmt.Errorf("read the packet filter's tables: %w", err)
	}
	return packets, nil
}

func (m *Monitor) readHistograms(now monotonic, r reading) error {
	var unwanted []bpfSeries
	used := map[*Tap]usage{}
	err := m.histograms.each(m.kernel.Histograms, func(key bpfSeries, counters *bpfCounters) {
		t, s := m.taps[key.Tap], m.series[key]
		if t == nil || !t.covers(key) {
			unwanted = append(unwanted, key)
			return
		}
		if s == nil {
			s = &series{changedAt: now}
			m.series[key] = s
		}
		if *counters != s.counters {
			addGain(r.of(key), key.Failed, &s.counters, counters)
			s.counters, s.changedAt = *counters, now
		}
		switch u := used[t]; {
		case t.shouldForget(key, time.Duration(now-s.changedAt)):
			unwanted = append(unwanted, key)
		case key.Call:
			used[t] = usage{ports: u.ports, peers: u.peers + 1}
		default:
			used[t] = usage{ports: u.ports + 1, peers: u.peers}
		}
	})
	for _, key := range unwanted {
		delete(m.series, key)
		err = errors.Join(err, unlessMissing(m.kernel.Histograms.Delete(key)))
	}
	for _, t := range m.taps {
		t.used = used[t]
	}
	return err
}

func (t *Tap) shouldForget(key bpfSeries, idle time.Duration) bool {
	if key.Call {
		return idle >= forgetPeerAfter || idle >= forgetCrowdedAfter && t.used.peers >= maxPeers
	}
	return idle >= forgetCrowdedAfter && t.used.ports >= maxPorts && !t.settings.OnlyPorts
}

func addGain(to *model.Timings, failed bool, before, now *bpfCounters) {
	if failed {
		to.Failed = histogramSince(&before.Bins, &now.Bins)
		return
	}
	to.Succeeded = histogramSince(&before.Bins, &now.Bins)
	to.Refused = int(now.Refused - before.Refused)
	for why, reason := range reasons {
		if turns := now.Unpaired[why] - before.Unpaired[why]; turns > 0 {
			to.Unpaired = append(to.Unpaired, model.Unpaired{Reason: reason, Turns: int(turns)})
		}
	}
}

func (m *Monitor) byTap(r reading) map[*Tap]model.Packets {
	all := map[*Tap]model.Packets{}
	inOrder := func(a, b bpfSeries) int {
		return cmp.Or(slices.Compare(a.Peer[:], b.Peer[:]), cmp.Compare(a.Port, b.Port))
	}
	for _, key := range slices.SortedFunc(maps.Keys(r), inOrder) {
		t := m.taps[key.Tap]
		packets := all[t]
		switch {
		case !key.Call:
			packets.Ports = append(packets.Ports, model.PortTimings{Port: key.Port, Timings: *r[key]})
		case key.Port == 0:
			packets.Calls = append(packets.Calls, model.CallTimings{Timings: *r[key]})
		default:
			packets.Calls = append(packets.Calls, model.CallTimings{Peer: addrPort(key.Peer, key.Port), Timings: *r[key]})
		}
		all[t] = packets
	}
	return all
}

func addrPort(words [4]uint32, port uint16) netip.AddrPort {
	var bytes [16]byte
	for i, word := range words {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(bytes).Unmap(), port)
}
