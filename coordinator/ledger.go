package coordinator

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/model/placement"
	"trimtab/model/profile"
)

var useBucket = []byte("use")

// ledger keeps what each service has used, managed or not, across restarts.
type ledger struct {
	store       *store
	maxServices int

	mu      sync.Mutex
	uses    map[string]*storedUse
	lastDue time.Time

	// saving is taken before mu, and held across the write.
	saving sync.Mutex
	stored map[entryKey]bool
}

type storedUse struct {
	Service string `json:"service"`
	advice.Use
	// Demand is nil outside a Swarm, where nothing is placed.
	Demand *placement.Demand `json:"demand,omitempty"`
}

func openLedger(store *store, maxServices int) *ledger {
	l := &ledger{store: store, maxServices: maxServices, uses: map[string]*storedUse{}, lastDue: time.Now(), stored: map[entryKey]bool{}}
	var damage error
	err := store.scanEntries(useBucket, func(key entryKey, value []byte) {
		l.stored[key] = true
		var s storedUse
		if err := json.Unmarshal(value, &s); err != nil {
			damage = err
			return
		}
		l.uses[s.Service] = &s
	})
	if err != nil {
		damage = err
	}
	if damage != nil {
		store.noteLost("read the services' use in %s: %.200v. `trimtab recommend` starts afresh on some of them", store.path, damage)
	}
	return l
}

// note takes in one report's containers, and tells whether a save is due.
// Replicas holds those of the Swarm's services, and is empty outside one.
func (l *ledger) note(now time.Time, containers []model.ContainerReport, replicas map[string]int) (due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := true
	for i := range containers {
		c := &containers[i]
		if l.uses[c.Service] == nil {
			if room = room && l.makeRoom(now); !room {
				continue
			}
			l.uses[c.Service] = &storedUse{Service: c.Service}
		}
		use := l.uses[c.Service]
		if use.Observe(now, c); len(replicas) > 0 {
			if use.Demand == nil {
				use.Demand = &placement.Demand{}
			}
			use.Demand.Observe(now, c, replicas[c.Service])
		}
	}
	if due = now.Sub(l.lastDue) >= resaveAfter; due {
		l.lastDue = now
	}
	return due
}

// makeRoom drops, if it must, the absent service that was watched least. Containers
// with made-up names then push out each other, and not a service that is being redeployed.
func (l *ledger) makeRoom(now time.Time) bool {
	if len(l.uses) < l.maxServices {
		return true
	}
	var least *storedUse
	var name string
	for service, use := range l.uses {
		if now.Sub(use.Last) >= goneAfter && (least == nil || use.Watched() < least.Watched()) {
			least, name = use, service
		}
	}
	if least != nil {
		delete(l.uses, name)
	}
	return least != nil
}

// save replaces all that is stored, so a failed write needs no bookkeeping.
func (l *ledger) save(now time.Time) {
	l.saving.Lock()
	defer l.saving.Unlock()
	changes := make(map[entryKey][]byte, len(l.stored))
	for key := range l.stored {
		changes[key] = nil
	}
	l.mu.Lock()
	maps.DeleteFunc(l.uses, func(_ string, use *storedUse) bool { return use.Expired(now) })
	for service, use := range l.uses {
		if value, err := json.Marshal(use); err == nil {
			changes[sha256.Sum256([]byte(service))] = value
		}
	}
	l.mu.Unlock()

	if len(changes) > 0 && l.store.saveEntries(useBucket, changes) {
		clear(l.stored)
		for key, value := range changes {
			if value != nil {
				l.stored[key] = true
			}
		}
	}
}

// advise covers the services in order of their names.
func (l *ledger) advise(services map[string]*advice.Standing) []advice.Service {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := []advice.Service{}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		all = append(all, advice.Advise(l.of(name), *services[name]))
	}
	return all
}

func (l *ledger) safeMemory(c *model.ContainerReport) model.Bytes {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.of(c.Service).SafeMemory(c.Heap)
}

func (l *ledger) load(service string, band profile.Band, replicas int) model.Optional[placement.Load] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if use := l.uses[service]; use != nil && use.Demand != nil {
		return use.Demand.Load(band, replicas)
	}
	return model.Optional[placement.Load]{}
}

func (l *ledger) of(service string) *advice.Use { return &cmp.Or(l.uses[service], &storedUse{}).Use }
