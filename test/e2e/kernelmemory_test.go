package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	// missingFiles fills any limit with negative dentries, and then keeps the kernel reclaiming them.
	// The kernel frees them only after an RCU grace period, so at full speed a busy machine kills it.
	missingFiles = `
import itertools, os, time
for i in itertools.count():
    os.access("/data/%0200d" % i, os.F_OK)
    if i % 200 == 0:
        time.sleep(0.01)
`
	// fullPipes queues 40 MiB that nobody reads, at about 6 MiB a second.
	fullPipes = `
import os, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
while not os.path.exists("/data/go"):
    time.sleep(0.05)
for _ in range(640):
    os.write(os.pipe()[1], bytes(65536))
    time.sleep(0.01)
open("/data/done", "w").close()
time.sleep(3600)
`
	tight = "--memory=32m --memory-swap=32m enable=true memory.max=256m"
)

func (h *host) diskDir() string {
	dir, err := testbed.DiskDir()
	h.must(err)
	h.t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestKernelCachesMoveNoLimit(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"cgroup", "docker"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			d := h.up("--stats-source", source)
			c := h.program("misses", tight+" --volume="+h.diskDir()+":/data", python, "-c", missingFiles)
			h.eventually("the cache fills the limit", func() error { k := c.kernel(); return unless(k.Memory > 28*model.MiB, k) })
			d.reports(c, "is sampled", sampled)
			for range 3 {
				d.ticks()
				if used := d.reports(c, "is sampled", sampled).Memory.Used.Or(0); used > 20*model.MiB {
					t.Errorf("its working set is %v", used)
				}
			}
			if limit := c.limits().Memory.Or(0); limit != 32*model.MiB {
				t.Errorf("the limit has moved to %v", limit)
			}
		})
	}
}

func TestPipeBuffersGrowALimit(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d, dir := h.up(), h.diskDir()
	c := h.program("pipes", tight+" --volume="+dir+":/data", python, "-c", fullPipes)
	d.reports(c, "is sampled", sampled)
	h.must(os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	h.eventually("it lives to fill them all", func() error { _, err := os.Stat(filepath.Join(dir, "done")); return err })
	c.reaches("has grown", func(l model.Limits) bool { return l.Memory.Or(0) > 40*model.MiB })
}
