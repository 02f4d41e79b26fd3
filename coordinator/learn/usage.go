package learn

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/model/placement"
)

// Usage keeps what each service has used, whether it is managed or not. It is safe for concurrent use.
type Usage struct {
	store       *store.Store
	maxServices int

	mu       sync.Mutex
	uses     map[string]*storedUse
	lastSave time.Time
	// stored holds the keys of the last save.
	stored map[store.Key]bool
}

type storedUse struct {
	Service string `json:"service"`
	advice.Use
	// Demand is nil outside a Swarm, where nothing is placed.
	Demand *placement.Demand `json:"demand,omitempty"`
}

// NewUsage starts from the records in the store, and keeps at most maxServices.
func NewUsage(from *store.Store, maxServices int) *Usage {
	u := &Usage{store: from, maxServices: maxServices, uses: map[string]*storedUse{}, lastSave: time.Now(), stored: map[store.Key]bool{}}
	from.Restore(store.Usage, func(key store.Key, value []byte) error {
		var s storedUse
		if err := json.Unmarshal(value, &s); err != nil {
			return err
		}
		u.stored[key], u.uses[s.Service] = true, &s
		return nil
	})
	return u
}

// Observe takes in a report. Replicas holds the wanted count of each Swarm service, and is empty outside a Swarm.
// The records are saved every five minutes, and at once after a new OOM kill.
func (u *Usage) Observe(now time.Time, report *model.Report, replicas map[string]int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.observeContainers(now, report.Containers, replicas)
	if killed := u.observeKills(now, report.OOMKills); killed || now.Sub(u.lastSave) >= resaveAfter {
		u.save(now)
	}
}

func (u *Usage) observeContainers(now time.Time, containers []model.ContainerReport, replicas map[string]int) {
	room := true
	for i := range containers {
		c := &containers[i]
		if u.uses[c.Service] == nil {
			if room = room && u.makeRoom(now); !room {
				continue
			}
			u.uses[c.Service] = &storedUse{Service: c.Service}
		}
		use := u.uses[c.Service]
		use.Observe(now, c)
		if len(replicas) > 0 {
			if use.Demand == nil {
				use.Demand = &placement.Demand{}
			}
			use.Demand.Observe(now, c, replicas[c.Service])
		}
	}
}

// ObserveTraffic takes in the services' latencies, from which SLOs are suggested. It leaves out those that
// are far slower than usual, since an SLO that allows for an incident would not prevent the next one.
func (u *Usage) ObserveTraffic(now time.Time, services map[string]state.Service, unusuallySlow map[string]bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for name, m := range services {
		if use := u.uses[name]; use != nil && !unusuallySlow[name] {
			use.ObserveTraffic(now, m.Traffic)
		}
	}
}

// observeKills records the limits at which services were OOM-killed, even if no container is left. It reports whether any is new.
func (u *Usage) observeKills(now time.Time, all []model.OOMKills) (killed bool) {
	for _, kills := range all {
		if u.uses[kills.Service] == nil {
			if !kills.Limit.Known() || !u.makeRoom(now) {
				continue
			}
			u.uses[kills.Service] = &storedUse{Service: kills.Service}
		}
		killed = u.uses[kills.Service].ObserveKills(now, kills) || killed
	}
	return killed
}

// makeRoom drops, if it must, the absent service that was watched least. Containers with made-up
// names then push out each other, and not a service that is being redeployed or was just killed.
func (u *Usage) makeRoom(now time.Time) bool {
	if len(u.uses) < u.maxServices {
		return true
	}
	var least *storedUse
	var name string
	for service, use := range u.uses {
		if now.Sub(use.Last) >= state.GoneAfter && now.Sub(use.LastKill) >= time.Hour && (least == nil || use.Watched() < least.Watched()) {
			least, name = use, service
		}
	}
	if least != nil {
		delete(u.uses, name)
	}
	return least != nil
}

// Save queues every service's record in the store, and deletes the expired ones.
func (u *Usage) Save(now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.save(now)
}

func (u *Usage) save(now time.Time) {
	maps.DeleteFunc(u.uses, func(_ string, use *storedUse) bool { return use.Expired(now) })
	changes, kept := newBatch(u.store, store.Usage), make(map[store.Key]bool, len(u.uses))
	for service, use := range u.uses {
		key := sha256.Sum256([]byte(service))
		kept[key] = true
		putJSON(changes, key, use)
	}
	for key := range u.stored {
		if !kept[key] {
			changes.delete(key)
		}
	}
	u.stored, u.lastSave = kept, now
	changes.save()
}

// Advise recommends limits for some services, in order of their names.
func (u *Usage) Advise(services map[string]*advice.State) []advice.Service {
	u.mu.Lock()
	defer u.mu.Unlock()
	all := []advice.Service{}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		all = append(all, advice.Advise(u.of(name), *services[name]))
	}
	return all
}

// SafeMemory returns the least memory limit that is safe for a container.
func (u *Usage) SafeMemory(c *model.ContainerReport) model.Bytes {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.of(c.Service).SafeMemory(c.Heap)
}

// Held returns the most memory that a service has lately held.
func (u *Usage) Held(service string) model.Bytes {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.of(service).Held()
}

// Watched returns how long a service's use has been measured, within the days that are kept.
func (u *Usage) Watched(service string) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.of(service).Watched()
}

// Window returns the moments at which the loads of Swarm services can be compared.
func (u *Usage) Window(now time.Time) *placement.Window {
	u.mu.Lock()
	defer u.mu.Unlock()
	var all []*placement.Demand
	for _, use := range u.uses {
		if use.Demand != nil {
			all = append(all, use.Demand)
		}
	}
	window := placement.NewWindow(now, all)
	return &window
}

// Load returns what each replica of a Swarm service needs through the day and in a window, for placement.
func (u *Usage) Load(service string, window *placement.Window, replicas int) model.Optional[placement.Load] {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.demandOf(service).Load(window, replicas)
}

// P99 returns the p99 of a Swarm service's CPU use in each hour of the day, for all its replicas together.
func (u *Usage) P99(service string) model.Optional[placement.Load] {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.demandOf(service).P99()
}

// DailyPeak returns the CPU that a Swarm service uses in the daily peak that begins about now, if one does.
func (u *Usage) DailyPeak(now time.Time, service string) model.Optional[model.Cores] {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.demandOf(service).DailyPeak(now)
}

func (u *Usage) demandOf(service string) *placement.Demand {
	if use := u.uses[service]; use != nil && use.Demand != nil {
		return use.Demand
	}
	return &placement.Demand{}
}

func (u *Usage) of(service string) *advice.Use { return &cmp.Or(u.uses[service], &storedUse{}).Use }
