package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"trimtab/internal/docker"
	"trimtab/model"
)

// engineLockDir is the same for every agent on a host, whatever its state
// directory. An agent in a container needs it mounted.
const engineLockDir = "/run/trimtab"

// ErrRunning means that an agent holds the state directory or the engine.
var ErrRunning = errors.New("another trimtab agent is running")

// lock claims the state directory and, for an agent that will write, the journal
// and the engine. The kernel lets go when the process ends, however it ends.
func (a *Agent) lock(info docker.Info) error {
	if err := os.MkdirAll(a.cfg.StateDir, 0o700); err != nil {
		return fmt.Errorf("create the state directory: %w; choose another with --state-dir", err)
	}
	state, err := lockState(a.cfg.StateDir)
	if err != nil {
		return err
	}
	a.locks = append(a.locks, state)
	if a.mode != model.ModeEnforce {
		return nil
	}

	journal, err := lockJournal(a.cfg.StateDir)
	if err != nil {
		return err
	}
	a.locks = append(a.locks, journal)
	if err := os.MkdirAll(engineLockDir, 0o700); err != nil {
		return fmt.Errorf("create the directory of engine locks: %w", err)
	}
	// Older engines on one machine share their id, but never their data.
	name := fmt.Sprintf("engine-%.8x.lock", sha256.Sum256([]byte(info.ID+"\x00"+info.DataRoot)))
	engine, err := lockFile(filepath.Join(engineLockDir, name), "this Docker engine")
	if err != nil {
		return err
	}
	a.locks = append(a.locks, engine)
	return nil
}

// stateLockPath outlasts its agent, and so shows that one has reached Docker from here.
func stateLockPath(dir string) string { return filepath.Join(dir, "agent.lock") }

func lockState(dir string) (*os.File, error) { return lockFile(stateLockPath(dir), dir) }

// lockJournal is for whoever acts on the journal, which a dry run does not.
func lockJournal(dir string) (*os.File, error) {
	return lockFile(filepath.Join(dir, "journal.lock"), dir)
}

func lockFile(path, guards string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", guards, err)
	}
	switch err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		holder, _ := os.ReadFile(path)
		_ = f.Close()
		return nil, fmt.Errorf("%w on %s (pid %s); stop it first", ErrRunning, guards, holder)
	case err != nil:
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", guards, err)
	}
	// The pid only helps the message above, so a full disk is no reason to fail.
	if f.Truncate(0) == nil {
		_, _ = fmt.Fprint(f, os.Getpid())
	}
	return f, nil
}
