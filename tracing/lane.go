package tracing

import (
	"context"
	"slices"
	"sync"
	"time"

	"trimtab/model/fair"
)

// While others wait, a request that is still arriving loses its slot: after shortGrace
// if that makes the shares more even, and after longGrace to any sender that holds no more.
const shortGrace, longGrace = 250 * time.Millisecond, 2 * time.Second

// lane is a semaphore that is shared out by sender, and that stalled requests cannot hold.
type lane struct {
	slots int

	mu   sync.Mutex
	held fair.Usage[int]
	// Both lists have the oldest first.
	holders, waiters []*turn
	recheck          *time.Timer
}

type turn struct {
	*upload
	granted     chan struct{}
	since       time.Time
	interrupted bool
}

// enter waits for a slot, or until ctx ends. Leave gives the slot back.
func (l *lane) enter(ctx context.Context, u *upload) (leave func(), entered bool) {
	t := &turn{upload: u, granted: make(chan struct{})}
	l.change(func() { l.waiters = append(l.waiters, t) })
	leave = func() {
		l.change(func() {
			if i := slices.Index(l.holders, t); i >= 0 {
				l.holders = slices.Delete(l.holders, i, i+1)
				l.held.Add(t.sender, -1)
			} else {
				l.waiters = slices.DeleteFunc(l.waiters, func(other *turn) bool { return other == t })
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
func (l *lane) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	for len(l.waiters) > 0 && len(l.holders) < l.slots {
		i := l.next()
		t := l.waiters[i]
		l.waiters, l.holders, t.since = slices.Delete(l.waiters, i, i+1), append(l.holders, t), time.Now()
		l.held.Add(t.sender, 1)
		close(t.granted)
	}
	if len(l.waiters) == 0 {
		return
	}
	l.interruptFor(l.waiters[l.next()])
	if l.recheck == nil {
		l.recheck = time.AfterFunc(shortGrace, func() { l.change(func() { l.recheck = nil }) })
	}
}

// next picks a waiter of the sender that holds least. It takes the newest, since in a
// long queue the old ones have stalled, or their senders have given up.
func (l *lane) next() int {
	best, least := 0, l.slots
	for i, t := range l.waiters {
		if held := l.held.Of(t.sender); held <= least {
			best, least = i, held
		}
	}
	return best
}

// interruptFor ends the oldest unfinished request of the heaviest sender, if its grace is over.
func (l *lane) interruptFor(waiter *turn) {
	var victim *turn
	for _, t := range l.holders {
		if t.interrupted && !t.received.Load() {
			return // its slot is about to be free
		}
		if !t.received.Load() && (victim == nil || l.held.Of(t.sender) > l.held.Of(victim.sender)) {
			victim = t
		}
	}
	if victim == nil {
		return
	}
	lead, age := l.held.Of(victim.sender)-l.held.Of(waiter.sender), time.Since(victim.since)
	if lead > 1 && age >= shortGrace || lead >= 0 && age >= longGrace {
		victim.interrupted = true
		victim.interrupt()
	}
}
