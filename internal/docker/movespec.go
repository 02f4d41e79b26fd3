package docker

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

const (
	// undoLabel is the service label that holds an undoRecord. It has no dot, since it is not one of the user's labels.
	undoLabel = "trimtab-move"
	// forever is the delay that makes a rolling update stop after its first task.
	forever = 100_000 * time.Hour
)

// oneTask is the update and rollback config of an overridden spec. Swarm starts one new task, and then waits.
var oneTask = swarm.UpdateConfig{Parallelism: 1, Delay: forever, FailureAction: swarm.UpdateFailureActionPause, Order: swarm.UpdateOrderStartFirst}

// undoRecord holds what is needed to take a move's override out of a spec. A move overrides the service's placement and
// replica count for a while, so that Swarm starts or stops a task on the chosen node. The record is a label of that
// same spec, so no crash can leave one without the other.
type undoRecord struct {
	Version      int                `json:"version"`
	Override     placement.Override `json:"leg"`
	Constraints  []string           `json:"added_constraints"`
	Preferences  json.RawMessage    `json:"preferences,omitempty"`
	UpdateConfig json.RawMessage    `json:"update_config,omitempty"`
	// Version 1 has none of the fields below.
	RollbackConfig json.RawMessage `json:"rollback_config,omitempty"`
	// Surge is the count of replicas that the override asked for, if it raised the count.
	Surge uint64 `json:"surge,omitempty"`
	// MaxReplicas is the operator's maximum for one node, if the override replaced it.
	MaxReplicas *uint64 `json:"max_replicas,omitempty"`
}

// editableSpec is a service's spec, decoded only as far as a move needs, so that unknown fields survive.
type editableSpec struct {
	spec, task, placement object
	labels                map[string]string
	constraints           []string
	// scaled is set if an operator has asked for as many replicas as the override did.
	scaled bool
	err    error
}

// edit decodes a spec. It always gives the spec a placement, since Swarm's orchestrator panics on comparing a task that
// has one with a spec that has none.
func edit(raw json.RawMessage) *editableSpec {
	e := &editableSpec{spec: object{}, task: object{}, placement: object{}, labels: map[string]string{}}
	e.err = json.Unmarshal(raw, &e.spec)
	maps.Copy(e.task, field[object](e.spec, "TaskTemplate", &e.err))
	maps.Copy(e.placement, field[object](e.task, "Placement", &e.err))
	maps.Copy(e.labels, field[map[string]string](e.spec, "Labels", &e.err))
	e.constraints = field[[]string](e.placement, "Constraints", &e.err)
	return e
}

// placed reports whether the spec came with a placement. It tells only until the spec is encoded.
func (e *editableSpec) placed() bool { return field[object](e.task, "Placement", &e.err) != nil }

func (e *editableSpec) encode() (json.RawMessage, error) {
	setField(e.placement, "Constraints", e.constraints, &e.err)
	setField(e.task, "Placement", e.placement, &e.err)
	setField(e.spec, "TaskTemplate", e.task, &e.err)
	setField(e.spec, "Labels", e.labels, &e.err)
	raw, err := json.Marshal(e.spec)
	return raw, errors.Join(e.err, err)
}

// replicas returns the replica count, or zero for a service that is not replicated.
func (e *editableSpec) replicas() uint64 {
	return field[uint64](field[object](field[object](e.spec, "Mode", &e.err), "Replicated", &e.err), "Replicas", &e.err)
}

func (e *editableSpec) setReplicas(count uint64) {
	mode, replicated := object{}, object{}
	maps.Copy(mode, field[object](e.spec, "Mode", &e.err))
	maps.Copy(replicated, field[object](mode, "Replicated", &e.err))
	setField(replicated, "Replicas", count, &e.err)
	setField(mode, "Replicated", replicated, &e.err)
	setField(e.spec, "Mode", mode, &e.err)
}

// override describes what a move had changed in a spec. It is zero if the spec was the operator's own.
type override struct {
	kind   placement.Override
	surged bool
}

// removeOverride takes a move's override out of the spec, and keeps whatever an operator has changed since.
func (e *editableSpec) removeOverride() override {
	var undo undoRecord
	if json.Unmarshal([]byte(e.labels[undoLabel]), &undo) != nil || undo.Override == "" {
		return override{}
	}
	delete(e.labels, undoLabel)
	e.constraints = slices.DeleteFunc(e.constraints, func(c string) bool { return slices.Contains(undo.Constraints, c) })
	e.restorePreferences(undo.Preferences)
	if undo.MaxReplicas != nil && field[uint64](e.placement, "MaxReplicas", &e.err) == 1 {
		if setField(e.placement, "MaxReplicas", *undo.MaxReplicas, &e.err); *undo.MaxReplicas == 0 {
			delete(e.placement, "MaxReplicas")
		}
	}
	if undo.Version > 1 {
		e.restoreConfig("UpdateConfig", undo.UpdateConfig)
		e.restoreConfig("RollbackConfig", undo.RollbackConfig)
	} else if field[swarm.UpdateConfig](e.spec, "UpdateConfig", &e.err).Delay == forever {
		setField(e.spec, "UpdateConfig", undo.UpdateConfig, &e.err)
	}
	surged := undo.Surge > 0 && undo.Surge == e.replicas() && !e.scaled
	if surged {
		e.setReplicas(undo.Surge - 1)
	}
	return override{undo.Override, surged}
}

