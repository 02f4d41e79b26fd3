package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"trimtab/internal/docker"
	"trimtab/model/placement"
)

const (
	moveEvery = 500 * time.Millisecond
	// considerEvery is the least time between looks for a move that nobody has ordered.
	considerEvery = 15 * time.Second
	// rolloutBegun is how long after an update a service surely shows whether it is in a rollout.
	rolloutBegun = 5 * time.Second
	// rollbackWithin keeps a rollback that was ordered long ago from taking effect by surprise.
	rollbackWithin = 5 * time.Minute
)

// mover carries out the log of moves in Swarm's store, one at a time. Whatever it is
// about to do is stored first.
type mover struct {
	*seat
	nextConsidered time.Time

	countsMu sync.Mutex
	counts   map[placement.Outcome]int64
}

func (m *mover) step(ctx context.Context) error {
	var err error
	services := *m.surveyed.Load()
	for i := range services {
		err = errors.Join(err, m.finishRollback(ctx, &services[i]))
	}
	return errors.Join(err, m.advance(ctx, services))
}

// finishRollback takes a service the rest of the way, if Swarm has rolled it back to
// the spec that it already had because a move overwrote the target.
func (m *mover) finishRollback(ctx context.Context, s *placement.Service) error {
	if m.config.DryRun || time.Since(s.RolledBack) > rollbackWithin {
		return nil
	}
	switch err := m.engine.FinishRollback(ctx, s); {
	case errors.Is(err, docker.ErrNoRollback), errors.Is(err, docker.ErrChanged):
		return nil
	case err != nil:
		return fmt.Errorf("finish the rollback of %s: %w", s.Name, err)
	}
	m.c.log.Info("finished a rollback from the target that was saved before a move", "service", s.Name)
	return nil
}

func (m *mover) advance(ctx context.Context, surveyed []placement.Service) error {
	switch log := m.last.Load().Moves; {
	case log.Flight != nil:
		return m.fly(ctx, *log.Flight)
	case len(log.Queue) > 0:
		cluster, err := m.cluster(ctx)
		if err != nil {
			return err
		}
		return m.changeLog(ctx, func(l placement.Log) placement.Log {
			if l.Flight != nil || len(l.Queue) == 0 {
				return l
			}
			return l.TakeOff(time.Now().UTC(), cluster)
		})
	case time.Now().After(m.nextConsidered) && !m.config.DryRun:
		began := time.Now()
		defer func() { m.nextConsidered = time.Now().Add(max(considerEvery, surveyThrift*time.Since(began))) }()
		return errors.Join(m.sweep(ctx), m.consider(ctx, log))
	case !m.config.DryRun && slices.ContainsFunc(surveyed, func(s placement.Service) bool { return s.Leg != "" }):
		return m.sweep(ctx)
	}
	return nil
}

func (m *mover) fly(ctx context.Context, f placement.Flight) error {
	service, err := m.engine.Service(ctx, f.ServiceID)
	if err != nil {
		return err
	}
	if service != nil {
		// The next order would erase the record of a rollback. If this updates the service, that order fails.
		if err := m.finishRollback(ctx, service); err != nil {
			return err
		}
		m.c.view().observer()(service)
		// A dry run starts no move, but must not leave another's half made.
		service.Braked = service.Braked || m.config.DryRun
	}
	next, order := f.Next(time.Now().UTC(), service)
	// Storing it anew before each order also proves that this coordinator still acts.
	if next.Phase != f.Phase || order.Leg != "" || order.Restore {
		err := m.changeLog(ctx, func(l placement.Log) placement.Log {
			if l.Flight == nil || l.Flight.Number != f.Number {
				return l
			}
			return l.With(next)
		})
		if err != nil {
			return err
		}
	}
	if order.Leg == "" && !order.Restore {
		return nil
	}
	m.c.log.Info("updating a service for a move", "service", f.Service, "from", f.From, "to", f.To, "phase", next.Phase, "reason", cmp.Or(next.Result, f.Reason))
	return m.engine.Steer(ctx, service, order)
}

// changeLog also tells of the moves that the change has ended.
func (m *mover) changeLog(ctx context.Context, change func(placement.Log) placement.Log) error {
	var before, after placement.Log
	err := m.update(ctx, func(s *shared) {
		before, after = s.Moves, change(s.Moves)
		s.Moves = after
	})
	if err != nil {
		return err
	}
	m.countsMu.Lock()
	defer m.countsMu.Unlock()
	for _, r := range after.Done {
		if len(before.Done) == 0 || r.Number > before.Done[len(before.Done)-1].Number {
			m.c.log.Info("a move has ended", "service", r.Service, "from", r.From, "to", r.To, "outcome", r.Outcome, "result", r.Result)
			m.counts[r.Outcome]++
		}
	}
	return nil
}

func (m *mover) count(outcome placement.Outcome) int64 {
	m.countsMu.Lock()
	defer m.countsMu.Unlock()
	return m.counts[outcome]
}

// sweep cleans up after a move that the log has lost, or that an operator's stale copy of a spec brought back.
func (m *mover) sweep(ctx context.Context) error {
	services, err := m.engine.Services(ctx)
	if err != nil {
		return err
	}
	// The store is read after the services, so a successor's move cannot pass for a stray.
	if err := m.update(ctx, func(*shared) {}); err != nil {
		return err
	}
	for i := range services {
		if s := &services[i]; s.Leg != "" || s.Traced && time.Since(s.Deployed) > rolloutBegun {
			err = errors.Join(err, m.restore(ctx, s))
		}
	}
	return errors.Join(err, m.engine.PruneRollbacks(ctx, services))
}

// restore reads the service's tasks, since taking an extra replica away must leave enough healthy ones.
func (m *mover) restore(ctx context.Context, listed *placement.Service) error {
	s, err := m.engine.Service(ctx, listed.ID)
	if err != nil || s == nil || s.Version != listed.Version {
		return err
	}
	if err := m.finishRollback(ctx, s); err != nil {
		return err
	}
	m.c.view().observer()(s)
	order := s.Cleanup()
	if !order.Restore {
		return nil
	}
	m.c.log.Info("taking what a move left out of a service's spec", "service", s.Name)
	return m.engine.Steer(ctx, s, order)
}

func (m *mover) consider(ctx context.Context, log placement.Log) error {
	now := time.Now()
	if log.Within(now.Add(-time.Hour)) >= cmp.Or(m.config.MovesPerHour, DefaultMovesPerHour) ||
		!slices.ContainsFunc(*m.surveyed.Load(), func(s placement.Service) bool { return s.Automatic() }) {
		return nil
	}
	cluster, err := m.cluster(ctx)
	if err != nil {
		return err
	}
	move, due := (&placement.Unattended{Now: now, Settle: m.config.Settle, Log: log}).Next(cluster)
	if !due {
		return nil
	}
	return m.changeLog(ctx, func(l placement.Log) placement.Log {
		if l.Busy() {
			return l
		}
		return l.Enqueue(now.UTC(), []placement.Move{move}, true)
	})
}
