package e2e

import (
	"context"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"trimtab/model"
	"trimtab/model/route"
)

func TestLimitsAreManagedWhileAReloadDrainsTheGateway(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.serve("slow", "--cpus=0.05 http.port=8080 http.host=*", "--work=1h")
	d := h.up("--gateway-listen=8080", "--gateway-drain=1h")
	d.queue("slow", "is routed", func(route.Queue) bool { return true })
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, gatewayURL, nil)
	h.must(err)
	go func() {
		if response, err := h.HTTP().Transport.RoundTrip(request); err == nil {
			response.Body.Close()
		}
	}()
	d.queue("slow", "has the request", func(q route.Queue) bool { return q.InFlight > 0 })

	h.must(d.cmd.Process.Signal(syscall.SIGUSR2))
	h.eventually("the drain begins", func() error { return mentions(d.log(), "reloading") })
	late := h.run("late", "--cpus=0.5 enable=true cpu.max=0.3", "idle")
	late.reaches("is managed", func(l model.Limits) bool { return l.CPU.Or(1) <= 0.3 })

	if strings.Contains(d.log(), "handing over") {
		t.Fatal("the drain ended by itself")
	}
	hangUp()
	h.eventually("the reload ends", func() error { return mentions(d.log(), "handing over") })
	d.ready().stop(syscall.SIGTERM)
	late.reaches("is restored", func(l model.Limits) bool { return l.CPU.Or(0) == 0.5 })
}