// restorePreferences puts the saved placement preferences before any that an operator has added since.
func (e *editableSpec) restorePreferences(saved json.RawMessage) {
	var all []json.RawMessage
	if saved != nil {
		e.err = errors.Join(e.err, json.Unmarshal(saved, &all))
	}
	for _, added := range field[[]json.RawMessage](e.placement, "Preferences", &e.err) {
		if !slices.ContainsFunc(all, func(p json.RawMessage) bool { return slices.Equal(p, added) }) {
			all = append(all, added)
		}
	}
	setField(e.placement, "Preferences", all, &e.err)
}

// restoreConfig puts back a saved update or rollback config. A flag such as --update-delay changes one field of the
// overridden config, so each field that differs from oneTask is kept.
func (e *editableSpec) restoreConfig(name string, saved json.RawMessage) {
	present := field[*swarm.UpdateConfig](e.spec, name, &e.err)
	if present == nil {
		return
	}
	if *present == oneTask {
		setField(e.spec, name, saved, &e.err)
		return
	}
	// Swarm's defaults apply if the service had no config.
	own := swarm.UpdateConfig{Parallelism: 1, FailureAction: swarm.UpdateFailureActionPause, Order: swarm.UpdateOrderStopFirst}
	if saved != nil {
		e.err = errors.Join(e.err, json.Unmarshal(saved, &own))
	}
	keepChange(&own.Parallelism, present.Parallelism, oneTask.Parallelism)
	keepChange(&own.Delay, present.Delay, oneTask.Delay)
	keepChange(&own.FailureAction, present.FailureAction, oneTask.FailureAction)
	keepChange(&own.Monitor, present.Monitor, oneTask.Monitor)
	keepChange(&own.MaxFailureRatio, present.MaxFailureRatio, oneTask.MaxFailureRatio)
	keepChange(&own.Order, present.Order, oneTask.Order)
	setField(e.spec, name, own, &e.err)
}

func keepChange[T comparable](own *T, present, overridden T) {
	if present != overridden {
		*own = present
	}
}

// addOverride confines the service by constraints, and records how to undo that. It changes only fields by which Swarm
// does not compare tasks, so no task becomes outdated. If Swarm replaces tasks all the same, or rolls back to this
// spec, oneTask stops it after the first.
func (e *editableSpec) addOverride(kind placement.Override, constraints []string) {
	undo := undoRecord{
		Version: 2, Override: kind, Preferences: e.placement["Preferences"], UpdateConfig: e.spec["UpdateConfig"], RollbackConfig: e.spec["RollbackConfig"],
		Constraints: slices.DeleteFunc(slices.Clone(constraints), func(c string) bool { return slices.Contains(e.constraints, c) }),
	}
	if kind.Surges() {
		undo.Surge = e.replicas() + 1
		e.setReplicas(undo.Surge)
	}
	if kind.Blocks() {
		undo.MaxReplicas = new(field[uint64](e.placement, "MaxReplicas", &e.err))
		setField(e.placement, "MaxReplicas", 1, &e.err)
	}
	text, err := json.Marshal(undo)
	e.labels[undoLabel], e.constraints, e.err = string(text), append(e.constraints, undo.Constraints...), errors.Join(e.err, err)
	delete(e.placement, "Preferences")
	setField(e.spec, "UpdateConfig", oneTask, &e.err)
	setField(e.spec, "RollbackConfig", oneTask, &e.err)
}

// edit decodes the present spec. A move never writes the same spec twice, so a spec that equals the previous one comes
// from an operator's `docker service scale` to the surged count.
func (r *rawService) edit() *editableSpec {
	e := edit(r.Spec)
	e.scaled = slices.Equal(r.Spec, r.PreviousSpec)
	return e
}

// original returns the spec as its operator wrote it, in a canonical encoding, and the override that it had. It has the operator's
// count, so that scaling changes no fingerprint, and its rollback target is saved as a move's is.
func (e *editableSpec) original() (json.RawMessage, override, error) {
	overridden := e.removeOverride()
	e.removeMark()
	own, err := e.encode()
	return own, overridden, err
}

// previous is original for the service's previous spec, which is its rollback target. It returns nil if there is none.
func (r *rawService) previous() (json.RawMessage, override, error) {
	if r.PreviousSpec == nil || string(r.PreviousSpec) == "null" {
		return nil, override{}, nil
	}
	return edit(r.PreviousSpec).original()
}

// fingerprint hashes a spec. It leaves out null fields, so that a newer engine with more fields gives the same hash.
func fingerprint(own json.RawMessage) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(withoutNulls(own)))
}

func withoutNulls(raw json.RawMessage) json.RawMessage {
	var fields object
	if json.Unmarshal(raw, &fields) != nil {
		return raw
	}
	for name, value := range fields {
		if fields[name] = withoutNulls(value); string(value) == "null" {
			delete(fields, name)
		}
	}
	raw, _ = json.Marshal(fields) // it was JSON a moment ago
	return raw
}
