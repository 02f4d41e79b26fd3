package main

import (
	"context"
	"fmt"
	"time"

	"trimtab/internal/load"
)

// readyWithin is how long a server gets to give its first good answers.
const readyWithin = time.Minute

// A session is a request function with a connection of its own, which it opens through its stopwatch when it is first called.
type session struct {
	request load.Request
	watch   *stopwatch
}

// pool holds idle sessions.
type pool struct {
	newRequest func(*stopwatch) load.Request
	idle       chan session
	laps       laps
}

func newPool(newRequest func(*stopwatch) load.Request) *pool {
	return &pool{newRequest: newRequest, idle: make(chan session, maxInFlight)}
}

func (p *pool) newSession() session {
	watch := new(stopwatch)
	return session{p.newRequest(watch), watch}
}

// fill opens sessions one after another, with a request on each. It waits for a server that is starting.
func (p *pool) fill(ctx context.Context, sessions int) error {
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	for len(p.idle) < min(sessions, maxInFlight) {
		s := p.newSession()
		if err := s.request(ctx, 0); err == nil {
			p.idle <- s
		} else if load.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("wait for a first answer: %w", err)
		}
	}
	return nil
}

// request takes a new session if none is idle, so that no request waits inside the client.
func (p *pool) request(ctx context.Context, n int) error {
	var s session
	select {
	case s = <-p.idle:
	default:
		s = p.newSession()
	}
	err := s.request(ctx, n)
	if err == nil {
		p.laps.add(s.watch)
		p.idle <- s // there are never more sessions than maxInFlight
	}
	return err
}
