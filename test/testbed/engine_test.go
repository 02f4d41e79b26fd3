package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"trimtab/model"
	"trimtab/test/testenv"
)

func TestEngineRunsAContainerAndLeavesNothing(t *testing.T) {
	t.Parallel()
	ctx, e := t.Context(), New(t)
	c, err := e.Run(ctx, "web", []string{"--cpus=0.5", "--memory=64m", "--cpuset-cpus=0"}, "serve")
	if err != nil {
		t.Fatal(err)
	}
	answers := func() error {
		resp, err := e.HTTP().Get("http://" + c.IP + ":8080/healthz")
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	testenv.Eventually(t, "the container answers", answers)
	k, err := c.Kernel()
	if l := k.Limits; err != nil || l.CPU.Or(0) != 0.5 || l.Memory.Or(0) != 64*model.MiB || l.CPUSet != "0" || k.CPUTime == 0 || k.Memory == 0 {
		t.Errorf("Kernel() = %+v, %v", k, err)
	}
	if routes, err := e.Command(ctx, "ip", "route", "show", "default").Output(); err != nil || len(routes) > 0 {
		t.Errorf("default route %q, %v; want none", routes, err)
	}

	if err := e.Restart(ctx); err != nil {
		t.Fatal(err)
	}
	if again, err := e.Container(ctx, "web"); err != nil || *again != *c {
		t.Errorf("after a restart the container is %+v, %v; want %+v", again, err, c)
	}
	testenv.Eventually(t, "the container still answers", answers)

	if _, err := e.Docker(ctx, "pause", "web"); err != nil {
		t.Fatal(err)
	}
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	for _, pid := range []int{c.PID, e.PID()} {
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid)); err == nil {
			t.Errorf("process %d outlived the engine", pid)
		}
	}
	for _, parent := range []string{"/tmp", cgroupRoot, cgroupRoot + "/*"} {
		if left, _ := filepath.Glob(filepath.Join(parent, e.Name())); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}
}

func TestEnginesAreDistinct(t *testing.T) {
	t.Parallel()
	var ids []string
	for _, e := range []*Engine{New(t), New(t)} {
		out, err := e.CommandAs(t.Context(), 65534, "docker", "info", "--format", "{{.ID}}").Output()
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, strings.TrimSpace(string(out)))
	}
	if ids[0] == ids[1] {
		t.Errorf("both engines have the id %q", ids[0])
	}
}

func TestAbandonedStartIsCleanedUp(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "dockerd", "nsenter", "ip")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := StartEngine(ctx)
	if !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "remove engine") {
		t.Errorf("StartEngine: %v; want only the cancellation", err)
	}
}
