package slo

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Anyone may send a span, so little is kept of the names that fit no service.
const (
	maxStrays    = 20
	maxStrayName = 100
	strayMemory  = 2 * time.Minute
)

// Service holds the names by which spans may refer to a service.
type Service struct {
	Name      string
	ShortName string
	// TraceName, if set, replaces the other two.
	TraceName string
}

// Stray is a service name in recent spans that was credited to no service.
type Stray struct {
	Name  string
	Spans int64
	// Candidates lists the services that an ambiguous name fits. It is empty
	// for a name that fits none.
	Candidates []string

	seen time.Time
}

// index maps a name in lower case to the services that it fits, in order.
type index map[string][]string

func newIndex(services []Service) index {
	implied, labelled := index{}, index{}
	for _, s := range services {
		if s.TraceName != "" {
			labelled.add(s.TraceName, s.Name)
		} else {
			implied.add(s.ShortName, s.Name)
			implied.add(s.Name, s.Name)
		}
	}
	// A trimtab.trace-name label wins over another service's own name, so one label is enough to settle an ambiguity.
	maps.Copy(implied, labelled)
	return implied
}

func (x index) add(name, service string) {
	key := strings.ToLower(name)
	if at, found := slices.BinarySearch(x[key], service); !found && key != "" {
		x[key] = slices.Insert(x[key], at, service)
	}
}

func (x index) fits(name string) []string { return x[strings.ToLower(name)] }

// Strays lists the names in recent spans that fit no service or several, the
// most frequent first.
func (t *Tracker) Strays(now time.Time) []Stray {
	var strays []Stray
	for _, s := range t.strays {
		// The service may have started since.
		if s.Candidates = t.index.fits(s.Name); len(s.Candidates) != 1 && now.Sub(s.seen) < strayMemory {
			strays = append(strays, s)
		}
	}
	slices.SortFunc(strays, func(a, b Stray) int {
		return cmp.Or(cmp.Compare(b.Spans, a.Spans), cmp.Compare(a.Name, b.Name))
	})
	return strays
}

// noteStrays takes in one batch's counts. A full list keeps the ambiguous names, which
// belong to real services, and then the most frequent and the most recent.
func (t *Tracker) noteStrays(now time.Time, counts map[string]int64) {
	if len(counts) == 0 {
		return
	}
	byName := make(map[string]Stray, len(t.strays)+len(counts))
	for _, s := range t.strays {
		byName[s.Name] = s
	}
	for name, spans := range counts {
		short := strings.Clone(name[:min(len(name), maxStrayName)])
		byName[short] = Stray{Name: short, Spans: byName[short].Spans + spans, Candidates: t.index.fits(name), seen: now}
	}
	all := slices.SortedFunc(maps.Values(byName), func(a, b Stray) int {
		return cmp.Or(cmp.Compare(len(b.Candidates), len(a.Candidates)), cmp.Compare(b.Spans, a.Spans), b.seen.Compare(a.seen), cmp.Compare(a.Name, b.Name))
	})
	t.strays = slices.Clone(all[:min(len(all), maxStrays)])
}

// Names matches the names in spans to services. It never changes, so it may be
// used without the Tracker's lock.
type Names struct{ index index }

// Names returns the matching that is in force.
func (t *Tracker) Names() Names { return Names{t.index} }

// Service returns the one service that goes by a name in spans.
func (n Names) Service(name string) (string, bool) {
	if services := n.index.fits(name); len(services) == 1 {
		return services[0], true
	}
	return "", false
}
