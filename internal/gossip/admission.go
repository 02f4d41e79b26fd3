package gossip

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// slotsPerCore reports take about as long as one of the Go scheduler's time slices. Reports and any other work then get like shares.
	slotsPerCore = 8
	// longestWait leaves a report the time to be answered before its agent gives up, after 5 s.
	longestWait = 4 * time.Second
	// longestCopyWait is the time between two copies of an agent's reports. Nobody waits for a copy's answer, so more would pile up.
	longestCopyWait = time.Second
)

// admission is a first come, first served queue for reports, which keeps a coordinator useful when it has too little CPU.
// Without it every report is worked on at once, none is answered before its agent has given up, and the API waits behind them all.
type admission struct {
	slots chan struct{}
	// shedAt is when a report last waited too long, in Unix nanoseconds.
	shedAt atomic.Int64
}

func (a *admission) open() { a.slots = make(chan struct{}, slotsPerCore*runtime.GOMAXPROCS(0)) }

// do runs work in its turn. It reports false, and runs nothing, if that turn would come later than wait.
func (a *admission) do(wait time.Duration, work func()) bool {
	select {
	case a.slots <- struct{}{}:
	case <-time.After(wait):
		a.shedAt.Store(time.Now().UnixNano())
		return false
	}
	defer func() { <-a.slots }()
	// A report that never blocks would keep its core to the end, so the queue would form unseen in the scheduler. Yielding moves it here.
	runtime.Gosched()
	work()
	return true
}

// shedding reports whether a report has been dropped in the last minute.
func (a *admission) shedding() bool { return time.Since(time.Unix(0, a.shedAt.Load())) < time.Minute }
