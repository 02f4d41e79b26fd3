package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"trimtab/coordinator/election"
	"trimtab/internal/docker"
	"trimtab/model/placement"
)

const (
	// considerEvery is the least time between searches for an automatic move.
	considerEvery = 15 * time.Second
	// rolloutBegun is how long after an update a service surely shows whether it is in a rollout.
	rolloutBegun = 5 * time.Second
	// rollbackWithin keeps a rollback that was ordered long ago from taking effect by surprise.
	rollbackWithin = 5 * time.Minute
)

// Mover carries out the moves that are queued in the cluster state, one at a time, and queues
// automatic ones and those of a consolidation. It stores each step before it takes it, so that a
// successor can carry on.
type Mover struct {
	*Planner
	perHour int
	settle  time.Duration
	created time.Time
	// These are the earliest times for the next search for an automatic move, and for the next step of a consolidation that waits.
	nextConsidered, nextReplanned time.Time

	mu    sync.Mutex
	ended map[placement.Outcome]int64
}

// NewMover returns a mover that starts no automatic move while the last hour has had perHour
// moves, nor one of a service that was deployed less than settle ago.
func NewMover(planner *Planner, perHour int, settle time.Duration) *Mover {
	return &Mover{Planner: planner, perHour: perHour, settle: settle, created: time.Now(), ended: map[placement.Outcome]int64{}}
}

// Step does whatever is due next. Only one goroutine may call it, and only while this coordinator acts.
func (m *Mover) Step(ctx context.Context) error {
	var err error
	services := m.State.SwarmServices()
	for i := range services {
		err = errors.Join(err, m.finishRollback(ctx, &services[i]))
	}
	return errors.Join(err, m.advance(ctx, services))
}

// finishRollback completes a rollback that a move or a change of the count has spoiled. Either overwrites the previous spec
// that Swarm keeps, so Swarm rolls back to the spec that the service already has, and the real target is applied here.
func (p *Planner) finishRollback(ctx context.Context, s *placement.Service) error {
	if p.DryRun || time.Since(s.RolledBack) > rollbackWithin {
		return nil
	}
	switch err := p.Engine.FinishRollback(ctx, s); {
	case errors.Is(err, docker.ErrNoRollback), errors.Is(err, docker.ErrChanged):
		return nil
	case err != nil:
		return fmt.Errorf("finish the rollback of %s: %w", s.Name, err)
	}
	p.Log.Info("finished a rollback from the saved target", "service", s.Name)
	return nil
}

func (m *Mover) advance(ctx context.Context, surveyed []placement.Service) error {
	if err := m.guard(ctx); err != nil {
		return err
	}
	switch log := m.Lease.Stored().Moves; {
	case log.Migration != nil:
		return m.continueMove(ctx, *log.Migration)
	case len(log.Queue) > 0:
		cluster, err := m.cluster(ctx)
		if err != nil {
			return err
		}
		return m.changeLog(ctx, func(l placement.Log) placement.Log {
			if l.Migration != nil || len(l.Queue) == 0 {
				return l
			}
			return l.Start(time.Now().UTC(), cluster)
		})
	case log.Consolidation.Running():
		// What an interrupted move has left in a spec keeps that service from moving, and so the consolidation from going on.
		var err error
		if !m.DryRun && slices.ContainsFunc(surveyed, func(s placement.Service) bool { return s.Override != "" || s.OverrideInRollback }) {
			err = m.sweep(ctx)
		}
		return errors.Join(err, m.consolidate(ctx, log))
	case time.Now().After(m.nextConsidered) && !m.DryRun:
		began := time.Now()
		defer func() { m.nextConsidered = time.Now().Add(max(considerEvery, pollDuty*time.Since(began))) }()
		return errors.Join(m.sweep(ctx), m.consider(ctx, log))
	case !m.DryRun && slices.ContainsFunc(surveyed, func(s placement.Service) bool { return s.Override != "" }):
		return m.sweep(ctx)
	}
	return nil
}

