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
	// stored holds the keys of the last save.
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
	store.restore(useBucket, func(key entryKey, value []byte) error {
		var s storedUse
		if err := json.Unmarshal(value, &s); err != nil {
			return err
		}
		l.stored[key], l.uses[s.Service] = true, &s
		return nil
	})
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

// noteTraffic takes in the services' latencies, from which SLOs are suggested.
func (l *ledger) noteTraffic(now time.Time, services map[string]measured) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, m := range services {
		if use := l.uses[name]; use != nil {
			use.ObserveTraffic(now, m.traffic)
		}
	}
}

// noteKills keeps the limits that killed, also of services that have no container left. A new one makes a save due.
func (l *ledger) noteKills(now time.Time, all []model.OOMKills) (due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, kills := range all {
		if l.uses[kills.Service] == nil {
			if !kills.Limit.Known() || !l.makeRoom(now) {
				continue
			}
			l.uses[kills.Service] = &storedUse{Service: kills.Service}
		}
		due = l.uses[kills.Service].ObserveKills(now, kills) || due
	}
	return due
}

// makeRoom drops, if it must, the absent service that was watched least. Containers with made-up
// names then push out each other, and not a service that is being redeployed or was just killed.
func (l *ledger) makeRoom(now time.Time) bool {
	if len(l.uses) < l.maxServices {
		return true
	}
	var least *storedUse
	var name string
	for service, use := range l.uses {
		if now.Sub(use.Last) >= goneAfter && now.Sub(use.LastKill) >= time.Hour && (least == nil || use.Watched() < least.Watched()) {
			least, name = use, service
		}
	}
	if least != nil {
		delete(l.uses, name)
	}
	return least != nil
}

// save queues every service's record, and deletes the rest.
func (l *ledger) save(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.uses, func(_ string, use *storedUse) bool { return use.Expired(now) })
	changes, kept := map[entryKey][]byte{}, make(map[entryKey]bool, len(l.uses))
	for service, use := range l.uses {
		key := sha256.Sum256([]byte(service))
		kept[key] = true
		putJSON(l.store, useBucket, changes, key, use)
	}
	for key := range l.stored {
		if !kept[key] {
			changes[key] = nil
		}
	}
	l.stored = kept
	l.store.saveEntries(useBucket, changes)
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

func (l *ledger) held(service string) model.Bytes {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.of(service).Held()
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
