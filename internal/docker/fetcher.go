package docker

import (
	"context"
	"sync"
	"time"
)

// A fetcher is a deduplicating work queue. It fetches from the engine in the background, at most once at a time for
// each key, and retries each fetch until it succeeds. An inspection waits for its container's lock, so one stuck
// container would otherwise stop Follow's loop. Its methods must be called from a single goroutine.
type fetcher[T any] struct {
	ctx       context.Context
	intervals intervals
	fetch     func(ctx context.Context, key string) (T, error)
	results   chan result[T]

	open    map[string]*pendingFetch
	slots   chan struct{}
	workers sync.WaitGroup
}

type pendingFetch struct {
	key    string
	cancel context.CancelFunc
	// again is signalled when the result that is on its way may already be out of date.
	again chan struct{}
}

type result[T any] struct {
	*pendingFetch
	value T
}

func newFetcher[T any](ctx context.Context, timing intervals, fetch func(context.Context, string) (T, error)) *fetcher[T] {
	return &fetcher[T]{
		ctx: ctx, intervals: timing, fetch: fetch, results: make(chan result[T]),
		open: map[string]*pendingFetch{}, slots: make(chan struct{}, inspectors),
	}
}

// request ensures that a result newer than this call will arrive on f.results.
func (f *fetcher[T]) request(key string) {
	if pending := f.open[key]; pending != nil {
		notify(pending.again)
		return
	}
	ctx, cancel := context.WithCancel(f.ctx)
	pending := &pendingFetch{key: key, cancel: cancel, again: make(chan struct{}, 1)}
	f.open[key] = pending
	f.workers.Go(func() { f.fetchUntilDone(ctx, pending) })
}

// refetch is request, but it cancels a pending fetch of the key, whose result is then never accepted.
func (f *fetcher[T]) refetch(key string) {
	if pending := f.open[key]; pending != nil {
		pending.cancel()
		delete(f.open, key)
	}
	f.request(key)
}

// accept must be called with each result. It returns false for the result of a cancelled fetch.
func (f *fetcher[T]) accept(got result[T]) bool {
	if f.open[got.key] != got.pendingFetch {
		return false
	}
	got.cancel()
	delete(f.open, got.key)
	if len(got.again) > 0 {
		f.request(got.key)
	}
	return true
}

func (f *fetcher[T]) idle() bool { return len(f.open) == 0 }

// wait returns once the context has ended and every worker with it.
func (f *fetcher[T]) wait() { f.workers.Wait() }

func (f *fetcher[T]) fetchUntilDone(ctx context.Context, pending *pendingFetch) {
	retry := backoff{intervals: f.intervals}
	value, err := f.attempt(ctx, pending.key)
	for ; err != nil; value, err = f.attempt(ctx, pending.key) {
		if !retry.wait(ctx, pending.again) {
			return
		}
	}
	select {
	case f.results <- result[T]{pending, value}:
	case <-ctx.Done():
	}
}

// attempt fetches once. It takes one of the 8 slots, but gives it up once the fetch is slow, so that others can run.
func (f *fetcher[T]) attempt(ctx context.Context, key string) (value T, err error) {
	select {
	case f.slots <- struct{}{}:
	case <-ctx.Done():
		return value, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-f.slots })
	defer release()
	defer time.AfterFunc(f.intervals.slow, release).Stop()
	return f.fetch(ctx, key)
}
