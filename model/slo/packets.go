package slo

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// staleAfter is the age from which a reading that was held up is dropped, since it would pass for new.
	staleAfter = 2 * paneTime
	// keptReadings is how many of a container's readings are remembered, to recognize one that is sent twice.
	keptReadings = 16
	// maxPorts bounds the ports of one container. An agent reports fewer.
	maxPorts = 256
	// unknownP99 is assumed for a container that has no SLO and has yet to answer a request.
	unknownP99 = 1500 * time.Millisecond
)

// service is what agents have reported of one service.
type service struct {
	// first is when it was first reported.
	first time.Time
	// slo has no target if the service has none.
	slo     model.SLO
	exclude []string
	// containers is by id. A container that has gone stays for as long as its requests are in the window.
	containers map[string]*container
	// paired and served are the latest sums over its containers, made at pairedAt and servedAt. Those are zero if there is none.
	paired             pairing
	served             Served
	pairedAt, servedAt time.Time
}

// container is what the packets of one container have shown.
type container struct {
	window window
	// seen is the time of the latest report that listed it.
	seen time.Time
	// untimed says why its packets are not timed, and is empty if they are.
	untimed string
	// untimedFor is how long the latest reports have said so.
	untimedFor time.Duration
	ports      map[uint16]*port
	// serves is set once a port that counts has accepted a connection, and streams once one has carried a stream.
	serves, streams bool
	// reason is why most of the latest unpaired turns were not timed.
	reason model.UnpairedReason
	// p99 is that of its answers, as of the last time that a request was slow to get one.
	p99 model.Optional[time.Duration]
	// taken holds the times of its latest readings, by the agent's clock. They are only compared for equality.
	taken [keptReadings]int64
}

// Reading is the part of a model.PacketReading that counts for its service's latency.
type Reading struct {
	Service, Container string
	// At is by the tracker's clock.
	At time.Time
	// Ports holds those that count.
	Ports   []model.PortTimings
	Overdue Overdue
}

// TargetPort returns the port of a service's containers that a published port leads to, or else the port itself.
type TargetPort func(service string, port uint16) uint16

// ObserveReport takes in the containers and packets of a report that arrived at now. It returns the new readings of the services
// whose latency packets decide. target may be nil outside a Swarm.
func (t *Tracker) ObserveReport(now time.Time, report *model.Report, target TargetPort) []Reading {
	t.forget(now)
	byContainer := make(map[string][]*model.PacketReading, len(report.Packets))
	for i := range report.Packets {
		r := &report.Packets[i]
		byContainer[r.Container] = append(byContainer[r.Container], r)
	}
	var readings []Reading
	for i := range report.Containers {
		reported := &report.Containers[i]
		s, c := t.container(now, reported)
		counts := func(port uint16) bool {
			ports := reported.Labels.SLOPorts
			return len(ports) == 0 || slices.Contains(ports, port) || target != nil && slices.Contains(ports, target(reported.Service, port))
		}
		// covered is the time since the last report in which packets were watched. After a gap in reports, only the readings show
		// that.
		elapsed, covered := now.Sub(c.seen), time.Duration(0)
		if elapsed < waitingFor {
			covered = elapsed
		}
		for _, r := range byContainer[reported.ID] {
			age := max(report.Time.Sub(r.Time), 0)
			if age >= staleAfter || !c.isNew(r) {
				continue
			}
			at := now.Add(-age)
			ports := c.note(now, at, r, counts, s.slo)
			readings = append(readings, Reading{reported.Service, reported.ID, at, ports, c.overdue(at, s.slo)})
			covered = max(covered, min(age+readingEvery, elapsed))
		}
		c.seen, c.untimed = now, ""
		if reported.Timed || len(byContainer[reported.ID]) > 0 {
			c.window.newest(now).covered += covered
			c.untimedFor = 0
		} else {
			c.untimed = cmp.Or(reported.Untimed, "its agent times no packets")
			c.untimedFor += covered
		}
	}
	return slices.DeleteFunc(readings, func(r Reading) bool { return t.source(now, r.Service) != Wire })
}

