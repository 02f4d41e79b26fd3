package statefile

import (
	"os"
	"sync"
	"sync/atomic"
)

// Writer writes state files on a goroutine of its own, in the order asked, so that a slow disk cannot delay a tick. A
// newer request for a path replaces one that still waits, which bounds the queue by the number of files.
type Writer struct {
	mu      sync.Mutex
	order   []string
	waiting map[string]request
	working bool
	worker  sync.WaitGroup
	written chan struct{}
}

// request is one queued write. With no content it removes the file.
type request struct {
	content []byte
	receipt *Receipt
}

// Receipt reports the result of a queued write.
type Receipt struct {
	done atomic.Bool
	err  error
}

// Done reports whether the write has ended. It never does for a write that a newer one replaced.
func (r *Receipt) Done() bool { return r.done.Load() }

// Err returns the result of a write that is Done.
func (r *Receipt) Err() error { return r.err }

// NewWriter returns an idle Writer. Its goroutine runs only while the queue is not empty.
func NewWriter() *Writer {
	return &Writer{waiting: map[string]request{}, written: make(chan struct{}, 1)}
}

// Put queues a write, and returns at once.
func (w *Writer) Put(path string, content []byte) *Receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, queued := w.waiting[path]; !queued {
		w.order = append(w.order, path)
	}
	r := &Receipt{}
	w.waiting[path] = request{content, r}
	if !w.working {
		w.working = true
		w.worker.Go(w.work)
	}
	return r
}

// Remove queues the removal of a file. It returns no receipt, since the next agent cleans up a file that stays.
func (w *Writer) Remove(path string) { w.Put(path, nil) }

// Written receives a signal after each write. Signals that are not taken in time merge into one.
func (w *Writer) Written() <-chan struct{} { return w.written }

func (w *Writer) work() {
	for path, req, ok := w.next(); ok; path, req, ok = w.next() {
		if req.content == nil {
			_ = os.Remove(path + unfinished) // left by a kill in mid-write
			req.receipt.err = os.Remove(path)
		} else {
			req.receipt.err = Write(path, req.content)
		}
		req.receipt.done.Store(true)
		select {
		case w.written <- struct{}{}:
		default:
		}
	}
}

func (w *Writer) next() (path string, req request, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.working = len(w.order) > 0; !w.working {
		return "", req, false
	}
	path, w.order = w.order[0], w.order[1:]
	req = w.waiting[path]
	delete(w.waiting, path)
	return path, req, true
}

// Wait returns once the queue is empty.
func (w *Writer) Wait() { w.worker.Wait() }
