// Package store keeps coordinator.db: the epoch, pauses and pins, the history of changes,
// and the entries in which package learn saves what it has learned.
//
// It is a write-behind cache over bbolt. One goroutine writes the file, so no caller waits
// for the disk unless it asks to. Managing limits matters more than remembering them, so a
// full, slow or damaged disk is reported as a problem and never stops the caller. The price
// is that a crash loses whatever had not been written yet.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"trimtab/coordinator/state"
	"trimtab/model"
)

const (
	// RetryEvery is how long the store waits after a write has failed.
	RetryEvery = 10 * time.Second
	// saveWait is how long Await waits for the disk before it returns a warning.
	saveWait = 2 * time.Second
	// slowWrite is the time after which a write in progress is a problem.
	slowWrite = 5 * time.Second
	// writeDelay is how long frequent changes may wait in memory. A write ends with a sync, which flushes
	// the device's cache. Beside a job that writes, that can stall every other container's reads for 80 ms.
	writeDelay = time.Minute
)

// Config is what a store needs.
type Config struct {
	Dir string
	Log *slog.Logger
	// OpenDB replaces bbolt.Open if it is set, so that a test can stall or fill the disk.
	OpenDB func(string, os.FileMode, *bbolt.Options) (*bbolt.DB, error)
}

// Store keeps the durable state and the whole history in memory, and queues changed entries.
// It is safe for concurrent use, apart from Restore.
type Store struct {
	config   Config
	path     string
	losses   *losses
	failures atomic.Int64
	salvaged atomic.Int64
	// loaded holds the entries that were read from the file, until Restore hands them out.
	loaded entries

	// file and lock belong to the writer while it runs. While file is not open, the
	// next write makes a new file, and lock keeps other coordinators from the old one.
	file boltFile
	lock *os.File

	// mu is never held across I/O.
	mu      sync.Mutex
	durable state.Durable
	// history is only appended to and resliced, so a copy of it is a snapshot.
	history []state.Record
	// lastRecord is the number of the newest record.
	lastRecord uint64
	// queued holds the entries that wait for the next write, and inFlight those in the present write.
	queued, inFlight entries
	// stored and onDisk describe what the file holds.
	stored manifest
	onDisk map[entryID]bool

	// writingSince is zero while no writer runs. written is closed and replaced after each write.
	writingSince time.Time
	written      chan struct{}
	retryAt      time.Time
	// New records start no write before historyDueAt, and queued entries none before entriesDueAt.
	historyDueAt, entriesDueAt time.Time
	closed                     bool
	// failing is set while writes fail, and broken once the file has been found damaged.
	failing, broken *model.Problem
}

// Open reads the file, and returns the durable state in it. It fails only if the file is in use,
// is of a newer format, or holds data that cannot be opened. Any other trouble is among Problems.
func Open(config Config) (*Store, state.Durable, error) {
	if config.OpenDB == nil {
		config.OpenDB = bbolt.Open
	}
	path := filepath.Join(config.Dir, FileName)
	s := &Store{
		config: config, path: path, losses: &losses{path: path, log: config.Log, kinds: map[lossKind]loss{}},
		queued: entries{}, onDisk: map[entryID]bool{}, written: make(chan struct{}),
	}
	err := s.open()
	switch {
	case errors.Is(err, ErrNewer):
		err = fmt.Errorf("open %s: %w; upgrade, or move the file away to start without its pauses, pins and history", path, err)
	case errors.Is(err, ErrInUse):
		err = fmt.Errorf("open %s: %w; stop that one, or give another --state-dir", path, err)
	case err != nil && s.holdsData():
		// Carrying on would lift the pauses in it, and later overwrite them.
		err = fmt.Errorf("open the coordinator's store: %w; make it readable and writable, or move it away", err)
	default:
		return s, s.durable, nil
	}
	s.unlock()
	return nil, state.Durable{}, err
}

