package e2e

import (
	"errors"
	"fmt"
	"testing"

	"trimtab/bench/protocols/servers"
	"trimtab/internal/api"
	"trimtab/model/slo"
	"trimtab/test/testenv"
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
			// The client does not time the opening of its connections, which is slower still, so only the median is bounded above.
			seen, tail := traffic[name], o.Client.P95.Seconds()*1000
			if seen.Source != slo.Wire || seen.P99MS.Or(0) < 0.6*tail-1 || seen.P50MS.Or(0) > 1.3*tail+1 || seen.ErrorRate > 0 {
				errs = append(errs, fmt.Errorf("%s: Trimtab shows %+v, and the client saw %+v", name, seen, o))
			}
		}
		return errors.Join(errs...)
	})
}
