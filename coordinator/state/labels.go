package state

import (
	"maps"
	"slices"

	"trimtab/model"
	"trimtab/model/manage"
	"trimtab/model/placement"
)

// SetLabels replaces the labels that `trimtab manage` has set on a service. It copies the map, which snapshots share.
func (d *Durable) SetLabels(service string, set model.RawLabels) {
	all := map[string]model.RawLabels{}
	maps.Copy(all, d.Labels)
	if all[service] = set; len(set) == 0 {
		delete(all, service)
	}
	d.Labels = all
}

// Relabel merges the labels that `trimtab manage` has set into those of a service that Docker has described.
// Every service passes through here before anything reads its labels.
func (d *Durable) Relabel(s *placement.Service) {
	if set, has := d.Labels[s.Name]; has {
		s.Labels = s.Labels.Overlay(set)
	}
}

func sameLabels(a, b map[string]model.RawLabels) bool { return maps.EqualFunc(a, b, maps.Equal) }

// OwnLabels returns, by service, the labels that the Swarm's services and the nodes' containers have without `trimtab manage`.
func (s *Snapshot) OwnLabels() map[string]manage.Service {
	all := map[string]manage.Service{}
	for i := range s.listed {
		l := &s.listed[i]
		all[l.Name] = manage.Service{Swarm: true, Labels: l.Labels, Containers: []manage.Container{{Labels: l.TaskLabels, Declared: l.Declared}}}
	}
	add := func(c *model.ContainerReport) {
		own := manage.Container{Labels: c.OwnLabels, Declared: c.Declared}
		if slices.Contains(c.Pinned, model.KnobMemory) {
			own.Declared.Memory = model.Limit[model.Bytes]{} // `docker update` may go past the labels
		}
		service := all[c.Service]
		service.Containers = append(service.Containers, own)
		all[c.Service] = service
	}
	for n := range s.Live() {
		for i := range n.Containers {
			add(&n.Containers[i])
		}
	}
	// A container that has stopped, or whose node is gone, may be of an earlier spec. It counts only if there is no other.
	for c := range ContainersOn(s.Nodes) {
		if _, known := all[c.Service]; !known {
			add(c)
		}
	}
	return all
}