func (s *Store) holdsData() bool {
	info, err := os.Stat(s.path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// open writes nothing to a file that exists.
func (s *Store) open() (err error) {
	if s.lock, err = lockFile(s.path); err != nil {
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
	s.durable, s.history, s.loaded = c.manifest.Durable, c.history, c.entries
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
	s.file, err = s.openFile(s.path)
	return err
}

// lockFile takes the same flock as bbolt does, so that the file can be read safely before bbolt opens it.
func lockFile(path string) (*os.File, error) {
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
	return nil, ErrInUse
}

// replaced reports whether another file has taken an open file's name.
func replaced(file *os.File) bool {
	opened, errOpened := file.Stat()
	named, errNamed := os.Stat(file.Name())
	return errOpened == nil && errNamed == nil && !os.SameFile(opened, named)
}

func (s *Store) unlock() {
	if s.lock != nil {
		// A child process may hold a copy of the descriptor, so closing is not enough.
		_, _ = syscall.Flock(int(s.lock.Fd()), syscall.LOCK_UN), s.lock.Close()
		s.lock = nil
	}
}

// noteDamage counts what a file has lost. If its structure is damaged, the file is kept under another name too.
func (s *Store) noteDamage(c contents) *model.Problem {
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
	s.config.Log.Warn(message)
	return &model.Problem{Code: model.ProblemState, Message: message}
}

// startOver makes the next write hold everything, for a new file. Queued entries win over the kept ones.
func (s *Store) startOver(kept entries) {
	s.stored, s.onDisk, s.lastRecord = manifest{}, map[entryID]bool{}, uint64(len(s.history))
	s.requeue(kept)
}

func (s *Store) requeue(earlier entries) {
	later := s.queued
	s.queued = entries{}
	for _, changes := range []entries{earlier, later} {
		for id, value := range changes {
			s.queue(id, value)
		}
	}
}

// Save takes the durable state and new records of the history, and returns at once. A state
// whose revision is not the highest so far is ignored, so that callers need not keep in order.
func (s *Store) Save(latest state.Durable, records []state.Record) {
	var fit []state.Record
	for _, r := range records {
		r = bounded(r)
		if _, err := json.Marshal(r); err != nil {
			s.NoteUnencodable(History, err)
		} else {
			fit = append(fit, r)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if latest.Revision > s.durable.Revision {
		// A changed pause or pin is worth writing at once, even if the last write failed.
		s.durable, s.retryAt = latest, time.Time{}
	}
	if s.historyDueAt.IsZero() && slices.ContainsFunc(fit, func(r state.Record) bool { return r.Rule == model.RuleCap }) {
		s.historyDueAt = time.Now().Add(writeDelay)
	}
	s.history = append(s.history, fit...)
	s.history = s.history[max(len(s.history)-MaxHistory, 0):]
	s.lastRecord += uint64(len(fit))
	s.startWriter()
}

// Records returns the history, the oldest first. The caller must not change it.
func (s *Store) Records() []state.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history
}

// Await waits up to 2 s for a revision of the durable state to be on disk, and returns a warning if it is not.
func (s *Store) Await(revision int) (warnings []string) {
	for timeout := time.After(saveWait); ; {
		s.mu.Lock()
		saved, idle, failing, written := s.stored.Revision >= revision, s.writingSince.IsZero(), s.failing, s.written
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

// Problems tells of a disk that fails or is slow, of damage, and of lost records.
func (s *Store) Problems() (problems []model.Problem) {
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

// Flush returns once all that was saved so far is on disk, or a write of it has failed.
func (s *Store) Flush() {
	s.awaitWriter()
	s.mu.Lock()
	s.retryAt, s.historyDueAt, s.entriesDueAt = time.Time{}, time.Time{}, time.Time{}
	s.startWriter()
	s.mu.Unlock()
	s.awaitWriter()
}

func (s *Store) awaitWriter() {
	for {
		s.mu.Lock()
		idle, written := s.writingSince.IsZero(), s.written
		s.mu.Unlock()
		if idle {
			return
		}
		<-written
	}
}

// Close writes what is waiting, and releases the file.
func (s *Store) Close() error {
	s.Flush()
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
