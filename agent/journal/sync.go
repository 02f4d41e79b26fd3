package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	// maxDockerCalls bounds the updates under way, so that many containers growing together do not swamp Docker.
	maxDockerCalls = 4
	firstRetry     = 100 * time.Millisecond
	// lookUpEvery is how often Docker is asked whether a stopped container still exists.
	lookUpEvery = time.Minute
)

// GrowthRecord is a Growth in memory, with the progress of getting its latest limit into Docker's record. That record
// matters because a restart, a reload of systemd and any `docker update` under runc 1.2 write it to the kernel, which
// would kill a container that has outgrown it.
type GrowthRecord struct {
	Growth
	// busy is set while a call to Docker is under way, and done once the latest update has succeeded.
	busy, done bool
	// inspected is the limit that Docker was last seen to have.
	inspected model.Bytes
	// overruled is set if the operator has changed the limit during an update.
	overruled bool
	// outdated cancels an update that has not been sent yet.
	outdated *atomic.Bool
	askedAt  time.Time

	failures int
	err      error
	retryAt  time.Time
	// Decision is the reason for a stopped container's latest limit. It is published when Docker has taken the limit,
	// since that update is the only write.
	Decision *model.Decision
}

// Result is the outcome of one call to Docker.
type Result struct {
	id     string
	lookUp bool
	err    error
}

// confirmed reports whether Docker has the latest limit. An inspection may be
// older than the update, so the call's success alone does not rule out the limits before it.
func (r *GrowthRecord) confirmed() bool { return r.done && r.inspected == r.Latest() }

// Overruled reports whether the operator has replaced the limit, which ends the growth.
func (r *GrowthRecord) Overruled() bool { return r.overruled }

// JustAsked reports whether a call to Docker began in the last 5 seconds.
func (r *GrowthRecord) JustAsked(now time.Time) bool { return now.Sub(r.askedAt) < retryAfter }

// Supersede cancels an update that has not been sent yet, if the kernel now has a higher limit.
func (r *GrowthRecord) Supersede(inKernel model.Bytes) {
	if r.outdated != nil && inKernel > r.Latest() {
		r.outdated.Store(true)
	}
}

// Err returns the latest error once three updates in a row have failed, and otherwise nil.
func (r *GrowthRecord) Err() error {
	if r.failures < 3 {
		return nil
	}
	return r.err
}

// Growth returns a container's growth, or nil.
func (j *Journal) Growth(id string) *GrowthRecord { return j.growths[id] }

// Growths yields every growth.
func (j *Journal) Growths() iter.Seq[*GrowthRecord] { return maps.Values(j.growths) }

// StartGrowth adds a growth for a container that has its declared limit. The first Update writes it to disk.
func (j *Journal) StartGrowth(e Entry) *GrowthRecord {
	j.growths[e.ID] = &GrowthRecord{Growth: newGrowth(e), inspected: e.Declared.Memory.Or(0)}
	return j.growths[e.ID]
}

// Restoring reports whether a declared limit is still being written back to Docker's record.
func (j *Journal) Restoring() bool {
	for _, r := range j.growths {
		if !r.done && r.Err() == nil && r.Latest() == r.Declared {
			return true
		}
	}
	return false
}

// SyncConfig is what a Syncer needs. Its callbacks run on the goroutine that calls the Syncer.
type SyncConfig struct {
	Journal *Journal
	Engine  *docker.Engine
	Log     *slog.Logger
	// ReadOnly keeps Inspect from removing files, for an agent that does not enforce limits.
	ReadOnly bool
	// Background runs the calls to Docker.
	Background *sync.WaitGroup
	// Inspected reports whether Docker's changes to a container are passed to Inspect.
	Inspected func(id string) bool
	// Pin is called when the operator has set the memory limit of a container that is not inspected.
	Pin func(now time.Time, c model.Container, knobs []model.Knob)
	// Publish is called when Docker has taken a growth's Decision.
	Publish func(model.Action)
}

// Syncer writes grown memory limits to Docker's record, in the background. It is for one goroutine, which must
// pass each value from Results to Finish.
type Syncer struct {
	SyncConfig
	inFlight int
	results  chan Result
}

// NewSyncer returns a Syncer with no call in flight.
func NewSyncer(cfg SyncConfig) *Syncer {
	return &Syncer{SyncConfig: cfg, results: make(chan Result, maxDockerCalls)}
}

// Results carries the result of each call to Docker.
func (s *Syncer) Results() <-chan Result { return s.results }

