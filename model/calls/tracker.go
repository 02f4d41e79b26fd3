// Package calls builds the service map, of who calls whom and who waits on whom, from the timings of packets.
//
// Packets do not say which request a call was made for. So a call counts as waited on only if some request was long enough to hold
// it, and only beyond the calls that the service has been seen to make in the background.
//
// directory.go maps addresses to services, tracker.go keeps the last 30 s, and history.go learns what is usual. From those, graph.go
// draws the map, bottleneck.go blames a callee, and waiters.go says whose urgency a callee inherits.
package calls

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// Window is how long a call stays on the service map.
	Window = 30 * time.Second
	// slotLength is the step in which calls leave the window.
	slotLength = 2 * time.Second
	// recent is the latest part of the window, which is used alone if it has minRequests requests.
	recent      = 6 * time.Second
	minRequests = 3
	// gaugeLasts is how long a reading's unanswered requests count. Readings come each second.
	gaugeLasts = 2500 * time.Millisecond
	// maxContainers bounds the containers that are tracked for one service.
	maxContainers = 4096
)

// Tracker keeps each service's recent requests and calls. It is not safe for concurrent use.
type Tracker struct {
	maxServices int
	directory   directory
	endpoints   map[string]model.Endpoint
	callers     map[string]*caller
	sweptAt     time.Time
	// full is set once a search for room has failed, until the next sweep.
	full bool
}

// caller is one service, which may have made no call yet.
type caller struct {
	// slo and ports are its labels' trimtab.slo and trimtab.slo.ports.
	slo   model.Optional[model.SLO]
	ports []uint16
	// slots are in order, the oldest first.
	slots      []slot
	containers map[string]container
	histories  map[callee]*history
	heard      time.Time
}

type slot struct {
	start time.Time
	traffic
}

// container holds what is left of a container's latest reading.
type container struct {
	// taken is by the agent's clock, and at by the coordinator's.
	taken, at  time.Time
	unanswered traffic
}

// NewTracker returns a Tracker for at most maxServices. Past that, the one that has been silent longest makes room.
func NewTracker(maxServices int) *Tracker {
	return &Tracker{maxServices: maxServices, directory: newDirectory(), callers: map[string]*caller{}}
}

// SetEndpoints replaces the virtual IPs and published ports of Swarm's services.
func (t *Tracker) SetEndpoints(endpoints map[string]model.Endpoint) {
	t.endpoints = endpoints
	t.directory.setEndpoints(endpoints)
}

// Observe takes in a report's addresses and readings, which must not change afterwards. It passes over a reading that it has had.
func (t *Tracker) Observe(now time.Time, report *model.Report) {
	t.sweep(now)
	t.directory.note(now, report)
	labels := make(map[string]*model.Labels, len(report.Containers))
	for i := range report.Containers {
		labels[report.Containers[i].ID] = &report.Containers[i].Labels
	}
	for i := range report.Packets {
		r := &report.Packets[i]
		if age := max(report.Time.Sub(r.Time), 0); age < Window {
			t.add(now.Add(-age), report, r, labels[r.Container])
		}
	}
}

// add takes in one reading. labels is nil for a container that has gone.
func (t *Tracker) add(at time.Time, report *model.Report, r *model.PacketReading, labels *model.Labels) {
	c := t.caller(at, r.Service)
	if c == nil {
		return
	}
	last, known := c.containers[r.Container]
	// Skip a reading that is no newer than the last, unless the whole report is older, which means that the agent's clock was set
	// back.
	if known && !r.Time.After(last.taken) && !report.Time.Before(last.taken) || !known && len(c.containers) >= maxContainers {
		return
	}
	s, latest := c.slotAt(at), container{taken: r.Time, at: at}
	if labels != nil {
		c.slo, c.ports = labels.SLO, labels.SLOPorts
	}
	for i := range r.Ports {
		if port := r.Ports[i].Port; len(c.ports) > 0 && !slices.Contains(c.ports, port) && !slices.Contains(c.ports, t.endpoints[r.Service].Target(port)) {
			continue
		}
		counted, gauge := split(&r.Ports[i].Timings)
		s.served, latest.unanswered.served = s.served.plus(counted), latest.unanswered.served.plus(gauge)
	}
	for i := range r.Calls {
		to := t.callee(at, report.Node, r.Calls[i].Peer)
		counted, gauge := split(&r.Calls[i].Timings)
		if counted.begun() > 0 {
			s.addCalls(to, counted)
		}
		if gauge.begun() > 0 {
			latest.unanswered.addCalls(to, gauge)
		}
	}
	c.containers[r.Container] = latest
	if at.After(c.heard) {
		c.heard = at
	}
}

