package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"trimtab/internal/docker"
)

const knockEvery = 500 * time.Millisecond

// AwaitEngine goes before New. If Docker is down and an agent has run on this
// state directory before, it calls waiting and returns once Docker is back. A
// first start does not wait, since its DOCKER_HOST may simply be wrong.
//
// It does not hold the journal: nobody tends the limits meanwhile, so systemd's
// timer and `trimtab restore` must be able to put them back. If ctx ends, it
// treats them as Run does.
func AwaitEngine(ctx context.Context, cfg Config, waiting func()) error {
	if _, err := os.Stat(stateLockPath(cfg.StateDir)); err != nil {
		return nil // New says what is wrong, if anything is
	}
	err := docker.Ping(ctx)
	if ctx.Err() == nil && !errors.Is(err, docker.ErrDown) {
		return err
	}
	lock, lockErr := lockState(cfg.StateDir)
	if lockErr != nil {
		return lockErr
	}
	defer lock.Close()

	if ctx.Err() == nil {
		cfg.Log.Warn("waiting for Docker; until it is back no limit is tended, and `trimtab restore` puts them back", "error", err)
		waiting()
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(knockEvery):
			switch next := docker.Ping(ctx); {
			case ctx.Err() != nil:
			case next == nil:
				cfg.Log.Info("Docker is back")
				return nil
			case next.Error() != err.Error():
				err = next
				cfg.Log.Warn("still waiting for Docker", "error", err)
			}
		}
	}
	if cfg.DryRun || errors.Is(context.Cause(ctx), ErrHandover) || !HasJournal(cfg.StateDir) {
		return nil
	}
	restored, err := Restore(context.WithoutCancel(ctx), RestoreOptions{StateDir: cfg.StateDir})
	for _, r := range restored {
		for _, action := range r.Actions {
			logAction(cfg.Log, action)
		}
		err = errors.Join(err, r.logProblems(cfg.Log))
	}
	return err
}
