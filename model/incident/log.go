package incident

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// An incident is kept for keptFor after its end, while there are no more than maxKept.
	keptFor = 90 * 24 * time.Hour
	maxKept = 10_000
	// Coordinators share every open incident. Of the others they share those that ended lately, within these bounds.
	leastSharedEnded, mostSharedEnded = 30, 200
	// NewsFor is how long after its end an incident that nobody has heard of is still worth announcing.
	NewsFor = time.Hour
)

// Log holds incidents, and remembers which have changed.
type Log struct {
	// records is in order of id. A record is replaced and never changed, so a copy of it is a snapshot.
	records []*Incident
	changes Changes
}

// Changes is what has become of a log since it was last asked.
type Changes struct {
	// Records holds the new values by id, with nil for an incident that was dropped.
	Records map[uint64]*Incident
	// Turned lists the incidents that have opened or ended.
	Turned []uint64
}

func newLog(stored []Incident) (l Log) {
	for _, i := range stored {
		l.put(i)
	}
	l.TakeChanges()
	return l
}

// TakeChanges returns the changes, and forgets them.
func (l *Log) TakeChanges() (changes Changes) {
	changes, l.changes = l.changes, Changes{}
	return changes
}

func (l *Log) search(id uint64) (at int, found bool) {
	return slices.BinarySearchFunc(l.records, id, func(i *Incident, id uint64) int { return cmp.Compare(i.ID, id) })
}

func (l *Log) find(id uint64) *Incident {
	if at, found := l.search(id); found {
		return l.records[at]
	}
	return nil
}

func (l *Log) announced(id uint64) Stage {
	if i := l.find(id); i != nil {
		return i.Announced
	}
	return Unannounced
}

// latest returns the last incident of a kind in a service or on a node, or nil.
func (l *Log) latest(k key) *Incident {
	for _, i := range slices.Backward(l.records) {
		if i.key() == k {
			return i
		}
	}
	return nil
}

// nextID is at least the time in milliseconds, so that ids stay unique when the latest have been lost.
func (l *Log) nextID(now time.Time) uint64 {
	id := uint64(max(now.UnixMilli(), 1))
	if n := len(l.records); n > 0 {
		id = max(id, l.records[n-1].ID+1)
	}
	return id
}

// put adds or replaces an incident, and writes its summary.
func (l *Log) put(i Incident) {
	i.Summary = i.summarize()
	at, found := l.search(i.ID)
	wasOpen := found && l.records[at].Open()
	switch {
	case !found:
		l.records = slices.Insert(l.records, at, &i)
	case reflect.DeepEqual(*l.records[at], i):
		return
	default:
		l.records[at] = &i
	}
	l.noteChange(i.ID, &i)
	if i.Open() != wasOpen {
		l.changes.Turned = append(l.changes.Turned, i.ID)
	}
}

func (l *Log) noteChange(id uint64, i *Incident) {
	if l.changes.Records == nil {
		l.changes.Records = map[uint64]*Incident{}
	}
	l.changes.Records[id] = i
}

// trim drops the oldest of the incidents that have ended.
func (l *Log) trim(now time.Time) {
	excess := len(l.records) - maxKept
	l.records = slices.DeleteFunc(l.records, func(i *Incident) bool {
		drop := !i.Open() && (excess > 0 || now.Sub(i.Seen) > keptFor)
		if drop {
			excess--
			l.noteChange(i.ID, nil)
		}
		return drop
	})
}

// Select returns the incidents that match, in the order in which they began.
func (l *Log) Select(match func(*Incident) bool) (found []Incident) {
	for _, i := range l.records {
		if match(i) {
			found = append(found, *i)
		}
	}
	slices.SortStableFunc(found, func(a, b Incident) int { return a.Began.Compare(b.Began) })
	return found
}

// Unannounced returns the incidents whose Announced stage is behind their state. It leaves out those that ended long
// ago and that nobody has heard of, so that a new receiver does not get a month's messages. A caller's incident is first
// announced only together with the callee's that explains it, so that one event makes one message.
func (l *Log) Unannounced(now time.Time) []Incident {
	news := func(i *Incident) bool {
		return i.Announced < i.Stage() && (i.Open() || i.Announced != Unannounced || now.Sub(i.Seen) < NewsFor)
	}
	return l.Select(func(i *Incident) bool {
		if !news(i) {
			return false
		}
		cause := l.find(i.CausedBy)
		return cause == nil || i.Announced != Unannounced || news(cause) && cause.Stage() == i.Stage()
	})
}

// Announce records how much of some incidents has been announced.
func (l *Log) Announce(stages map[uint64]Stage) {
	for _, id := range slices.Sorted(maps.Keys(stages)) {
		if i := l.find(id); i != nil {
			l.put(i.announcing(stages[id]))
		}
	}
}

// announcing returns the incident with a stage announced. A stage that is ahead of it is that of its end before a relapse,
// which is then news again.
func (i *Incident) announcing(stage Stage) Incident {
	next := *i
	if next.Announced = max(i.Announced, stage); stage > i.Stage() {
		next.Announced = Unannounced
	}
	return next
}

// Shared returns what a successor needs in order to carry on, as it will be once some stages are announced. It has no summaries.
func (l *Log) Shared(now time.Time, stages map[uint64]Stage) (shared []Incident) {
	var open, ended []*Incident
	for _, i := range l.records {
		if i.Open() {
			open = append(open, i)
		} else {
			ended = append(ended, i)
		}
	}
	slices.SortStableFunc(ended, func(a, b *Incident) int { return b.Seen.Compare(a.Seen) })
	for rank, i := range slices.Concat(open, ended) {
		if rank -= len(open); rank == mostSharedEnded || rank >= leastSharedEnded && now.Sub(i.Seen) > NewsFor {
			break
		}
		next := i.announcing(stages[i.ID])
		next.Summary = ""
		shared = append(shared, next)
	}
	return shared
}

// Recall takes back what this coordinator shared before it restarted. After a crash that may be ahead of the store, and
// otherwise it is only a part of it, so the later of two records stays.
func (l *Log) Recall(shared []Incident) {
	for _, i := range shared {
		switch own := l.find(i.ID); {
		case own == nil, i.Seen.After(own.Seen), i.Seen.Equal(own.Seen) && own.Open() && !i.Open():
			l.put(i)
		case i.Relapses == own.Relapses:
			l.put(own.announcing(i.Announced))
		}
	}
}

// Follow takes over what the acting coordinator has shared. Any other incident is over, and was that coordinator's to announce.
func (l *Log) Follow(shared []Incident) {
	listed := make(map[uint64]bool, len(shared))
	for _, i := range shared {
		listed[i.ID] = true
		l.put(i)
	}
	for _, i := range l.records {
		if !listed[i.ID] && i.Announced != EndAnnounced {
			over := *i
			over.Ended, over.Ending, over.Announced = model.Some(i.Seen), cmp.Or(i.Ending, Unknown), EndAnnounced
			l.put(over)
		}
	}
}
