package state

import (
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// Durable is the part of the state that must outlive a restart or a failover, because no
// report can bring it back. Its JSON is stored in coordinator.db and in Swarm.
type Durable struct {
	Epoch  uint64               `json:"epoch"`
	Pauses model.Pauses         `json:"pauses"`
	Pins   map[string]model.Pin `json:"pins,omitempty"`
	// Labels holds, by service, the labels that `trimtab manage` has set.
	Labels map[string]model.RawLabels `json:"labels,omitempty"`
	// Revision counts the changes in this process, so that the store writes each only once.
	Revision int `json:"-"`
}

// SetPin sets a service's pin, or removes it if it is zero. It copies the map, which snapshots share.
func (d *Durable) SetPin(service string, pin model.Pin) {
	pins := map[string]model.Pin{}
	maps.Copy(pins, d.Pins)
	pins[service] = pin
	if pin == (model.Pin{}) {
		delete(pins, service)
	}
	d.Pins = pins
}

// NextEpoch returns an epoch above last. It is at least the Unix time, so that epochs
// keep rising even when the last one has been lost with its store.
func NextEpoch(last uint64) uint64 { return max(successor(last), uint64(max(time.Now().Unix(), 0))) }

func successor(epoch uint64) uint64 { return min(epoch, math.MaxUint64-1) + 1 }

// Durable returns the epoch, pauses, pins and labels that are in force.
func (s *State) Durable() Durable {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.durable
}

// Update changes the durable state, and returns the result for the caller to store.
// The change runs under the lock, and must not block.
func (s *State) Update(change func(*Durable)) Durable {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.durable
	change(&next)
	s.setDurable(next)
	return s.durable
}

// setDurable puts a durable state in force under the next revision. The caller holds mu.
func (s *State) setDurable(next Durable) {
	relabelled := !sameLabels(next.Labels, s.durable.Labels)
	next.Revision = s.durable.Revision + 1
	if s.durable = next; relabelled && s.sources.surveyed {
		s.buildCatalog()
	}
}

// Adopt replaces the durable state with the one that Swarm has stored.
func (s *State) Adopt(stored Durable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.durable; stored.Epoch != own.Epoch || !maps.Equal(stored.Pins, own.Pins) || !slices.Equal(stored.Pauses, own.Pauses) ||
		!sameLabels(stored.Labels, own.Labels) {
		s.setDurable(stored)
	}
}

// RaiseEpoch moves the epoch past one that an agent had from another coordinator, since that
// agent would ignore a lower one. An agent whose first report shows our own epoch also had it from another.
func (s *State) RaiseEpoch(seen uint64, firstReport bool) Durable {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen > s.durable.Epoch || seen == s.durable.Epoch && firstReport {
		s.durable.Epoch = successor(seen)
		s.durable.Revision++
	}
	return s.durable
}
