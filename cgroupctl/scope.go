package cgroupctl

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"

	"trimtab/model"
)

const (
	writeWait    = 100 * time.Millisecond // how long Write waits for systemd
	closeWait    = 10 * time.Second       // how long Close does
	firstRetry   = 100 * time.Millisecond
	slowestRetry = 5 * time.Second
)

// scope is a cgroup that systemd made. At every reload systemd writes the limits that it knows of, which would kill a
// container that has outgrown them. So each change of memory is also recorded with systemd.
//
// Recording makes systemd apply every controller again, so the other knobs and settings are read before and put back
// after. One request is in flight at a time, and is never abandoned for a newer one, so that systemd cannot apply them out of order.
//
// The group's mutex guards the fields.
type scope struct {
	group *Group
	unit  string
	// nested scopes belong to a user's or a container's systemd, not the host's.
	nested bool

	// recorded is the memory knob as systemd is known to have it.
	recorded model.Optional[model.Limits]
	// done is non-nil while recording goes on, and is closed when it ends.
	done    chan struct{}
	cancel  context.CancelFunc
	failure error // of the latest attempt
	// overwritten is set if the runtime has told systemd a limit since the latest attempt began.
	overwritten bool
	closed      bool
}

func newScope(g *Group, cgroup string) *scope {
	parents, unit := path.Split(cgroup)
	if !strings.HasSuffix(unit, ".scope") {
		return nil
	}
	nested := slices.ContainsFunc(strings.Split(parents, "/"), func(part string) bool {
		return part != "" && !strings.HasSuffix(part, ".slice")
	})
	return &scope{group: g, unit: unit, nested: nested}
}

func (s *scope) reachable() error {
	if s.nested {
		return errors.New("the scope belongs to a user's or a container's own systemd; use the host's Docker engine")
	}
	return s.group.host.systemd.reachable()
}

// writeMemory writes the limit and tells systemd. It returns a channel to wait
// on if it has started a recording.
func (s *scope) writeMemory(to model.Limits) (<-chan struct{}, error) {
	g := s.group
	before, err := g.read(model.KnobMemory)
	if err != nil {
		return nil, err
	}
	// Without systemd, the next reload would undo growth and kill the container. A cut is refused too, since it could never be undone.
	if err := s.reachable(); err != nil {
		if before.Memory == wholePages(to.Memory) {
			return nil, nil
		}
		return nil, fmt.Errorf("systemd cannot be reached, and its next reload would undo a change of memory: %w", err)
	}
	// The file comes first: growth cannot wait for systemd.
	if err = g.writeAndKeep(model.KnobMemory, to); err != nil && !isAbsent(err) {
		return nil, err
	}
	want := model.Limits{}.With(model.KnobMemory, g.keep.limits)
	if before != want {
		s.recorded = model.Optional[model.Limits]{} // others may have told systemd otherwise
	}
	if s.recording() || s.recorded == model.Some(want) {
		return nil, err
	}
	s.startRecording()
	return s.done, err
}

func (s *scope) startRecording() {
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	s.done = make(chan struct{})
	go s.record(ctx)
}

// record runs until systemd has the latest memory limit.
func (s *scope) record(ctx context.Context) {
	g := s.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for pause := firstRetry; ctx.Err() == nil && g.alive() == nil; {
		var sent model.Limits
		s.overwritten = false
		if sent, s.failure = s.attempt(ctx); s.failure != nil {
			g.mu.Unlock()
			await(ctx.Done(), pause)
			g.mu.Lock()
			pause = min(2*pause, slowestRetry)
		} else if sent.With(model.KnobMemory, g.keep.limits) == sent && !s.overwritten {
			s.recorded = model.Some(sent)
			break
		}
	}
	s.cancel()
	done := s.done
	s.done = nil
	close(done)
}

// attempt tells systemd once, and returns what it was told. It releases the
// mutex while it waits.
func (s *scope) attempt(ctx context.Context) (sent model.Limits, err error) {
	g := s.group
	err = g.preserve(func() error {
		return g.host.systemd.record(ctx, s.unit, func() []sd.Property {
			g.mu.Lock()
			defer g.mu.Unlock()
			sent = sent.With(model.KnobMemory, g.keep.limits)
			return memoryProperties(sent, g.host.v2)
		})
	})
	return sent, err
}

func (s *scope) recording() bool { return s != nil && s.done != nil }

// recordAgain follows an update by the runtime, which may have told systemd of
// an older memory limit than the latest.
func (s *scope) recordAgain() {
	s.overwritten = true
	if !s.recording() && !s.closed && s.reachable() == nil {
		s.startRecording()
	}
}

func (s *scope) close() error {
	g := s.group
	g.mu.Lock()
	done, cancel := s.done, s.cancel
	s.closed = true
	g.mu.Unlock()
	if done == nil {
		return nil
	}
	if g.alive() == nil {
		await(done, closeWait)
	}
	cancel()
	<-done
	if s.failure == nil || g.alive() != nil {
		return nil //nolint:nilerr // a container that is gone needs no record
	}
	return fmt.Errorf("record the memory limit of %s with systemd, whose next reload will undo it: %w", s.unit, s.failure)
}

// awaitRecord waits up to 100 ms for systemd, so that a write is usually complete when it returns. After a timeout it
// does not wait for the next 5 s, since many containers may be growing at once.
func (h *Host) awaitRecord(done <-chan struct{}) {
	if slow := h.systemdSlow.Load(); done == nil || slow != nil && time.Since(*slow) < slowestRetry {
		return
	}
	if !await(done, writeWait) {
		h.systemdSlow.Store(new(time.Now()))
	}
}

// await reports whether done came in time.
func await(done <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
