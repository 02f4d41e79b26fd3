package coordinator

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model"
)

const (
	// maxUnsaved bounds the records that wait in memory for a failing disk.
	maxUnsaved = 2000
	retryEvery = 10 * time.Second
)

// store keeps the state and the history, on disk while it can and in memory
// while it cannot. Limits matter more than their history, so trouble with the
// file is reported and never stops the caller.
type store struct {
	path string
	log  *slog.Logger

	// These can be read while a slow disk holds mu.
	failing, damaged atomic.Pointer[model.Problem]
	failures         atomic.Int64
	// replaced counts the files that were set aside.
	replaced atomic.Int64
	// lost tells of entries that could not be read back. It is fixed once Open has returned.
	lost []model.Problem

	mu      sync.Mutex
	file    storeFile // zero while it cannot be opened
	closed  bool
	state   state
	dirty   bool
	unsaved []record
	// entries is set for one write only: their owner offers them again.
	entries entries
	retryAt time.Time
}

func openStore(dir string, log *slog.Logger) (*store, state, error) {
	s := &store{path: filepath.Join(dir, storeName), log: log}
	stored, err := s.open()
	switch {
	case errors.Is(err, errNewer):
		return nil, state{}, fmt.Errorf("open %s: %w; upgrade, or move the file away to start without its pauses, pins and history", s.path, err)
	case errors.Is(err, errInUse):
		return nil, state{}, fmt.Errorf("open %s: %w; stop that one, or give another --state-dir", s.path, err)
	case err != nil && s.holdsData():
		// Carrying on would lift the pauses in it, and later overwrite them.
		return nil, state{}, fmt.Errorf("open the coordinator's store: %w; make it readable and writable, or move it away", err)
	}
	return s, stored, nil
}

// holdsData tells a store from what a full disk leaves of a new one, which is
// less than bbolt's first four pages.
func (s *store) holdsData() bool {
	info, err := os.Stat(s.path)
	return err == nil && info.Mode().IsRegular() && info.Size() >= int64(4*os.Getpagesize())
}

func (s *store) open() (stored state, err error) {
	if s.file, stored, err = openStoreFile(s.path); errors.Is(err, errDamaged) {
		if err = s.setAside(err); err == nil {
			s.file, stored, err = openStoreFile(s.path)
		}
	}
	return stored, err
}

// setAside makes way for a new file, and keeps the latest damaged one.
func (s *store) setAside(damage error) error {
	if db := s.file.db; db != nil {
		// A crash inside bbolt can leave it locked, so do not wait for this.
		go func() { _ = guarded(db.Close) }()
	}
	s.file, s.dirty = storeFile{}, true
	s.replaced.Add(1)
	aside := s.path + ".damaged"
	if err := os.Rename(s.path, aside); err != nil {
		return err
	}
	message := fmt.Sprintf("%s was %.200v. It is now %s, and the history and all that was learned start afresh. Limits are not affected; set again any pause or pin that `trimtab status` no longer lists",
		s.path, damage, aside)
	s.damaged.Store(&model.Problem{Code: model.ProblemState, Message: message})
	s.log.Warn(message)
	return nil
}

// save takes the latest state and new records, and writes if there is news.
func (s *store) save(latest state, records []record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if latest.revision > s.state.revision {
		// A changed pause is worth a try at once.
		s.state, s.dirty, s.retryAt = latest, true, time.Time{}
	}
	s.unsaved = append(s.unsaved, records...)
	if !time.Now().Before(s.retryAt) {
		s.flush()
	}
	s.unsaved = slices.Delete(s.unsaved, 0, max(len(s.unsaved)-maxUnsaved, 0))
}

func (s *store) flush() {
	if s.closed || !s.dirty && len(s.unsaved) == 0 {
		return
	}
	err := s.write()
	if errors.Is(err, errDamaged) {
		if err = s.setAside(err); err == nil {
			err = s.write()
		}
	}
	if err != nil {
		s.failures.Add(1)
		s.retryAt = time.Now().Add(retryEvery)
		message := fmt.Sprintf("cannot write %s: %v. Until it can be written, new pauses, pins and history will not survive a restart", s.path, err)
		if s.failing.Swap(&model.Problem{Code: model.ProblemState, Message: message}) == nil {
			s.log.Warn(message)
		}
		return
	}
	s.dirty, s.unsaved = false, nil
	if s.failing.Swap(nil) != nil {
		s.log.Info("the coordinator's store can be written again", "path", s.path)
	}
}

func (s *store) write() error {
	if s.file.db == nil {
		if _, err := s.open(); err != nil {
			return err
		}
	}
	return s.file.write(s.state, s.unsaved, s.entries)
}

// scan visits the history, the newest first, until visit returns false.
func (s *store) scan(visit func(record) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range slices.Backward(s.unsaved) {
		if !visit(r) {
			return nil
		}
	}
	if s.file.db == nil {
		return nil
	}
	err := s.file.scan(visit)
	if errors.Is(err, errDamaged) {
		err = s.setAside(err)
		s.flush()
	}
	return err
}

func (s *store) problems() []model.Problem {
	var problems []model.Problem
	for _, p := range []*model.Problem{s.failing.Load(), s.damaged.Load()} {
		if p != nil {
			problems = append(problems, *p)
		}
	}
	return append(problems, s.lost...)
}

func (s *store) noteLost(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	s.log.Warn(message)
	s.lost = append(s.lost, model.Problem{Code: model.ProblemState, Message: message})
}

func (s *store) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	db := s.file.db
	s.file, s.closed = storeFile{}, true
	if db == nil {
		return nil
	}
	if err := db.Close(); err != nil {
		return fmt.Errorf("close %s: %w", s.path, err)
	}
	return nil
}
