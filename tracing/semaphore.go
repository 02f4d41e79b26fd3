package tracing

import (
	"context"
	"slices"
	"sync"
	"time"

	"trimtab/model/fair"
)

// While other requests wait, a request that is still arriving can lose its slot. It does so after shortGrace if its
// sender holds at least two slots more than the waiter's, and after longGrace if it holds at least as many.
const shortGrace, longGrace = 250 * time.Millisecond, 2 * time.Second

// semaphore is a fair, preemptive semaphore. A free slot goes to the sender that holds fewest, and a stalled upload is
// interrupted when others need its slot.
type semaphore struct {
	slots int

	mu   sync.Mutex
	held fair.Usage[int]
	// Both lists have the oldest first.
	holders, waiters []*ticket
	recheck          *time.Timer
}

// ticket is one upload's place among a semaphore's waiters or holders.
type ticket struct {
	*upload
	granted     chan struct{}
	since       time.Time
	interrupted bool
}

// enter waits for a slot, or until ctx ends. The function that it returns gives the slot back.
func (s *semaphore) enter(ctx context.Context, u *upload) (leave func(), entered bool) {
	t := &ticket{upload: u, granted: make(chan struct{})}
	s.change(func() { s.waiters = append(s.waiters, t) })
	leave = func() {
		s.change(func() {
			if i := slices.Index(s.holders, t); i >= 0 {
				s.holders = slices.Delete(s.holders, i, i+1)
				s.held.Add(t.sender, -1)
			} else {
				s.waiters = slices.DeleteFunc(s.waiters, func(other *ticket) bool { return other == t })
			}
		})
	}
	select {
	case <-t.granted:
		return leave, true
	case <-ctx.Done():
		leave()
		return nil, false
	}
}

// change applies an edit, hands out the free slots, and frees another if requests still wait.
func (s *semaphore) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	for len(s.waiters) > 0 && len(s.holders) < s.slots {
		i := s.next()
		t := s.waiters[i]
		s.waiters, s.holders, t.since = slices.Delete(s.waiters, i, i+1), append(s.holders, t), time.Now()
		s.held.Add(t.sender, 1)
		close(t.granted)
	}
	if len(s.waiters) == 0 {
		return
	}
	s.interruptFor(s.waiters[s.next()])
	if s.recheck == nil {
		s.recheck = time.AfterFunc(shortGrace, func() { s.change(func() { s.recheck = nil }) })
	}
}

// next picks a waiter of the sender that holds fewest slots. It takes the newest, since in a long queue the old waiters
// have stalled, or their senders have given up.
func (s *semaphore) next() int {
	best, least := 0, s.slots
	for i, t := range s.waiters {
		if held := s.held.Of(t.sender); held <= least {
			best, least = i, held
		}
	}
	return best
}

// interruptFor ends the oldest unfinished upload of the sender that holds most slots, if its grace period is over.
func (s *semaphore) interruptFor(waiter *ticket) {
	var victim *ticket
	for _, t := range s.holders {
		if t.interrupted && !t.received.Load() {
			return // its slot is about to be free
		}
		if !t.received.Load() && (victim == nil || s.held.Of(t.sender) > s.held.Of(victim.sender)) {
			victim = t
		}
	}
	if victim == nil {
		return
	}
	lead, age := s.held.Of(victim.sender)-s.held.Of(waiter.sender), time.Since(victim.since)
	if lead > 1 && age >= shortGrace || lead >= 0 && age >= longGrace {
		victim.interrupted = true
		victim.interrupt()
	}
}
