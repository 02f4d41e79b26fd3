package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"trimtab/agent/statefile"
	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	growthVersion = 1
	// maxRecorded bounds Growth.Recorded, which lengthens while updates fail.
	maxRecorded = 16
)

// Growth is the journal's file for a container whose memory limit Trimtab has raised in Docker's own record. Docker
// keeps that record across restarts, so a Growth belongs to the container and not to one run.
type Growth struct {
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

func newGrowth(e Entry) Growth {
	declared := e.Declared.Memory.Or(0)
	return Growth{e.ID, e.Name, e.Service, e.ShortName, declared, e.Declared.Swap, []model.Bytes{declared}}
}

// Latest returns the limit that Docker was last asked to record.
func (g Growth) Latest() model.Bytes { return g.Recorded[len(g.Recorded)-1] }

// with returns g as it must be on disk before Docker is asked for this limit.
func (g Growth) with(limit model.Bytes) Growth {
	others := slices.DeleteFunc(slices.Clone(g.Recorded), func(b model.Bytes) bool { return b == limit })
	if len(others) >= maxRecorded {
		others = slices.Delete(others, 1, 2) // the first is the last that Docker confirmed
	}
	g.Recorded = slices.Concat(others, []model.Bytes{limit})
	return g
}

// expects reports whether Docker's memory limit is the declared one or Trimtab's own. If not, the operator has changed it.
func (g Growth) expects(inDocker model.Declared) bool {
	return slices.Contains(g.Recorded, inDocker.Memory.Or(0)) && inDocker.Swap == g.Swap
}

// asDeclared returns c with its declared memory limit in place of the grown one. If the operator has since set another,
// it returns c unchanged, and false.
func (g Growth) asDeclared(c model.Container) (model.Container, bool) {
	ours := g.expects(c.Declared)
	if ours {
		c.Declared.Memory = model.LimitOf(g.Declared)
	}
	return c, ours
}

// growthStore keeps each growth in a file of its own. Once Docker's record is raised, only this file has the declared
// limit, so a copy is kept outside the state directory in case it is corrupt or lost.
type growthStore struct{ dir, copies string }

// readGrowths leaves out a file that is another container's, or that lists no limit.
func readGrowths(dir string) (whole map[string]Growth, damaged map[string]error, err error) {
	whole, damaged, err = readDir[Growth](dir, growthVersion)
	maps.DeleteFunc(whole, func(id string, g Growth) bool { return g.ID != id || len(g.Recorded) == 0 })
	return whole, damaged, err
}

func (s growthStore) write(g Growth) error {
	content := statefile.Encode(g, growthVersion)
	if err := statefile.Write(filepath.Join(s.dir, g.ID+".json"), content); err != nil {
		return err
	}
	_ = statefile.Write(filepath.Join(s.copies, g.ID+".json"), content) // the copy is only a fallback
	return nil
}

func (s growthStore) paths(id string) []string {
	return []string{filepath.Join(s.copies, id+".json"), filepath.Join(s.dir, id+".json")}
}

func (s growthStore) remove(id string) {
	for _, path := range s.paths(id) {
		_ = os.Remove(path) // a file that stays is cleaned up by the next agent
	}
}

// update asks Docker to record g's latest limit, and writes the growth file before and after. group is nil for a
// container that does not run.
func (s growthStore) update(ctx context.Context, engine *docker.Engine, group *cgroupctl.Group, g Growth, outdated *atomic.Bool) error {
	limit := g.Latest()
	// Restoring the declared limit must work on a full disk too. If such an unjournalled update is cut short, the next
	// agent takes it for the operator's.
	if err := s.write(g); err != nil && limit != g.Declared {
		return fmt.Errorf("write the journal: %w", err)
	}
	expected := func(d model.Declared) bool { return g.expects(d) && !outdated.Load() }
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

func (j *Journal) openGrowths(store growthStore) error {
	whole, damaged, err := readGrowths(store.dir)
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	j.store, j.growths, j.lost = store, map[string]*GrowthRecord{}, damaged
	j.copies, _, _ = readGrowths(store.copies) // only root can read them, and nothing depends on them
	for id := range damaged {
		if g, copied := j.copies[id]; copied {
			whole[id] = g
			delete(j.lost, id)
		}
	}
	for id, g := range whole {
		j.growths[id] = &GrowthRecord{Growth: g, done: len(g.Recorded) == 1 && damaged[id] == nil}
		delete(j.copies, id)
	}
	return nil
}

// claimGrowth returns a container's growth, or nil. The container must be this engine's, since a growth that exists only
// as a copy becomes part of this journal.
func (j *Journal) claimGrowth(id string) *GrowthRecord {
	if g, copied := j.copies[id]; copied {
		j.growths[id] = &GrowthRecord{Growth: g}
		delete(j.copies, id)
	}
	return j.growths[id]
}

func (j *Journal) dropGrowth(id string, fromDisk bool) {
	delete(j.growths, id)
	if fromDisk {
		for _, path := range j.store.paths(id) {
			j.disk.Remove(path)
		}
	}
}
