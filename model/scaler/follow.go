package scaler

import (
	"maps"
	"slices"
	"time"
)

// SharedBaseline is the part of a Baseline that passes from one coordinator to the next.
type SharedBaseline struct {
	Declared Declared `json:"declared"`
	Levels
}

// SharedBaselines returns, by service, the baselines that have moved.
func (s *Scaler) SharedBaselines() map[string]SharedBaseline {
	kept := map[string]SharedBaseline{}
	for name, v := range s.services {
		if v.Levels != (Levels{}) {
			kept[name] = SharedBaseline{v.Declared, v.Levels}
		}
	}
	return kept
}

// Follow replaces this scaler's baselines with the acting coordinator's. Until Lead is called, it goes on diagnosing and learning,
// but moves no baseline.
func (s *Scaler) Follow(now time.Time, kept map[string]SharedBaseline) {
	s.following = true
	own := s.SharedBaselines()
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if _, still := kept[name]; !still {
			delete(s.services, name)
			s.changes.Dropped = append(s.changes.Dropped, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		if k := kept[name]; k != own[name] {
			b := Baseline{Service: name, Declared: k.Declared, Levels: k.Levels}
			s.services[name] = &service{Baseline: b, seen: now, published: true}
			s.changes.Baselines = append(s.changes.Baselines, b)
		}
	}
}

// Lead ends Follow.
func (s *Scaler) Lead() { s.following = false }
