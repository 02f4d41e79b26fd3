package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	growthVersion = 1
	// maxRecorded bounds the values of updates whose outcome is unknown.
	maxRecorded = 16
)

// growth is the journal's entry for a container whose memory limit Trimtab has raised in
// Docker's own record. Docker keeps that record across restarts, so this entry belongs to
// the container and not to one run.
type growth struct {
	ID        string      `json:"id"`
	Name      string      `json:"name"`
	Service   string      `json:"service"`
	ShortName string      `json:"short_name"`
	Declared  model.Bytes `json:"declared"`
	// Swap is the declared allowance, which Trimtab's updates keep. Any other is the operator's.
	Swap model.Limit[model.Bytes] `json:"swap"`
	// Recorded lists the limits that Docker may show through Trimtab's doing, the latest last.
	// There are several while an update is under way or has failed. Any other limit is the operator's.
	Recorded []model.Bytes `json:"recorded"`
}

func newGrowth(e entry) growth {
	declared := e.Declared.Memory.Or(0)
	return growth{e.ID, e.Name, e.Service, e.ShortName, declared, e.Declared.Swap, []model.Bytes{declared}}
}

func (g growth) latest() model.Bytes { return g.Recorded[len(g.Recorded)-1] }

// with returns g as it must be on disk before Docker is asked for this limit.
func (g growth) with(limit model.Bytes) growth {
	others := slices.DeleteFunc(slices.Clone(g.Recorded), func(b model.Bytes) bool { return b == limit })
	if len(others) >= maxRecorded {
		others = slices.Delete(others, 1, 2) // the first is the last that Docker confirmed
	}
	g.Recorded = slices.Concat(others, []model.Bytes{limit})
	return g
}

// ours reports whether Docker's record is one that Trimtab has made or found.
func (g growth) ours(inDocker model.Declared) bool {
	return slices.Contains(g.Recorded, inDocker.Memory.Or(0)) && inDocker.Swap == g.Swap
}

// asDeclared returns c with the memory limit that its operator declared, and false if Docker's limit is none of Trimtab's.
func (g growth) asDeclared(c model.Container) (model.Container, bool) {
	ours := g.ours(c.Declared)
	if ours {
		c.Declared.Memory = model.LimitOf(g.Declared)
	}
	return c, ours
}

// growthStore keeps each growth in a file of its own. No one else knows the declared limit,
// so a copy outside the state directory stands in for a file that is corrupt or lost.
type growthStore struct{ dir, copies string }

func newGrowthStore(stateDir string) growthStore {
	return growthStore{filepath.Join(stateDir, "growth"), filepath.Join(engineLockDir, "growth")}
}

// readGrowths returns the entries in a directory, and an error for each that cannot be read.
func readGrowths(dir string) (whole map[string]growth, damaged map[string]error, err error) {
	whole, damaged = map[string]growth{}, map[string]error{}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return whole, damaged, err
	}
	for _, file := range files {
		id, isEntry := strings.CutSuffix(file.Name(), ".json")
		if !isEntry {
			continue
		}
		switch g, err := readStateFile[growth](filepath.Join(dir, file.Name()), growthVersion); {
		case errors.Is(err, fs.ErrNotExist): // a running agent has just dropped it
		case errors.Is(err, errNewer), errors.Is(err, fs.ErrPermission):
			return whole, damaged, err
		case err != nil:
			damaged[id] = fmt.Errorf("journal entry %w", err)
		case g.ID == id && len(g.Recorded) > 0:
			whole[id] = g
		}
	}
	return whole, damaged, nil
}

func (s growthStore) write(g growth) error {
	content := encodeStateFile(g, growthVersion)
	if err := writeDurably(filepath.Join(s.dir, g.ID+".json"), content); err != nil {
		return err
	}
	_ = writeDurably(filepath.Join(s.copies, g.ID+".json"), content) // the journal proper has it
	return nil
}

func (s growthStore) paths(id string) []string {
	return []string{filepath.Join(s.copies, id+".json"), filepath.Join(s.dir, id+".json")}
}

func (s growthStore) remove(id string) {
	for _, path := range s.paths(id) {
		_ = os.Remove(path) // a file that stays is found and settled next time
	}
}

// record has Docker take g's latest limit, and journals before and after. Group is nil for a container that does not run.
func (s growthStore) record(ctx context.Context, engine *docker.Engine, group *cgroupctl.Group, g growth, outdated *atomic.Bool) error {
	limit := g.latest()
	// The way back must work on a full disk too. If that update is then cut short, it passes for the operator's.
	if err := s.write(g); err != nil && limit != g.Declared {
		return fmt.Errorf("write the journal: %w", err)
	}
	expected := func(d model.Declared) bool { return g.ours(d) && !outdated.Load() }
	update := func() error { return engine.UpdateMemory(ctx, g.ID, limit, expected) }
	var err error
	if group != nil {
		err = group.Preserve(update)
	} else {
		err = update()
	}
	switch {
	case errors.Is(err, docker.ErrRemoved), err == nil && limit == g.Declared:
		s.remove(g.ID)
	case err == nil:
		g.Recorded = []model.Bytes{limit}
		_ = s.write(g) // the longer list on disk is still true
	}
	return err
}
