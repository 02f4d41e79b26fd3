package learn

import (
	"crypto/sha256"
	"fmt"
	"time"

	"trimtab/coordinator/store"
	"trimtab/model/profile"
)

const (
	// A request type is saved within saveEvery while it is new or its traces
	// have doubled, and otherwise after resaveAfter.
	saveEvery = 5 * time.Second
	// maxSaveBytes bounds one periodic save, which is held in memory until it is written.
	maxSaveBytes = 1 << 20
)

func profileKey(r *profile.Request) store.Key {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q", r.Service, r.Route))
}

// profileStore keeps a learner's request types in the store, each as an entry of its own.
type profileStore struct {
	store    *store.Store
	learner  *profile.Learner
	saved    map[store.Key]savedType
	lastSave time.Time
	// salvaged is the store's count as of the last save. When it rises, every request type is saved again.
	salvaged int64
}

type savedType struct {
	traces int64
	at     time.Time
}

func openProfileStore(from *store.Store, learner *profile.Learner) profileStore {
	s := profileStore{store: from, learner: learner, saved: map[store.Key]savedType{}}
	from.Restore(store.Profiles, func(key store.Key, history []byte) error {
		s.saved[key] = savedType{} // so that the next save drops it, unless it is known by then
		return learner.Import(history)
	})
	return s
}

func (s *profileStore) assumeSaved(now time.Time, p profile.Profile) {
	for i := range p.Requests {
		s.saved[profileKey(&p.Requests[i])] = savedType{p.Requests[i].Count, now}
	}
}

// save queues the request types that are due, or, if all is set, every one that has changed.
func (s *profileStore) save(now time.Time, p profile.Profile, all bool) {
	if !all && now.Sub(s.lastSave) < saveEvery {
		return
	}
	s.lastSave = now
	if salvaged := s.store.Salvaged(); salvaged != s.salvaged {
		s.salvaged = salvaged
		for key := range s.saved {
			s.saved[key] = savedType{}
		}
	}
	live := make(map[store.Key]bool, len(p.Requests))
	changes, size := newBatch(s.store, store.Profiles), 0
	for i := range p.Requests {
		r := &p.Requests[i]
		key := profileKey(r)
		live[key] = true
		last := s.saved[key]
		if r.Count == last.traces || !all && (size >= maxSaveBytes || r.Count < 2*last.traces && now.Sub(last.at) < resaveAfter) {
			continue
		}
		s.saved[key] = savedType{r.Count, now}
		history, err := s.learner.Export(r.Service, r.Route)
		changes.put(key, history, err)
		size += len(history)
	}
	for key := range s.saved {
		if !live[key] {
			changes.delete(key)
			delete(s.saved, key)
		}
	}
	changes.save()
}
