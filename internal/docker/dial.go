package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// systemdTimeout bounds one question to systemd, which answers none while it reloads.
const systemdTimeout = 15 * time.Second

// ErrStopped matches the refusal to dial an engine that systemd has stopped.
// An error that matches it also matches ErrDown.
var ErrStopped = errors.New("systemd has stopped it")

// dialer makes every connection to the engine. After `systemctl stop docker`,
// docker.socket goes on listening and any connection starts Docker again, so
// the dialer asks systemd first. It is safe for concurrent use.
type dialer struct {
	// activation asks systemd about an address. It may return the zero value if a connection would start nothing.
	activation func(ctx context.Context, network, address string) (activation, error)

	questions singleflight.Group
	last      atomic.Pointer[activation] // is used while systemd cannot be reached, as when it re-executes itself
}

// activation describes a socket unit and the service that a connection to it starts.
type activation struct {
	service, state string
	// When the socket began to listen and the service last ended, in microseconds since boot.
	listening, ended uint64
}

// stopped reports whether the service has been stopped. It is false for a service that has not run since its socket
// began to listen, since that one is meant to be started by its first client.
func (a activation) stopped() bool {
	return a.state == "deactivating" || (a.state == "inactive" || a.state == "failed") && a.ended > a.listening
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := d.check(ctx, network, address); err != nil {
		return nil, err
	}
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
}

// check fails if a connection might start an engine that was stopped.
func (d *dialer) check(ctx context.Context, network, address string) error {
	// A stats stream for each container dials at once, and one answer serves them all.
	answer := d.questions.DoChan(address, func() (any, error) { return nil, d.ask(context.WithoutCancel(ctx), network, address) })
	select {
	case a := <-answer:
		return a.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *dialer) ask(ctx context.Context, network, address string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	switch found, err := d.activation(ctx, network, address); {
	case err == nil:
		d.last.Store(&found)
	case ctx.Err() != nil:
		return downError{errors.New("systemd does not say whether Docker was stopped; see whether `systemctl status docker` hangs too")}
	}
	if last := d.last.Load(); last != nil && last.stopped() {
		return downError{fmt.Errorf("%w; start it with `systemctl start %s`", ErrStopped, last.service)}
	}
	return nil
}
