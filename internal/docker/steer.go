package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

const (
	// markLabel holds a mark. It has no dot, since it is not one of the user's labels.
	markLabel = "trimtab-move"
	// forever is the delay that makes a rolling update stop after its first task.
	forever = 100_000 * time.Hour
)

// oneTask is the update and rollback config of a steered spec. Swarm starts one new task, and then waits.
var oneTask = swarm.UpdateConfig{Parallelism: 1, Delay: forever, FailureAction: swarm.UpdateFailureActionPause, Order: swarm.UpdateOrderStartFirst}

// mark is the way back from a steered spec. It is part of that spec, so the two
// are written at once and no crash can leave one without the other.
type mark struct {
	Version      int             `json:"version"`
	Leg          placement.Leg   `json:"leg"`
	Constraints  []string        `json:"added_constraints"`
	Preferences  json.RawMessage `json:"preferences,omitempty"`
	UpdateConfig json.RawMessage `json:"update_config,omitempty"`
	// The rest is new in version 2.
	RollbackConfig json.RawMessage `json:"rollback_config,omitempty"`
	// Surge is the count of replicas that steering asked for, if it raised it.
	Surge uint64 `json:"surge,omitempty"`
	// MaxReplicas is the operator's maximum for one node, if steering replaced it.
	MaxReplicas *uint64 `json:"max_replicas,omitempty"`
}

// editable is a service's spec, opened as far as steering needs.
type editable struct {
	spec, task, placement object
	labels                map[string]string
	constraints           []string
	// scaled is set if an operator has asked for as many replicas as steering did.
	scaled bool
	err    error
}

// edit gives every spec a placement. Swarm's orchestrator panics on comparing a
// task that has one with a spec that has none.
func edit(raw json.RawMessage) *editable {
	e := &editable{spec: object{}, task: object{}, placement: object{}, labels: map[string]string{}}
	e.err = json.Unmarshal(raw, &e.spec)
	maps.Copy(e.task, field[object](e.spec, "TaskTemplate", &e.err))
	maps.Copy(e.placement, field[object](e.task, "Placement", &e.err))
	maps.Copy(e.labels, field[map[string]string](e.spec, "Labels", &e.err))
	e.constraints = field[[]string](e.placement, "Constraints", &e.err)
	return e
}

func (e *editable) encode() (json.RawMessage, error) {
	setField(e.placement, "Constraints", e.constraints, &e.err)
	setField(e.task, "Placement", e.placement, &e.err)
	setField(e.spec, "TaskTemplate", e.task, &e.err)
	setField(e.spec, "Labels", e.labels, &e.err)
	raw, err := json.Marshal(e.spec)
	return raw, errors.Join(e.err, err)
}

// replicas is zero for a service that is not replicated.
func (e *editable) replicas() uint64 {
	return field[uint64](field[object](field[object](e.spec, "Mode", &e.err), "Replicated", &e.err), "Replicas", &e.err)
}

func (e *editable) setReplicas(count uint64) {
	mode, replicated := object{}, object{}
	maps.Copy(mode, field[object](e.spec, "Mode", &e.err))
	maps.Copy(replicated, field[object](mode, "Replicated", &e.err))
	setField(replicated, "Replicas", count, &e.err)
	setField(mode, "Replicated", replicated, &e.err)
	setField(e.spec, "Mode", mode, &e.err)
}

// steering is what a spec did for a move.
type steering struct {
	leg    placement.Leg
	surged bool
}

// unsteer keeps whatever an operator has changed since.
func (e *editable) unsteer() steering {
	var m mark
	if json.Unmarshal([]byte(e.labels[markLabel]), &m) != nil || m.Leg == "" {
		return steering{}
	}
	delete(e.labels, markLabel)
	e.constraints = slices.DeleteFunc(e.constraints, func(c string) bool { return slices.Contains(m.Constraints, c) })
	e.restorePreferences(m.Preferences)
	if m.MaxReplicas != nil && field[uint64](e.placement, "MaxReplicas", &e.err) == 1 {
		if setField(e.placement, "MaxReplicas", *m.MaxReplicas, &e.err); *m.MaxReplicas == 0 {
			delete(e.placement, "MaxReplicas")
		}
	}
	if m.Version > 1 {
		e.restoreConfig("UpdateConfig", m.UpdateConfig)
		e.restoreConfig("RollbackConfig", m.RollbackConfig)
	} else if field[swarm.UpdateConfig](e.spec, "UpdateConfig", &e.err).Delay == forever {
		setField(e.spec, "UpdateConfig", m.UpdateConfig, &e.err)
	}
	surged := m.Surge > 0 && m.Surge == e.replicas() && !e.scaled
	if surged {
		e.setReplicas(m.Surge - 1)
	}
	return steering{m.Leg, surged}
}

