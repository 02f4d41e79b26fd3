package placement

import (
	"errors"
	"slices"
	"time"
)

const (
	// maxDone bounds the moves that are remembered.
	maxDone = 100
	// staleAfter is how long an automatic move may wait in the queue, so that none starts on data from before an outage.
	staleAfter = 30 * time.Second
)

// Outcome is what became of a move.
type Outcome string

// The outcomes. A move that is skipped has started and stopped no task.
const (
	Moved       Outcome = "moved"
	Undone      Outcome = "undone"
	Misplaced   Outcome = "astray"
	Interrupted Outcome = "interrupted"
	Skipped     Outcome = "skipped"
)

// Record is a move that was ordered.
type Record struct {
	Move
	Number uint64 `json:"number"`
	// Automatic is set if nobody approved it.
	Automatic bool      `json:"automatic"`
	Ordered   time.Time `json:"ordered"`
	Ended     time.Time `json:"ended,omitzero"`
	Outcome   Outcome   `json:"outcome,omitempty"`
	Result    string    `json:"result,omitempty"`
	// Outdated is set if the move was skipped because it would have made Swarm replace other tasks.
	Outdated bool `json:"outdated,omitempty"`
	// Fingerprint and Deployed are the service's, from when the move started.
	Fingerprint string    `json:"fingerprint,omitempty"`
	Deployed    time.Time `json:"deployed,omitzero"`
}

// Log holds the moves that wait, the one under way and the latest that have ended. It is stored as JSON. Its methods leave the
// receiver as it is.
type Log struct {
	Queue     []Record   `json:"queue"`
	Migration *Migration `json:"flight"`
	Done      []Record   `json:"done"`
	// Last is the highest number given out.
	Last uint64 `json:"last"`
	// Consolidation is the one that is running, or else the latest.
	Consolidation *Consolidation `json:"consolidation,omitempty"`
}

// Busy reports whether any move or consolidation has yet to end.
func (l Log) Busy() bool { return l.Migration != nil || len(l.Queue) > 0 || l.Consolidation.Running() }

// Enqueue numbers moves, and puts them last.
func (l Log) Enqueue(now time.Time, moves []Move, automatic bool) Log {
	for _, m := range moves {
		l.Last++
		l.Queue = append(slices.Clip(l.Queue), Record{Move: m, Number: l.Last, Automatic: automatic, Ordered: now})
	}
	return l
}

// Start starts the first move of the queue, or skips it if it can no longer be made.
func (l Log) Start(now time.Time, c Cluster) Log {
	m := Migration{Record: l.Queue[0], Phase: PhasePreparing, Since: now}
	l.Queue = l.Queue[1:]
	b := newLayout(c)
	way, err := b.recheck(m.Move)
	if m.Automatic && now.Sub(l.waitingSince(m.Record)) > staleAfter {
		err = errors.New("it waited too long for its reasons to be trusted")
	}
	if err != nil {
		m.Phase, m.Ended, m.Outcome, m.Result = PhaseDone, now, Skipped, err.Error()
		return l.With(m)
	}
	s := way.Service
	m.Cordoned, m.Rivals = way.from.leaving, map[string]string{}
	for h := range b.rivals(way) {
		m.Rivals[h.ID] = h.Hostname
	}
	m.Fingerprint, m.Deployed, m.Hosts = s.Fingerprint, l.deployed(s), s.hosts()
	for _, t := range s.Tasks {
		m.Tasks = append(m.Tasks, t.ID)
		if t.live() {
			m.Slots = append(m.Slots, t.Slot)
		}
	}
	return l.With(m)
}

// waitingSince returns when a move could first have started. The second move of a swap has to wait for the first.
func (l Log) waitingSince(r Record) time.Time {
	if n := len(l.Done); n > 0 && l.Done[n-1].Ordered.Equal(r.Ordered) {
		return l.Done[n-1].Ended
	}
	return r.Ordered
}

// With records the migration's progress. If it has ended without success, the queued moves are dropped, since they were planned on
// top of it.
func (l Log) With(m Migration) Log {
	l.Migration = &m
	if m.Phase != PhaseDone {
		return l
	}
	l.Migration, l.Done = nil, append(slices.Clip(l.Done), m.Record)
	if l.Consolidation.Running() {
		l.Consolidation = l.Consolidation.after(m.Record)
	}
	if m.Outcome != Moved {
		for _, r := range l.Queue {
			r.Ended, r.Outcome, r.Result = m.Ended, Skipped, "an earlier move of the plan did not succeed"
			l.Done = append(l.Done, r)
		}
		l.Queue = nil
	}
	l.Done = l.Done[max(len(l.Done)-maxDone, 0):]
	return l
}

// Within counts the moves, whoever ordered them, that have ended since a time.
func (l Log) Within(since time.Time) (moves int) {
	for _, r := range l.Done {
		if r.Outcome != Skipped && r.Ended.After(since) {
			moves++
		}
	}
	return moves
}

// deployed returns when the operator last deployed a service, ignoring the updates that Trimtab's own moves have made.
func (l Log) deployed(s *Service) time.Time {
	for _, r := range slices.Backward(l.Done) {
		// An update after the move had ended was somebody else's, though it changed nothing.
		if r.ServiceID == s.ID && r.Fingerprint == s.Fingerprint && s.Deployed.Before(r.Ended.Add(time.Minute)) {
			return r.Deployed
		}
	}
	return s.Deployed
}
