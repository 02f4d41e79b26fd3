//go:build full

package main

import (
	"log/slog"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func TestFullConsolidationsBreakNoRule(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "dockerd", "docker", "nsenter", "ip", "iptables")
	var o outcome
	err := plan{rounds: len(endings), seed: 1, patience: 3 * time.Minute, log: slog.New(slog.NewTextHandler(t.Output(), nil))}.consolidate(t.Context(), &o)
	if err != nil || len(o.violations) > 0 || len(o.consolidations) != len(endings) || o.consolidationKills == 0 {
		t.Errorf("got %+v, %v", o, err)
	}
}
