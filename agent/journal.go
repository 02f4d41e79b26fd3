package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

const journalVersion = 1

// entry is all that it takes to undo Trimtab's work on one run of a container.
// Each has a file of its own, so that damage to one costs no other.
type entry struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Service   string `json:"service"`
	ShortName string `json:"short_name"`
	PID       int    `json:"pid"`
	// Started is in Unix nanoseconds.
	Started  int64        `json:"started"`
	Original model.Limits `json:"original"`
	// Declared shows whether an operator has updated the container since.
	Declared model.Declared `json:"declared"`
	// Shaped is set if its network namespace may hold qdiscs of ours.
	Shaped bool `json:"shaped"`
	// Capped is set if its I/O limits may hold a cap of ours. Otherwise they are left as they are found.
	Capped bool `json:"capped,omitzero"`
	// OOMScoreAdj is the declared one.
	OOMScoreAdj int `json:"oom_score_adj,omitzero"`
}

// declaredEntry is the entry of a run whose original limits are known only from what was declared.
func declaredEntry(host model.Host, c model.Container) entry {
	e := entry{
		ID: c.ID, Name: c.Name, Service: c.Service, ShortName: c.ShortName, PID: c.PID, Started: c.Started.UnixNano(),
		Original: declaredLimits(host, c.Declared), Declared: c.Declared, OOMScoreAdj: c.OOMScoreAdj,
	}
	e.Original.Disk, e.Capped = c.DiskLimits.Get()
	return e
}

// allows reports whether a knob may have been written to.
func (e entry) allows(k model.Knob) bool {
	if k == model.KnobDisk {
		return e.Capped
	}
	return e.Shaped || slices.Contains(cgroupKnobs, k)
}

// record is an entry, and how far it has come on its way to the disk.
type record struct {
	entry
	durable bool
	// onDisk is the latest version of it that is known to be there.
	onDisk  model.Optional[entry]
	write   *receipt
	err     error
	retryAt time.Time
	// rebuilt tells of the corrupt file that this record replaces.
	rebuilt *model.Problem
	// orphaned is when to settle an entry whose container is no longer listed.
	orphaned time.Time
}

// covers reports whether the disk has a way back for every write that the entry
// allows. An older version will do: a later update can be had from Docker.
func (r *record) covers() bool {
	stored, ok := r.onDisk.Get()
	return ok && (stored.Shaped || !r.Shaped) && (stored.Capped || !r.Capped)
}

// journal holds the way back for every container that may have been written to.
type journal struct {
	dir     string
	disk    *diskWriter
	records map[string]*record
	corrupt map[string]error

	store   growthStore
	growths map[string]*recording
	// copies holds the growths that only the store's copies have. Some are of other engines' containers.
	copies map[string]growth
	// lost tells of growths of which neither file can be read.
	lost map[string]error
}

func openJournal(stateDir string, disk *diskWriter) (*journal, error) {
	j := &journal{dir: filepath.Join(stateDir, "journal"), disk: disk, records: map[string]*record{}, corrupt: map[string]error{}}
	files, err := os.ReadDir(j.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	for _, file := range files {
		id, isEntry := strings.CutSuffix(file.Name(), ".json")
		if !isEntry {
			continue
		}
		e, err := readStateFile[entry](j.path(id), journalVersion)
		switch {
		case errors.Is(err, fs.ErrNotExist): // a running agent has just dropped it
		case errors.Is(err, errNewer), errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("read the journal: %w", err)
		case err != nil:
			j.corrupt[id] = fmt.Errorf("journal entry %w", err)
		case e.ID != id:
			j.corrupt[id] = fmt.Errorf("journal entry %s %w: it is another container's", j.path(id), errCorrupt)
		default:
			j.records[id] = &record{entry: e, durable: true, onDisk: model.Some(e)}
		}
	}
	return j, j.openGrowths(newGrowthStore(stateDir))
}

func (j *journal) openGrowths(store growthStore) error {
	whole, damaged, err := readGrowths(store.dir)
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	j.store, j.growths, j.lost = store, map[string]*recording{}, damaged
	j.copies, _, _ = readGrowths(store.copies) // only root can read them, and nothing depends on them
	for id := range damaged {
		if g, copied := j.copies[id]; copied {
			whole[id] = g
			delete(j.lost, id)
		}
	}
	for id, g := range whole {
		j.growths[id] = &recording{growth: g, done: len(g.Recorded) == 1 && damaged[id] == nil}
		delete(j.copies, id)
	}
	return nil
}

// growthOf returns the growth of one of the engine's containers, or nil.
func (j *journal) growthOf(id string) *recording {
	if g, copied := j.copies[id]; copied {
		j.growths[id] = &recording{growth: g}
		delete(j.copies, id)
	}
	return j.growths[id]
}

func (j *journal) dropGrowth(id string, fromDisk bool) {
	delete(j.growths, id)
	if fromDisk {
		for _, path := range j.store.paths(id) {
			j.disk.remove(path)
		}
	}
}

func (j *journal) path(id string) string { return filepath.Join(j.dir, id+".json") }

// ids lists the containers that have an entry, whole or corrupt.
func (j *journal) ids() []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(j.records)), maps.Keys(j.corrupt))
	slices.Sort(ids)
	return ids
}

// allIDs is ids with the containers that have only a growth.
func (j *journal) allIDs() []string {
	ids := slices.AppendSeq(slices.AppendSeq(j.ids(), maps.Keys(j.growths)), maps.Keys(j.lost))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// adopt returns the record of this run of the container, or nil. A corrupt entry
// is rebuilt from what was declared.
func (j *journal) adopt(host model.Host, c model.Container) *record {
	if cause, corrupt := j.corrupt[c.ID]; corrupt {
		delete(j.corrupt, c.ID)
		e := declaredEntry(host, c)
		e.Shaped = !c.SharedNetwork
		j.records[c.ID] = &record{
			entry:   e,
			rebuilt: &model.Problem{Code: model.ProblemJournalRebuilt, Message: fmt.Sprintf("%v; the limits that Docker declares stand in for the originals", cause)},
		}
	}
	r := j.records[c.ID]
	if r == nil || r.PID != c.PID || r.Started != c.Started.UnixNano() {
		return nil
	}
	r.orphaned = time.Time{}
	return r
}

// keep moves e towards the disk without waiting. r is what it returned the last
// time for this run, or nil.
func (j *journal) keep(now time.Time, r *record, e entry) *record {
	if r == nil {
		r = &record{}
		j.records[e.ID] = r
	}
	if r.entry != e {
		r.entry, r.durable, r.write, r.retryAt = e, false, nil, now
	}
	switch {
	case r.durable:
	case r.write == nil && !now.Before(r.retryAt):
		r.write = j.disk.put(j.path(e.ID), encodeStateFile(e, journalVersion))
	case r.write != nil && r.write.done.Load():
		r.err, r.write, r.retryAt = r.write.err, nil, now.Add(retryAfter)
		if r.durable = r.err == nil; r.durable {
			r.onDisk = model.Some(e)
		}
	}
	return r
}

func (j *journal) drop(id string) {
	delete(j.records, id)
	delete(j.corrupt, id)
	j.disk.remove(j.path(id))
}
