// Package taps attaches an eBPF packet filter of package wire, a tap, to the network namespace of every container, and
// attributes the requests that each tap times to a container.
//
// Loading, attaching, reading and closing a filter all wait for the kernel. A Follower does them on a goroutine of its
// own, so none of its methods but Run ever blocks.
package taps

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/tracing/wire"
)

// A label's longest prefix must fit the filter. This does not compile otherwise.
const _ = uint(wire.MaxPrefix - model.MaxPathPrefix)

// retryAfter is how long a container or a namespace is left alone after a failure.
const retryAfter = 5 * time.Second

// Target is a running container that is to be timed.
type Target struct {
	ID, Service string
	// PID and Started tell one run of the container from the next.
	PID     int
	Started time.Time
	// Shared is set if its network namespace is the host's, or is also another container's.
	Shared bool
	// Exclude holds the path prefixes of the requests that do not count.
	Exclude []string
}

func (t Target) sameRun(other Target) bool {
	return t.ID == other.ID && t.PID == other.PID && t.Started.Equal(other.Started)
}

// Round is what a Follower has seen since the round before.
type Round struct {
	Time time.Time
	// Readings has an entry for each container that had traffic, even one that has exited since.
	Readings []model.PacketReading
	// Containers holds the state of each target, by id. A target that the Follower has not reached yet is missing.
	Containers map[string]State
	// Err says why some or all of this host's containers are not timed.
	Err error
}

// State says whether one run of a container is timed.
type State struct {
	PID int
	// Untimed is nil while it is timed.
	Untimed error
	// Listening holds the container's TCP ports, if its namespace is shared.
	Listening []uint16
}

// Follower attaches and closes taps as containers come, restart and go.
type Follower struct {
	maxConnections int
	log            *slog.Logger
	metrics        *metrics

	targets atomic.Pointer[[]Target]
	// changed signals that targets is new, and due that a round is wanted. Each holds at most one signal.
	changed, due chan struct{}
	rounds       chan Round

	// Only Run uses the fields from here on.
	monitor *wire.Monitor
	// home is the agent's own network namespace, which always counts as shared.
	home       cgroupctl.NamespaceID
	members    map[string]*member
	namespaces map[cgroupctl.NamespaceID]*namespace
	closing    sync.WaitGroup
}

// member is one run of a container in a namespace.
type member struct {
	Target
	// in is nil, and err says why, until the container's namespace has been found.
	in      *namespace
	err     error
	retryAt time.Time
	// failures counts the failed attempts to find the namespace.
	failures int
	// endedAt is when the run was seen to have ended. It is zero while the container runs.
	endedAt time.Time
}

// NewFollower returns a Follower that does nothing until Run. The filter tracks at most maxConnections in each namespace.
func NewFollower(maxConnections int, log *slog.Logger) *Follower {
	return &Follower{
		maxConnections: maxConnections, log: log, metrics: newMetrics(),
		changed: make(chan struct{}, 1), due: make(chan struct{}, 1), rounds: make(chan Round),
		members: map[string]*member{}, namespaces: map[cgroupctl.NamespaceID]*namespace{},
	}
}

// Follow replaces the containers to time. The caller leaves targets unchanged afterwards.
func (f *Follower) Follow(targets []Target) {
	f.targets.Store(&targets)
	signal(f.changed)
}

// RequestRound asks for the next Round to be sent on Rounds. The agent calls it once a second.
func (f *Follower) RequestRound() { signal(f.due) }

// Rounds carries the answers to RequestRound.
func (f *Follower) Rounds() <-chan Round { return f.rounds }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run follows the targets until ctx ends, and then closes every tap. If the filter
// cannot be loaded, it returns the reason at once.
func (f *Follower) Run(ctx context.Context) (err error) {
	if f.home, err = identify("/proc/thread-self/ns/net"); err != nil {
		return err
	}
	if f.monitor, err = wire.Open(f.maxConnections); err != nil {
		f.metrics.failed(stepLoad)
		return err
	}
	defer f.close()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-f.changed:
			f.setTargets(time.Now(), *f.targets.Load())
		case <-f.due:
			select {
			case f.rounds <- f.round(time.Now()):
			case <-ctx.Done():
				return nil
			}
		}
		f.attach(ctx, time.Now())
	}
}

// setTargets replaces the members with the containers that now run.
func (f *Follower) setTargets(now time.Time, targets []Target) {
	before := f.members
	f.members = make(map[string]*member, len(targets))
	for _, t := range targets {
		if m := before[t.ID]; m != nil && m.sameRun(t) {
			m.Target, f.members[t.ID] = t, m
			delete(before, t.ID)
		} else {
			f.members[t.ID] = &member{Target: t}
		}
	}
	// A run that has ended stays in its namespace until the next round, so that its last requests are counted.
	for _, m := range before {
		m.endedAt = now
	}
}

