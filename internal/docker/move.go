package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

// ApplyOrder carries out one order of a move by updating the service's spec. It fails with ErrChanged if the service has
// changed since it was read. Restoring takes two orders: the second replaces the rollback target, which would otherwise
// be an overridden spec.
func (e *Engine) ApplyOrder(ctx context.Context, s *placement.Service, order placement.Order) error {
	raw, err := e.rawService(ctx, s.ID)
	if err != nil {
		return err
	}
	if raw.Version.Index != s.Version {
		return fmt.Errorf("move %s: %w", s.Name, ErrChanged)
	}
	if order.Revert {
		return e.updateService(ctx, s, raw.Spec, "previous")
	}
	spec := raw.edit()
	if spec.removeOverride(); !order.Restore {
		nodes, err := e.Nodes(ctx)
		if err != nil {
			return err
		}
		spec.addOverride(order.Override, placement.Confine(order.Nodes, nodes))
	}
	if s.Rollback { // also when restoring, if an operator has updated it meanwhile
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
		return fmt.Errorf("update service %s: %w", s.Name, wrapConflict(err))
	}
	return nil
}
