package coordinator

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"trimtab/model"
)

const (
	retryEvery = 10 * time.Second
	// saveWait is how long an order waits to be on disk before it is answered with a warning.
	saveWait = 2 * time.Second
	// slowWrite is the time after which a write in progress is a problem.
	slowWrite = 5 * time.Second
)

// store is a write-behind cache of coordinator.db. It keeps the state and the whole
// history in memory, and one goroutine writes changes to the file, so no caller waits
// for the disk. Limits matter more than their history, so trouble with the file is
// reported and never stops the caller.
type store struct {
	path     string
	log      *slog.Logger
	losses   *losses
	failures atomic.Int64
	// salvaged counts the times that the open file was found damaged.
	salvaged atomic.Int64
	// loaded holds the entries that their owners have yet to restore. Only Open uses it.
	loaded entries

	// file and lock belong to the writer while it runs. While there is no file, the
	// next write makes a new one, and lock keeps other coordinators from the old.
	file storeFile
	lock *os.File

	// mu is never held across I/O.
	mu    sync.Mutex
	state state
	// history is only appended to and resliced, so a copy of it is a snapshot.
	history []record
	// lastRecord is the number of the newest record.
	lastRecord uint64
	// queued entries wait for the next write, and inFlight ones are part of the present one.
	queued, inFlight entries
	// stored and onDisk describe what the file holds.
	stored manifest
	onDisk map[entryID]bool

	// writingSince is zero while no writer runs. written is signalled after each write.
	writingSince    time.Time
	written         signal
	retryAt         time.Time
	closed          bool
	failing, broken *model.Problem
}

func openStore(dir string, log *slog.Logger) (*store, state, error) {
	path := filepath.Join(dir, storeName)
	s := &store{
		path: path, log: log, losses: &losses{path: path, log: log, kinds: map[lossKind]loss{}},
		queued: entries{}, onDisk: map[entryID]bool{},
	}
	err := s.open()
	switch {
	case errors.Is(err, errNewer):
		err = fmt.Errorf("open %s: %w; upgrade, or move the file away to start without its pauses, pins and history", path, err)
	case errors.Is(err, errInUse):
		err = fmt.Errorf("open %s: %w; stop that one, or give another --state-dir", path, err)
	case err != nil && s.holdsData():
		// Carrying on would lift the pauses in it, and later overwrite them.
		err = fmt.Errorf("open the coordinator's store: %w; make it readable and writable, or move it away", err)
	default:
		return s, s.state, nil
	}
	s.unlock()
	return nil, state{}, err
}

func (s *store) holdsData() bool {
	info, err := os.Stat(s.path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// open writes nothing to a file that exists.
func (s *store) open() (err error) {
	if s.lock, err = lockStore(s.path); err != nil {
		return err
	}
	data, err := io.ReadAll(s.lock)
	if err != nil {
		return err
	}
	c, err := loadContents(data)
	if err != nil {
		return err
	}
	s.state, s.history, s.loaded = c.manifest.state, c.history, c.entries
	if !c.sound {
		s.broken = s.noteDamage(c)
		s.startOver(c.entries)
		return nil
	}
	s.stored, s.lastRecord = c.manifest, c.manifest.LastRecord
	for id := range c.entries {
		s.onDisk[id] = true
	}
	s.unlock()
	s.file, err = openStoreFile(s.path)
	return err
}

// lockStore takes the lock that bbolt takes.
func lockStore(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); time.Since(began) < lockTimeout; time.Sleep(lockTimeout / 20) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		// A coordinator that rewrites the store unlocks the old file, and goes on with the new one.
		if !errors.Is(err, syscall.EWOULDBLOCK) && !replaced(file) {
			return file, err
		}
	}
	_ = file.Close()
	return nil, errInUse
}

// replaced reports whether another file has taken an open file's name.
func replaced(file *os.File) bool {
	opened, errOpened := file.Stat()
	named, errNamed := os.Stat(file.Name())
	return errOpened == nil && errNamed == nil && !os.SameFile(opened, named)
}

func (s *store) unlock() {
	if s.lock != nil {
		// A child process may hold a copy of the descriptor, so closing is not enough.
		_, _ = syscall.Flock(int(s.lock.Fd()), syscall.LOCK_UN), s.lock.Close()
		s.lock = nil
	}
}