func (t *Tracker) callee(at time.Time, node string, peer netip.AddrPort) callee {
	if service := t.directory.resolve(at, node, peer); service != "" || !peer.IsValid() {
		return callee{service: service}
	}
	return callee{address: netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port()), node: node}
}

// caller finds or adds a service. It returns nil if the table is full of services that have traffic.
func (t *Tracker) caller(now time.Time, service string) *caller {
	if c := t.callers[service]; c != nil {
		return c
	}
	if t.full {
		return nil
	}
	if len(t.callers) >= t.maxServices {
		quietest := slices.MinFunc(slices.Collect(maps.Keys(t.callers)), func(a, b string) int { return t.callers[a].heard.Compare(t.callers[b].heard) })
		if t.full = now.Sub(t.callers[quietest].heard) < Window; t.full {
			return nil
		}
		delete(t.callers, quietest)
	}
	t.callers[service] = &caller{containers: map[string]container{}, histories: map[callee]*history{}}
	return t.callers[service]
}

func (c *caller) slotAt(at time.Time) *slot {
	start := at.Truncate(slotLength)
	i, found := slices.BinarySearchFunc(c.slots, start, func(s slot, start time.Time) int { return s.start.Compare(start) })
	if !found {
		c.slots = slices.Insert(c.slots, i, slot{start: start})
	}
	return &c.slots[i]
}

// sweep updates the histories and drops expired data, once every slotLength.
func (t *Tracker) sweep(now time.Time) {
	if now.Sub(t.sweptAt).Abs() < slotLength {
		return
	}
	t.sweptAt, t.full = now, false
	t.directory.expire(now)
	for service, c := range t.callers {
		c.slots = slices.DeleteFunc(c.slots, func(s slot) bool { return now.Sub(s.start).Abs() > Window })
		maps.DeleteFunc(c.containers, func(_ string, latest container) bool { return now.Sub(latest.at) > Window })
		c.learn(now, t.view(now, c, recent))
		if len(c.containers) == 0 && len(c.histories) == 0 {
			delete(t.callers, service)
		}
	}
}

// view is a service's traffic in a span of time that ends now.
type view struct {
	traffic
	span time.Duration
	// replicas counts the containers that had any traffic.
	replicas int
}

// view sums up a service's latest traffic. It resolves addresses again, since a new container can be called before its agent has
// reported it.
func (t *Tracker) view(now time.Time, c *caller, span time.Duration) view {
	var v view
	add := func(more *traffic) {
		v.served = v.served.plus(more.served)
		for _, to := range more.callees() {
			named := to
			if to.address.IsValid() {
				named = t.callee(now, to.node, to.address)
				named.node = ""
			}
			v.addCalls(named, more.calls[to])
		}
	}
	for i := range c.slots {
		if age := now.Sub(c.slots[i].start); age <= span {
			v.span = max(v.span, age)
			add(&c.slots[i].traffic)
		}
	}
	// A slot's first reading covers the second before it was taken.
	v.span = max(v.span, 0) + time.Second/2
	for _, id := range slices.Sorted(maps.Keys(c.containers)) {
		latest := c.containers[id]
		if now.Sub(latest.at) <= span {
			v.replicas++
		}
		if now.Sub(latest.at) <= gaugeLasts {
			add(&latest.unanswered)
		}
	}
	return v
}

// latest returns the shortest view that has enough requests to judge by.
func (t *Tracker) latest(now time.Time, c *caller) view {
	if v := t.view(now, c, recent); v.served.finished.Count() >= minRequests || len(v.served.unanswered) > 0 {
		return v
	}
	return t.view(now, c, Window)
}
