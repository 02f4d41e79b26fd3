package cgroupctl

import (
	"errors"
	"os"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testenv"
)

// kernelMiB is the unreclaimable memory that is not anonymous.
func (c *container) kernelMiB() float64 {
	anonymous := field([]byte(c.cgroup.get(memory, "memory.stat")), "active_anon", "inactive_anon")
	return float64(c.detail().Unreclaimable-model.Bytes(anonymous)) / float64(model.MiB)
}

// cachesMisses returns a directory whose file system keeps negative dentries, as tmpfs does not.
func cachesMisses(t *testing.T) string {
	dir, err := os.MkdirTemp("/var/tmp", "trimtab-test")
	if errors.Is(err, os.ErrNotExist) {
		return "/sys/kernel" // the smallest guest has no disk
	}
	check(t, err)
	t.Cleanup(func() { os.Remove(dir) })
	return dir
}

func TestKernelCachesAreReclaimable(t *testing.T) {
	c := newContainer(t)
	c.do("miss 60 %s", cachesMisses(t))
	settles(t, "charged MiB", 20, 1000, func() float64 { return float64(c.fastSample().Memory / model.MiB) })
	settles(t, "working set in MiB", 0, 10, func() float64 { return float64(c.detail().WorkingSet / model.MiB) })
	testenv.Eventually(t, "the limit is lowered", func() error { return c.Write(model.KnobMemory, mebibytes(16, 0)) })
	c.do("work 1")
}

func TestHeldKernelMemoryIsUnreclaimable(t *testing.T) {
	for _, kind := range []string{"pipes", "large-pipes", "sockets", "page-tables"} {
		t.Run(kind, func(t *testing.T) {
			c := newContainer(t)
			c.do("%s 24", kind)
			settles(t, "held by the kernel, in MiB", 22, 34, c.kernelMiB)
			if _, outgrown := errors.AsType[*OutgrownError](c.CheckMemory(model.LimitOf(20 * model.MiB))); !outgrown {
				t.Error("a limit of 20 MiB counts as safe")
			}
		})
	}
}

func TestKernelMemoryIsCountedOnlyWhenItMayHaveChanged(t *testing.T) {
	var k kernelMemory
	now := time.Now()
	for _, step := range []struct {
		name              string
		after             time.Duration
		total, held, want model.Bytes
	}{
		{"too little to count", 0, model.MiB, 0, model.MiB},
		{"the first count", 0, 30 * model.MiB, 2 * model.MiB, 2 * model.MiB},
		{"an idle group", time.Hour, 30 * model.MiB, 9 * model.MiB, 2 * model.MiB},
		{"buffers replace cache at the limit", 0, 30*model.MiB + 4096, 9 * model.MiB, 9 * model.MiB},
		{"a steady total", time.Second, 30 * model.MiB, 20 * model.MiB, 9 * model.MiB},
		{"a ramp", 0, 40 * model.MiB, 20 * model.MiB, 20 * model.MiB},
		{"too soon after a count", 10 * time.Millisecond, 50 * model.MiB, 30 * model.MiB, 20 * model.MiB},
		{"never above the total", 0, 5 * model.MiB, 30 * model.MiB, 5 * model.MiB},
	} {
		now = now.Add(step.after)
		got := k.unreclaimable(now, step.total, func(model.Bytes) (model.Bytes, int) { return step.held, 100 })
		if got != step.want {
			t.Errorf("%s: got %s, want %s", step.name, got, step.want)
		}
	}
}

func TestASampleSeesEveryOtherItem(t *testing.T) {
	for _, n := range []int{-16, 0, 10, 128, 256, 1000, 4096} {
		var got model.Bytes
		for i, weight := range sample(n, 64) {
			got += weight * model.Bytes(i%2)
		}
		if want := model.Bytes(max(n, 0) / 2); got < want*3/4 || got > want*5/4 {
			t.Errorf("%d of %d numbers are odd, want about half", got, n)
		}
	}
}
