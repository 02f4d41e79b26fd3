package docker

import (
	"context"
	"errors"
	"time"
)

const awaitEvery = 500 * time.Millisecond

// ErrSwarmStarting matches the failure of a Need that the Swarm will meet once
// it has started, been unlocked or found its managers.
var ErrSwarmStarting = errors.New("the Swarm is not ready")

// A Need is a daemon's precondition on the Swarm. It returns what is still lacking, or nil if the daemon can start.
type Need func(Membership) error

// NeedEngine is the need of a daemon that can start without the Swarm.
func NeedEngine(Membership) error { return nil }

// NeedIdentity is an agent's need: the node's id and address, if it is in a Swarm. A worker knows both even while its
// managers are unreachable.
func NeedIdentity(m Membership) error {
	if m.Member && (m.NodeID == "" || m.Addr == "") {
		return m.starting
	}
	return nil
}

// NeedRole is a coordinator's need: to know as well whether the node is a manager.
func NeedRole(m Membership) error {
	if m.Member && !m.Manager {
		return m.starting
	}
	return NeedIdentity(m)
}

// Await returns nil once the engine answers and meets need, or once ctx ends.
//
// It calls waiting with the first reason to wait, and again whenever the reason changes. It gives up if that returns an
// error. If the first failure is one that no wait can fix, such as a denied permission, Await returns it at once.
func Await(ctx context.Context, need Need, waiting func(reason error) error) error {
	e, err := Open()
	if err != nil {
		return err
	}
	defer e.Close()
	for told := ""; ; {
		reason := e.unmet(ctx, need)
		switch {
		case reason == nil || ctx.Err() != nil:
			return nil
		case told == "" && !errors.Is(reason, ErrDown) && !errors.Is(reason, ErrSwarmStarting):
			return reason
		case told != reason.Error():
			told = reason.Error()
			if err := waiting(reason); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(awaitEvery):
		}
	}
}

// unmet returns why the engine does not answer or does not meet a need, or else nil.
func (e *Engine) unmet(ctx context.Context, need Need) error {
	if err := e.negotiate(ctx); err != nil {
		return err
	}
	info, err := e.Info(ctx)
	if err != nil {
		return downError{err} // it answered a moment ago, so it is stopping or overloaded
	}
	return need(info.Swarm)
}
