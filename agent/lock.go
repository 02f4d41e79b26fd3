package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"trimtab/internal/docker"
	"trimtab/model"
)

// runDir holds the engine locks and the journal's copies. It is the same for every agent on a host, whatever its state
// directory. An agent in a container needs it mounted.
const runDir = "/run/trimtab"

// ErrRunning means that an agent holds the state directory or the engine.
var ErrRunning = errors.New("another trimtab agent is running")

// lock claims the state directory and, for an agent that will write, the journal and the engine. The kernel releases the
// locks when the process ends, however it ends.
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

	journalLock, err := lockJournal(a.cfg.StateDir)
	if err != nil {
		return err
	}
	a.locks = append(a.locks, journalLock)
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return fmt.Errorf("create the directory of engine locks: %w", err)
	}
	// Older engines on one machine can have the same id, but never the same data directory.
	name := fmt.Sprintf("engine-%.8x.lock", sha256.Sum256([]byte(info.ID+"\x00"+info.DataRoot)))
	engine, err := lockFile(filepath.Join(runDir, name), "this Docker engine")
	if err != nil {
		return err
	}
	a.locks = append(a.locks, engine)
	return nil
}

// stateLockPath names a file that stays after the agent ends. That it exists shows that an agent has reached Docker from here before.
func stateLockPath(dir string) string { return filepath.Join(dir, "agent.lock") }

func lockState(dir string) (*os.File, error) { return lockFile(stateLockPath(dir), dir) }

// lockJournal is taken by whatever may change the journal: an enforcing agent, or a restore.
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

// MayBeRunning reports whether an agent holds the state directory. It is also true if that cannot be found out.
func MayBeRunning(stateDir string) bool {
	lock, err := os.Open(stateLockPath(stateDir))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}
