package view

import (
	"maps"
	"slices"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/headroom"
)

const problemAmbiguousSpans model.ProblemCode = "ambiguous-trace-name"

// Status describes every node, container, pause, pin, gateway and problem.
func (v *Views) Status() api.Status {
	snap, learned := v.State.Snapshot(), v.Profiler.Snapshot()
	s := api.Status{
		Nodes:      Nodes(snap),
		Spans:      api.Spans{SpanCounts: model.SpanCounts{Rejected: learned.Counts.Rejected}, Unmatched: []api.Unmatched{}},
		Containers: Containers(snap),
		Pauses:     Pauses(snap),
		Pins:       []api.Pin{},
		Labels:     labels(snap),
		Gateways:   []api.Gateway{},
		Problems:   api.List(slices.Concat(v.Store.Problems(), v.Trends.Problems(), v.TokenErrors, v.Notifier.Problems(), learned.Problems(snap.Now), snap.Problems)),
	}
	for _, service := range slices.Sorted(maps.Keys(snap.Durable.Pins)) {
		s.Pins = append(s.Pins, api.Pin{Service: service, Pin: snap.Durable.Pins[service]})
	}
	for _, r := range snap.Gateways {
		r.Classes, r.Queues, r.Problems = api.List(r.Classes), api.List(r.Queues), api.List(r.Problems)
		s.Gateways = append(s.Gateways, api.Gateway{Report: r, Share: r.Share(snap.Gateways)})
	}
	for _, n := range snap.Nodes {
		s.Spans.Accepted += n.SpanCounts.Accepted
		s.Spans.Rejected += n.SpanCounts.Rejected
	}
	for _, stray := range snap.Strays {
		if len(stray.Candidates) > 0 {
			s.Problems = append(s.Problems, model.Problem{Code: problemAmbiguousSpans, Message: diagnose.Ambiguity(stray)})
		} else {
			s.Spans.Unmatched = append(s.Spans.Unmatched, api.Unmatched{Name: stray.Name, Spans: stray.Spans})
		}
	}
	s.Replicas = api.List(v.Scaling.Replicas())
	for _, r := range s.Replicas {
		if problem, has := r.Problem(); has {
			s.Problems = append(s.Problems, problem)
		}
	}
	v.Membership.Describe(&s)
	s.Findings = v.findings(snap, s)
	return s
}

// Pauses lists those in force: first the ones set through the API, then each live node's own.
func Pauses(snap *state.Snapshot) []api.Pause {
	list := []api.Pause{}
	add := func(pauses model.Pauses, node string) {
		for _, p := range pauses.Active(snap.Now) {
			list = append(list, api.Pause{Pause: p, Node: node})
		}
	}
	add(snap.Durable.Pauses, "")
	for n := range snap.Live() {
		add(n.Pauses, n.Node)
	}
	return list
}

// Nodes describes every node. One that is gone has no use, headroom or problems.
func Nodes(snap *state.Snapshot) []api.Node {
	nodes, objectives := []api.Node{}, objectivesOf(snap)
	for _, n := range snap.Nodes {
		d := api.Node{
			Name: n.Node, State: api.NodeGone, Mode: n.Mode, LastReport: n.Heard, Host: n.Host, Problems: []model.Problem{},
			Epoch: n.Epoch, Revision: n.Revision, CPU: api.NodeCPU{Capacity: n.Cores()},
		}
		d.Host.Gaps = api.List(n.Host.Gaps)
		if !n.Gone(snap.Now) {
			d.State, d.Problems = api.NodeAlive, api.List(n.Problems)
			d.CPU.Used, d.Headroom = n.RecentUse.Used(snap.Now), n.RecentUse.Estimate(snap.Now, &n.Report, objectives)
		}
		nodes = append(nodes, d)
	}
	return nodes
}

// objectivesOf lists the SLOs that depend on each service: its own, and those of the callers that wait on it.
func objectivesOf(snap *state.Snapshot) map[string][]headroom.Objective {
	all := map[string][]headroom.Objective{}
	for name, service := range snap.Services {
		if slo, set := service.SLO.Get(); set {
			own := headroom.Objective{Service: name, Target: slo.Target}
			if l, measured := service.Latency().Get(); measured {
				own = headroom.Measured(name, l)
			}
			all[name] = append(all[name], own)
		}
		for _, w := range snap.Waiters[name] {
			all[name] = append(all[name], headroom.Measured(w.Service, w.Latency))
		}
	}
	return all
}
