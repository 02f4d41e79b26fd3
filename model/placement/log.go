package placement

import (
	"errors"
	"slices"
	"time"
)

const (
	// maxDone bounds the moves that are remembered.
	maxDone = 100
	// staleAfter keeps an automatic move from outlasting an outage.
	staleAfter = 30 * time.Second
)

// Outcome is what became of a move.
type Outcome string

// The outcomes. A move that is skipped has started and stopped no task.
const (
	Moved       Outcome = "moved"
	Undone      Outcome = "undone"
	Astray      Outcome = "astray"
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
	// The service's, as the move found them.
	Fingerprint string    `json:"fingerprint,omitempty"`
	Deployed    time.Time `json:"deployed,omitzero"`
}

// Log holds the moves that wait, the one in flight and the latest that have ended.
// It is stored as JSON. Its methods leave the receiver as it is.
type Log struct {
	Queue  []Record `json:"queue"`
	Flight *Flight  `json:"flight"`
	Done   []Record `json:"done"`
	// Last is the highest number given out.
	Last uint64 `json:"last"`
}

// Busy reports whether any move has yet to end.
func (l Log) Busy() bool { return l.Flight != nil || len(l.Queue) > 0 }

// Enqueue numbers moves, and puts them last.
func (l Log) Enqueue(now time.Time, moves []Move, automatic bool) Log {
	for _, m := range moves {
		l.Last++
		l.Queue = append(slices.Clip(l.Queue), Record{Move: m, Number: l.Last, Automatic: automatic, Ordered: now})
	}
	return l
}

// TakeOff puts the first move of the queue in flight, if it can still be made.
func (l Log) TakeOff(now time.Time, c Cluster) Log {
	f := Flight{Record: l.Queue[0], Phase: PhaseSteering, Since: now}
	l.Queue = l.Queue[1:]
	err := recheck(c, f.Move)
	if f.Automatic && now.Sub(f.Ordered) > staleAfter {
		err = errors.New("it waited too long for its reasons to be trusted")
	}
	if err != nil {
		f.Phase, f.Ended, f.Outcome, f.Result = PhaseDone, now, Skipped, err.Error()
		return l.With(f)
	}
	s := c.Find(f.ServiceID)
	f.Fingerprint, f.Deployed, f.Hosts = s.Fingerprint, l.deployed(s), s.hosts()
	for _, t := range s.Tasks {
		if f.Tasks = append(f.Tasks, t.ID); t.live() {
			f.Slots = append(f.Slots, t.Slot)
		}
	}
	return l.With(f)
}

// With records how far the flight has come. Later moves were planned on top of it,
// so they are dropped unless it succeeds.
func (l Log) With(f Flight) Log {
	if l.Flight = &f; f.Phase != PhaseDone {
		return l
	}
	l.Flight, l.Done = nil, append(slices.Clip(l.Done), f.Record)
	if f.Outcome != Moved {
		for _, r := range l.Queue {
			r.Ended, r.Outcome, r.Result = f.Ended, Skipped, "an earlier move of the plan did not succeed"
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

// deployed sees past the updates that Trimtab's own moves have made.
func (l Log) deployed(s *Service) time.Time {
	for _, r := range slices.Backward(l.Done) {
		// An update after the move had ended was somebody else's, though it changed nothing.
		if r.ServiceID == s.ID && r.Fingerprint == s.Fingerprint && s.Deployed.Before(r.Ended.Add(time.Minute)) {
			return r.Deployed
		}
	}
	return s.Deployed
}
