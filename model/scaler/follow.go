package scaler

import (
	"maps"
	"slices"
	"time"
)

// Kept is the part of a Baseline that passes from one coordinator to the next.
type Kept struct {
	Declared Declared `json:"declared"`
	Levels
}

// Kept returns, by service, the baselines that have moved.
func (s *Scaler) Kept() map[string]Kept {
	kept := map[string]Kept{}
	for name, v := range s.services {
		if v.Levels != (Levels{}) {
			kept[name] = Kept{v.Declared, v.Levels}
		}
	}
	return kept
}

// Follow takes another scaler's baselines for its own. Until Lead it goes on
// diagnosing and learning, and moves none.
func (s *Scaler) Follow(now time.Time, kept map[string]Kept) {
	s.following = true
	own := s.Kept()
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if _, still := kept[name]; !still {
			delete(s.services, name)
			s.news.Dropped = append(s.news.Dropped, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		if k := kept[name]; k != own[name] {
			b := Baseline{Service: name, Declared: k.Declared, Levels: k.Levels}
			s.services[name] = &service{Baseline: b, seen: now, told: true}
			s.news.Baselines = append(s.news.Baselines, b)
		}
	}
}

// Lead ends Follow.
func (s *Scaler) Lead() { s.following = false }
