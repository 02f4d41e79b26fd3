package wire

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// How long a connection may be silent before it is forgotten. Linux repeats a SYN after 1, 2, 4 and 8 seconds.
const (
	forgetUnopenedAfter   = 10 * time.Second
	forgetHalfClosedAfter = 30 * time.Second
	forgetOpenAfter       = 24 * time.Hour
	// The filter's clock wraps after 71 minutes, so a request that has waited longer than this has no known age.
	longestWait = time.Hour
)

// The sides of a connection, and the mark on a request that is not to be timed, as in bpf/tables.h.
const (
	client  = 0
	server  = 1
	untimed = 1
)

// followed is what eviction needs to know of a connection.
type followed struct {
	flow   bpfFlow
	active uint32
	cost   int
}

// waiter is a connection on which requests have waited long.
type waiter struct {
	flow bpfFlow
	bpfConnection
	// longest caps the age that is reported for each of its requests.
	longest time.Duration
}

// sweepConnections finds the requests that are still unanswered. It deletes the connections that are dead, and the
// longest idle ones of a namespace that is near its bound.
func (m *Monitor) sweepConnections(now monotonic, r reading) error {
	var dead []followed
	live, waiters := map[*Tap][]followed{}, map[*Tap][]waiter{}
	err := m.connections.each(m.kernel.Connections, func(flow bpfFlow, c *bpfConnection) {
		t, f := m.taps[flow.Tap], followed{flow, c.Active, c.cost()}
		if t == nil || t.closed || c.isDead(now) {
			dead = append(dead, f)
			return
		}
		live[t] = append(live[t], f)
		if c.waitsLong(now) {
			waiters[t] = append(waiters[t], waiter{flow, *c, longestWait})
		}
	})
	for _, t := range m.taps {
		dead = append(dead, t.evict(live[t])...)
		err = errors.Join(err, t.addUnanswered(now, waiters[t], r))
	}
	for _, f := range dead {
		err = errors.Join(err, unlessMissing(m.kernel.Connections.Delete(f.flow)), unlessMissing(m.kernel.Streams.Delete(f.flow)))
	}
	return err
}

// evict returns the longest idle connections of a namespace that is near its bound, so that a quarter of the room is free again.
func (t *Tap) evict(live []followed) (evicted []followed) {
	t.used.connections = 0
	for _, f := range live {
		t.used.connections += f.cost
	}
	bound := t.monitor.maxConnections
	if t.used.connections <= bound*7/8 {
		return nil
	}
	slices.SortFunc(live, func(a, b followed) int { return cmp.Compare(a.active, b.active) })
	n := 0
	for ; t.used.connections > bound*3/4; n++ {
		t.used.connections -= live[n].cost
	}
	return live[:n]
}

// addUnanswered adds the ages of a namespace's unanswered requests to a reading.
func (t *Tap) addUnanswered(now monotonic, waiters []waiter, r reading) error {
	waiters, err := t.dropThoseRead(now, waiters)
	ages := map[bpfSeries]*bins{}
	for _, w := range waiters {
		key := bpfSeries{Tap: t.id, Port: w.flow.LocalPort}
		if !w.Serving {
			key = bpfSeries{Tap: t.id, Call: true, Port: w.flow.RemotePort, Peer: w.flow.Remote}
		}
		// A SYN to a port that has never accepted one is a scan, which a firewall may be dropping.
		if !t.covers(key) || w.Serving && t.monitor.series[key] == nil {
			continue
		}
		if key.Call && ages[key] == nil && len(ages) >= maxPeers {
			key = bpfSeries{Tap: t.id, Call: true}
		}
		if ages[key] == nil {
			ages[key] = &bins{}
		}
		w.addAges(now, ages[key])
	}
	for key, counts := range ages {
		r.of(key).Unanswered = histogramSince(&bins{}, counts)
	}
	return err
}

// cost is how much a connection counts against its namespace's bound. HTTP/2 also needs a table of streams.
func (c *bpfConnection) cost() int {
	if bpfProtocol(c.Protocol) == bpfProtocolHTTP2 {
		return int(bpfSizeHTTP2COST)
	}
	return 1
}

// idle is the time since the last packet. It is zero for a connection that the filter has made but not yet stamped.
func (c *bpfConnection) idle(now monotonic) time.Duration {
	if c.Active == 0 || c.Active > now.seconds() {
		return 0
	}
	return time.Duration(now.seconds()-c.Active) * time.Second
}

func (c *bpfConnection) isDead(now monotonic) bool {
	switch idle := c.idle(now); {
	case bpfPhase(c.Phase) != bpfPhasePHASE_OPEN:
		return idle >= forgetUnopenedAfter
	case c.Halves[client].Closed || c.Halves[server].Closed:
		return idle >= forgetHalfClosedAfter
	default:
		return idle >= forgetOpenAfter
	}
}

// isOwed is is_owed in bpf/record.h.
func (c *bpfConnection) isOwed() bool { return c.Owed && !c.Halves[client].WasCut && !c.Unconfirmed }

func (c *bpfConnection) waitsLong(now monotonic) bool {
	if bpfPairing(c.Pairing) == bpfPairingSTREAM || bpfTlsState(c.Tls) == bpfTlsStateHELD || c.idle(now) >= longestWait {
		return false
	}
	oldest := c.Queue[c.Head%uint32(bpfSizeQUEUE)]
	return int32(c.Tail-c.Head) > 0 && oldest&untimed == 0 && c.age(now, oldest) >= uint32(model.UnansweredAfter.Microseconds())
}

// age is how long a request has waited, in microseconds. It is zero for one that came after the clock was read.
func (c *bpfConnection) age(now monotonic, asked uint32) uint32 {
	if age := now.microseconds() - asked; age <= uint32(longestWait.Microseconds()) {
		return uint32(min(uint64(age)+uint64(c.Carried), math.MaxUint32))
	}
	return 0
}

// addAges counts the requests that have waited long. If more are waiting than the filter's queue has times for, they
// are taken to have arrived evenly, as in finish_all of bpf/record.h.
func (c *waiter) addAges(now monotonic, ages *bins) {
	const places = uint32(bpfSizeQUEUE)
	n, oldest := c.Tail-c.Head, c.Queue[c.Head%places]
	for i := range min(n, places) {
		asked, count := c.Queue[(c.Head+i)%places], uint32(1)
		if n > places {
			asked, count = oldest+(c.Newest-oldest)/(places-1)*i&^untimed, (n+i)/places
		}
		if age := c.age(now, asked); asked&untimed == 0 && age >= uint32(model.UnansweredAfter.Microseconds()) {
			ages[binOf(min(age, uint32(c.longest.Microseconds())))] += count
		}
	}
}
