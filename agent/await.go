package agent

import (
	"context"
	"errors"
	"os"

	"trimtab/internal/docker"
)

// AwaitEngine goes before New. It is docker.Await for an agent, and holds the
// state directory while it waits. A first start does not wait for a socket that
// nobody listens on, since its DOCKER_HOST may simply be wrong.
//
// It does not hold the journal: nobody manages the limits meanwhile, so systemd's
// timer and `trimtab restore` must be able to put them back. If ctx ends, it
// treats them as Run does.
func AwaitEngine(ctx context.Context, cfg Config, need docker.Need, waiting func(reason error)) error {
	_, err := os.Stat(stateLockPath(cfg.StateDir))
	firstStart, waited := err != nil, false
	var lock *os.File
	defer func() { _ = lock.Close() }() // a nil file only returns an error
	claim := func() (err error) {
		if lock == nil && !firstStart {
			lock, err = lockState(cfg.StateDir)
		}
		return err
	}

	err = docker.Await(ctx, need, func(reason error) error {
		if firstStart && !waited && !errors.Is(reason, docker.ErrStopped) && !errors.Is(reason, docker.ErrSwarmStarting) {
			return reason
		}
		if err := claim(); err != nil {
			return err
		}
		waited = true
		waiting(reason)
		return nil
	})
	if err != nil || ctx.Err() == nil {
		return err
	}
	if err := claim(); err != nil {
		return err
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
