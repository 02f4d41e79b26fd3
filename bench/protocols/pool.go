package main

import (
	"context"
	"fmt"
	"time"

	"trimtab/internal/load"
)

// readyWithin is how long a server gets to give its first good answers.
const readyWithin = time.Minute

// pool holds idle sessions. A session is a request function with a connection
// of its own, which it opens when it is first called.
type pool struct {
	newSession func() load.Request
	idle       chan load.Request
}

func newPool(newSession func() load.Request) *pool {
	return &pool{newSession, make(chan load.Request, maxInFlight)}
}

// fill opens sessions one after another, with a request on each. It waits for a server that is starting.
func (p *pool) fill(ctx context.Context, sessions int) error {
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	for len(p.idle) < min(sessions, maxInFlight) {
		session := p.newSession()
		if err := session(ctx, 0); err == nil {
			p.idle <- session
		} else if load.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("wait for a first answer: %w", err)
		}
	}
	return nil
}

// request takes a new session if none is idle, so that no request waits inside the client.
func (p *pool) request(ctx context.Context, n int) error {
	var session load.Request
	select {
	case session = <-p.idle:
	default:
		session = p.newSession()
	}
	err := session(ctx, n)
	if err == nil {
		p.idle <- session // there are never more sessions than maxInFlight
	}
	return err
}