// Inspect compares Docker's memory limit with the journal. It returns c with the limit that
// was declared. If the operator has replaced a recorded limit, it ends the growth and reports that, once.
func (s *Syncer) Inspect(c model.Container) (declared model.Container, overruled bool) {
	r := s.Journal.claimGrowth(c.ID)
	if r == nil || r.overruled {
		return c, false
	}
	declared, ours := r.asDeclared(c)
	r.inspected, r.overruled = c.Declared.Memory.Or(0), !ours
	s.settle(r)
	return declared, !ours
}

// settle forgets the limits that Docker can no longer show, and a growth that is over.
func (s *Syncer) settle(r *GrowthRecord) {
	switch {
	case r.busy:
	case r.overruled, r.confirmed() && r.Latest() == r.Declared:
		s.Journal.dropGrowth(r.ID, !s.ReadOnly)
	case r.confirmed():
		r.Recorded = []model.Bytes{r.Latest()}
	}
}

// Update asks Docker to record a limit, unless Docker has it or cannot be asked yet. group is nil for a container that does not run.
func (s *Syncer) Update(ctx context.Context, now time.Time, r *GrowthRecord, group *cgroupctl.Group, limit model.Bytes) {
	settled := r.done && r.Latest() == limit && (r.confirmed() || r.JustAsked(now))
	if settled || r.overruled || now.Before(r.retryAt) {
		return
	}
	next, store, outdated := r.with(limit), s.Journal.store, new(atomic.Bool)
	started := s.startCall(now, r, func() Result {
		// When the agent stops, the update gets 5 more seconds. If it were abandoned, Docker could apply it after the restore.
		ctx, cancel := withGrace(ctx, engineWait)
		defer cancel()
		return Result{next.ID, false, store.update(ctx, s.Engine, group, next, outdated)}
	})
	if started {
		r.Growth, r.done, r.outdated = next, false, outdated
	}
}

// CheckExists asks Docker, at most once a minute, whether a stopped container still exists. If not, Finish drops its growth.
func (s *Syncer) CheckExists(ctx context.Context, now time.Time, r *GrowthRecord) {
	if id := r.ID; now.Sub(r.askedAt) >= lookUpEvery {
		s.startCall(now, r, func() Result {
			_, err := s.Engine.Container(ctx, id)
			return Result{id, true, err}
		})
	}
}

func (s *Syncer) startCall(now time.Time, r *GrowthRecord, call func() Result) (started bool) {
	if r.busy || s.inFlight >= maxDockerCalls {
		return false
	}
	r.busy, r.askedAt = true, now
	s.inFlight++
	s.Background.Go(func() { s.results <- call() })
	return true
}

// withGrace returns a context that ends some time after its parent.
func withGrace(parent context.Context, grace time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}

// Finish takes in the result of a call. A failed update may be retried after 100 ms, doubling up to 5 s.
func (s *Syncer) Finish(now time.Time, result Result) {
	r := s.Journal.growths[result.id]
	s.inFlight--
	r.busy = false
	switch {
	case errors.Is(result.err, docker.ErrRemoved):
		s.Journal.dropGrowth(r.ID, true)
		return
	case result.lookUp:
	case errors.Is(result.err, docker.ErrChanged) && !s.Inspected(r.ID) && !r.outdated.Load():
		r.overruled = true
		s.Pin(now, model.Container{ID: r.ID, Name: r.Name}, []model.Knob{model.KnobMemory})
	case result.err != nil:
		r.err, r.retryAt = result.err, now.Add(min(firstRetry<<min(r.failures, 10), retryAfter))
		r.failures++
		s.Engine.Refresh(r.ID)
	default:
		r.done, r.err, r.failures = true, nil, 0
		if !s.Inspected(r.ID) {
			r.inspected = r.Latest()
		}
		if d := r.Decision; d != nil && d.To.Memory.Or(0) == r.Latest() {
			s.Publish(Entry{Name: r.Name, Service: r.Service}.Action(now, *d, model.OutcomeApplied))
		}
		r.Decision = nil
		s.Log.Info(describeRecord(r.Latest(), r.Declared), "container", r.Name, "rule", model.RuleRecord, "outcome", model.OutcomeApplied)
		s.Engine.Refresh(r.ID)
	}
	s.settle(r)
}

// Drain waits for the calls in flight, and finishes them.
func (s *Syncer) Drain(now time.Time) {
	for s.inFlight > 0 {
		s.Finish(now, <-s.results)
	}
}

func describeRecord(limit, declared model.Bytes) string {
	if limit == declared {
		return fmt.Sprintf("Docker has the declared memory limit of %v on record again", declared)
	}
	return fmt.Sprintf("Docker has a memory limit of %v on record, so that a restart or an update keeps it; %v is declared", limit, declared)
}
