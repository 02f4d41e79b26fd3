package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

// A saved rollback target is the data of a config. Its labels have the format's
// version, and the fingerprint of the spec that it is the way back from.
const (
	rollbackPrefix      = "trimtab-rollback-"
	rollbackFormatLabel = "trimtab-rollback-format"
	rollbackFromLabel   = "trimtab-rollback-from"
	rollbackFormat      = "1"
)

// ErrNoRollback means that Swarm's own rollback target is the one to use, if there is any.
var ErrNoRollback = errors.New("no move has overwritten its rollback target; use `docker service rollback`")

func (e *Engine) saveRollback(ctx context.Context, s *placement.Service, previous json.RawMessage) error {
	own, _, err := operators(previous)
	if err == nil {
		err = e.api.Load().ConfigRemove(ctx, rollbackPrefix+s.ID) // a config's data cannot change
	}
	if err == nil || errdefs.IsNotFound(err) {
		_, err = e.api.Load().ConfigCreate(ctx, swarm.ConfigSpec{Data: own, Annotations: swarm.Annotations{
			Name: rollbackPrefix + s.ID, Labels: map[string]string{rollbackFormatLabel: rollbackFormat, rollbackFromLabel: s.Fingerprint},
		}})
	}
	if err != nil {
		return fmt.Errorf("save the rollback target of %s: %w", s.Name, err)
	}
	return nil
}

// RollBack updates a service to the rollback target that a move overwrote.
func (e *Engine) RollBack(ctx context.Context, s *placement.Service) error {
	saved, _, err := e.api.Load().ConfigInspectWithRaw(ctx, rollbackPrefix+s.ID)
	switch {
	case errdefs.IsNotFound(err):
		return ErrNoRollback
	case err != nil:
		return fmt.Errorf("read its saved rollback target: %w", err)
	case saved.Spec.Labels[rollbackFormatLabel] != rollbackFormat:
		return errors.New("a newer Trimtab saved its rollback target; upgrade this one")
	case saved.Spec.Labels[rollbackFromLabel] != s.Fingerprint || s.Rollback:
		return ErrNoRollback
	}
	return e.updateService(ctx, s, saved.Spec.Data)
}

// PruneRollbacks removes the saved targets of services that are gone, or have one in Swarm again.
func (e *Engine) PruneRollbacks(ctx context.Context, services []placement.Service) error {
	api := e.api.Load()
	saved, err := api.ConfigList(ctx, swarm.ConfigListOptions{Filters: filters.NewArgs(filters.Arg("label", rollbackFormatLabel+"="+rollbackFormat))})
	for _, config := range saved {
		if !slices.ContainsFunc(services, func(s placement.Service) bool {
			return config.Spec.Name == rollbackPrefix+s.ID && config.Spec.Labels[rollbackFromLabel] == s.Fingerprint
		}) {
			err = errors.Join(err, api.ConfigRemove(ctx, config.ID))
		}
	}
	if err != nil {
		return fmt.Errorf("remove outdated rollback targets: %w", err)
	}
	return nil
}
