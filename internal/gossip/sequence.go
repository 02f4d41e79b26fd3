package gossip

import (
	"sync"

	"trimtab/model/fair"
)

// maxSenders is how many senders a replayFilter is sure to remember. It is several times the nodes that a coordinator
// accepts.
const maxSenders = 16_384

// stamp is a message's sequence number, with a random id for the process that sent it. Earlier releases send none, and
// their messages are not filtered.
type stamp struct {
	Sender   uint64 `json:"sender,omitzero"`
	Sequence uint64 `json:"sequence,omitzero"`
}

func (s *callTable) nextStamp() stamp { return stamp{s.sender, s.sequence.Add(1)} }

// replayFilter passes each sender's messages on one route only in rising order. A report that was delayed or replayed
// therefore cannot replace a newer one, or bring back a node that has gone.
type replayFilter struct {
	mu sync.Mutex
	// latest holds each sender's highest sequence number.
	latest fair.Recent[uint64, uint64]
}

func (f *replayFilter) passes(s stamp) bool {
	if s.Sender == 0 {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if last, _ := f.latest.Get(s.Sender); s.Sequence <= last {
		return false
	}
	f.latest.Put(s.Sender, s.Sequence)
	return true
}
