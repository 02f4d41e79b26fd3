package e2e

import (
	"errors"
	"fmt"
	"testing"

	"trimtab/deploy/protocols/servers"
	"trimtab/internal/api"
	"trimtab/internal/testenv"
	"trimtab/model/latency"
)

// This is a tolerant form of the latency benchmark. A throttled server keeps its
// requests in the socket's queue, so a figure that left the queue out would be far too low.
// The servers need their CPU, so it runs alone.
func TestThrottledServersShowTheLatencyThatTheirClientSees(t *testing.T) {
	if err := servers.Installed(); err != nil {
		testenv.Skip(t, err.Error())
	}
	h := newHost(t)
	set, err := servers.Start(t.Context(), h.Engine, t.TempDir(), 40)
	h.must(err)
	h.must(set.Throttle(t.Context(), true))

	h.eventually("Trimtab agrees with the client", func() error {
		// A new daemon has no earlier requests in its window.
		d := h.up()
		defer d.kill()
		d.ticks()
		outcomes, err := set.Send(t.Context(), servers.Load{Seconds: 4, Connections: 24})
		h.must(err)
		d.ticks()
		traffic := map[string]api.Traffic{}
		for _, c := range d.status().Containers {
			traffic[c.Name] = c.Traffic.Or(api.Traffic{})
		}
		errs := []error{unless(outcomes["gunicorn"].Throttled > 0, outcomes)}
		for name, o := range outcomes {
			// Of so few requests, the p99 may be anywhere near the top. Opening a connection may wait for one period more.
			seen, low, high := traffic[name], 0.6*o.Client.P95.Seconds()*1000-1, 1.3*o.Client.Max.Seconds()*1000+100
			if p99 := seen.P99MS.Or(0); seen.Source != latency.Wire || p99 < low || p99 > high || seen.ErrorRate > 0 {
				errs = append(errs, fmt.Errorf("%s: Trimtab shows %+v, and the client saw %+v", name, seen, o))
			}
		}
		return errors.Join(errs...)
	})
}
