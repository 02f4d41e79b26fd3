// Package view builds the API's read-only answers, such as the status and explanations,
// from snapshots of the state and from what has been learned. It changes neither.
package view

import (
	"slices"

	"trimtab/coordinator/incidents"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/notify"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/coordinator/trends"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/scaler"
)

// Membership adds to a status what is known of the cluster's other members.
type Membership interface {
	Describe(*api.Status)
	// OneHost is set under `trimtab up`, where there are no others.
	OneHost() bool
}

// Scaling describes the services whose counts of replicas follow their load.
type Scaling interface{ Replicas() []api.Replicas }

// Views is safe for concurrent use.
type Views struct {
	State      *state.State
	Profiler   *learn.Profiler
	Scaler     *learn.Scaler
	Usage      *learn.Usage
	Trends     *trends.Store
	Recorder   *incidents.Recorder
	Store      *store.Store
	Notifier   *notify.Notifier
	Membership Membership
	Scaling    Scaling
	// TokenErrors lists the token files that could not be written.
	TokenErrors []model.Problem
}

// Find resolves the name of a service or container, as a user would type it.
func (v *Views) Find(name string) (api.Target, error) { return find(v.State.Inventory(), name) }

func find(snap *state.Snapshot, name string) (api.Target, error) {
	return api.Status{Containers: Containers(snap)}.Find(name)
}

// fullName resolves a name to its service's. If nothing that runs has the name, it comes
// back as it is, with the error: a service that has stopped may have left records under it.
func (v *Views) fullName(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	target, unknown := v.Find(name)
	if unknown != nil {
		return name, unknown
	}
	return target.Service, nil
}

// Graph returns the service map, or only the calls from and to one service.
func (v *Views) Graph(name string) (api.Graph, error) {
	edges := v.State.CallGraph()
	service, err := v.fullName(name)
	if service != "" {
		edges = slices.DeleteFunc(edges, func(e calls.Edge) bool { return e.Caller != service && e.Callee != service })
	}
	return api.Graph{Edges: edges}, err
}

// Profile returns the request types that traces have shown.
func (v *Views) Profile() api.Profile {
	learned := v.Profiler.Snapshot()
	paths := make([][]int, len(learned.Profile.Requests))
	for i := range paths {
		paths[i] = learned.Profile.Requests[i].CriticalPath()
	}
	counts := learned.Counts
	return api.Profile{
		Profile: learned.Profile, CriticalPaths: paths,
		Traces: counts.Traces, Spans: counts.Spans, Rejected: counts.Rejected, Duplicates: counts.Duplicates, Late: counts.Late,
	}
}

// Windows returns the scaler's labelled windows, of one service or of all.
func (v *Views) Windows(name string) (api.Windows, error) {
	service, unknown := v.fullName(name)
	windows := slices.DeleteFunc(v.Scaler.Windows(), func(e scaler.Example) bool { return service != "" && e.Service != service })
	if len(windows) == 0 && unknown != nil {
		return api.Windows{}, unknown
	}
	return api.Windows{Features: scaler.Features(), Windows: api.List(windows)}, nil
}
