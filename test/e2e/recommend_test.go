package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

// No service has opted in, and each spells its limits in another way. Those that spin are
// throttled, since even a busy machine would give each more than 2% of a core.
const unmanagedProject = `version: "3.8"
x-common: &common
  image: trimtab-workload
  network_mode: none
  stop_grace_period: 0s
services:
  short:
    <<: *common
    command: spin --threads=1
    cpus: 0.02
    mem_limit: 200m
    memswap_limit: 200m
  quota:
    <<: *common
    command: spin --threads=1
    cpu_quota: 2000
  long:
    <<: *common
    command: spin --threads=1
    deploy: {resources: {limits: {cpus: "0.02", memory: 200m}}}
  full:
    <<: *common
    command: serve
    network_mode: bridge
    mem_limit: 200m
    memswap_limit: 200m
`

func TestRecommendedOverrideDeploysAsItIs(t *testing.T) {
	h := newHost(t)
	h.must(h.LoadImage(t.Context()))
	compose := h.compose()
	base, sized := filepath.Join(t.TempDir(), "compose.yaml"), filepath.Join(t.TempDir(), "sized.yml")
	deploy := func(files ...string) {
		t.Helper()
		compose(append(files, "up", "-d")...)
	}
	h.must(os.WriteFile(base, []byte(unmanagedProject), 0o644))
	deploy("-f", base)

	running := func(service string) *container {
		t.Helper()
		run, err := h.Container(t.Context(), h.docker("ps", "--quiet", "--filter=label=com.docker.compose.service="+service))
		h.must(err)
		return &container{run, h}
	}
	full := running("full")
	h.eventually("one nearly fills its memory", func() error { return full.try("/hold?mib=170") })

	d := h.up()
	t.Parallel() // only here, so that the minute of watching passes while the serial tests run
	for _, seconds := range []int64{20, 40, 60} {
		h.eventually(fmt.Sprintf("all have been watched for %d s", seconds), func() error {
			services := ask[api.Recommendation](d, api.PathRecommend).Services
			watched := len(services) == 4
			for _, s := range services {
				watched = watched && s.WatchedSeconds >= seconds && (seconds < 60 || s.CPU.Saved < 0 || s.Memory.Saved < 0)
			}
			return unless(watched, services)
		})
	}
	h.must(mentions(h.trimtab("recommend"), "shop_long", "0.02 → ", "throttled", "no cut on less than a day", "memory rise by"))

	h.must(os.WriteFile(sized, []byte(h.trimtab("recommend", "--format", "compose", "--file", base, "--project", "shop")), 0o644))
	deploy("-f", base, "-f", sized)
	for name, memory := range map[string]model.Bytes{"short": 200 * model.MiB, "long": 200 * model.MiB, "quota": 0} {
		if l := running(name).limits(); l.CPU.Or(0) < 0.03 || l.Memory.Or(0) != memory {
			t.Errorf("%s now has %+v", name, l)
		}
	}
	if l := running("full").limits(); l.Memory.Or(0) < 255*model.MiB || l.Swap.Or(0) != 0 {
		t.Errorf("full now has %+v", l)
	}
}
