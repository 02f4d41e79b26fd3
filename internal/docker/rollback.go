package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

// A move or a change of the count updates a service, which overwrites the previous spec that `docker service rollback` returns to. So that
// rollback target is first saved as the data of a config. The config's labels hold the format's version, the
// fingerprint of the spec that it rolls back from, and whether an operator deployed that spec during a move.
const (
	rollbackPrefix       = "trimtab-rollback-"
	rollbackFormatLabel  = "trimtab-rollback-format"
	rollbackFromLabel    = "trimtab-rollback-from"
	rollbackResumedLabel = "trimtab-rollback-resumed"
	rollbackFormat       = "1"
	// resumedWithin is how soon after saving the target a move lets a deploy that it held up continue.
	resumedWithin = 90 * time.Second
)

// ErrNoRollback means that Swarm's own rollback target is the one to use, if there is any.
var ErrNoRollback = errors.New("no move or scaling has overwritten its rollback target; use `docker service rollback`")

func (e *Engine) saveRollback(ctx context.Context, s *placement.Service, raw *rawService) error {
	own, err := raw.rollbackTarget()
	if err == nil {
		err = e.api.Load().ConfigRemove(ctx, rollbackPrefix+s.ID) // a config's data cannot change
	}
	if err == nil || errdefs.IsNotFound(err) {
		_, err = e.api.Load().ConfigCreate(ctx, swarm.ConfigSpec{Data: own, Annotations: swarm.Annotations{
			Name: rollbackPrefix + s.ID, Labels: map[string]string{
				rollbackFormatLabel: rollbackFormat, rollbackFromLabel: s.Fingerprint, rollbackResumedLabel: strconv.FormatBool(s.Override != ""),
			},
		}})
	}
	if err != nil {
		return fmt.Errorf("save the rollback target of %s: %w", s.Name, err)
	}
	return nil
}

// rollbackTarget returns the operator's previous spec. It gets no placement if neither spec had one: tasks that have one would
// crash Swarm's leader when the operator next deploys without.
func (r *rawService) rollbackTarget() (json.RawMessage, error) {
	own, _, err := r.previous()
	if err != nil || own == nil || r.edit().placed() || edit(r.PreviousSpec).placed() {
		return own, err
	}
	bare := edit(own)
	delete(bare.task, "Placement")
	setField(bare.spec, "TaskTemplate", bare.task, &bare.err)
	own, err = json.Marshal(bare.spec)
	return own, errors.Join(bare.err, err)
}

// RollBack updates a service to the rollback target that a move overwrote.
func (e *Engine) RollBack(ctx context.Context, s *placement.Service) error {
	saved, err := e.savedRollback(ctx, s)
	if err != nil {
		return err
	}
	return e.updateService(ctx, s, saved.Spec.Data, "none")
}

// FinishRollback is RollBack, if the rollback that Swarm has begun was meant to reach the saved target.
func (e *Engine) FinishRollback(ctx context.Context, s *placement.Service) error {
	saved, err := e.savedRollback(ctx, s)
	if err != nil {
		return err
	}
	raw, err := e.rawService(ctx, s.ID)
	if err != nil {
		return err
	}
	if !raw.rollsBackTo(&saved) {
		return ErrNoRollback
	}
	return e.updateService(ctx, s, saved.Spec.Data, "none")
}

// rollsBackTo reports whether the rollback that Swarm has begun should end at the saved target. An operator's rollback
// always should, and is recognized because it swaps the spec and the previous spec. The rollback of a failed update
// leaves no previous spec. It has returned to the right spec, unless a move held that update up: Swarm has then
// returned to the move's overridden spec.
func (r *rawService) rollsBackTo(saved *swarm.Config) bool {
	if previous, _, _ := r.previous(); previous != nil {
		return true
	}
	return r.edit().removeOverride().kind != "" && saved.Spec.Labels[rollbackResumedLabel] == "true" &&
		r.UpdateStatus.StartedAt.Sub(saved.CreatedAt).Abs() < resumedWithin
}

func (e *Engine) savedRollback(ctx context.Context, s *placement.Service) (swarm.Config, error) {
	saved, _, err := e.api.Load().ConfigInspectWithRaw(ctx, rollbackPrefix+s.ID)
	switch {
	case errdefs.IsNotFound(err):
		return saved, ErrNoRollback
	case err != nil:
		return saved, fmt.Errorf("read its saved rollback target: %w", err)
	case saved.Spec.Labels[rollbackFormatLabel] != rollbackFormat:
		return saved, errors.New("a newer Trimtab saved its rollback target; upgrade this one")
	case saved.Spec.Labels[rollbackFromLabel] != s.Fingerprint || s.Rollback:
		return saved, ErrNoRollback
	}
	return saved, nil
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
