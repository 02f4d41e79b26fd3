package coordinator

import (
	"crypto/sha256"
	"fmt"
	"time"

	"trimtab/model/profile"
)

const (
	// A request type is saved within saveEvery while it is new or its traces
	// have doubled, and otherwise after resaveAfter, which spares the disk.
	saveEvery   = 5 * time.Second
	resaveAfter = 5 * time.Minute
	// maxSaveBytes bounds one periodic save, which is held in memory until it is written.
	maxSaveBytes = 1 << 20
)

var profilesBucket = []byte("profiles")

func keyOf(r *profile.Request) entryKey {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q", r.Service, r.Route))
}

// archive keeps a learner's request types in the store, each on its own.
type archive struct {
	store    *store
	learner  *profile.Learner
	saved    map[entryKey]savedType
	lastSave time.Time
	// salvaged is the store's count as of the last save. When it rises, all is saved again.
	salvaged int64
}

type savedType struct {
	traces int64
	at     time.Time
}

func openArchive(store *store, learner *profile.Learner) archive {
	a := archive{store: store, learner: learner, saved: map[entryKey]savedType{}}
	store.restore(profilesBucket, func(key entryKey, history []byte) error {
		a.saved[key] = savedType{} // so that the next save drops it, unless it is known by then
		return learner.Import(history)
	})
	return a
}

func (a *archive) assumeSaved(now time.Time, p profile.Profile) {
	for i := range p.Requests {
		a.saved[keyOf(&p.Requests[i])] = savedType{p.Requests[i].Count, now}
	}
}

// save queues the request types that are due, or all that have changed.
func (a *archive) save(now time.Time, p profile.Profile, all bool) {
	if !all && now.Sub(a.lastSave) < saveEvery {
		return
	}
	a.lastSave = now
	if salvaged := a.store.salvaged.Load(); salvaged != a.salvaged {
		a.salvaged = salvaged
		for key := range a.saved {
			a.saved[key] = savedType{}
		}
	}
	live := make(map[entryKey]bool, len(p.Requests))
	changes, size := map[entryKey][]byte{}, 0
	for i := range p.Requests {
		r := &p.Requests[i]
		key := keyOf(r)
		live[key] = true
		last := a.saved[key]
		if r.Count == last.traces || !all && (size >= maxSaveBytes || r.Count < 2*last.traces && now.Sub(last.at) < resaveAfter) {
			continue
		}
		a.saved[key] = savedType{r.Count, now}
		if history, err := a.learner.Export(r.Service, r.Route); err != nil {
			a.store.losses.note(string(profilesBucket), unencodable, loss{1, err})
		} else {
			changes[key], size = history, size+len(history)
		}
	}
	for key := range a.saved {
		if !live[key] {
			changes[key] = nil
			delete(a.saved, key)
		}
	}
	a.store.saveEntries(profilesBucket, changes)
}