// continueMove takes the move that is under way one step further.
func (m *Mover) continueMove(ctx context.Context, move placement.Migration) error {
	service, err := m.Engine.Service(ctx, move.ServiceID)
	if err != nil {
		return err
	}
	if service != nil {
		// The move's next update would erase the signs of a rollback, so that is finished first.
		// If it changes the service, the move's update fails on its version and is tried again.
		if err := m.finishRollback(ctx, service); err != nil {
			return err
		}
		annotator(m.State.Snapshot())(service)
		// A dry run starts no move, but must undo one that an earlier coordinator left half made.
		service.Paused = service.Paused || m.DryRun
	}
	next, order := move.Next(time.Now().UTC(), service)
	// Storing the move before each update of the service also proves that this coordinator still acts.
	if next.Phase != move.Phase || order.Override != "" || order.Restore {
		err := m.changeLog(ctx, func(l placement.Log) placement.Log {
			if l.Migration == nil || l.Migration.Number != move.Number {
				return l
			}
			return l.With(next)
		})
		if err != nil {
			return err
		}
	}
	if order.Override == "" && !order.Restore {
		return nil
	}
	m.Log.Info("updating a service for a move", "service", move.Service, "from", move.From, "to", move.To, "phase", next.Phase, "reason", cmp.Or(next.Result, move.Reason))
	return m.Engine.ApplyOrder(ctx, service, order)
}

// changeLog updates the log of moves in Swarm, and logs and counts the moves that the change has ended.
func (m *Mover) changeLog(ctx context.Context, change func(placement.Log) placement.Log) error {
	var before, after placement.Log
	err := m.Lease.Update(ctx, func(s *election.ClusterState) {
		before, after = s.Moves, change(s.Moves)
		s.Moves = after
	})
	if err != nil {
		return err
	}
	if was, r := before.Consolidation, after.Consolidation; was != nil && (r.Stage != was.Stage || r.Reason != was.Reason) {
		m.Log.Info("a consolidation has gone on", "nodes", r.Names(), "stage", r.Stage, "reason", r.Reason)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range after.Done {
		if len(before.Done) == 0 || r.Number > before.Done[len(before.Done)-1].Number {
			m.Log.Info("a move has ended", "service", r.Service, "from", r.From, "to", r.To, "outcome", r.Outcome, "result", r.Result)
			m.ended[r.Outcome]++
		}
	}
	return nil
}

// Stats returns how many moves are waiting or under way, and how many this mover has ended, by outcome.
func (m *Mover) Stats() (pending int, ended map[placement.Outcome]int64) {
	log := m.Lease.Stored().Moves
	pending = len(log.Queue)
	if log.Migration != nil {
		pending++
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return pending, maps.Clone(m.ended)
}

// sweep cleans up after a move that the log has lost, or that an operator's stale copy of a spec brought back.
func (m *Mover) sweep(ctx context.Context) error {
	services, err := m.Engine.Services(ctx)
	if err != nil {
		return err
	}
	// The lease is checked after the services are read, so a successor's move cannot be taken for a leftover.
	if err := m.Lease.Update(ctx, func(*election.ClusterState) {}); err != nil {
		return err
	}
	for i := range services {
		if s := &services[i]; s.Override != "" || s.OverrideInRollback && time.Since(s.Deployed) > rolloutBegun {
			err = errors.Join(err, m.restore(ctx, s))
		}
	}
	return errors.Join(err, m.Engine.PruneRollbacks(ctx, services))
}

// restore takes what a move left out of a service's spec. It reads the service's tasks first,
// since taking an extra replica away must leave enough healthy ones.
func (m *Mover) restore(ctx context.Context, listed *placement.Service) error {
	s, err := m.Engine.Service(ctx, listed.ID)
	if err != nil || s == nil || s.Version != listed.Version {
		return err
	}
	if err := m.finishRollback(ctx, s); err != nil {
		return err
	}
	annotator(m.State.Snapshot())(s)
	order := s.Cleanup()
	if !order.Restore {
		return nil
	}
	m.Log.Info("taking what a move left out of a service's spec", "service", s.Name)
	return m.Engine.ApplyOrder(ctx, s, order)
}

// consider queues an automatic move or swap, if one is allowed and worth making.
func (m *Mover) consider(ctx context.Context, log placement.Log) error {
	now := time.Now()
	allowed := m.perHour - log.Within(now.Add(-time.Hour))
	if allowed <= 0 || !slices.ContainsFunc(m.State.SwarmServices(), func(s placement.Service) bool { return s.Automatic() }) {
		return nil
	}
	window := m.Usage.Window(now)
	cluster, err := m.clusterIn(ctx, window)
	if err != nil {
		return err
	}
	moves := (&placement.Unattended{Now: now, Settle: m.settle, Sampled: window.Span, Log: log}).Next(cluster, allowed)
	if len(moves) == 0 {
		return nil
	}
	return m.changeLog(ctx, func(l placement.Log) placement.Log {
		if l.Busy() {
			return l
		}
		return l.Enqueue(now.UTC(), moves, true)
	})
}
