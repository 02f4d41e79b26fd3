package agent

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// MayBeRunning reports whether an agent holds the state directory. It is also true if that cannot be found out.
func MayBeRunning(stateDir string) bool {
	lock, err := os.Open(stateLockPath(stateDir))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}
