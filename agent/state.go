package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"trimtab/agent/statefile"
	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/memory"
)

const (
	stateVersion = 1
	saveEvery    = time.Minute
	// copySuffix names a second file with the same content, so that one damaged byte loses nothing.
	copySuffix = ".copy"
	// forgetAfter is how long the state of a service or a pinned container is kept after it was last seen.
	forgetAfter = 30 * 24 * time.Hour
)

// stateData is the content of agent.json: what must outlast both a container and an agent.
type stateData struct {
	Services map[string]*serviceState `json:"services"`
	// Pins is by container id, since a `docker update` outlasts a restart of its container.
	Pins  map[string]*pins    `json:"pins"`
	Kills failure.KillTracker `json:"kills"`
	// Policy is the last policy that was applied, without its measurements.
	Policy model.Policy `json:"policy"`
}

type serviceState struct {
	Seen time.Time `json:"seen"`
	// Labels holds the service's last valid labels.
	Labels model.RawLabels `json:"labels"`
	// Peaks holds the memory peaks that were reached while the declared limit was Memory.
	Peaks  *memory.Peaks            `json:"peaks"`
	Memory model.Limit[model.Bytes] `json:"memory"`
}

type pins struct {
	Seen  time.Time    `json:"seen"`
	Knobs []model.Knob `json:"knobs"`
	// Since holds when each knob was last updated. Reports share the map, so it is replaced and never changed.
	Since map[model.Knob]time.Time `json:"since,omitempty"`
}

// savedState loads agent.json, and saves it once a minute or when it has changed.
type savedState struct {
	stateData
	path        string
	maxServices int
	disk        *statefile.Writer
	// loadProblems reports a file that was corrupt at the start.
	loadProblems []model.Problem

	// changed asks for a save within a second, and not at the next minute.
	changed bool
	savedAt time.Time
	saving  *statefile.Receipt
	saveErr error
}

func statePath(stateDir string) string { return filepath.Join(stateDir, "agent.json") }

func openState(stateDir string, maxServices int, disk *statefile.Writer) (*savedState, error) {
	st := &savedState{path: statePath(stateDir), maxServices: maxServices, disk: disk}
	data, err := statefile.Read[stateData](st.path, stateVersion)
	switch {
	case errors.Is(err, statefile.ErrCorrupt):
		_ = os.Rename(st.path, st.path+".corrupt") // kept for the operator to inspect; the next save replaces it anyway
		outcome := "its copy is used instead"
		var copyErr error
		if data, copyErr = statefile.Read[stateData](st.path+copySuffix, stateVersion); copyErr != nil {
			data, outcome = stateData{}, "memory peaks are learned afresh, and pins from docker update are lost"
		}
		st.loadProblems = []model.Problem{{Code: model.ProblemState, Message: fmt.Sprintf("%v; it is set aside, and %s", err, outcome)}}
		st.changed = true
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("read the agent's state: %w", err)
	}
	st.stateData = stateData{Services: map[string]*serviceState{}, Pins: map[string]*pins{}, Kills: data.Kills, Policy: data.Policy}
	maps.Copy(st.Services, data.Services)
	maps.Copy(st.Pins, data.Pins)
	return st, nil
}

func (st *savedState) service(now time.Time, name string) *serviceState {
	if st.Services[name] == nil {
		st.Services[name] = &serviceState{Seen: now}
	}
	return st.Services[name]
}

func (st *savedState) keepLabels(now time.Time, service string, raw model.RawLabels) {
	if s := st.service(now, service); !maps.Equal(s.Labels, raw) {
		s.Labels, st.changed = raw, true
	}
}

func (st *savedState) lastLabels(service string) model.RawLabels {
	if s := st.Services[service]; s != nil {
		return s.Labels
	}
	return nil
}

// peaks returns a service's memory peaks. A new declared limit resets them, and any other redeploy keeps them.
func (st *savedState) peaks(now time.Time, service string, declared model.Limit[model.Bytes]) *memory.Peaks {
	s := st.service(now, service)
	if s.Peaks == nil || s.Memory != declared {
		s.Peaks, s.Memory = &memory.Peaks{}, declared
	}
	return s.Peaks
}

func (st *savedState) pins(id string) []model.Knob {
	if p := st.Pins[id]; p != nil {
		return p.Knobs
	}
	return nil
}

func (st *savedState) pinnedSince(id string) map[model.Knob]time.Time {
	if p := st.Pins[id]; p != nil {
		return p.Since
	}
	return nil
}

// pin adds to a container's pinned knobs.
func (st *savedState) pin(now time.Time, id string, knobs []model.Knob) {
	p := &pins{Seen: now, Knobs: slices.Compact(slices.Sorted(slices.Values(slices.Concat(st.pins(id), knobs)))), Since: map[model.Knob]time.Time{}}
	maps.Copy(p.Since, st.pinnedSince(id))
	for _, k := range knobs {
		p.Since[k] = now
	}
	st.Pins[id] = p
}

// unpin drops some of a container's pinned knobs, and returns the rest.
func (st *savedState) unpin(now time.Time, id string, freed func(model.Knob) bool) []model.Knob {
	p := &pins{Seen: now, Knobs: slices.DeleteFunc(slices.Clone(st.pins(id)), freed), Since: maps.Clone(st.pinnedSince(id))}
	maps.DeleteFunc(p.Since, func(k model.Knob, _ time.Time) bool { return !slices.Contains(p.Knobs, k) })
	st.Pins[id], st.changed = p, true
	return p.Knobs
}

func (st *savedState) seen(now time.Time, c model.Container) {
	if s := st.Services[c.Service]; s != nil {
		s.Seen = now
	}
	if p := st.Pins[c.ID]; p != nil {
		p.Seen = now
	}
}

// forget drops the services and pins that have not been seen for 30 days, and then the least recently seen services
// until maxServices are left. It returns the services that it dropped.
func (st *savedState) forget(now time.Time) (gone []string) {
	maps.DeleteFunc(st.Pins, func(_ string, p *pins) bool { return now.Sub(p.Seen) > forgetAfter })
	for name, s := range st.Services {
		if now.Sub(s.Seen) > forgetAfter {
			gone = append(gone, name)
		}
	}
	if excess := len(st.Services) - st.maxServices; excess > len(gone) {
		gone = slices.SortedFunc(maps.Keys(st.Services), func(a, b string) int {
			return cmp.Or(st.Services[a].Seen.Compare(st.Services[b].Seen), cmp.Compare(a, b))
		})[:excess]
	}
	for _, name := range gone {
		delete(st.Services, name)
	}
	return gone
}

func (st *savedState) saveIfDue(now time.Time, policy model.Policy) {
	if st.saving != nil && st.saving.Done() {
		st.saveErr, st.saving = st.saving.Err(), nil
	}
	if age := now.Sub(st.savedAt); st.changed || age >= saveEvery || st.saveErr != nil && age >= retryAfter {
		st.save(now, policy)
	}
}

func (st *savedState) save(now time.Time, policy model.Policy) {
	policy.Services = maps.Clone(policy.Services)
	for name, s := range policy.Services {
		policy.Services[name] = s.Lasting()
	}
	st.Policy, st.changed, st.savedAt = policy, false, now
	content := statefile.Encode(st.stateData, stateVersion)
	st.saving = st.disk.Put(st.path, content)
	st.disk.Put(st.path+copySuffix, content)
}
