package main

import (
	"log/slog"
	"testing"
	"time"

	"trimtab/test/testenv"
)

func shortCampaign(t *testing.T, binary string, patience time.Duration) *outcome {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "dockerd", "docker", "nsenter", "ip", "tc", "iptables")
	// The first faults are one of each kind.
	o := newOutcome()
	err := plan{faults: 23, seed: 1, short: true, meanGap: 400 * time.Millisecond, binary: binary, patience: patience, log: slog.New(slog.NewTextHandler(t.Output(), nil))}.run(t.Context(), o)
	if err != nil || o.readings == 0 {
		t.Fatalf("after %d readings: %v", o.readings, err)
	}
	return o
}

func TestAShortCampaignBreaksNoRule(t *testing.T) {
	for _, violation := range shortCampaign(t, "", 3*time.Minute).violations {
		t.Error(violation)
	}
}
