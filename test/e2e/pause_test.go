package e2e

import (
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestEveryFormOfPauseNamesTheContainersNearTheirLimit(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// Its ceiling keeps it near its limit.
	tight := h.serve("tight", "--memory=64m enable=true memory.max=64m")
	roomy := h.serve("roomy", "--memory=256m enable=true")
	tight.get("/hold?mib=46")
	d := h.up()
	d.reports(roomy, "is sampled", sampled)
	d.reports(tight, "is near its limit", func(s api.Container) bool { return s.Memory.Used.Or(0) >= 46*model.MiB })

	warns := func(args ...string) {
		t.Helper()
		out := h.trimtab(append(args, "--state-dir", h.stateDir)...)
		if err := mentions(out, "Warning: tight is near its memory limit"); err != nil || strings.Contains(out, "roomy") {
			t.Errorf("trimtab %v says:\n%s", args, out)
		}
	}
	warns("pause")
	warns("pause", "tight", "--restore")
	warns("pause", "--addr", api.DefaultAddr)
	warns("pin", "tight", "--memory=64m")
	d.stop(syscall.SIGUSR1)
	warns("pause")
	warns("pause", "--restore")
}
