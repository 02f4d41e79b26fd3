package docker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"

	"trimtab/model"
	"trimtab/test/testenv"
)

const never = time.Hour

func connect(t *testing.T) *Engine {
	t.Helper()
	e, err := Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

// recorder keeps all that a callback was given until the test ends.
type recorder[T any] struct {
	t    *testing.T
	mu   sync.Mutex
	seen []T
}

func record[T any](t *testing.T, run func(context.Context, func(T))) *recorder[T] {
	r := &recorder[T]{t: t}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		run(t.Context(), func(v T) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.seen = append(r.seen, v)
		})
	})
	return r
}

func recordStats(t *testing.T, e *Engine, id string) *recorder[model.Sample] {
	return record(t, func(ctx context.Context, yield func(model.Sample)) { e.Stats(ctx, id, yield) })
}

func (r *recorder[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

// until waits for the latest value to pass, and returns it.
func (r *recorder[T]) until(what string, pass func(T) bool) (latest T) {
	r.t.Helper()
	testenv.Eventually(r.t, what, func() error {
		if all := r.all(); len(all) > 0 {
			if latest = all[len(all)-1]; pass(latest) {
				return nil
			}
		}
		return fmt.Errorf("the latest is %+v", latest)
	})
	return latest
}

// named returns the zero Container if there is none of that name.
func named(s Snapshot, name string) model.Container {
	if i := slices.IndexFunc(s.Containers, func(c model.Container) bool { return c.Name == name }); i >= 0 {
		return s.Containers[i]
	}
	return model.Container{}
}

func holds(n int) func(Snapshot) bool {
	return func(s Snapshot) bool { return s.Err == nil && len(s.Containers) == n }
}

func TestDroppedEventsAreCaught(t *testing.T) {
	f := newFakeEngine(t, 50)
	snapshots := record(t, f.connect(t, 10*time.Millisecond).Follow)
	first := snapshots.until("all are known", holds(50))
	f.locked(func() {
		delete(f.containers, "c07")
		f.containers["c31"].pid = 200
		f.containers["new"] = &fakeContainer{pid: 300}
	})
	snapshots.until("the exit, restart and start are seen", func(s Snapshot) bool {
		return named(s, "c07").PID == 0 && named(s, "c31").PID == 200 && named(s, "new").PID == 300
	})
	if named(first, "c07").PID != 100 || named(first, "c31").PID != 100 {
		t.Errorf("an earlier snapshot changed to %+v", first)
	}
}

func TestAContainerIsStoppingFromItsSignalUntilItsNextStart(t *testing.T) {
	f := newFakeEngine(t, 1)
	snapshots := record(t, f.connect(t, never).Follow)
	id := snapshots.until("it is known", holds(1)).Containers[0].ID
	for _, action := range []events.Action{events.ActionKill, events.ActionStart} {
		f.events <- events.Message{
			Type: events.ContainerEventType, Action: action, TimeNano: time.Now().UnixNano(),
			Actor: events.Actor{ID: id, Attributes: map[string]string{"signal": "15"}},
		}
		snapshots.until("it follows the event", func(s Snapshot) bool { return s.Containers[0].Stopping == (action == events.ActionKill) })
	}
}

func TestRelistingIsCheapAndQuiet(t *testing.T) {
	f := newFakeEngine(t, 50)
	snapshots := record(t, f.connect(t, 10*time.Millisecond).Follow)
	snapshots.until("all are known", holds(50))
	announced := len(snapshots.all())
	var lists, inspections int
	testenv.Eventually(t, "it has relisted often", func() error {
		if f.locked(func() { lists, inspections = f.lists, f.inspections }); lists < 30 {
			return fmt.Errorf("%d lists", lists)
		}
		return nil
	})
	if inspections > 50+lists*5 {
		t.Errorf("%d lists of 50 containers cost %d inspections", lists, inspections)
	}
	if extra := len(snapshots.all()) - announced; extra > 0 {
		t.Errorf("%d snapshots were announced with nothing changed", extra)
	}
}

func TestRefresh(t *testing.T) {
	f := newFakeEngine(t, 1)
	e := f.connect(t, never)
	snapshots := record(t, e.Follow)
	snapshots.until("it is known", holds(1))
	f.locked(func() { f.containers["c00"].pid = 200 })
	e.Refresh("c00")
	snapshots.until("it is inspected again", func(s Snapshot) bool { return named(s, "c00").PID == 200 })
}

func TestStuckContainersHideNoOtherAndAreNotGone(t *testing.T) {
	f := newFakeEngine(t, 20)
	for i := range 2 * inspectors {
		f.containers[fmt.Sprintf("c%02d", i)].hangs = true
	}
	f.containers["c16"].fails = true
	snapshots := record(t, f.connect(t, never).Follow)
	snapshots.until("the healthy ones are known", holds(3))

	f.locked(func() {
		f.containers["c16"].fails, f.containers["c17"].fails, f.containers["c18"].hangs = false, true, true
	})
	f.emit(events.ActionUpdate, "c17")
	f.emit(events.ActionUpdate, "c18")
	f.locked(func() { f.containers["c19"].pid = 200 })
	f.emit(events.ActionStart, "c19")
	snapshots.until("the others are still followed", func(s Snapshot) bool { return len(s.Containers) == 4 && named(s, "c19").PID == 200 })
	for _, s := range snapshots.all() {
		if len(s.Containers)+len(s.Undescribed) != 20 || s.Err != nil {
			t.Errorf("a container looked gone in %+v", s)
		}
	}
}

func TestHangingInspectionIsRetried(t *testing.T) {
	f := newFakeEngine(t, 1)
	f.containers["c00"].hangs = true
	e := f.connect(t, never)
	e.intervals.call = 300 * time.Millisecond
	snapshots := record(t, e.Follow)
	snapshots.until("it is undescribed", func(s Snapshot) bool { return len(s.Undescribed) == 1 })
	f.locked(func() { f.containers["c00"].hangs = false })
	snapshots.until("it is described", holds(1))
}

func TestVersionIsRenegotiated(t *testing.T) {
	f := newFakeEngine(t, 1)
	snapshots := record(t, f.connect(t, never).Follow)
	samples := recordStats(t, f.connect(t, never), "c00")
	for pid, version := range []string{"1.41", "1.51", "1.44"} {
		f.locked(func() { f.version, f.containers["c00"].pid = version, pid+1 })
		wrapConflict := time.Now()
		f.server.CloseClientConnections()
		snapshots.until("Follow speaks "+version, func(s Snapshot) bool { return s.Err == nil && named(s, "c00").PID == pid+1 })
		samples.until("Stats speaks "+version, func(s model.Sample) bool { return s.Time.After(wrapConflict) })
	}
}

func TestSilentStatsStreamIsReopened(t *testing.T) {
	e := newFakeEngine(t, 1).connect(t, never)
	e.intervals.call = 300 * time.Millisecond
	samples := recordStats(t, e, "c00")
	first := samples.until("a sample arrives", func(model.Sample) bool { return true })
	samples.until("another arrives", func(s model.Sample) bool { return s.Time.After(first.Time) })
}

func TestConnectNamesTheCause(t *testing.T) {
	refusal := func(want string) {
		t.Helper()
		ctx := t.Context()
		if want == "no answer" {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
		}
		_, err := Connect(ctx)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), os.Getenv("DOCKER_HOST")) {
			t.Errorf("Connect: %v; want the socket and %q", err, want)
		}
	}
	listener := listenAsDocker(t)
	refusal("no answer")
	listener.SetUnlinkOnClose(false)
	listener.Close()
	refusal("connection refused; start Docker")
	if err := os.Remove(listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	refusal("the socket does not exist; start Docker")
}
