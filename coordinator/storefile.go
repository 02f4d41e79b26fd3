package coordinator

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"trimtab/model"
)

// The store's format. Bucket "meta" holds "version" in decimal and "state" in
// JSON. Bucket "history" holds records in JSON under consecutive big-endian numbers.
// Bucket "profiles" holds each request type's history under a hash of its name,
// and bucket "use" each service's record of use in the same way. Bucket "scaler"
// is laid out in shelf.go.
const (
	storeName    = "coordinator.db"
	storeVersion = 1
	// maxHistory keeps the file at about 6 MiB.
	maxHistory  = 10_000
	lockTimeout = time.Second
)

var (
	metaBucket    = []byte("meta")
	historyBucket = []byte("history")
	versionKey    = []byte("version")
	stateKey      = []byte("state")
)

var (
	errDamaged = errors.New("damaged")
	errNewer   = errors.New("a newer Trimtab wrote it")
	errInUse   = errors.New("another coordinator is using it")
)

// state is what a coordinator must remember besides its history.
type state struct {
	Epoch  uint64               `json:"epoch"`
	Pauses model.Pauses         `json:"pauses"`
	Pins   map[string]model.Pin `json:"pins,omitempty"`
	// revision rises with each change, so that the store writes only news.
	revision int
}

// record is one entry of the history.
type record struct {
	model.Action
	Node string `json:"node"`
}

// storeFile reads and writes the format.
type storeFile struct{ db *bbolt.DB }

// openStoreFile writes nothing to a file that exists.
func openStoreFile(path string) (f storeFile, s state, err error) {
	err = guarded(func() error {
		f.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockTimeout, NoStatistics: true})
		_, badPath := errors.AsType[*fs.PathError](err)
		_, badCall := errors.AsType[syscall.Errno](err)
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return errInUse
		case badPath || badCall:
			return err
		case err != nil:
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		if err := f.db.View(func(tx *bbolt.Tx) error { return readState(tx, &s) }); err != nil {
			_ = f.db.Close()
			return err
		}
		return nil
	})
	if err != nil {
		return storeFile{}, state{}, err
	}
	return f, s, nil
}

func readState(tx *bbolt.Tx, s *state) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return nil
	}
	switch version, err := strconv.Atoi(string(meta.Get(versionKey))); {
	case err != nil || version < 1:
		return fmt.Errorf("%w: it has no format version", errDamaged)
	case version > storeVersion:
		return fmt.Errorf("%w, in format %d, and this one reads up to %d", errNewer, version, storeVersion)
	}
	if err := json.Unmarshal(meta.Get(stateKey), s); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}

// write stores the state and the entries, and appends to the history in one transaction.
func (f storeFile) write(s state, records []record, e entries) error {
	return guarded(func() error {
		return f.db.Update(func(tx *bbolt.Tx) error {
			return errors.Join(writeState(tx, s), appendHistory(tx, records), e.write(tx))
		})
	})
}

func writeState(tx *bbolt.Tx, s state) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	value, err := json.Marshal(s)
	return errors.Join(err, meta.Put(versionKey, []byte(strconv.Itoa(storeVersion))), meta.Put(stateKey, value))
}

func appendHistory(tx *bbolt.Tx, records []record) error {
	history, err := tx.CreateBucketIfNotExists(historyBucket)
	if err != nil {
		return err
	}
	history.FillPercent = 1 // keys only ever rise, so no page needs room to spare
	key := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	for _, r := range records {
		value, err := json.Marshal(r)
		if err != nil {
			continue // a NaN, say: one record must not hold back all later ones
		}
		n, err := history.NextSequence()
		if err == nil {
			err = history.Put(key(n), value)
		}
		if err == nil && n > maxHistory {
			err = history.Delete(key(n - maxHistory))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// scan visits the history, the newest first, until visit returns false.
func (f storeFile) scan(visit func(record) bool) error {
	return guarded(func() error {
		return f.db.View(func(tx *bbolt.Tx) error {
			history := tx.Bucket(historyBucket)
			if history == nil {
				return nil
			}
			cursor := history.Cursor()
			for key, value := cursor.Last(); key != nil; key, value = cursor.Prev() {
				var r record
				if err := json.Unmarshal(value, &r); err != nil {
					return fmt.Errorf("%w: %w", errDamaged, err)
				}
				if !visit(r) {
					break
				}
			}
			return nil
		})
	})
}

// guarded turns a crash into an error. bbolt trusts the pages that it maps, so
// a damaged one panics and a truncated file faults.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if crash := recover(); crash != nil {
			err = fmt.Errorf("%w: %v", errDamaged, crash)
		}
	}()
	return use()
}
