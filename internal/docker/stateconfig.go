package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/swarm"
)

// StateConfigName is the Swarm config whose label holds what must survive a failover.
const StateConfigName = "trimtab-state"

const stateConfigNote = "Trimtab's coordinators keep their epoch, pins, pauses, baselines and moves in this config's label.\n"

// ErrChanged is wrapped by a write to something that has changed since it was read.
var ErrChanged = errors.New("it has changed meanwhile")

// StateConfig is one reading of the coordinators' shared state, which Swarm replicates. Writing it back is a
// compare-and-swap: it fails with ErrChanged if anyone has written since this reading.
type StateConfig struct {
	// Value is empty if there is none yet.
	Value  string
	config swarm.Config
}

// ReadStateConfig reads the shared state. The Raft leader answers, whichever manager is asked, so the value is never
// stale.
func (e *Engine) ReadStateConfig(ctx context.Context) (StateConfig, error) {
	config, _, err := e.api.Load().ConfigInspectWithRaw(ctx, StateConfigName)
	switch {
	case errdefs.IsNotFound(err):
		return StateConfig{}, nil
	case err != nil:
		return StateConfig{}, fmt.Errorf("read the Swarm config %s: %w", StateConfigName, err)
	case config.Spec.Name != StateConfigName: // the engine also finds a config by the start of its id
		return StateConfig{}, nil
	}
	return StateConfig{config.Spec.Labels[StateConfigName], config}, nil
}

// WriteStateConfig replaces the value that was read. It returns once a majority of the managers has the new one.
func (e *Engine) WriteStateConfig(ctx context.Context, read StateConfig, value string) (err error) {
	spec := swarm.ConfigSpec{Annotations: swarm.Annotations{Name: StateConfigName, Labels: map[string]string{}}}
	maps.Copy(spec.Labels, read.config.Spec.Labels)
	if spec.Labels[StateConfigName] = value; read.config.ID == "" {
		spec.Data = []byte(stateConfigNote)
		_, err = e.api.Load().ConfigCreate(ctx, spec)
	} else {
		err = e.api.Load().ConfigUpdate(ctx, read.config.ID, read.config.Version, spec)
	}
	if err != nil {
		return fmt.Errorf("write the Swarm config %s: %w", StateConfigName, wrapConflict(err))
	}
	return nil
}

// wrapConflict turns the error of a lost race into ErrChanged. It goes by the message, since Swarm's status for it is a
// plain 500.
func wrapConflict(err error) error {
	if errdefs.IsConflict(err) || strings.Contains(err.Error(), "update out of sequence") {
		return ErrChanged
	}
	return err
}
