// Package journal is a write-ahead log of containers' original limits, and the code that restores them. The agent may
// write to a container only once its Entry is on disk, so that a stop, a later agent or `trimtab restore` can always undo the change.
//
// It keeps two kinds of file. An Entry, in journal/, belongs to one run of a container. A Growth, in growth/, belongs to
// a container whose memory limit has also been raised in Docker's record, which outlasts a restart.
package journal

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

	"trimtab/agent/statefile"
	"trimtab/model"
)

const (
	entryVersion = 1
	// retryAfter is how long the journal waits after a failed write, restore or call to Docker.
	retryAfter = 5 * time.Second
)

// Record is an Entry in memory, with the progress of writing it to disk.
type Record struct {
	Entry
	durable bool
	// onDisk is the latest version of the entry that is known to be on disk.
	onDisk model.Optional[Entry]
	write  *statefile.Receipt
	// Err is the result of the latest write.
	Err     error
	retryAt time.Time
	// Rebuilt is set if this record replaces a corrupt file.
	Rebuilt *model.Problem
	// restoreAt is when to restore an entry whose container Docker no longer lists.
	restoreAt time.Time
}

// Covers reports whether the file on disk can undo every write that the entry allows. An older version of the entry is
// enough, since Docker can be asked about a later `docker update`.
func (r *Record) Covers() bool {
	stored, ok := r.onDisk.Get()
	return ok && (stored.Shaped || !r.Shaped) && (stored.Capped || !r.Capped)
}

// Journal holds the original limits of every container that may have been written to. It is for one goroutine.
type Journal struct {
	dir     string
	disk    *statefile.Writer
	records map[string]*Record
	corrupt map[string]error

	store   growthStore
	growths map[string]*GrowthRecord
	// copies holds the growths that were found only in the run directory. Some belong to other engines' containers.
	copies map[string]Growth
	// lost holds the error for each growth of which neither the file nor its copy can be read.
	lost map[string]error
}

// Open reads the journal in a state directory. A corrupt file is no error, but one of a later release is.
// runDir holds the copies of the growth files. A caller that changes nothing may pass a nil writer.
func Open(stateDir, runDir string, disk *statefile.Writer) (*Journal, error) {
	j := &Journal{dir: filepath.Join(stateDir, "journal"), disk: disk, records: map[string]*Record{}}
	entries, corrupt, err := readDir[Entry](j.dir, entryVersion)
	if err != nil {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	j.corrupt = corrupt
	for id, e := range entries {
		if e.ID == id {
			j.records[id] = &Record{Entry: e, durable: true, onDisk: model.Some(e)}
		} else {
			j.corrupt[id] = fmt.Errorf("journal entry %s %w: it is another container's", j.path(id), statefile.ErrCorrupt)
		}
	}
	return j, j.openGrowths(growthStore{filepath.Join(stateDir, "growth"), filepath.Join(runDir, "growth")})
}

// readDir reads every ID.json in a directory. By id, it returns the contents, and an error for each damaged file.
func readDir[T any](dir string, version int) (whole map[string]T, damaged map[string]error, err error) {
	whole, damaged = map[string]T{}, map[string]error{}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return whole, damaged, err
	}
	for _, file := range files {
		id, isEntry := strings.CutSuffix(file.Name(), ".json")
		if !isEntry {
			continue
		}
		switch content, err := statefile.Read[T](filepath.Join(dir, file.Name()), version); {
		case errors.Is(err, fs.ErrNotExist): // a running agent has just dropped it
		case errors.Is(err, statefile.ErrNewer), errors.Is(err, fs.ErrPermission):
			return whole, damaged, err
		case err != nil:
			damaged[id] = fmt.Errorf("journal entry %w", err)
		default:
			whole[id] = content
		}
	}
	return whole, damaged, nil
}

func (j *Journal) path(id string) string { return filepath.Join(j.dir, id+".json") }

// IDs lists the containers that have an entry, whole or corrupt.
func (j *Journal) IDs() []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(j.records)), maps.Keys(j.corrupt))
	slices.Sort(ids)
	return ids
}

// AllIDs is IDs, plus the containers that have only a growth.
func (j *Journal) AllIDs() []string {
	ids := slices.AppendSeq(slices.AppendSeq(j.IDs(), maps.Keys(j.growths)), maps.Keys(j.lost))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Adopt returns the record that an earlier agent left for this run of the container, or nil. A corrupt entry is rebuilt
// from the declared limits.
func (j *Journal) Adopt(host model.Host, c model.Container) *Record {
	if cause, corrupt := j.corrupt[c.ID]; corrupt {
		delete(j.corrupt, c.ID)
		e := declaredEntry(host, c)
		e.Shaped = !c.SharedNetwork
		j.records[c.ID] = &Record{
			Entry:   e,
			Rebuilt: new(problem(model.ProblemJournalRebuilt, "%v; the declared limits are used as the originals", cause)),
		}
	}
	r := j.records[c.ID]
	if r == nil || r.PID != c.PID || r.Started != c.Started.UnixNano() {
		return nil
	}
	r.restoreAt = time.Time{}
	return r
}

// Keep starts or continues writing e to disk, without waiting, and is called on every tick. r is the record that Keep or
// Adopt last returned for this run, or nil.
func (j *Journal) Keep(now time.Time, r *Record, e Entry) *Record {
	if r == nil {
		r = &Record{}
		j.records[e.ID] = r
	}
	if r.Entry != e {
		r.Entry, r.durable, r.write, r.retryAt = e, false, nil, now
	}
	switch {
	case r.durable:
	case r.write == nil && !now.Before(r.retryAt):
		r.write = j.disk.Put(j.path(e.ID), statefile.Encode(e, entryVersion))
	case r.write != nil && r.write.Done():
		r.Err, r.write, r.retryAt = r.write.Err(), nil, now.Add(retryAfter)
		if r.durable = r.Err == nil; r.durable {
			r.onDisk = model.Some(e)
		}
	}
	return r
}

// Drop removes a container's entry, once its limits need no restoring.
func (j *Journal) Drop(id string) {
	delete(j.records, id)
	delete(j.corrupt, id)
	j.disk.Remove(j.path(id))
}

// Record returns a container's record, or nil.
func (j *Journal) Record(id string) *Record { return j.records[id] }

const lostGrowth = "%v, so the memory limit that Docker has on record counts as declared"

// Problems lists the damaged files: first the entries that have not been rebuilt, and then the lost growths.
func (j *Journal) Problems() (problems []model.Problem) {
	for _, id := range slices.Sorted(maps.Keys(j.corrupt)) {
		problems = append(problems, problem(model.ProblemState, "%v", j.corrupt[id]))
	}
	for _, id := range slices.Sorted(maps.Keys(j.lost)) {
		problems = append(problems, problem(model.ProblemState, lostGrowth, j.lost[id]))
	}
	return problems
}

// Corrupt returns why a container's entry cannot be read, or nil.
func (j *Journal) Corrupt(id string) error { return j.corrupt[id] }

func problem(code model.ProblemCode, format string, args ...any) model.Problem {
	return model.Problem{Code: code, Message: fmt.Sprintf(format, args...)}
}
