package gossip

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxSenders is several times the number of nodes that a coordinator takes.
const maxSenders = 16_384

// stamp numbers the messages of one run of a process. It is zero in those of earlier releases.
type stamp struct {
	Sender   uint64 `json:"sender,omitzero"`
	Sequence uint64 `json:"sequence,omitzero"`
}

// stamper hands out the stamps of one member.
type stamper struct {
	sender   uint64
	sequence atomic.Uint64
}

func (s *stamper) next() stamp { return stamp{s.sender, s.sequence.Add(1)} }

// replayFilter passes each sender's messages on one route only in rising order. A report
// that was delayed or recorded can therefore not take the place of a newer one, or bring a gone node back.
type replayFilter struct {
	mu     sync.Mutex
	latest map[uint64]lastHeard
}

type lastHeard struct {
	sequence uint64
	at       time.Time
}

func (f *replayFilter) passes(s stamp) bool {
	if s.Sender == 0 {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	last, known := f.latest[s.Sender]
	if s.Sequence <= last.sequence {
		return false
	}
	if !known && len(f.latest) >= maxSenders {
		f.forgetOldest()
	}
	f.latest[s.Sender] = lastHeard{s.Sequence, time.Now()}
	return true
}

func (f *replayFilter) forgetOldest() {
	var oldest uint64
	for sender, last := range f.latest {
		if oldest == 0 || last.at.Before(f.latest[oldest].at) {
			oldest = sender
		}
	}
	delete(f.latest, oldest)
}