// attach finds the namespaces of new containers, and brings each tap in line with its namespace's containers.
func (f *Follower) attach(ctx context.Context, now time.Time) {
	for _, m := range f.members {
		if m.in == nil && !now.Before(m.retryAt) {
			if m.err = f.join(m); m.err != nil {
				m.retryAt, m.failures = now.Add(retryAfter), m.failures+1
				f.countFailure(stepAttach, m.err)
			}
		}
	}
	for _, n := range f.namespaces {
		if now.Before(n.retryAt) {
			continue
		}
		fresh := n.tap == nil
		if n.err = n.update(f.monitor); n.err != nil {
			n.retryAt = now.Add(retryAfter)
			f.countFailure(stepAttach, n.err)
		}
		// Attaching to a hundred namespaces can take seconds. The rest follow after the round.
		if ctx.Err() != nil || fresh && n.tap != nil && len(f.due) > 0 {
			return
		}
	}
}

// countFailure counts an error in the metrics, unless it only means that the container has exited.
func (f *Follower) countFailure(s step, err error) {
	if !errors.Is(err, cgroupctl.ErrGone) {
		f.metrics.failed(s)
	}
}

func (f *Follower) join(m *member) error {
	n, err := openNamespace(m.Target)
	if err != nil {
		return err
	}
	if known := f.namespaces[n.id]; known != nil {
		_ = n.close()
		n = known
	}
	n.home, f.namespaces[n.id] = n.id == f.home, n
	n.add(m)
	return nil
}

// round reads every tap. It then drops the runs that have ended, and closes the namespaces that have none left.
func (f *Follower) round(now time.Time) Round {
	r := Round{Time: now, Containers: make(map[string]State, len(f.members))}
	seen, errRead := f.monitor.Read()
	if errRead != nil {
		f.metrics.failed(stepRead)
	}
	taps := 0
	for id, n := range f.namespaces {
		r.Readings = append(r.Readings, n.attribute(now, seen[n.tap])...)
		n.dropEnded()
		if len(n.members) == 0 {
			delete(f.namespaces, id)
			f.release(n)
		} else if n.tap != nil {
			taps++
		}
	}
	f.metrics.taps.Set(float64(taps))
	slices.SortStableFunc(r.Readings, func(a, b model.PacketReading) int { return a.Time.Compare(b.Time) })

	for id, m := range f.members {
		state, known := m.state()
		// After a failed read, a container with no reading may still have had traffic, so it counts as not timed.
		if known && state.Untimed == nil && errRead != nil && !slices.ContainsFunc(r.Readings, func(p model.PacketReading) bool { return p.Container == id }) {
			state.Untimed = errRead
		}
		if known {
			r.Containers[id] = state
		}
	}
	if r.Err = errRead; r.Err == nil {
		r.Err = f.failure()
	}
	return r
}

var errNotFound = errors.New("its process cannot be found; an agent in a container needs the host's PID namespace")

// state returns whether the container is timed. It reports false while the container waits for its tap.
func (m *member) state() (s State, known bool) {
	s = State{PID: m.PID, Untimed: m.err}
	if n := m.in; n != nil {
		s.Listening, s.Untimed = n.ports.listening(m), n.untimed(m)
		if s.Untimed == nil && n.tap == nil {
			return s, false
		}
	}
	if errors.Is(s.Untimed, cgroupctl.ErrGone) {
		s.Untimed = errNotFound
	}
	return s, true
}

// failure returns one error that needs the operator's attention, or nil. A container may simply have exited, so a
// missing process counts only if it stays missing and no other is found.
func (f *Follower) failure() error {
	for _, id := range slices.Sorted(maps.Keys(f.members)) {
		m := f.members[id]
		err := m.err
		if m.in != nil {
			err = m.in.err
		}
		if err != nil && !errors.Is(err, cgroupctl.ErrGone) {
			return err
		} else if m.in == nil && m.failures > 1 && len(f.namespaces) == 0 {
			return errors.New("no container's process can be found; an agent in a container needs the host's PID namespace")
		}
	}
	return nil
}

// release closes a namespace's tap in the background, since the kernel takes some 20 ms for each.
func (f *Follower) release(n *namespace) {
	f.closing.Go(func() {
		if err := n.close(); err != nil {
			f.metrics.failed(stepClose)
			f.log.Warn("closing a packet filter", "error", err)
		}
	})
}

func (f *Follower) close() {
	for _, n := range f.namespaces {
		f.release(n)
	}
	f.closing.Wait()
	if err := f.monitor.Close(); err != nil {
		f.log.Warn("unloading the packet filter", "error", err)
	}
}

// Probe returns nil if this process can time packets. It loads the filter, and for a
// moment attaches it to this process's own namespace, with no port to time.
func Probe() error {
	monitor, err := wire.Open(0)
	if err != nil {
		return err
	}
	_, err = monitor.Attach(os.Getpid(), wire.Settings{OnlyPorts: true})
	return errors.Join(err, monitor.Close())
}
