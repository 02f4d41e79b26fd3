package daemon

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	queuedLogLines = 4096
	logFlushTime   = 2 * time.Second
)

// logQueue is a non-blocking log writer, which drops lines once 4,096 are waiting. A pager or a
// stalled log driver must not stop memory from growing, or limits from going back.
type logQueue struct {
	// A nil line is the last.
	lines   chan []byte
	flushed chan struct{}
	dropped atomic.Int64
}

func newLogQueue(w io.Writer) *logQueue {
	q := &logQueue{lines: make(chan []byte, queuedLogLines), flushed: make(chan struct{})}
	go func() {
		defer close(q.flushed)
		for line := <-q.lines; line != nil; line = <-q.lines {
			_, _ = w.Write(line) // there is nowhere else to say that it failed
		}
	}()
	return q
}

func (q *logQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

// flush gives the reader a moment to take what is queued, and ends the log.
func (q *logQueue) flush() {
	giveUp := time.After(logFlushTime)
	select {
	case q.lines <- nil:
	case <-giveUp:
		return
	}
	select {
	case <-q.flushed:
	case <-giveUp:
	}
}
