package coordinator

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"

	"go.etcd.io/bbolt"
)

// entryKey is a hash of a name, which may be of any length.
type entryKey [sha256.Size]byte

type entryID struct {
	bucket string
	key    entryKey
}

// entries are values that stand each on its own, so that a damaged one costs only
// itself. Among changes, a nil value deletes its key.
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
			err = putChecked(bucket, []byte(id.bucket), id.key[:], value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// saveEntries queues changes to a bucket, and keeps their values. A later change of a key
// replaces an earlier one, so the queue holds no more than the entries' owners do.
func (s *store) saveEntries(bucket []byte, changes map[entryKey][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, value := range changes {
		s.queue(entryID{string(bucket), key}, value)
	}
	s.startWriter()
}

func (s *store) queue(id entryID, value []byte) {
	if value == nil && !s.onDisk[id] && s.inFlight[id] == nil {
		delete(s.queued, id) // it never reached the disk
	} else {
		s.queued[id] = value
	}
}

// putJSON adds a value to a bucket's changes. One that JSON cannot hold is counted, and keeps no other from the disk.
func putJSON[T any](s *store, bucket []byte, changes map[entryKey][]byte, key entryKey, value T) {
	if data, err := json.Marshal(value); err != nil {
		s.losses.note(string(bucket), unencodable, loss{1, err})
	} else {
		changes[key] = data
	}
}

// restore hands read each entry that a bucket held when the store was opened, in the
// order of their keys. An entry that read refuses is counted as damaged, and deleted.
func (s *store) restore(bucket []byte, read func(entryKey, []byte) error) {
	refused := map[entryKey][]byte{}
	var cause error
	for _, id := range s.loaded.ids() {
		if id.bucket != string(bucket) {
			continue
		}
		if err := read(id.key, s.loaded[id]); err != nil {
			refused[id.key], cause = nil, err
		}
		delete(s.loaded, id)
	}
	if len(refused) > 0 {
		s.losses.note(string(bucket), damaged, loss{len(refused), cause})
		s.saveEntries(bucket, refused)
	}
}
