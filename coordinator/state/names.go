package state

import (
	"maps"
	"slices"

	"trimtab/model"
	"trimtab/model/slo"
)

// serviceNames follows the set of services that run on live nodes, to which spans are matched. It counts each service's
// containers, so that a replica which comes or goes does not cost a pass over the cluster.
type serviceNames struct {
	byNode     map[string][]slo.Service
	containers map[slo.Service]int
	changed    bool
}

func newServiceNames() serviceNames {
	return serviceNames{byNode: map[string][]slo.Service{}, containers: map[slo.Service]int{}}
}

// set replaces the containers of a node.
func (n *serviceNames) set(node string, containers []model.ContainerReport) {
	before, now := n.byNode[node], make([]slo.Service, len(containers))
	for i := range containers {
		c := &containers[i]
		now[i] = slo.Service{Name: c.Service, ShortName: c.ShortName, TraceName: c.Labels.TraceName}
	}
	if slices.Equal(before, now) {
		return
	}
	for _, service := range now {
		if n.containers[service]++; n.containers[service] == 1 {
			n.changed = true
		}
	}
	for _, service := range before {
		if n.containers[service]--; n.containers[service] == 0 {
			delete(n.containers, service)
			n.changed = true
		}
	}
	if n.byNode[node] = now; len(now) == 0 {
		delete(n.byNode, node)
	}
}

// takeChange returns the services, in no order, if they have changed since the last call.
func (n *serviceNames) takeChange() (services []slo.Service, changed bool) {
	if changed, n.changed = n.changed, false; changed {
		services = slices.Collect(maps.Keys(n.containers))
	}
	return services, changed
}
