package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"trimtab/coordinator/state"
	"trimtab/model"
)

// The store's format. Bucket "meta" holds "version" in decimal, and a manifest in
// JSON under "state", which bucket "meta-copy" repeats. Bucket "history" holds records
// in JSON under consecutive big-endian numbers. Bucket "profiles" holds each request type's
// history under a hash of its name, and bucket "use" each service's record of use in
// the same way. Bucket "scaler" is laid out in learn/scalerstore.go. Bucket "incidents" holds
// each incident in JSON under its big-endian id.
//
// Every value but the version ends in a checksum. Format 1 has no checksums and no
// copy of the state, and is rewritten when it is opened.
const formatVersion = 2

const (
	// FileName is the store's file in the state directory.
	FileName = "coordinator.db"
	// MaxHistory is how many records are kept, which is about 6 MiB.
	MaxHistory  = 10_000
	lockTimeout = time.Second
)

// Bucket is the name of a part of the file.
type Bucket string

// The buckets. Profiles, Usage and Scaler hold entries.
const (
	metaBucket Bucket = "meta"
	copyBucket Bucket = "meta-copy"
	History    Bucket = "history"
	Profiles   Bucket = "profiles"
	Usage      Bucket = "use"
	Scaler     Bucket = "scaler"
	Incidents  Bucket = "incidents"
)

// Notifications holds one entry, which is laid out in notify/notifier.go.
const Notifications Bucket = "notify"

var versionKey, stateKey = []byte("version"), []byte("state")

var (
	errDamaged  = errors.New("damaged")
	errChecksum = errors.New("wrong checksum")
)

// Open wraps these errors.
var (
	ErrNewer = errors.New("a newer Trimtab wrote it")
	ErrInUse = errors.New("another coordinator is using it")
)

// manifest is the durable state, with counts of what the rest of the file should hold.
type manifest struct {
	state.Durable
	// Writes counts the file's transactions, and so tells the later of two manifests.
	Writes uint64 `json:"writes"`
	// LastRecord is the number of the newest record in the history.
	LastRecord uint64 `json:"last_record"`
	// Entries counts the entries of each bucket.
	Entries map[Bucket]int `json:"entries"`
}

// maxText bounds the reason and the error of a record.
const maxText = 2000

// bounded returns the record with its names and texts cut to their limits.
func bounded(r state.Record) state.Record {
	clip := func(text string) string {
		if len(text) <= maxText {
			return text
		}
		return strings.ToValidUTF8(text[:maxText], "") + "…"
	}
	r.Node, r.Name, r.Service = model.BoundName(r.Node), model.BoundName(r.Name), model.BoundName(r.Service)
	r.Reason, r.Error = clip(r.Reason), clip(r.Error)
	return r
}

// checksum covers the format's version and the value's place. A value that passes
// is therefore of this format, and shows which bucket it belongs to.
func checksum(bucket Bucket, key, payload []byte) uint32 {
	sum := uint32(formatVersion)
	for _, part := range [][]byte{[]byte(bucket), key, payload} {
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return sum
}

func putChecked(b *bbolt.Bucket, bucket Bucket, key, payload []byte) error {
	value := append(make([]byte, 0, len(payload)+crc32.Size), payload...)
	return b.Put(key, binary.BigEndian.AppendUint32(value, checksum(bucket, key, payload)))
}

// verify returns a value less its checksum.
func verify(bucket Bucket, key, value []byte) (payload []byte, ok bool) {
	end := len(value) - crc32.Size
	if end < 0 {
		return nil, false
	}
	return value[:end], binary.BigEndian.Uint32(value[end:]) == checksum(bucket, key, value[:end])
}

// batch is one transaction.
type batch struct {
	manifest
	// records end at the manifest's LastRecord, and the file's history ends at lastStored.
	records    []state.Record
	lastStored uint64
	entries    entries
}

// boltFile writes the format. load.go reads it.
type boltFile struct{ db *bbolt.DB }

func (s *Store) openFile(path string) (f boltFile, err error) {
	err = guarded(func() error {
		f.db, err = s.config.OpenDB(path, 0o600, &bbolt.Options{Timeout: lockTimeout, NoStatistics: true})
		return err
	})
	return f, err
}

// createFile writes a batch to a new file, and leaves the old file in place until the new one is whole.
func (s *Store) createFile(b batch) (boltFile, error) {
	temp := s.path + ".new"
	_ = os.Remove(temp) // a crash may have left one, and opening fails if it stays
	f, err := s.openFile(temp)
	if err == nil {
		err = f.write(b)
	}
	if err == nil {
		err = os.Rename(temp, s.path)
	}
	if err == nil {
		err = syncDir(s.config.Dir)
	}
	if err != nil {
		_, _ = f.close(), os.Remove(temp)
		return boltFile{}, err
	}
	return f, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f boltFile) write(b batch) error {
	return guarded(func() error {
		return f.db.Update(func(tx *bbolt.Tx) error {
			return errors.Join(b.writeManifest(tx), b.writeHistory(tx), b.entries.write(tx))
		})
	})
}

func (b batch) writeManifest(tx *bbolt.Tx) error {
	value, errValue := json.Marshal(b.manifest)
	meta, errMeta := tx.CreateBucketIfNotExists([]byte(metaBucket))
	spare, errSpare := tx.CreateBucketIfNotExists([]byte(copyBucket))
	if err := errors.Join(errValue, errMeta, errSpare); err != nil {
		return err
	}
	// bbolt keeps buckets of under a quarter of a page together. The padding gives the copy a page of its own.
	padded := fmt.Appendf(nil, "%s%*s", value, tx.DB().Info().PageSize/4, "")
	return errors.Join(putChecked(meta, metaBucket, stateKey, value), putChecked(spare, copyBucket, stateKey, padded),
		meta.Put(versionKey, []byte(strconv.Itoa(formatVersion))))
}

func (b batch) writeHistory(tx *bbolt.Tx) error {
	history, err := tx.CreateBucketIfNotExists([]byte(History))
	if err != nil {
		return err
	}
	history.FillPercent = 1 // keys only ever rise, so no page needs room to spare
	key := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	for n := firstKept(b.lastStored); n <= b.lastStored && n < firstKept(b.LastRecord); n++ {
		if err := history.Delete(key(n)); err != nil {
			return err
		}
	}
	first := b.LastRecord - uint64(len(b.records)) + 1
	for i := range b.records {
		value, err := json.Marshal(&b.records[i])
		if err == nil {
			err = putChecked(history, History, key(first+uint64(i)), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// firstKept returns the number of the oldest record in a history that ends at last.
func firstKept(last uint64) uint64 { return max(last, MaxHistory) - MaxHistory + 1 }

func (f boltFile) close() error {
	if f.db == nil {
		return nil
	}
	return guarded(f.db.Close)
}

// guarded turns a crash into an error. bbolt trusts the pages that it maps, so
// one that is damaged while the file is open panics, and a truncated file faults.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if crash := recover(); crash != nil {
			err = fmt.Errorf("%w: %v", errDamaged, crash)
		}
	}()
	return use()
}
