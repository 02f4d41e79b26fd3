package store

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// Key identifies an entry in its bucket. It is usually the hash of a name, which may be of any length.
type Key [sha256.Size]byte

type entryID struct {
	bucket Bucket
	key    Key
}

// entries are values that are stored and checked one by one, so that a damaged one costs
// only itself. Among changes, a nil value deletes its key.
type entries map[entryID][]byte

// ids are in the file's order, in which bbolt also inserts fastest.
func (e entries) ids() []entryID {
	return slices.SortedFunc(maps.Keys(e), func(a, b entryID) int { return bytes.Compare(a.key[:], b.key[:]) })
}

func (e entries) write(tx *bbolt.Tx) error {
	for _, id := range e.ids() {
		bucket, err := tx.CreateBucketIfNotExists([]byte(id.bucket))
		switch value := e[id]; {
		case err != nil:
		case value == nil:
			err = bucket.Delete(id.key[:])
		default:
			err = putChecked(bucket, id.bucket, id.key[:], value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// SaveEntries queues changes to a bucket, and keeps their values. A nil value deletes its key.
// A later change of a key replaces an earlier one, so the queue stays bounded while the disk hangs.
func (s *Store) SaveEntries(bucket Bucket, changes map[Key][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, value := range changes {
		s.queue(entryID{bucket, key}, value)
		s.entriesDueAt = time.Time{}
	}
	s.startWriter()
}

// SaveEntriesLater is SaveEntries for frequent changes of which a crash may lose a minute. They go with the next write, or start one after that minute.
func (s *Store) SaveEntriesLater(bucket Bucket, changes map[Key][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, value := range changes {
		if len(s.queued) == 0 {
			s.entriesDueAt = time.Now().Add(writeDelay)
		}
		s.queue(entryID{bucket, key}, value)
	}
	s.startWriter()
}

func (s *Store) queue(id entryID, value []byte) {
	if value == nil && !s.onDisk[id] && s.inFlight[id] == nil {
		delete(s.queued, id) // it never reached the disk
	} else {
		s.queued[id] = value
	}
}

// Restore hands read each entry that a bucket held when the store was opened, in the
// order of their keys. An entry that read refuses is counted as damaged, and deleted.
// It is called once for each bucket, before the store is shared between goroutines.
func (s *Store) Restore(bucket Bucket, read func(Key, []byte) error) {
	refused := map[Key][]byte{}
	var cause error
	for _, id := range s.loaded.ids() {
		if id.bucket != bucket {
			continue
		}
		if err := read(id.key, s.loaded[id]); err != nil {
			refused[id.key], cause = nil, err
		}
		delete(s.loaded, id)
	}
	if len(refused) > 0 {
		s.losses.note(bucket, damaged, loss{len(refused), cause})
		s.SaveEntries(bucket, refused)
	}
}
