package failure

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// keptFor is how long a kill is remembered, which covers the days that advice goes by.
	keptFor = 14 * 24 * time.Hour
	// sizedFor is how long a kill keeps the service's memory limit raised.
	sizedFor = 7 * 24 * time.Hour
	// matchWithin is how far apart two sources usually report one kill. On a host that is short of memory, Docker's event can be as
	// late as eventWithin.
	matchWithin, eventWithin = 5 * time.Second, time.Minute
	// raiseLag is how long before a kill a limit must have been raised, to count as the one that killed.
	raiseLag = 300 * time.Millisecond
)

// KillTracker counts OOM kills by service. It is stored as JSON, so that a new agent counts no kill again.
//
// No one source sees every kill. A cgroup's counter is exact, but goes with the cgroup when the main process dies. Docker's events
// cover that, unless the whole host ran out under cgroup v1, or the exit overtook the event. Those kills show as a SIGKILL that
// nobody sent, while the kernel's own count rose.
type KillTracker struct {
	Services   map[string]*Service `json:"services,omitempty"`
	Containers map[string]*tally   `json:"containers,omitempty"`
	limits     map[string]limitChange
}

// Service is the kills of one service, and the container that had the latest.
type Service struct {
	model.OOMKills
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	ShortName string          `json:"short_name"`
	Labels    model.RawLabels `json:"labels,omitempty"`
	Declared  model.Declared  `json:"declared"`
	// Highest is the highest of its own limits that has killed under that declared limit, last at HighestAt.
	Highest   model.Bytes `json:"highest,omitzero"`
	HighestAt time.Time   `json:"highest_at,omitzero"`
}

// tally records which of one container's kills have been counted, from each source.
type tally struct {
	// Kills is over all its runs.
	Kills int64 `json:"kills"`
	// Counter is the cgroup's count in the run that began at Run, and Rose is when it was seen to rise.
	Run     time.Time `json:"run"`
	Counter int64     `json:"counter"`
	Rose    time.Time `json:"rose"`
	// Unmatched is how many of the kills in Counter have yet to be matched with an event from Docker.
	Unmatched int64 `json:"unmatched"`
	// LastOOM and LastExit are the latest events that have been dealt with.
	LastOOM  time.Time `json:"last_oom"`
	LastExit time.Time `json:"last_exit"`
	// Counted has the rises of the counter and the events that stand for counted kills, until the exit of their run is dealt with.
	// A restart loop goes through several runs in that time.
	Counted []OOM     `json:"counted,omitempty"`
	Seen    time.Time `json:"seen"`
}

type limitChange struct {
	from, to model.Limit[model.Bytes]
	at       time.Time
}

// Kill is one or more processes of a container that were killed at once.
type Kill struct {
	Container model.Container
	At        time.Time
	Count     int64
	// Limit is the container's memory limit at that time, as far as it is known.
	Limit model.Limit[model.Bytes]
}

// Reading is a cgroup's count of kills in one run of a container.
type Reading struct {
	Run, At time.Time
	Kills   int64
}

// NoteLimit records a container's present memory limit, so that a kill can be put down to the limit that caused it.
func (l *KillTracker) NoteLimit(now time.Time, id string, limit model.Limit[model.Bytes]) {
	switch last, known := l.limits[id]; {
	case l.limits == nil:
		l.limits = map[string]limitChange{id: {to: limit}}
	case !known:
		l.limits[id] = limitChange{to: limit}
	case last.to != limit:
		l.limits[id] = limitChange{last.to, limit, now}
	}
}

func (l *KillTracker) kill(c model.Container, at time.Time, count int64) Kill {
	change := l.limits[c.ID]
	if change.at.After(at) || change.at.After(at.Add(-raiseLag)) && change.from.Below(change.to) {
		return Kill{c, at, count, change.from}
	}
	return Kill{c, at, count, change.to}
}

func (l *KillTracker) tally(now time.Time, id string) *tally {
	if l.Containers == nil {
		l.Containers = map[string]*tally{}
	}
	if l.Containers[id] == nil {
		l.Containers[id] = &tally{Seen: now}
	}
	return l.Containers[id]
}

// FromCounter returns the kills that a reading adds. The reading before it was taken at previous, which is zero for an agent's
// first. Kills in a first reading are dated by Docker's events if there are any, or else as early as possible, so that old ones do
// not look recent.
func (l *KillTracker) FromCounter(c model.Container, r Reading, previous time.Time, ooms []OOM, host *HostKills) []Kill {
	if r.Kills == 0 {
		return nil
	}
	t, at := l.tally(r.At, c.ID), r.At
	if !t.Run.Equal(r.Run) {
		t.Run, t.Counter, t.Unmatched, t.Rose = r.Run, 0, 0, r.Run
	}
	added := r.Kills - t.Counter
	if added <= 0 {
		return nil
	}
	if previous.IsZero() {
		at = t.Rose
		if n := len(ooms); n > 0 && ooms[n-1].At.After(at) {
			at = ooms[n-1].At
		}
	}
	t.Counter, t.Unmatched, t.Rose = r.Kills, added, r.At
	t.Counted = appendBounded(t.Counted, OOM{Started: r.Run, At: r.At})
	k := l.kill(c, at, added)
	host.claim(k)
	return []Kill{k}
}

