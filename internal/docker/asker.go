package docker

import (
	"context"
	"sync"
	"time"
)

// An asker puts questions to the engine in the background, at most one at a
// time for each key, and repeats each until it is answered. An inspection waits
// for its container's lock, so one stuck container must not stop the loop.
// Its methods are for a single goroutine.
type asker[T any] struct {
	ctx     context.Context
	pace    pace
	fetch   func(ctx context.Context, key string) (T, error)
	answers chan answer[T]

	open    map[string]*question
	slots   chan struct{}
	workers sync.WaitGroup
}

type question struct {
	key    string
	cancel context.CancelFunc
	// again is signalled when the answer under way may already be out of date.
	again chan struct{}
}

type answer[T any] struct {
	*question
	value T
}

func newAsker[T any](ctx context.Context, p pace, fetch func(context.Context, string) (T, error)) *asker[T] {
	return &asker[T]{
		ctx: ctx, pace: p, fetch: fetch, answers: make(chan answer[T]),
		open: map[string]*question{}, slots: make(chan struct{}, inspectors),
	}
}

// ask ensures that an answer newer than this call will arrive.
func (a *asker[T]) ask(key string) {
	if q := a.open[key]; q != nil {
		nudge(q.again)
		return
	}
	ctx, cancel := context.WithCancel(a.ctx)
	q := &question{key: key, cancel: cancel, again: make(chan struct{}, 1)}
	a.open[key] = q
	a.workers.Go(func() { a.pursue(ctx, q) })
}

// reask is ask, but the answer to an open question is never accepted.
func (a *asker[T]) reask(key string) {
	if q := a.open[key]; q != nil {
		q.cancel()
		delete(a.open, key)
	}
	a.ask(key)
}

// accept must be called with each answer, and reports whether it counts.
func (a *asker[T]) accept(got answer[T]) bool {
	if a.open[got.key] != got.question {
		return false
	}
	got.cancel()
	delete(a.open, got.key)
	if len(got.again) > 0 {
		a.ask(got.key)
	}
	return true
}

func (a *asker[T]) idle() bool { return len(a.open) == 0 }

// wait returns once the context has ended and every worker with it.
func (a *asker[T]) wait() { a.workers.Wait() }

func (a *asker[T]) pursue(ctx context.Context, q *question) {
	retry := backoff{pace: a.pace}
	value, err := a.try(ctx, q.key)
	for ; err != nil; value, err = a.try(ctx, q.key) {
		if !retry.wait(ctx, q.again) {
			return
		}
	}
	select {
	case a.answers <- answer[T]{q, value}:
	case <-ctx.Done():
	}
}

// try holds a slot while it asks, but gives it up once the answer is slow.
func (a *asker[T]) try(ctx context.Context, key string) (value T, err error) {
	select {
	case a.slots <- struct{}{}:
	case <-ctx.Done():
		return value, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-a.slots })
	defer release()
	defer time.AfterFunc(a.pace.slow, release).Stop()
	return a.fetch(ctx, key)
}
