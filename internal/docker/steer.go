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

// mark is the way back from a steered spec. It is part of that spec, so the two
// are written at once and no crash can leave one without the other.
type mark struct {
	Version      int             `json:"version"`
	Leg          placement.Leg   `json:"leg"`
	Constraints  []string        `json:"added_constraints"`
	Preferences  json.RawMessage `json:"preferences,omitempty"`
	UpdateConfig json.RawMessage `json:"update_config,omitempty"`
}

// editable is a service's spec, opened as far as steering needs.
type editable struct {
	spec, task, placement object
	labels                map[string]string
	constraints           []string
	err                   error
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

// unsteer keeps whatever an operator has changed since.
func (e *editable) unsteer() placement.Leg {
	var m mark
	if json.Unmarshal([]byte(e.labels[markLabel]), &m) != nil || m.Leg == "" {
		return ""
	}
	delete(e.labels, markLabel)
	e.constraints = slices.DeleteFunc(e.constraints, func(c string) bool { return slices.Contains(m.Constraints, c) })
	if e.placement["Preferences"] == nil {
		setField(e.placement, "Preferences", m.Preferences, &e.err)
	}
	if field[swarm.UpdateConfig](e.spec, "UpdateConfig", &e.err).Delay == forever {
		setField(e.spec, "UpdateConfig", m.UpdateConfig, &e.err)
	}
	return m.Leg
}

// steer changes only what Swarm does not compare tasks by, so a task is replaced
// only if its node fails the constraints.
func (e *editable) steer(order placement.Order, constraints []string) {
	added := slices.DeleteFunc(slices.Clone(constraints), func(c string) bool { return slices.Contains(e.constraints, c) })
	text, err := json.Marshal(mark{1, order.Leg, added, e.placement["Preferences"], e.spec["UpdateConfig"]})
	e.labels[markLabel], e.constraints, e.err = string(text), append(e.constraints, added...), errors.Join(e.err, err)
	delete(e.placement, "Preferences")
	update := swarm.UpdateConfig{Parallelism: 1, Delay: forever, FailureAction: swarm.UpdateFailureActionPause, Order: swarm.UpdateOrderStartFirst}
	if order.All {
		update.Parallelism = 0
	}
	setField(e.spec, "UpdateConfig", update, &e.err)
}

// operators returns a spec as its operator wrote it, in one spelling, and the leg
// that it was steering. For no spec it returns none.
func operators(raw json.RawMessage) (json.RawMessage, placement.Leg, error) {
	if raw == nil || string(raw) == "null" {
		return nil, "", nil
	}
	e := edit(raw)
	leg := e.unsteer()
	own, err := e.encode()
	return own, leg, err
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
	spec := edit(raw.Spec)
	if spec.unsteer(); !order.Restore {
		nodes, err := e.Nodes(ctx)
		if err != nil {
			return err
		}
		spec.steer(order, placement.Confine(order.Nodes, nodes))
	}
	if s.Rollback { // also on the way back, if an operator has updated it meanwhile
		if err := e.saveRollback(ctx, s, raw.PreviousSpec); err != nil {
			return err
		}
	}
	body, err := spec.encode()
	if err == nil {
		err = e.updateService(ctx, s, body)
	}
	return err
}

// updateService sends no credentials, so the engine keeps those that it has for the registry.
func (e *Engine) updateService(ctx context.Context, s *placement.Service, spec json.RawMessage) error {
	path := fmt.Sprintf("/services/%s/update?version=%d", s.ID, s.Version)
	if err := e.raw(ctx, http.MethodPost, path, spec, new(swarm.ServiceUpdateResponse)); err != nil {
		return fmt.Errorf("update service %s: %w", s.Name, changed(err))
	}
	return nil
}
