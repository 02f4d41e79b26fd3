package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"trimtab/model"
)

// transfer returns the rates at which a container sends and receives.
func (c *container) transfer() (egress, ingress model.Bitrate) {
	c.h.t.Helper()
	const size = 2_000_000
	timed := func(method, path string, body []byte) model.Bitrate {
		began := time.Now()
		status, _, err := c.h.request(method, c.url(path), bytes.NewReader(body), nil)
		c.h.must(err)
		c.h.must(unless(status == http.StatusOK, status))
		return model.Bitrate(8 * size / time.Since(began).Seconds())
	}
	return timed(http.MethodGet, fmt.Sprint("/bytes?n=", size), nil), timed(http.MethodPost, "/bytes", make([]byte, size))
}

func TestBandwidthIsShapedBothWays(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.serve("web", "enable=true net.egress=20mbit net.ingress=10mbit")
	d := h.up()
	d.decided(web, model.KnobEgress, model.RuleLabel)
	d.decided(web, model.KnobIngress, model.RuleLabel)
	// A busy machine can make a transfer slow, but never fast.
	h.eventually("both rates are near their ceilings", func() error {
		egress, ingress := web.transfer()
		if egress > 23e6 || ingress > 11.5e6 {
			t.Fatalf("sent at %v and received at %v", egress, ingress)
		}
		t.Logf("sent at %v and received at %v", egress, ingress)
		return unless(egress > 15e6 && ingress > 7.5e6, []model.Bitrate{egress, ingress})
	})

	d.stop(syscall.SIGTERM)
	h.eventually("the ceilings are gone", func() error {
		egress, ingress := web.transfer()
		return unless(egress > 60e6 && ingress > 60e6, []model.Bitrate{egress, ingress})
	})
}

func TestSharedNetworksAreReportedAndNotShaped(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const shaped = " enable=true net.egress=1mbit net.ingress=1mbit"
	onHost, owner := h.run("on-host", "--network=host"+shaped, "idle"), h.run("owner", shaped, "idle")
	hostBefore, ownerBefore := onHost.settings().network, owner.settings().network
	d := h.up()
	h.eventually("a network of its own is shaped", func() error { s := owner.settings(); return unless(s.shaped(), s) })

	joiner := h.run("joiner", "--network=container:owner"+shaped, "idle")
	for _, c := range []*container{onHost, owner, joiner} {
		entry := d.reports(c, "cannot be shaped", has(model.ProblemUnsupported))
		h.must(mentions(problem(entry.Problems, model.ProblemUnsupported), "shared"))
	}
	h.eventually("shaping ends once it is shared", func() error { s := owner.settings(); return unless(s.network == ownerBefore, s) })
	if now := onHost.settings().network; now != hostBefore {
		t.Errorf("the host's network went from %q to %q", hostBefore, now)
	}
}