// noteDamage counts what a file has lost. If its structure is damaged, the file is kept under another name too.
func (s *store) noteDamage(c contents) *model.Problem {
	for bucket, lost := range c.lost {
		s.losses.note(bucket, damaged, lost)
	}
	var message string
	switch {
	case c.broken != nil:
		message = fmt.Sprintf("%s was damaged: %.200v. All that could be read goes into a new file", s.path, c.broken)
		aside := s.path + ".damaged"
		_ = os.Remove(aside) // linking fails if it stays
		if os.Link(s.path, aside) == nil {
			message += ", and the old one is " + aside
		}
	case c.repaired:
		message = s.path + " had a damaged record, which was rebuilt from the rest; check the disk"
	default:
		return nil
	}
	s.log.Warn(message)
	return &model.Problem{Code: model.ProblemState, Message: message}
}

// startOver makes the next write hold everything, for a new file. Queued entries win over the kept ones.
func (s *store) startOver(kept entries) {
	s.stored, s.onDisk, s.lastRecord = manifest{}, map[entryID]bool{}, uint64(len(s.history))
	s.requeue(kept)
}

func (s *store) requeue(earlier entries) {
	later := s.queued
	s.queued = entries{}
	for _, changes := range []entries{earlier, later} {
		for id, value := range changes {
			s.queue(id, value)
		}
	}
}

// save takes the latest state and new records, and returns at once.
func (s *store) save(latest state, records []record) {
	var fit []record
	for _, r := range records {
		r = r.bounded()
		if _, err := json.Marshal(r); err != nil {
			s.losses.note(string(historyBucket), unencodable, loss{1, err})
		} else {
			fit = append(fit, r)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if latest.revision > s.state.revision {
		// A changed pause is worth a try at once.
		s.state, s.retryAt = latest, time.Time{}
	}
	s.history = append(s.history, fit...)
	s.history = s.history[max(len(s.history)-maxHistory, 0):]
	s.lastRecord += uint64(len(fit))
	s.startWriter()
}

// records returns the history, the oldest first. The caller must not change it.
func (s *store) records() []record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history
}

// awaitState waits a short while for a revision of the state to be on disk, and returns a warning if it is not.
func (s *store) awaitState(revision int) (warnings []string) {
	for timeout := time.After(saveWait); ; {
		s.mu.Lock()
		saved, idle, failing, written := s.stored.revision >= revision, s.writingSince.IsZero(), s.failing, s.written.wait()
		s.mu.Unlock()
		switch {
		case saved:
			return []string{}
		case idle && failing != nil:
			return []string{failing.Message}
		}
		select {
		case <-written:
		case <-timeout:
			return []string{fmt.Sprintf("the disk is slow, so this is not in %s yet, and a crash now would undo it", s.path)}
		}
	}
}

func (s *store) problems() (problems []model.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range []*model.Problem{s.failing, s.broken} {
		if p != nil {
			problems = append(problems, *p)
		}
	}
	if took := time.Since(s.writingSince); !s.writingSince.IsZero() && took >= slowWrite {
		problems = append(problems, model.Problem{Code: model.ProblemState,
			Message: fmt.Sprintf("a write of %s has taken %v so far. Limits are still managed, and changes wait in memory", s.path, took.Round(time.Second))})
	}
	return append(problems, s.losses.problems()...)
}

// flush returns once all that was saved so far is on disk, or a write of it has failed.
func (s *store) flush() {
	s.awaitWriter()
	s.mu.Lock()
	s.retryAt = time.Time{}
	s.startWriter()
	s.mu.Unlock()
	s.awaitWriter()
}

func (s *store) awaitWriter() {
	for {
		s.mu.Lock()
		idle, written := s.writingSince.IsZero(), s.written.wait()
		s.mu.Unlock()
		if idle {
			return
		}
		<-written
	}
}

func (s *store) close() error {
	s.flush()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.awaitWriter()
	s.unlock()
	if err := s.file.close(); err != nil {
		return fmt.Errorf("close %s: %w", s.path, err)
	}
	return nil
}
