// Package learn keeps what the coordinator learns from reports over minutes to weeks, and
// saves it across restarts. The algorithms are in package model. This package feeds them,
// guards them with locks and stores their results.
//
//   - [Profiler] assembles spans into traces, and learns profiles and late stages from them.
//   - [Scaler] finds the causes of missed SLOs, and moves baselines.
//   - [Usage] keeps what each service has used, for recommendations and placement.
//
// Each works inside the reporting agent's call. A flood therefore fills that agent's bounded
// outbox, and no queue here.
package learn

import (
	"encoding/json"
	"time"

	"trimtab/coordinator/store"
)

// resaveAfter is how often a record that changes slowly is saved, which spares the disk.
const resaveAfter = 5 * time.Minute

// batch gathers changes to one bucket of the store.
type batch struct {
	store   *store.Store
	bucket  store.Bucket
	changes map[store.Key][]byte
}

func newBatch(s *store.Store, bucket store.Bucket) batch {
	return batch{s, bucket, map[store.Key][]byte{}}
}

// put adds the result of an encoder. A value that could not be encoded is counted, and keeps no other from the disk.
func (b batch) put(key store.Key, data []byte, err error) {
	if err != nil {
		b.store.NoteUnencodable(b.bucket, err)
		return
	}
	b.changes[key] = data
}

func putJSON[T any](b batch, key store.Key, value T) {
	data, err := json.Marshal(value)
	b.put(key, data, err)
}

func (b batch) delete(key store.Key) { b.changes[key] = nil }

func (b batch) save() { b.store.SaveEntries(b.bucket, b.changes) }

func (b batch) saveLater() { b.store.SaveEntriesLater(b.bucket, b.changes) }
