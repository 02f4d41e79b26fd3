package view

import (
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model/incident"
)

// Incidents lists those of a service or node, or all. Unless since is zero, it leaves out those that ended longer ago.
// A service that no longer runs is still found by its full name.
func (v *Views) Incidents(name string, since time.Duration) (api.Incidents, error) {
	name, unknown := v.fullName(name)
	found := v.Recorder.Select(func(i *incident.Incident) bool { return name == "" || i.Service == name || i.Node == name })
	if unknown != nil && len(found) == 0 && !slices.ContainsFunc(v.State.Nodes(), func(n state.Node) bool { return n.Node == name }) {
		return api.Incidents{}, unknown
	}
	found = slices.DeleteFunc(found, func(i incident.Incident) bool { return since > 0 && !i.Open() && time.Since(i.Seen) > since })
	return api.Incidents{Incidents: api.List(found)}, nil
}
