package view

import (
	"maps"
	"slices"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
)

// labels lists the labels of each service on which `trimtab manage` has set any, whether or not it runs.
func labels(snap *state.Snapshot) []api.ServiceLabels {
	list := []api.ServiceLabels{}
	if len(snap.Durable.Labels) == 0 {
		return list
	}
	own := snap.OwnLabels()
	for _, service := range slices.Sorted(maps.Keys(snap.Durable.Labels)) {
		list = append(list, api.ServiceLabels{Service: service, Labels: own[service].Describe(snap.Durable.Labels[service])})
	}
	return list
}
