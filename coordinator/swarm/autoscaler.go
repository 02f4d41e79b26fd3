package swarm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/manage"
	"trimtab/model/placement"
	"trimtab/model/replicas"
)

const (
	// roomLasts is how long a finding that no node has room stands, since it takes a list of every task.
	roomLasts = 10 * time.Second
	// retryAfter is the wait after an update that failed.
	retryAfter = 15 * time.Second
)

// Autoscaler sets the counts of replicas that model/replicas decides on. It stores each step in
// the cluster state before it takes it, so a successor can judge the step, and undo it.
type Autoscaler struct {
	*Planner
	Meters *learn.Meters
	Store  *store.Store

	// watched is by service id, and copied is the time of the last note that is in the history. Only Step uses them.
	watched map[string]*watchedService
	copied  time.Time

	described atomic.Pointer[[]api.Replicas]
}

type watchedService struct {
	// version is the highest that has been seen, and changed is when it was first seen.
	version uint64
	changed time.Time
	// replaced is the version that the latest step replaced. A survey that has no later one is out of date.
	replaced uint64
	// noRoomAt is when the nodes were last found to have no room for it.
	noRoomAt time.Time
	// failure is the error of the latest step that could not be taken, at failedAt.
	failure  error
	failedAt time.Time
}

// Step decides on every scaled service, if this coordinator acts. Only one goroutine may call it.
func (a *Autoscaler) Step(ctx context.Context) (err error) {
	defer a.copyNotes()
	var described []api.Replicas
	defer func() { a.described.Store(&described) }()
	if a.Lease.ActingEpoch() == 0 {
		return nil
	}
	records, watched := a.Lease.Stored().Replicas.Records, map[string]*watchedService{}
	annotate := sync.OnceValue(func() func(*placement.Service) { return annotator(a.State.Inventory()) })
	for _, s := range a.State.SwarmServices() {
		if _, recorded := records[s.ID]; !recorded && !s.Mark.Known() && !optedIn(&s) {
			continue
		}
		if !s.Replicated {
			described = append(described, api.Replicas{Service: s.Name, Obstacle: s.Fixed})
			continue
		}
		watched[s.ID] = cmp.Or(a.watched[s.ID], &watchedService{})
		one, errOne := a.scale(ctx, annotate(), &s, watched[s.ID])
		if err = errors.Join(err, errOne); one.Max > 0 {
			described = append(described, one)
		}
	}
	a.watched = watched
	slices.SortFunc(described, func(x, y api.Replicas) int { return cmp.Compare(x.Service, y.Service) })
	for id := range records {
		if watched[id] == nil { // the service has been removed
			err = errors.Join(err, a.Lease.Update(ctx, func(s *election.ClusterState) { s.Replicas = s.Replicas.With(time.Now(), id, "", replicas.Record{}) }))
		}
	}
	return err
}

// optedIn reports whether a service has a valid trimtab.replicas.max. Few have the label, and only theirs are parsed.
func optedIn(s *placement.Service) bool {
	has := func(labels model.RawLabels) bool {
		for key := range labels {
			if manage.Key(key) == "trimtab.replicas.max" {
				return true
			}
		}
		return false
	}
	if !has(s.Labels) && !has(s.TaskLabels) {
		return false
	}
	labels, _ := s.ParseLabels()
	return labels.ReplicasMax.Known()
}

// scale decides on one service from the latest survey. If that calls for any change, or is from before the latest step, it decides again
// from a fresh read, and acts on that.
func (a *Autoscaler) scale(ctx context.Context, annotate func(*placement.Service), s *placement.Service, w *watchedService) (api.Replicas, error) {
	now, record := time.Now().UTC(), a.Lease.Stored().Replicas.Records[s.ID]
	m := a.Meters.Measure(time.Now(), s.Name)
	annotate(s)
	input := a.describe(now, s, w)
	d := replicas.Decide(now, input, m, record)
	if d.Record == record && !d.Set.Known() && s.Version > w.replaced {
		return describeReplicas(input, d), nil
	}
	unchanged := describeReplicas(input, replicas.Decision{Record: record, Want: s.Replicas})

	s, err := a.Engine.Service(ctx, s.ID)
	if err == nil && s != nil {
		// An update would erase the signs of a rollback that is unfinished. If this changes the service, that update fails on its version.
		err = a.finishRollback(ctx, s)
	}
	if err != nil || s == nil {
		return unchanged, err
	}
	annotate(s)
	input = a.describe(now, s, w)
	if d = replicas.Decide(now, input, m, record); d.Set.Or(0) > s.Replicas {
		if input.Room, err = a.room(ctx, s, m, w, d.Set.Or(0)-s.Replicas); err != nil {
			return unchanged, err
		}
		d = replicas.Decide(now, input, m, record)
	}
	if err := a.carryOut(ctx, now, s, w, record, d); err != nil {
		if !errors.Is(err, docker.ErrChanged) && !errors.Is(err, election.ErrDeposed) {
			w.failure, w.failedAt = err, time.Now()
		}
		return unchanged, err
	}
	return describeReplicas(input, d), nil
}

