package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"trimtab/model"
)

// startWriter starts the store's goroutine if it has work and is not running. The caller holds mu.
func (s *Store) startWriter() {
	if s.writingSince.IsZero() && s.due() {
		s.writingSince = time.Now()
		go func() {
			for s.writeOnce() {
			}
		}()
	}
}

func (s *Store) due() bool {
	now := time.Now()
	history := s.lastRecord > s.stored.LastRecord && !now.Before(s.historyDueAt)
	entries := len(s.queued) > 0 && !now.Before(s.entriesDueAt)
	unsaved := history || entries || s.durable.Revision > s.stored.Revision
	return unsaved && !s.closed && !now.Before(s.retryAt)
}

// writeOnce writes all that waits in one transaction, and reports whether more is due.
func (s *Store) writeOnce() (again bool) {
	b := s.takeBatch()
	err := s.write(b)
	if errors.Is(err, errDamaged) && s.file.db != nil {
		s.salvage(err)
		return true
	}
	problem := s.report(err)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight, s.failing = nil, problem
	if err != nil {
		s.requeue(b.entries)
		s.retryAt = time.Now().Add(RetryEvery)
	} else {
		s.noteWritten(b)
	}
	s.writingSince = time.Time{}
	if again = s.due(); again {
		s.writingSince = time.Now()
	}
	close(s.written)
	s.written = make(chan struct{})
	return again
}

func (s *Store) takeBatch() batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.historyDueAt, s.entriesDueAt = time.Time{}, time.Time{}
	s.inFlight, s.queued = s.queued, entries{}
	counts := map[Bucket]int{}
	maps.Copy(counts, s.stored.Entries)
	for id, value := range s.inFlight {
		if value == nil && s.onDisk[id] {
			counts[id.bucket]--
		} else if value != nil && !s.onDisk[id] {
			counts[id.bucket]++
		}
	}
	unsaved := int(min(s.lastRecord-s.stored.LastRecord, uint64(len(s.history))))
	return batch{
		manifest: manifest{Durable: s.durable, Writes: s.stored.Writes + 1, LastRecord: s.lastRecord, Entries: counts},
		records:  s.history[len(s.history)-unsaved:], lastStored: s.stored.LastRecord, entries: s.inFlight,
	}
}

func (s *Store) write(b batch) error {
	if s.file.db != nil {
		return s.file.write(b)
	}
	file, err := s.createFile(b)
	if err == nil {
		s.file = file
		s.unlock()
	}
	return err
}

func (s *Store) noteWritten(b batch) {
	s.stored = b.manifest
	for id, value := range b.entries {
		if s.onDisk[id] = true; value == nil {
			delete(s.onDisk, id)
		}
	}
}

// report logs when writes begin or cease to fail, and returns the problem of a failed write. It runs
// outside mu, since the log may be on the disk that hangs. Only the writer changes failing.
func (s *Store) report(err error) *model.Problem {
	if err == nil {
		if s.failing != nil {
			s.config.Log.Info("the coordinator's store can be written again", "path", s.path)
		}
		return nil
	}
	s.failures.Add(1)
	message := fmt.Sprintf("cannot write %s: %v. Until it can be written, new pauses, pins and history will not survive a restart", s.path, err)
	if s.failing == nil {
		s.config.Log.Warn(message)
	}
	return &model.Problem{Code: model.ProblemState, Message: message}
}

// salvage gives up an open file that bbolt has found damaged, and queues what is left of it for a new one.
func (s *Store) salvage(damage error) {
	// A crash inside bbolt can leave it locked, so this does not wait.
	go func(old boltFile) { _ = old.close() }(s.file)
	s.file = boltFile{}

	data, _ := os.ReadFile(s.path) // what cannot be read is counted below
	c, _ := loadContents(data)
	// The state and the history are whole in memory, so only entries can be lost.
	c.broken, c.lost = damage, map[Bucket]loss{}
	s.mu.Lock()
	s.requeue(s.inFlight)
	for id := range s.onDisk {
		if _, replaced := s.queued[id]; !replaced && c.entries[id] == nil {
			c.lost[id.bucket] = loss{c.lost[id.bucket].count + 1, damage}
		}
	}
	s.inFlight = nil
	s.startOver(c.entries)
	s.mu.Unlock()

	problem := s.noteDamage(c)
	s.salvaged.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = problem
}

// Salvaged counts the times that the open file was found damaged. When it rises, entries
// may have been lost, and their owners can save them again.
func (s *Store) Salvaged() int64 { return s.salvaged.Load() }
