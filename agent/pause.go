package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/agent/statefile"
	"trimtab/model"
)

const pauseVersion = 1

// pauseFile is pauses.json, through which root can pause this host with no coordinator. Pause and Resume write it, and
// the agent only reads it.
type pauseFile struct {
	Pauses model.Pauses `json:"pauses"`
}

func pausePath(stateDir string) string { return filepath.Join(stateDir, "pauses.json") }

// Pause stores a pause for this host. A running agent notices it within a second, and one that starts later finds it.
func Pause(stateDir string, p model.Pause) error {
	return editPauses(stateDir, func(ps model.Pauses) model.Pauses { return ps.With(p) })
}

// Resume lifts a service's pause on this host, or all of them if service is
// empty, and returns those that it lifted.
func Resume(stateDir, service string) (lifted model.Pauses, err error) {
	err = editPauses(stateDir, func(ps model.Pauses) model.Pauses {
		left := ps.Resume(service)
		lifted = slices.DeleteFunc(ps, func(p model.Pause) bool { return slices.Contains(left, p) })
		return left
	})
	return lifted, err
}

func editPauses(stateDir string, edit func(model.Pauses) model.Pauses) error {
	// A lock on the directory keeps two operators' edits from overwriting each other.
	dir, err := os.Open(stateDir)
	if err != nil {
		return fmt.Errorf("open the state directory: %w; pass the --state-dir that trimtab runs with", err)
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", stateDir, err)
	}
	pauses, err := loadPauses(stateDir)
	if err != nil && !errors.Is(err, statefile.ErrCorrupt) {
		return errors.Unwrap(err) // without the remark that limits are frozen
	}
	if pauses = edit(pauses.Active(time.Now())); len(pauses) == 0 {
		err = os.RemoveAll(pausePath(stateDir)) // which works on a full disk too
	} else {
		err = statefile.Write(pausePath(stateDir), statefile.Encode(pauseFile{pauses}, pauseVersion))
	}
	if err != nil {
		return fmt.Errorf("store the pauses: %w", err)
	}
	return nil
}

// loadPauses returns the pauses in the file. If the file cannot be read, someone has asked for a pause of unknown scope,
// so the error comes with a pause of everything.
func loadPauses(stateDir string) (model.Pauses, error) {
	file, err := statefile.Read[pauseFile](pausePath(stateDir), pauseVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return model.Pauses{{}}, fmt.Errorf("%w; every limit is frozen until `trimtab resume`", err)
	}
	return file.Pauses, nil
}

func (a *Agent) readPauses() { a.localPauses, a.hostErrs.pauses = loadPauses(a.cfg.StateDir) }

// pauseOf returns the pause that covers a container with these names, from pauses.json or from the policy.
func (a *Agent) pauseOf(now time.Time, names ...string) model.Optional[model.Pause] {
	pause, paused := a.localPauses.Covering(now, names...)
	if p, ok := a.policy.Pauses.Covering(now, names...); ok && !pause.Restore {
		pause, paused = p, true
	}
	if !paused {
		return model.Optional[model.Pause]{}
	}
	return model.Some(pause)
}
