package agent

import (
	"context"
	"errors"
	"fmt"
	"os"

	"trimtab/agent/journal"
	"trimtab/agent/statefile"
	"trimtab/cgroupctl"
	"trimtab/internal/docker"
)

// RestoreOptions say what Restore puts back.
type RestoreOptions struct {
	StateDir string
	// Service is a service's or a container's name. Empty means all.
	Service string
	// DryRun only lists what would go back and what would remain.
	DryRun bool
}

// Restore puts limits back from the journal, with no agent running. It works
// without Docker, but asks it when it can: an operator may have updated a
// container since, and a corrupt entry can be rebuilt from what was declared.
func Restore(ctx context.Context, opts RestoreOptions) ([]journal.Restoration, error) {
	if _, err := os.Stat(opts.StateDir); err != nil {
		return nil, fmt.Errorf("open the state directory: %w; pass the --state-dir that trimtab ran with", err)
	}
	host, err := cgroupctl.NewHost()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	if !opts.DryRun {
		if err := host.Writable(); err != nil {
			return nil, fmt.Errorf("cannot restore limits: %w", err)
		}
		lock, err := lockJournal(opts.StateDir)
		if err != nil {
			return nil, err
		}
		defer lock.Close()
	}
	disk := statefile.NewWriter()
	defer disk.Wait()
	j, err := journal.Open(opts.StateDir, runDir, disk)
	if err != nil {
		return nil, err
	}
	return j.Restore(ctx, host, opts.Service, opts.DryRun), nil
}

// HasJournal reports whether a state directory may hold limits to put back.
func HasJournal(stateDir string) bool {
	j, err := journal.Open(stateDir, runDir, nil)
	return err == nil && len(j.AllIDs()) > 0
}

// AwaitEngine waits for Docker, before New is called, and holds the lock on the state directory meanwhile. A first start
// does not wait for a socket that nobody listens on, since its DOCKER_HOST may simply be wrong.
//
// It does not lock the journal. Nobody manages the limits during the wait, so systemd's timer and `trimtab restore` must
// be able to put them back. If ctx ends, AwaitEngine restores them or hands them over, as Run does.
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
		err = errors.Join(err, r.LogProblems(cfg.Log))
	}
	return err
}
