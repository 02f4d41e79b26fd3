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

// RegisterName is the Swarm config whose label holds what must survive a failover.
const RegisterName = "trimtab-state"

const stateConfigNote = "Trimtab's coordinators keep their epoch, pins, pauses, baselines and moves in this config's label.\n"

// ErrChanged is wrapped by a write to something that has changed since it was read.
var ErrChanged = errors.New("it has changed meanwhile")

// Register is one reading of the coordinators' shared state, which Swarm replicates. Writing it back is a
// compare-and-swap: it fails with ErrChanged if anyone has written since this reading.
type Register struct {
	// Value is empty if there is none yet.
	Value  string
	config swarm.Config
}

// ReadRegister reads the shared state. The Raft leader answers, whichever manager is asked, so the value is never
// stale.
func (e *Engine) ReadRegister(ctx context.Context) (Register, error) {
	config, _, err := e.api.Load().ConfigInspectWithRaw(ctx, RegisterName)
	switch {
	case errdefs.IsNotFound(err):
		return Register{}, nil
	case err != nil:
		return Register{}, fmt.Errorf("read the Swarm config %s: %w", RegisterName, err)
	case config.Spec.Name != RegisterName: // the engine also finds a config by the start of its id
		return Register{}, nil
	}
	return Register{config.Spec.Labels[RegisterName], config}, nil
}

// WriteRegister replaces the value that was read. It returns once a majority of the managers has the new one.
func (e *Engine) WriteRegister(ctx context.Context, read Register, value string) (err error) {
	spec := swarm.ConfigSpec{Annotations: swarm.Annotations{Name: RegisterName, Labels: map[string]string{}}}
	maps.Copy(spec.Labels, read.config.Spec.Labels)
	if spec.Labels[RegisterName] = value; read.config.ID == "" {
		spec.Data = []byte(stateConfigNote)
		_, err = e.api.Load().ConfigCreate(ctx, spec)
	} else {
		err = e.api.Load().ConfigUpdate(ctx, read.config.ID, read.config.Version, spec)
	}
	if err != nil {
		return fmt.Errorf("write the Swarm config %s: %w", RegisterName, wrapConflict(err))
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
