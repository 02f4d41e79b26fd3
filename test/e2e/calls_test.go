package e2e

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/calls"
)

func TestACalleeIsNamedWithNoSpans(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	// Front calls mid by its address, and mid calls back through the host's published port.
	back := h.serve("back", "--network=shop --publish=9090:8080", "--work=100us")
	mid := h.serve("mid", "--network=shop", "--work=100us", "--call=http://10.7.0.1:9090/")
	front := h.serve("front", "--network=shop enable=true slo=p90=200ms", "--work=100us", "--call="+mid.url("/"))
	d := h.up("--window=2s")

	var client sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer client.Wait()
	defer stop()
	client.Go(func() {
		for load.Sleep(ctx, 100*time.Millisecond) == nil {
			client.Go(func() { _, _ = front.fetch("/")(ctx) }) // some steps make requests fail
		}
	})
	explained := func(cause model.Cause, callee, reason string) {
		t.Helper()
		h.eventually("explain says that front "+reason, func() error {
			e := report[api.Explanation](d, "explain", "front")
			return unless(e.Cause == cause && e.Callee == callee && strings.Contains(e.Reason, reason), e.Reason)
		})
	}

	h.eventually("the map has the chain", func() error {
		var arrows []string
		for _, e := range slices.DeleteFunc(report[api.Graph](d, "graph").Edges, func(e calls.Edge) bool { return !e.WaitShare.Known() }) {
			arrows = append(arrows, e.Caller+" → "+e.Callee)
		}
		return unless(slices.Equal(arrows, []string{"front → mid", "mid → back"}), arrows)
	})
	explained(model.CauseNone, "", "inside its SLO")

	back.get("/tune?sleep=400ms")
	explained(model.CauseDownstream, "back", "through mid")
	t.Log("\n" + h.trimtab("graph") + h.trimtab("explain", "front"))

	h.docker("pause", "mid")
	explained(model.CauseDownstream, "mid", "does not answer")
}
