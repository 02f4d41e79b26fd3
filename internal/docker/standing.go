package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

// standingLabel is the node label that says that Trimtab, and not an operator, has paused or drained the node.
// It is set in the same update as the availability, so no crash can leave one without the other.
const standingLabel = "trimtab-consolidation"

var availabilities = map[placement.Standing]swarm.NodeAvailability{
	placement.Untouched: swarm.NodeAvailabilityActive,
	placement.Cordoned:  swarm.NodeAvailabilityPause,
	placement.Drained:   swarm.NodeAvailabilityDrain,
}

func standingOf(spec *swarm.NodeSpec) placement.Standing {
	standing := placement.Standing(spec.Labels[standingLabel])
	if standing != placement.Untouched && spec.Availability != availabilities[standing] {
		return placement.Overruled
	}
	return standing
}

// SetStanding cordons or drains a node, or makes it active again. A node whose operator has overruled Trimtab keeps its
// availability, and only loses the label. It fails with ErrChanged if the node has changed since it was read.
func (e *Engine) SetStanding(ctx context.Context, order placement.NodeOrder) error {
	n := order.Node
	var raw struct{ Spec object }
	if err := e.raw(ctx, http.MethodGet, "/nodes/"+n.ID, nil, &raw); err != nil {
		return fmt.Errorf("inspect node %s: %w", n.Hostname, err)
	}
	var errs error
	spec, labels := object{}, map[string]string{}
	maps.Copy(spec, raw.Spec)
	maps.Copy(labels, field[map[string]string](spec, "Labels", &errs))
	if labels[standingLabel] = string(order.Standing); order.Standing == placement.Untouched {
		delete(labels, standingLabel)
	}
	setField(spec, "Labels", labels, &errs)
	if order.Standing != placement.Untouched || n.Standing != placement.Overruled {
		setField(spec, "Availability", availabilities[order.Standing], &errs)
	}
	body, err := json.Marshal(spec)
	if err = errors.Join(errs, err); err == nil {
		err = e.raw(ctx, http.MethodPost, fmt.Sprintf("/nodes/%s/update?version=%d", n.ID, n.Version), body, nil)
	}
	if err != nil {
		return fmt.Errorf("update node %s: %w", n.Hostname, wrapConflict(err))
	}
	return nil
}
