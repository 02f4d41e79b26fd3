package learn

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"

	"trimtab/coordinator/store"
	"trimtab/model/scaler"
)

// The first byte of a key says what its value is. The paper's models are kept
// apart from the default policy's, so that switching between policies loses neither.
const (
	kindExample     = 'w'
	kindBaseline    = 'b'
	kindModels      = 'm'
	kindPaperModels = 'p'
)

// scalerStore keeps what the scaler has learned and decided in the store.
type scalerStore struct {
	store  *store.Store
	models store.Key
}

type storedScaler struct {
	history   []scaler.Example
	baselines []scaler.Baseline
	models    scaler.Models
}

func baselineKey(service string) store.Key {
	key := store.Key(sha256.Sum256([]byte(service)))
	key[0] = kindBaseline
	return key
}

// exampleKey begins with the time, so that examples are restored in order.
func exampleKey(e scaler.Example) store.Key {
	key := baselineKey(e.Service)
	key[0] = kindExample
	binary.BigEndian.PutUint64(key[1:], uint64(e.Time.UnixNano()))
	return key
}

func openScalerStore(from *store.Store, policy scaler.Policy) (*scalerStore, storedScaler) {
	s := &scalerStore{store: from, models: store.Key{kindModels}}
	if policy.Predicts() {
		s.models = store.Key{kindPaperModels}
	}
	var kept storedScaler
	from.Restore(store.Scaler, func(key store.Key, value []byte) (err error) {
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

// save queues what has changed. Examples come every few seconds, so they are not worth a write of their own.
func (s *scalerStore) save(news scaler.Changes) {
	examples := newBatch(s.store, store.Scaler)
	for _, e := range news.Learned {
		putJSON(examples, exampleKey(e), e)
	}
	for _, e := range news.Forgotten {
		examples.delete(exampleKey(e))
	}
	examples.saveLater()

	changes := newBatch(s.store, store.Scaler)
	for _, b := range news.Baselines {
		putJSON(changes, baselineKey(b.Service), b)
	}
	for _, service := range news.Dropped {
		changes.delete(baselineKey(service))
	}
	if news.Models != nil {
		putJSON(changes, s.models, news.Models)
	}
	changes.save()
}