// container finds or adds the records of a reported container, which are about to change.
func (t *Tracker) container(now time.Time, reported *model.ContainerReport) (*service, *container) {
	s := t.services[reported.Service]
	if s == nil {
		s = &service{first: now, containers: map[string]*container{}}
		t.services[reported.Service] = s
	}
	s.slo, s.exclude = reported.Labels.SLO.Or(model.SLO{}), reported.Labels.SLOExclude
	if s.containers[reported.ID] == nil {
		s.containers[reported.ID] = &container{}
	}
	if !s.large() {
		s.pairedAt, s.servedAt = time.Time{}, time.Time{}
	}
	return s, s.containers[reported.ID]
}

// forget drops the containers and spans that no longer count. It visits every service, so it runs only once a second.
func (t *Tracker) forget(now time.Time) {
	if now.Sub(t.forgotten) < time.Second {
		return
	}
	t.forgotten = now
	maps.DeleteFunc(t.services, func(_ string, s *service) bool {
		maps.DeleteFunc(s.containers, func(_ string, c *container) bool { return now.Sub(c.seen) >= Window })
		return len(s.containers) == 0
	})
	maps.DeleteFunc(t.windows, func(_ string, w *window) bool { return now.Sub(w.last) >= Window })
	maps.DeleteFunc(t.coverage, func(_ string, c *coverage) bool { return now.Sub(c.last) >= coverageMemory })
}

func (c *container) isNew(r *model.PacketReading) bool {
	id := r.Time.UnixNano()
	if slices.Contains(c.taken[:], id) {
		return false
	}
	copy(c.taken[1:], c.taken[:])
	c.taken[0] = id
	return true
}

// note takes in a reading that was taken at a time up to now, and returns the ports that count.
func (c *container) note(now, at time.Time, r *model.PacketReading, counts func(port uint16) bool, slo model.SLO) (counted []model.PortTimings) {
	if c.ports == nil {
		c.ports = map[uint16]*port{}
	}
	for _, p := range c.ports {
		p.waiting = nil // the reading repeats those that still wait
	}
	c.serves = c.serves || slices.ContainsFunc(r.Ports, func(p model.PortTimings) bool { return p.Port != 0 && counts(p.Port) })
	pane, most := c.window.newest(now), 0
	for _, timings := range r.Ports {
		if timings.Port == 0 {
			// Refusals at closed ports count only for a container with an SLO, which is expected to listen.
			if slo.Target > 0 && !slices.ContainsFunc(r.Listening, counts) {
				pane.closed += max(timings.Refused, 0)
			}
			timings.Refused = 0
		}
		if !counts(timings.Port) || c.ports[timings.Port] == nil && len(c.ports) >= maxPorts {
			continue
		}
		if c.ports[timings.Port] == nil {
			c.ports[timings.Port] = &port{}
		}
		pane.AddTimings(&timings.Timings)
		if len(timings.Unanswered)+len(timings.Failed) > 0 {
			c.noteP99(now)
		}
		p := c.ports[timings.Port]
		p.note(at, &timings.Timings, max(slo.Target, 2*c.p99.Or(0)))
		for _, u := range timings.Unpaired {
			if u.Reason == model.UnpairedStream {
				c.streams = true
				continue
			}
			pane.hidden, p.hidden = pane.hidden+u.Turns, p.hidden+u.Turns
			if u.Turns > most {
				c.reason, most = u.Reason, u.Turns
			}
		}
		counted = append(counted, timings)
	}
	return counted
}

func (c *container) noteP99(now time.Time) {
	var answers Durations
	for p := range c.window.current(now) {
		answers.merge(&p.succeeded)
	}
	if answers.count > 0 {
		c.p99 = model.Some(answers.At(0.99))
	}
}

func (c *container) overdue(now time.Time, slo model.SLO) (o Overdue) {
	p99, known := c.p99.Get()
	if !known && slo.Target == 0 {
		p99 = unknownP99
	}
	for _, p := range c.ports {
		p.addTo(&o, now, max(leastOverdue, slo.Target, 2*p99))
	}
	return o
}

// refusedAtClosedPorts returns the connections refused at closed ports. They count only while the container serves no port, so a
// port scan is no failure.
func (c *container) refusedAtClosedPorts(p *pane) int {
	if c.serves {
		return 0
	}
	return p.closed
}

// addTo adds the container's requests in the window that ends at now.
func (c *container) addTo(sum *Served, now time.Time, slo model.SLO) {
	for p := range c.window.current(now) {
		sum.merge(&p.Served)
		sum.refused += c.refusedAtClosedPorts(p)
	}
	sum.AddOverdue(c.overdue(now, slo))
}