// FromHistory returns the kills that only Docker's events show. reading is the latest of the present run, if its cgroup is being
// read. An event or exit that a later reading will settle is left for a later call, and so is all that follows it.
func (l *KillTracker) FromHistory(now time.Time, h *History, reading model.Optional[Reading], host *HostKills) (kills []Kill) {
	t := l.tally(now, h.Container.ID)
	r, read := reading.Get()
	for _, o := range h.OOMs {
		if !o.At.After(t.LastOOM) || o.Recovered && t.LastOOM.After(o.Started) {
			continue
		}
		watched := read && !o.At.Before(r.Run)
		if watched && !r.At.After(o.At) && now.Sub(o.At) < matchWithin {
			return kills
		}
		t.LastOOM = o.At
		switch {
		case t.Unmatched > 0 && !t.Rose.Before(o.Started) && !t.Run.After(o.At) && o.At.Sub(t.Rose) < eventWithin:
			t.Unmatched--
		case watched && r.At.After(o.At):
			// The reading shows no kill. Cgroup v1 sends its notice before the kernel counts one, so the run may still end in a kill.
			continue
		default:
			k := l.kill(h.Container, o.At, 1)
			host.claim(k)
			kills = append(kills, k)
		}
		t.Counted = appendBounded(t.Counted, o)
	}
	for _, e := range h.Exits {
		if !e.At.After(t.LastExit) || now.Sub(e.At) < eventLag {
			continue
		}
		// Docker 28 reports a start that fails as an exit by SIGKILL. If it tries again, that report can come during the next run.
		failedStart := h.Started().IsZero() || read && r.Run.Before(e.At) && r.At.After(e.At)
		unexplained := e.Status == statusKilled && !e.Requested && !e.Unhealthy && !failedStart && !slices.ContainsFunc(t.Counted, e.explainedBy)
		if unexplained && !host.settled(e.At) {
			break
		}
		t.LastExit = e.At
		t.Counted = slices.DeleteFunc(t.Counted, func(o OOM) bool { return o.At.Before(e.At) })
		if unexplained && host.claimForExit(e.At) {
			kills = append(kills, l.kill(h.Container, e.At, 1))
		}
	}
	return kills
}

// AwaitsReading reports whether Docker has sent an OOM event that is not yet counted or ruled out.
func (l *KillTracker) AwaitsReading(h *History) bool {
	t := l.Containers[h.Container.ID]
	return len(h.OOMs) > 0 && (t == nil || h.OOMs[len(h.OOMs)-1].At.After(t.LastOOM))
}

// Add counts a kill. Own says whether the container's own limit caused it, and not its host's or its parent cgroup's.
func (l *KillTracker) Add(k Kill, own bool) {
	c := k.Container
	l.tally(k.At, c.ID).Kills += k.Count
	if l.Services == nil {
		l.Services = map[string]*Service{}
	}
	s := cmp.Or(l.Services[c.Service], &Service{})
	l.Services[c.Service] = s
	s.Count += k.Count
	if k.At.Before(s.Last) {
		return
	}
	limit, limited := k.Limit.Get()
	s.Highest = l.Highest(k.At, c)
	if limited && own && limit >= s.Highest {
		s.Highest, s.HighestAt = limit, k.At
	}
	s.OOMKills = model.OOMKills{Service: c.Service, Count: s.Count, Last: k.At}
	s.ID, s.Name, s.ShortName, s.Labels, s.Declared = c.ID, c.Name, c.ShortName, c.Labels, c.Declared
	if limited && own {
		s.Limit = model.Some(limit)
	}
}

// Highest returns the highest limit that has killed a process of c's service in the last week, or zero. Kills under another declared
// limit do not count.
func (l *KillTracker) Highest(now time.Time, c model.Container) model.Bytes {
	if s := l.Services[c.Service]; s != nil && s.Declared.Memory == c.Declared.Memory && now.Sub(s.HighestAt) < sizedFor {
		return s.Highest
	}
	return 0
}

// Of returns the kills of one container, over all its runs.
func (l *KillTracker) Of(id string) int64 {
	if t := l.Containers[id]; t != nil {
		return t.Kills
	}
	return 0
}

// Report lists each service's kills, in order of name.
func (l *KillTracker) Report() (all []model.OOMKills) {
	for _, name := range slices.Sorted(maps.Keys(l.Services)) {
		all = append(all, l.Services[name].OOMKills)
	}
	return all
}

// Forget drops old kills, and containers that Docker's events can no longer bring back.
// Past maxServices, the services with the oldest kills go.
func (l *KillTracker) Forget(now time.Time, present func(id string) bool, maxServices int) {
	maps.DeleteFunc(l.limits, func(id string, _ limitChange) bool { return !present(id) })
	for id, t := range l.Containers {
		if present(id) {
			t.Seen = now
		} else if t.Kills == 0 || now.Sub(t.Seen) > ShownFor {
			delete(l.Containers, id)
		}
	}
	maps.DeleteFunc(l.Services, func(_ string, s *Service) bool { return now.Sub(s.Last) > keptFor })
	if excess := len(l.Services) - maxServices; excess > 0 {
		for _, s := range slices.SortedFunc(maps.Values(l.Services), func(a, b *Service) int { return a.Last.Compare(b.Last) })[:excess] {
			delete(l.Services, s.Service)
		}
	}
}
