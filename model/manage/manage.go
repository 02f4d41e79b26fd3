// Package manage holds the rules of `trimtab manage`, which sets a service's labels with no restart.
//
// A container's labels come in three layers, of which each wins over those before it: the container's own, its Swarm service's, and
// the ones that `manage` has set. This package edits and checks the last layer, and says which layer each value comes from.
package manage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"trimtab/model"
)

// Enable is the label that opts a service in.
const Enable = "trimtab.enable"

// Key returns a label's full key in lower case. The prefix of a typed key is optional, so "SLO" gives "trimtab.slo".
func Key(typed string) string {
	return "trimtab." + strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), "trimtab.")
}

// Edit is a change to the labels that `manage` has set on one service. Its keys are as they were typed.
type Edit struct {
	Set   model.RawLabels `json:"labels"`
	Unset []string        `json:"unset"`
}

// Apply returns a copy of held with the edit made. The edit also sets trimtab.enable=true, unless it names that label or only
// unsets labels. Apply checks the keys against each other, and Service.Check checks the result.
func (e Edit) Apply(held model.RawLabels) (model.RawLabels, error) {
	set := model.RawLabels{}
	for _, typed := range slices.Sorted(maps.Keys(e.Set)) {
		key, value := Key(typed), e.Set[typed]
		if earlier, twice := set[key]; twice && earlier != value {
			return nil, fmt.Errorf("%.80q is given twice, with different values", key)
		}
		set[key] = value
	}
	implied := model.RawLabels{Enable: "true"}
	if len(e.Set) == 0 && len(e.Unset) > 0 {
		implied = nil
	}
	next := held.Overlay(implied).Overlay(set)
	for _, typed := range e.Unset {
		key := Key(typed)
		if _, both := set[key]; both {
			return nil, fmt.Errorf("%.80q is both set and unset", key)
		}
		if _, has := held[key]; !has {
			return nil, fmt.Errorf("%.80q was not set by `trimtab manage`, which can unset only its own labels", key)
		}
		delete(next, key)
	}
	return next, nil
}

// Service holds the labels that a service has without `manage`.
type Service struct {
	// Swarm is set for a Swarm service, and Labels are then those of its spec.
	Swarm  bool
	Labels model.RawLabels
	// Containers differ from each other during a rollout. For a Swarm service, the first is the template of its next task.
	Containers []Container
}

// Container is a container's own labels, and the limits that they must agree with.
type Container struct {
	Labels   model.RawLabels
	Declared model.Declared
}

// Check returns the first fault that an agent would find, once the labels in set are merged with the service's own.
func (s Service) Check(set model.RawLabels) error {
	for _, c := range s.containers() {
		if _, faults := model.ParseLabels(s.merge(c, set), c.Declared); len(faults) > 0 {
			return explain(faults[0], set)
		}
	}
	return nil
}

// explain says where a bad label is from, unless the operator has typed it.
func explain(fault model.LabelError, set model.RawLabels) error {
	if _, typed := set[fault.Label]; typed {
		return fault
	}
	return fmt.Errorf("its own %w", fault)
}

// Enabled reports whether any of the service's containers opts in, once the labels in set are merged with its own.
func (s Service) Enabled(set model.RawLabels) bool {
	return slices.ContainsFunc(s.containers(), func(c Container) bool {
		labels, _ := model.ParseLabels(s.merge(c, set), c.Declared)
		return labels.Enable
	})
}

// NewMemoryMax returns the trimtab.memory.max that comes into force for a container when the labels that are set go from held to next.
// It need not be among those: opting in, or unsetting a label, can bring one of the service's own into force.
func (s Service) NewMemoryMax(c Container, held, next model.RawLabels) model.Optional[model.Bytes] {
	before, faults := model.ParseLabels(s.merge(c, held), c.Declared)
	after, _ := model.ParseLabels(s.merge(c, next), c.Declared)
	if !after.Enable || before.Enable && len(faults) == 0 && before.MemoryMax == after.MemoryMax {
		return model.Optional[model.Bytes]{}
	}
	return after.MemoryMax
}

// Unmanaged returns the labels that `unmanage` leaves set. There are none, unless the service's own labels would keep it managed.
// While no container shows those, an override that is among the held labels stays.
func (s Service) Unmanaged(held model.RawLabels) model.RawLabels {
	overridden := len(s.Containers) == 0 && held[Enable] != "" && !s.Enabled(held)
	if overridden || s.Enabled(nil) {
		return model.RawLabels{Enable: "false"}
	}
	return nil
}

func (s Service) merge(c Container, set model.RawLabels) model.RawLabels {
	return c.Labels.Overlay(s.Labels).Overlay(set)
}

// containers returns one with no labels if none is known.
func (s Service) containers() []Container {
	if len(s.Containers) == 0 {
		return []Container{{}}
	}
	return s.Containers
}

// Source is the layer that a label comes from.
type Source string

// The sources. Each wins over those before it.
const (
	FromContainer Source = "container"
	FromService   Source = "service"
	FromManage    Source = "manage"
)

// Label is one label of a service, with the value that wins.
type Label struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source Source `json:"source"`
	// Overrides is the value that the label would have without this source, if that is another.
	Overrides string `json:"overrides,omitempty"`
}

// Describe lists the labels of the service's first container in order of key, once those in set are merged with its own.
func (s Service) Describe(set model.RawLabels) []Label {
	winners := map[string]Label{}
	add := func(source Source, layer model.RawLabels) {
		for _, typed := range slices.Sorted(maps.Keys(layer)) {
			l := Label{Key: Key(typed), Value: layer[typed], Source: source}
			if below := winners[l.Key].Value; below != l.Value {
				l.Overrides = below
			}
			winners[l.Key] = l
		}
	}
	add(FromContainer, s.containers()[0].Labels)
	add(FromService, s.Labels)
	add(FromManage, set)
	return slices.SortedFunc(maps.Values(winners), func(a, b Label) int { return cmp.Compare(a.Key, b.Key) })
}

// Changes describes the difference between two sets of labels, as in "set trimtab.slo=150ms; unset trimtab.class". It is empty if
// there is none.
func Changes(before, after model.RawLabels) string {
	var set, unset, parts []string
	for _, key := range slices.Sorted(maps.Keys(before.Overlay(after))) {
		if value, kept := after[key]; !kept {
			unset = append(unset, key)
		} else if value != before[key] {
			set = append(set, key+"="+value)
		}
	}
	if len(set) > 0 {
		parts = append(parts, "set "+strings.Join(set, ", "))
	}
	if len(unset) > 0 {
		parts = append(parts, "unset "+strings.Join(unset, ", "))
	}
	return strings.Join(parts, "; ")
}
