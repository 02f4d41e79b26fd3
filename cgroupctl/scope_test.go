package cgroupctl

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	sd "github.com/coreos/go-systemd/v22/dbus"

	"trimtab/model"
	"trimtab/test/testenv"
)

// fakeSystemd can stall and fail on cue, which the real one cannot. Like the
// real one it rewrites every limit of a real cgroup whenever it is told of one.
type fakeSystemd struct {
	cgroup *cgroup
	down   error
	asked  chan struct{}
	turns  chan error // each request waits for one, and fails with it

	mu      sync.Mutex
	applied []uint64
}

func (f *fakeSystemd) reachable() error { return f.down }

func (f *fakeSystemd) record(ctx context.Context, _ string, properties func() []sd.Property) (err error) {
	limit := properties()[0].Value.Value().(uint64)
	f.asked <- struct{}{}
	select {
	case err = <-f.turns:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return err
	}
	c := f.cgroup
	limitFile, _ := c.host.memoryFiles()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.applied = append(f.applied, limit>>20)
	c.setQuota(20000, 100000)
	if c.host.v2 {
		c.set(memory, "memory.low", "0")
	} else {
		c.set(pids, "pids.max", "max")
	}
	return errors.Join(c.try(cpu, "cpu.idle", "0"), c.try(memory, limitFile, strconv.FormatUint(limit, 10)))
}

func (f *fakeSystemd) hasApplied(t *testing.T, want string) {
	t.Helper()
	testenv.Eventually(t, "systemd is told", func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if got := fmt.Sprint(f.applied); got != want {
			return fmt.Errorf("applied %s MiB, want %s", got, want)
		}
		return nil
	})
}

func newScoped(t *testing.T) (*container, *fakeSystemd) {
	c := newContainer(t)
	c.set(model.KnobMemory, mebibytes(32, 0))
	fake := &fakeSystemd{cgroup: c.cgroup, asked: make(chan struct{}, 8), turns: make(chan error, 8)}
	c.host.systemd, c.scope = fake, newScope(c.Group, "/system.slice/docker-1.scope")
	return c, fake
}

func TestABusySystemdDelaysNothingAndEndsUpRight(t *testing.T) {
	c, systemd := newScoped(t)
	c.set(model.KnobWeight, idle())
	c.set(model.KnobMemory, mebibytes(48, 0))
	<-systemd.asked
	c.set(model.KnobMemory, mebibytes(64, 0))
	c.set(model.KnobMemory, mebibytes(96, 0))
	c.set(model.KnobCPU, quota(0.7, 0.1))
	want := c.all()

	systemd.turns <- nil
	systemd.turns <- errors.New("connection reset")
	systemd.turns <- nil
	systemd.hasApplied(t, "[48 96]")
	check(t, c.scope.close())
	if got := c.all(); got != want {
		t.Errorf("systemd left %+v, want %+v", got, want)
	}
	c.set(model.KnobMemory, mebibytes(96, 0))
	if c.scope.done != nil {
		t.Error("a limit that systemd has is recorded again")
	}
}

func TestAnAdoptedLimitIsRecorded(t *testing.T) {
	c, systemd := newScoped(t)
	systemd.turns <- nil
	check(t, c.Write(model.KnobMemory, mebibytes(32, 0)))
	systemd.hasApplied(t, "[32]")
}

func TestMemoryDoesNotChangeBehindSystemdsBack(t *testing.T) {
	c, systemd := newScoped(t)
	systemd.down = errors.New("no such socket")
	wantError(t, c.Write(model.KnobMemory, mebibytes(64, 0)), "systemd cannot be reached")
	systemd.down, c.scope = nil, newScope(c.Group, "/user.slice/user@1000.service/user.slice/docker-1.scope")
	wantError(t, c.Write(model.KnobMemory, mebibytes(64, 0)), "own systemd")
	wantError(t, c.Write(model.KnobMemory, mebibytes(24, 0)), "own systemd")
	if got := c.get(model.KnobMemory); got != mebibytes(32, 0) {
		t.Errorf("memory moved to %+v", got)
	}
	c.set(model.KnobMemory, mebibytes(32, 0))
	c.set(model.KnobCPU, quota(1, 0))
}

func TestRecordingEndsWithTheContainer(t *testing.T) {
	c, _ := newScoped(t)
	c.set(model.KnobMemory, mebibytes(64, 0))
	c.kill()
	c.cgroup.remove()
	check(t, c.Close())
	if c.scope.done != nil {
		t.Error("the recording outlived Close")
	}
}

func TestAnUpdateByTheRuntimeLosesNothing(t *testing.T) {
	c := newContainer(t)
	c.set(model.KnobMemory, mebibytes(48, 0))
	c.set(model.KnobCPU, quota(0.7, 0))
	c.set(model.KnobWeight, idle())
	want := c.all().With(model.KnobMemory, mebibytes(64, 0))
	refused := errors.New("refused half way")
	err := c.Preserve(func() error {
		check(t, c.Write(model.KnobMemory, want))
		limitFile, _ := c.host.memoryFiles()
		c.cgroup.set(memory, limitFile, "48M")
		c.cgroup.set(cpu, "cpu.idle", "0")
		c.cgroup.setQuota(20000, 100000)
		// A second update must not take the first one's values for those in force.
		return c.Preserve(func() error { return refused })
	})
	if got := c.all(); got != want || !errors.Is(err, refused) {
		t.Errorf("got %+v and %v, want %+v and the update's error", got, err, want)
	}
}

func TestTheLatestLimitIsRecordedAgainAfterAnUpdate(t *testing.T) {
	c, systemd := newScoped(t)
	systemd.turns <- nil
	systemd.turns <- nil
	check(t, c.Preserve(func() error {
		check(t, c.Write(model.KnobMemory, mebibytes(64, 0)))
		systemd.hasApplied(t, "[64]")
		return nil
	}))
	systemd.hasApplied(t, "[64 64]")
}

func TestASettingThatIsNoKnobSurvivesAChangeOfMemory(t *testing.T) {
	c, systemd := newScoped(t)
	in, file, value := memory, "memory.low", "8388608"
	if !c.host.v2 {
		in, file, value = pids, "pids.max", "100"
	}
	c.cgroup.set(in, file, value)
	systemd.turns <- nil
	check(t, c.Write(model.KnobMemory, mebibytes(64, 0)))
	check(t, c.scope.close())
	systemd.hasApplied(t, "[64]")
	if got := c.cgroup.get(in, file); got != value {
		t.Errorf("%s is %s, want %s", file, got, value)
	}
}
