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
	// maxSaveBytes bounds one transaction, which is held in memory.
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
	// file tells the store's present file from one that was set aside since.
	file int64
}

type savedType struct {
	traces int64
	at     time.Time
}

func openArchive(store *store, learner *profile.Learner) archive {
	a := archive{store: store, learner: learner, saved: map[entryKey]savedType{}}
	var lost int
	var why error
	err := store.scanEntries(profilesBucket, func(key entryKey, history []byte) {
		a.saved[key] = savedType{} // so that the next save drops it, unless it is known by then
		if err := learner.Import(history); err != nil {
			lost, why = lost+1, err
		}
	})
	switch {
	case err != nil:
		store.noteLost("read the request types in %s: %.200v. They will be learned again", store.path, err)
	case lost > 0:
		store.noteLost("%d of the request types in %s will be learned again; of the last, %v", lost, store.path, why)
	}
	return a
}

func (a *archive) assumeSaved(now time.Time, p profile.Profile) {
	for i := range p.Requests {
		a.saved[keyOf(&p.Requests[i])] = savedType{p.Requests[i].Count, now}
	}
}

// save writes the request types that are due, or all that have changed. What
// cannot be written stays due.
func (a *archive) save(now time.Time, p profile.Profile, all bool) {
	if !all && now.Sub(a.lastSave) < saveEvery {
		return
	}
	a.lastSave = now
	if file := a.store.replaced.Load(); file != a.file {
		a.file = file
		clear(a.saved)
	}
	live := make(map[entryKey]bool, len(p.Requests))
	changes, counts, size := map[entryKey][]byte{}, map[entryKey]int64{}, 0
	for i := range p.Requests {
		r := &p.Requests[i]
		key := keyOf(r)
		live[key] = true
		if last := a.saved[key]; r.Count == last.traces || !all && r.Count < 2*last.traces && now.Sub(last.at) < resaveAfter {
			continue
		}
		history, err := a.learner.Export(r.Service, r.Route)
		if err != nil {
			continue // one request type must not hold back the others
		}
		changes[key], counts[key] = history, r.Count
		if size += len(history); size >= maxSaveBytes {
			if !a.commit(now, changes, counts) {
				return
			}
			clear(changes)
			size = 0
		}
	}
	for key := range a.saved {
		if !live[key] {
			changes[key] = nil
		}
	}
	a.commit(now, changes, counts)
}

func (a *archive) commit(now time.Time, changes map[entryKey][]byte, counts map[entryKey]int64) bool {
	if len(changes) == 0 || !a.store.saveEntries(profilesBucket, changes) {
		return false
	}
	for key, history := range changes {
		if a.saved[key] = (savedType{counts[key], now}); history == nil {
			delete(a.saved, key)
		}
	}
	return true
}
