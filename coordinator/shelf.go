package coordinator

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"sync"

	"trimtab/model/scaler"
)

var scalerBucket = []byte("scaler")

// The first byte of a key says what its value is. The paper's models are kept
// apart from ours, so that a spell under another policy loses neither.
const (
	kindExample     = 'w'
	kindBaseline    = 'b'
	kindModels      = 'm'
	kindPaperModels = 'p'
)

// shelf keeps what the scaler has learned and decided in the store.
type shelf struct {
	store  *store
	models entryKey

	// saving is taken before mu, and held across the write.
	saving sync.Mutex
	mu     sync.Mutex
	// unsaved waits for the disk. It is bounded by what the scaler itself holds.
	unsaved map[entryKey][]byte
}

type shelved struct {
	history   []scaler.Example
	baselines []scaler.Baseline
	models    scaler.Models
}

func baselineKey(service string) entryKey {
	key := entryKey(sha256.Sum256([]byte(service)))
	key[0] = kindBaseline
	return key
}

// exampleKey sorts by time.
func exampleKey(e scaler.Example) entryKey {
	key := baselineKey(e.Service)
	key[0] = kindExample
	binary.BigEndian.PutUint64(key[1:], uint64(e.Time.UnixNano()))
	return key
}

func openShelf(store *store, policy scaler.Policy) (*shelf, shelved) {
	s := &shelf{store: store, models: entryKey{kindModels}, unsaved: map[entryKey][]byte{}}
	if policy.Predicts() {
		s.models = entryKey{kindPaperModels}
	}
	var kept shelved
	var damage error
	err := store.scanEntries(scalerBucket, func(key entryKey, value []byte) {
		var err error
		switch {
		case key[0] == kindExample:
			kept.history, err = appendDecoded(kept.history, value)
		case key[0] == kindBaseline:
			kept.baselines, err = appendDecoded(kept.baselines, value)
		case key == s.models:
			if err = json.Unmarshal(value, &kept.models); err != nil {
				kept.models = scaler.Models{}
			}
		}
		if err != nil {
			damage, s.unsaved[key] = err, nil
		}
	})
	if damage = cmp.Or(err, damage); damage != nil {
		store.noteLost("read the scaler's windows, baselines and models in %s: %.200v. Some of them will be learned again", store.path, damage)
	}
	return s, kept
}

func appendDecoded[T any](list []T, data []byte) ([]T, error) {
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return list, err
	}
	return append(list, value), nil
}

func (s *shelf) note(news scaler.News) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range news.Learned {
		put(s.unsaved, exampleKey(e), e)
	}
	for _, e := range news.Forgotten {
		if key := exampleKey(e); s.unsaved[key] != nil {
			delete(s.unsaved, key) // it never reached the disk
		} else {
			s.unsaved[key] = nil
		}
	}
	for _, b := range news.Baselines {
		put(s.unsaved, baselineKey(b.Service), b)
	}
	for _, service := range news.Dropped {
		s.unsaved[baselineKey(service)] = nil
	}
	if news.Models != nil {
		put(s.unsaved, s.models, news.Models)
	}
}

// put leaves out a value that JSON cannot hold, which must not keep the others from the disk.
func put[T any](changes map[entryKey][]byte, key entryKey, value T) {
	if data, err := json.Marshal(value); err == nil {
		changes[key] = data
	}
}

// save keeps what it cannot write for the next time.
func (s *shelf) save() {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	changes := s.unsaved
	s.unsaved = map[entryKey][]byte{}
	s.mu.Unlock()

	if len(changes) > 0 && !s.store.saveEntries(scalerBucket, changes) {
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.Copy(changes, s.unsaved)
		s.unsaved = changes
	}
}
