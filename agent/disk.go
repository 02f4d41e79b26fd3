package agent

import (
	"os"
	"sync"
	"sync/atomic"
)

// diskWriter writes state files behind the loop's back, so that a slow disk
// cannot delay a tick. A newer request for a path replaces one still waiting,
// which bounds the queue by the number of files.
type diskWriter struct {
	mu      sync.Mutex
	order   []string
	waiting map[string]diskRequest
	working bool
	worker  sync.WaitGroup
	// written is signalled after each write.
	written mailbox[struct{}]
}

// diskRequest with no content removes the file.
type diskRequest struct {
	content []byte
	receipt *receipt
}

// receipt tells how a write went. err may be read once done is set, which it
// never is for a write that was replaced.
type receipt struct {
	done atomic.Bool
	err  error
}

func newDiskWriter() *diskWriter {
	return &diskWriter{waiting: map[string]diskRequest{}, written: newMailbox[struct{}]()}
}

func (w *diskWriter) put(path string, content []byte) *receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, queued := w.waiting[path]; !queued {
		w.order = append(w.order, path)
	}
	r := &receipt{}
	w.waiting[path] = diskRequest{content, r}
	if !w.working {
		w.working = true
		w.worker.Go(w.work)
	}
	return r
}

// remove needs no receipt: a file that stays is found and settled next time.
func (w *diskWriter) remove(path string) { w.put(path, nil) }

func (w *diskWriter) work() {
	for path, req, ok := w.next(); ok; path, req, ok = w.next() {
		if req.content == nil {
			_ = os.Remove(path + ".tmp") // left by a kill in mid-write
			req.receipt.err = os.Remove(path)
		} else {
			req.receipt.err = writeDurably(path, req.content)
		}
		req.receipt.done.Store(true)
		w.written.put(struct{}{})
	}
}

func (w *diskWriter) next() (path string, req diskRequest, ok bool) {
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

// close waits for what has been asked so far.
func (w *diskWriter) close() { w.worker.Wait() }