// describe is the input to a decision.
func (a *Autoscaler) describe(now time.Time, s *placement.Service, w *watchedService) replicas.Service {
	if s.Version > w.version {
		w.version, w.changed = s.Version, now
	}
	labels, errs := s.ParseLabels()
	pause, _ := a.State.Durable().Pauses.Covering(now, s.Name)
	input := replicas.Service{
		Name: s.Name, Count: s.Replicas, Mark: s.Mark, Release: s.Release, Changed: w.changed, Deployed: s.Deployed, Labels: labels,
		Hold: s.ScalingHold(a.Lease.Stored().Moves), Restore: pause.Restore, Daily: a.Usage.DailyPeak(now, s.Name), Unscheduled: s.Unscheduled(),
	}
	if now.Sub(w.noRoomAt) < roomLasts {
		input.Room = model.Some(0)
	}
	switch {
	case a.DryRun:
		input.Hold = "this is a dry run"
	case now.Sub(w.failedAt) < retryAfter:
		input.Hold = "its last update failed: " + w.failure.Error()
	case len(errs) > 0: // a mistyped label must not take replicas away
		input.Hold = errs[0].Error()
	case !pause.Restore && s.Paused:
		input.Hold = "it is paused, or an agent is in a dry run"
	}
	return input
}

// room counts how many of the wanted replicas the nodes can take.
func (a *Autoscaler) room(ctx context.Context, s *placement.Service, m replicas.Measurement, w *watchedService, wanted int) (model.Optional[int], error) {
	cluster, err := a.Engine.Cluster(ctx)
	if err != nil {
		return model.Optional[int]{}, err
	}
	room := cluster.RoomFor(s.ID, placement.Resources{CPU: m.CPU, Memory: m.Memory}, spareOf(a.State.LiveNodes()), wanted)
	if room == 0 {
		w.noRoomAt = time.Now()
	}
	return model.Some(room), nil
}

// carryOut stores a decision, which also proves that this coordinator still acts, and then updates the service.
func (a *Autoscaler) carryOut(ctx context.Context, now time.Time, s *placement.Service, w *watchedService, before replicas.Record, d replicas.Decision) error {
	var overtaken bool
	err := a.Lease.Update(ctx, func(stored *election.ClusterState) {
		// An unpin or a move may have been ordered since the decision was made.
		if overtaken = stored.Replicas.Records[s.ID] != before || d.Set.Known() && s.ScalingHold(stored.Moves) != ""; !overtaken {
			stored.Replicas = stored.Replicas.With(now, s.ID, s.Name, d.Record, d.Notes...)
		}
	})
	if err != nil || overtaken {
		return err
	}
	for _, note := range d.Notes {
		a.Log.Info("replicas: "+note, "service", s.Name)
	}
	count, set := d.Set.Get()
	if !set {
		return nil
	}
	if err := a.Engine.Scale(ctx, s, count, d.Mark); err != nil {
		return err
	}
	w.replaced = s.Version
	return nil
}

// copyNotes adds the journal's new notes to this coordinator's history. A standby does so too, so the history outlasts a failover.
func (a *Autoscaler) copyNotes() {
	notes := a.Lease.Stored().Replicas.Notes
	if len(notes) > 0 && a.copied.IsZero() {
		for _, r := range a.Store.Records() {
			if r.Rule == model.RuleReplicas {
				a.copied = r.Time
			}
		}
	}
	for _, n := range notes {
		if n.Time.After(a.copied) {
			a.copied = n.Time
			a.Store.Save(a.State.Durable(), []state.Record{{Action: model.Action{
				Decision: model.Decision{Rule: model.RuleReplicas, Cause: model.CauseNone, Reason: n.Text},
				Time:     n.Time, Name: n.Service, Service: n.Service, Outcome: model.OutcomeApplied,
			}}})
		}
	}
}

// Replicas describes the scaled services as of the latest step, in order of name.
func (a *Autoscaler) Replicas() []api.Replicas {
	return *cmp.Or(a.described.Load(), new([]api.Replicas))
}

// UnpinReplicas hands a service's count back to Trimtab, and reports whether an operator had set it.
func (a *Autoscaler) UnpinReplicas(service string) (pinned bool, err error) {
	err = a.Lease.Update(context.Background(), func(s *election.ClusterState) {
		for id, r := range s.Replicas.Records {
			if r.Name != service {
				continue
			}
			var notes []string
			if pinned = r.Pinned; pinned {
				notes = append(notes, "the count has been unpinned")
			}
			s.Replicas = s.Replicas.With(time.Now().UTC(), id, service, r.Unpin(), notes...)
		}
	})
	if err != nil {
		return false, api.Unavailable(err)
	}
	return pinned, nil
}
