package state

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// Record is one entry of the history: an action, and the node that took it. Its JSON is stored.
type Record struct {
	model.Action
	Node string `json:"node"`
}

// Observed is what the state has made of one report, for the learners and the store.
type Observed struct {
	// FirstReport is set if the node was not known before.
	FirstReport bool
	// Names is the matching by which Spans were credited to services.
	Names slo.Names
	Spans []slo.Credited
	// Readings holds the timings from packets.
	Readings []slo.Reading
	// Records holds the report's actions that are not in the history yet.
	Records []Record
	// Replicas holds how many tasks each Swarm service should have.
	Replicas map[string]int
}

// Observe takes in an agent's report. It keeps the report's containers, problems and
// pauses, which must not change afterwards.
func (s *State) Observe(now time.Time, report *model.Report) (Observed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	s.sweep(now)
	previous, known := s.nodes[report.Node]
	if !known && len(s.nodes) >= maxNodes {
		return Observed{}, fmt.Errorf("refuse the report of node %q: the limit is %d nodes", report.Node, maxNodes)
	}
	next := Node{Report: *report, Heard: now, RecentUse: previous.RecentUse.Add(now, report.Containers), lastAction: previous.lastAction}
	next.Spans, next.Sketches, next.Packets, next.Actions = nil, nil, nil, nil
	next.Lifts = s.remainingLifts(&previous, &next)
	o := Observed{FirstReport: !known, Records: next.newRecords(report), Replicas: s.catalog.Replicas}
	s.nodes[report.Node] = next
	s.names.set(report.Node, report.Containers)

	o.Readings = s.latency.ObserveReport(now, report, func(service string, port uint16) uint16 { return s.catalog.Endpoints[service].Target(port) })
	if services, changed := s.names.takeChange(); changed {
		s.latency.SetServices(services)
	}
	dropped := s.latency.Counts().OverLimit
	o.Spans, o.Names = s.latency.Credit(now, report.Spans), s.latency.Names()
	s.latency.Merge(now, report.Sketches)
	if s.latency.Counts().OverLimit > dropped {
		s.overLimitAt = now
	}
	s.noteShortages(now, report.Containers)
	s.calls.Observe(now, report)
	return o, nil
}

// sweep forgets what has been silent for too long. It visits the whole cluster, so it runs only once a second.
func (s *State) sweep(now time.Time) {
	if now.Sub(s.sweptAt) < time.Second {
		return
	}
	s.sweptAt = now
	maps.DeleteFunc(s.nodes, func(name string, n Node) bool {
		if n.Gone(now) {
			s.names.set(name, nil)
		}
		return now.Sub(n.Heard) >= ForgetAfter
	})
	maps.DeleteFunc(s.shortages, func(_ string, past diagnose.Shortage) bool { return now.Sub(past.Seen) >= slo.Window })
}

// newRecords skips the actions that the history has. An agent sends an action again if the answer to its report was lost.
func (n *Node) newRecords(report *model.Report) (records []Record) {
	last := n.lastAction
	had := slices.IndexFunc(report.Actions, func(a model.Action) bool { return a.Time.Equal(last.Time) && a.Decision == last.Decision })
	for _, action := range report.Actions[had+1:] {
		n.lastAction = action
		records = append(records, Record{action, report.Node})
	}
	return records
}

func (s *State) noteShortages(now time.Time, containers []model.ContainerReport) {
	for i := range containers {
		for _, p := range containers[i].Problems {
			if p.Cause() != model.CauseNone {
				s.shortages[containers[i].Service] = diagnose.Shortage{Problem: p, Seen: now}
			}
		}
	}
}
