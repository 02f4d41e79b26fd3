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

	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/sizing"
)

const (
	learnedVersion = 1
	saveEvery      = time.Minute
	// copySuffix names a second file with the same content, so that one damaged byte loses nothing.
	copySuffix = ".copy"
	// forgetAfter is how long a service or a pinned container may be away.
	forgetAfter = 30 * 24 * time.Hour
)

// knowledge is what outlives both a container and an agent.
type knowledge struct {
	Services map[string]*serviceKnowledge `json:"services"`
	// Pins is by container id: an update outlasts a restart of its container.
	Pins  map[string]*pins `json:"pins"`
	Kills failure.Ledger   `json:"kills"`
	// Policy is the lasting part of the last that was obeyed.
	Policy model.Policy `json:"policy"`
}

type serviceKnowledge struct {
	Seen time.Time `json:"seen"`
	// Labels are the last that were valid.
	Labels model.RawLabels `json:"labels"`
	// Peaks were reached under the declared limit Memory.
	Peaks  *sizing.Peaks            `json:"peaks"`
	Memory model.Limit[model.Bytes] `json:"memory"`
}

type pins struct {
	Seen  time.Time    `json:"seen"`
	Knobs []model.Knob `json:"knobs"`
	// Since holds when each knob was last updated. Reports share the map, so it is replaced and never changed.
	Since map[model.Knob]time.Time `json:"since,omitempty"`
}

// learned keeps knowledge in agent.json.
type learned struct {
	knowledge
	path        string
	maxServices int
	disk        *diskWriter
	// lost tells of a file that could not be read.
	lost []model.Problem

	// changed asks for a save ahead of the usual beat.
	changed bool
	savedAt time.Time
	saving  *receipt
	saveErr error
}

func openLearned(stateDir string, maxServices int, disk *diskWriter) (*learned, error) {
	l := &learned{path: filepath.Join(stateDir, "agent.json"), maxServices: maxServices, disk: disk}
	k, err := readStateFile[knowledge](l.path, learnedVersion)
	switch {
	case errors.Is(err, errCorrupt):
		_ = os.Rename(l.path, l.path+".corrupt") // only to look at; the next save replaces it anyway
		outcome := "its copy is used instead"
		var copyErr error
		if k, copyErr = readStateFile[knowledge](l.path+copySuffix, learnedVersion); copyErr != nil {
			k, outcome = knowledge{}, "memory peaks are learned afresh, and pins from docker update are lost"
		}
		l.lost = []model.Problem{{Code: model.ProblemState, Message: fmt.Sprintf("%v; it is set aside, and %s", err, outcome)}}
		l.changed = true
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("read what the agent has learned: %w", err)
	}
	l.knowledge = knowledge{Services: map[string]*serviceKnowledge{}, Pins: map[string]*pins{}, Kills: k.Kills, Policy: k.Policy}
	maps.Copy(l.Services, k.Services)
	maps.Copy(l.Pins, k.Pins)
	return l, nil
}

func (l *learned) service(now time.Time, name string) *serviceKnowledge {
	if l.Services[name] == nil {
		l.Services[name] = &serviceKnowledge{Seen: now}
	}
	return l.Services[name]
}

func (l *learned) keepLabels(now time.Time, service string, raw model.RawLabels) {
	if s := l.service(now, service); !maps.Equal(s.Labels, raw) {
		s.Labels, l.changed = raw, true
	}
}

func (l *learned) lastLabels(service string) model.RawLabels {
	if s := l.Services[service]; s != nil {
		return s.Labels
	}
	return nil
}

// peaks returns a service's memory peaks. A new declared limit is the operator
// starting afresh; any other redeploy keeps them.
func (l *learned) peaks(now time.Time, service string, declared model.Limit[model.Bytes]) *sizing.Peaks {
	s := l.service(now, service)
	if s.Peaks == nil || s.Memory != declared {
		s.Peaks, s.Memory = &sizing.Peaks{}, declared
	}
	return s.Peaks
}

func (l *learned) pins(id string) []model.Knob {
	if p := l.Pins[id]; p != nil {
		return p.Knobs
	}
	return nil
}

func (l *learned) pinnedSince(id string) map[model.Knob]time.Time {
	if p := l.Pins[id]; p != nil {
		return p.Since
	}
	return nil
}

// pin adds to a container's pinned knobs, and returns them all.
func (l *learned) pin(now time.Time, id string, knobs []model.Knob) []model.Knob {
	p := &pins{Seen: now, Knobs: slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.pins(id), knobs)))), Since: map[model.Knob]time.Time{}}
	maps.Copy(p.Since, l.pinnedSince(id))
	for _, k := range knobs {
		p.Since[k] = now
	}
	l.Pins[id] = p
	return p.Knobs
}

// unpin drops some of a container's pinned knobs, and returns the rest.
func (l *learned) unpin(now time.Time, id string, freed func(model.Knob) bool) []model.Knob {
	p := &pins{Seen: now, Knobs: slices.DeleteFunc(slices.Clone(l.pins(id)), freed), Since: maps.Clone(l.pinnedSince(id))}
	maps.DeleteFunc(p.Since, func(k model.Knob, _ time.Time) bool { return !slices.Contains(p.Knobs, k) })
	l.Pins[id], l.changed = p, true
	return p.Knobs
}

func (l *learned) seen(now time.Time, c model.Container) {
	if s := l.Services[c.Service]; s != nil {
		s.Seen = now
	}
	if p := l.Pins[c.ID]; p != nil {
		p.Seen = now
	}
}

// forget drops what has been away too long, and then the longest away until the
// services fit their limit. It returns the services that went.
func (l *learned) forget(now time.Time) (gone []string) {
	maps.DeleteFunc(l.Pins, func(_ string, p *pins) bool { return now.Sub(p.Seen) > forgetAfter })
	for name, s := range l.Services {
		if now.Sub(s.Seen) > forgetAfter {
			gone = append(gone, name)
		}
	}
	if excess := len(l.Services) - l.maxServices; excess > len(gone) {
		gone = slices.SortedFunc(maps.Keys(l.Services), func(a, b string) int {
			return cmp.Or(l.Services[a].Seen.Compare(l.Services[b].Seen), cmp.Compare(a, b))
		})[:excess]
	}
	for _, name := range gone {
		delete(l.Services, name)
	}
	return gone
}

func (l *learned) saveIfDue(now time.Time, policy model.Policy) {
	if l.saving != nil && l.saving.done.Load() {
		l.saveErr, l.saving = l.saving.err, nil
	}
	if age := now.Sub(l.savedAt); l.changed || age >= saveEvery || l.saveErr != nil && age >= retryAfter {
		l.save(now, policy)
	}
}

func (l *learned) save(now time.Time, policy model.Policy) {
	policy.Services = maps.Clone(policy.Services)
	for name, s := range policy.Services {
		policy.Services[name] = s.Lasting()
	}
	l.Policy, l.changed, l.savedAt = policy, false, now
	content := encodeStateFile(l.knowledge, learnedVersion)
	l.saving = l.disk.put(l.path, content)
	l.disk.put(l.path+copySuffix, content)
}
