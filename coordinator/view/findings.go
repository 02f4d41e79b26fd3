package view

import (
	"maps"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/model/incident"
	"trimtab/model/triage"
)

// findings ranks what a status holds, with the latest diagnoses and incidents.
func (v *Views) findings(snap *state.Snapshot, s api.Status) []triage.Finding {
	in := triage.Input{Now: snap.Now, Services: v.triageServices(snap, s.Containers), Problems: slices.Clone(s.Problems), SuggestSLO: v.suggestSLO}
	in.Incidents = v.Recorder.Select(func(i *incident.Incident) bool { return snap.Now.Sub(i.Ended.Or(snap.Now)) <= triage.Recent })
	for _, g := range s.Gateways {
		for _, p := range g.Problems {
			in.Problems = append(in.Problems, model.Problem{Code: p.Code, Message: "gateway on " + g.Node + ": " + p.Message})
		}
	}
	for _, n := range s.Nodes {
		node := triage.Node{Name: n.Name, Problems: n.Problems}
		if n.State == api.NodeGone {
			node.Silent = model.Some(snap.Now.Sub(n.LastReport))
		}
		in.Nodes = append(in.Nodes, node)
	}
	return triage.Assess(in)
}

// triageServices groups the containers of the nodes that still report, in order of service.
func (v *Views) triageServices(snap *state.Snapshot, described []api.Container) (all []triage.Service) {
	unmeasured := map[string]string{}
	for _, c := range described {
		unmeasured[c.ID] = c.NotMeasured
	}
	containers := map[string][]triage.Container{}
	for _, c := range instancesOf(snap) {
		if c.State != api.StateUnknown {
			containers[c.Service] = append(containers[c.Service], triage.Container{
				ContainerReport: c.ContainerReport, Node: c.node.Node, State: c.State, WatchOnly: c.node.Mode == model.ModeWatch, Unmeasured: unmeasured[c.ID],
			})
		}
	}
	troubles := v.Scaler.Troubles(snap.Now)
	for _, name := range slices.Sorted(maps.Keys(containers)) {
		measured := snap.Services[name]
		s := triage.Service{Name: name, Containers: containers[name], Traffic: measured.Traffic, Trouble: troubles[name]}
		if _, s.InSwarm = snap.Replicas[name]; measured.SLO.Known() {
			s.Latency = measured.Latency()
		}
		all = append(all, s)
	}
	return all
}

func (v *Views) suggestSLO(s *triage.Service) model.Optional[time.Duration] {
	var service advice.State
	for _, c := range s.Containers {
		service.Containers = append(service.Containers, c.ContainerReport)
	}
	if ms, suggested := v.Usage.Advise(map[string]*advice.State{s.Name: &service})[0].SLO.TargetMS.Get(); suggested {
		return model.Some(time.Duration(ms * float64(time.Millisecond)))
	}
	return model.Optional[time.Duration]{}
}
