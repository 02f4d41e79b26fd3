package coordinator

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"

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
	s := &shelf{store: store, models: entryKey{kindModels}}
	if policy.Predicts() {
		s.models = entryKey{kindPaperModels}
	}
	var kept shelved
	store.restore(scalerBucket, func(key entryKey, value []byte) (err error) {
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
		return err
	})
	return s, kept
}

func appendDecoded[T any](list []T, data []byte) ([]T, error) {
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return list, err
	}
	return append(list, value), nil
}

// save queues what has changed.
func (s *shelf) save(news scaler.News) {
	changes := map[entryKey][]byte{}
	for _, e := range news.Learned {
		putJSON(s.store, scalerBucket, changes, exampleKey(e), e)
	}
	for _, e := range news.Forgotten {
		changes[exampleKey(e)] = nil
	}
	for _, b := range news.Baselines {
		putJSON(s.store, scalerBucket, changes, baselineKey(b.Service), b)
	}
	for _, service := range news.Dropped {
		changes[baselineKey(service)] = nil
	}
	if news.Models != nil {
		putJSON(s.store, scalerBucket, changes, s.models, news.Models)
	}
	s.store.saveEntries(scalerBucket, changes)
}