// restorePreferences puts the saved placement preferences before any that an operator has added since.
func (e *editable) restorePreferences(saved json.RawMessage) {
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

// restoreConfig puts back a saved update or rollback config. A flag such as --update-delay
// changes one field of the steered config, so each field that differs from oneTask is kept.
func (e *editable) restoreConfig(name string, saved json.RawMessage) {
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

func keepChange[T comparable](own *T, present, steered T) {
	if present != steered {
		*own = present
	}
}

// steer changes only what Swarm does not compare tasks by. Should Swarm replace tasks
// all the same, or roll back to this spec, oneTask stops it.
func (e *editable) steer(leg placement.Leg, constraints []string) {
	m := mark{
		Version: 2, Leg: leg, Preferences: e.placement["Preferences"], UpdateConfig: e.spec["UpdateConfig"], RollbackConfig: e.spec["RollbackConfig"],
		Constraints: slices.DeleteFunc(slices.Clone(constraints), func(c string) bool { return slices.Contains(e.constraints, c) }),
	}
	if leg.Surges() {
		m.Surge = e.replicas() + 1
		e.setReplicas(m.Surge)
	}
	if leg.Blocks() {
		m.MaxReplicas = new(field[uint64](e.placement, "MaxReplicas", &e.err))
		setField(e.placement, "MaxReplicas", 1, &e.err)
	}
	text, err := json.Marshal(m)
	e.labels[markLabel], e.constraints, e.err = string(text), append(e.constraints, m.Constraints...), errors.Join(e.err, err)
	delete(e.placement, "Preferences")
	setField(e.spec, "UpdateConfig", oneTask, &e.err)
	setField(e.spec, "RollbackConfig", oneTask, &e.err)
}

// edit opens the present spec. Steering never writes one spec twice, so a spec that
// equals the one before is an operator's `docker service scale` to the surged count.
func (r *rawService) edit() *editable {
	e := edit(r.Spec)
	e.scaled = slices.Equal(r.Spec, r.PreviousSpec)
	return e
}

// operators returns a spec as its operator wrote it, in one spelling, and how it was steering.
func (e *editable) operators() (json.RawMessage, steering, error) {
	steered := e.unsteer()
	own, err := e.encode()
	return own, steered, err
}

// previous is as operators, for the rollback target. For none it returns none.
func (r *rawService) previous() (json.RawMessage, steering, error) {
	if r.PreviousSpec == nil || string(r.PreviousSpec) == "null" {
		return nil, steering{}, nil
	}
	return edit(r.PreviousSpec).operators()
}

// fingerprint is the same on an engine that has more fields, for as long as they are unset.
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

// Steer carries out an order, unless the service has changed since it was read.
// Restoring takes two orders: the second replaces the steered rollback target.
func (e *Engine) Steer(ctx context.Context, s *placement.Service, order placement.Order) error {
	raw, err := e.rawService(ctx, s.ID)
	if err != nil {
		return err
	}
	if raw.Version.Index != s.Version {
		return fmt.Errorf("steer %s: %w", s.Name, ErrChanged)
	}
	if order.Revert {
		return e.updateService(ctx, s, raw.Spec, "previous")
	}
	spec := raw.edit()
	if spec.unsteer(); !order.Restore {
		nodes, err := e.Nodes(ctx)
		if err != nil {
			return err
		}
		spec.steer(order.Leg, placement.Confine(order.Nodes, nodes))
	}
	if s.Rollback { // also on the way back, if an operator has updated it meanwhile
		if err := e.saveRollback(ctx, s, &raw); err != nil {
			return err
		}
	}
	body, err := spec.encode()
	if err == nil {
		err = e.updateService(ctx, s, body, "none")
	}
	return err
}

// updateService sends no credentials, so the engine keeps those that it has for the registry.
// With a rollback of "previous" and not "none", Swarm ignores the spec.
func (e *Engine) updateService(ctx context.Context, s *placement.Service, spec json.RawMessage, rollback string) error {
	path := fmt.Sprintf("/services/%s/update?version=%d&rollback=%s", s.ID, s.Version, rollback)
	if err := e.raw(ctx, http.MethodPost, path, spec, new(swarm.ServiceUpdateResponse)); err != nil {
		return fmt.Errorf("update service %s: %w", s.Name, changed(err))
	}
	return nil
}
