package agent

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/testbed"
)

func TestARemoteEnginesPacketsAreNotTimed(t *testing.T) {
	engine := testbed.New(t)
	_, err := engine.Run(t.Context(), "web", nil, "idle")
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "docker"})
	proxy.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", strings.TrimPrefix(engine.Host(), "unix://"))
	}}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_HOST", "tcp://"+server.Listener.Addr().String())

	const says = "cannot time packets"
	findings, _ := Diagnose(t.Context(), t.TempDir())
	if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Detail == says+": "+errRemoteEngine.Error() }) {
		t.Errorf("doctor finds %+v", findings)
	}
	coordinator := &scripted{}
	stop := start(t, t.TempDir(), coordinator)
	coordinator.awaitProblem(t, says)
	stop(nil)
	if all := coordinator.last.Containers; len(all) != 1 || all[0].Timed || all[0].Untimed != errRemoteEngine.Error() {
		t.Errorf("the report has %+v", all)
	}
}

func TestControllersGetOnlyPacketsThatRepresentTheService(t *testing.T) {
	answered := func(port uint16) model.PortTimings {
		return model.PortTimings{Port: port, Timings: model.Timings{Succeeded: model.Histogram{{Duration: time.Millisecond, Count: 1}}}}
	}
	unpaired := func(reason model.UnpairedReason) model.PortTimings {
		return model.PortTimings{Port: 443, Timings: model.Timings{Unpaired: []model.Unpaired{{Reason: reason, Turns: 20}}}}
	}
	for name, test := range map[string]struct {
		before        model.PortTimings
		bySpans, want bool
	}{
		"paired requests":  {before: answered(80), want: true},
		"streams":          {before: unpaired(model.UnpairedStream), want: true},
		"HTTP/2 under TLS": {before: unpaired(model.UnpairedHTTP2TLS)},
		"a queue consumer": {bySpans: true},
	} {
		c, now := &tracked{}, time.Now()
		c.Active, c.Labels.SLO = true, model.Some(model.SLO{Quantile: 0.99, Target: time.Second})
		c.Policy = model.ServicePolicy{BySpans: test.bySpans, Latency: model.Some(model.Latency{Observed: time.Minute})}
		c.observePackets(now.Add(-5*time.Second), model.Packets{Ports: []model.PortTimings{test.before}})
		c.observePackets(now, model.Packets{Ports: []model.PortTimings{answered(9090)}})
		c.disk.pairedAt = now
		if d := (&Agent{}).diskContainer(now, c, model.Usage{}, nil); c.usesPackets() != test.want || d.Reported.Known() == test.want {
			t.Errorf("%s: the disk controller gets %+v", name, d)
		}
	}

	c := &tracked{}
	c.Labels.SLOPorts, c.Policy.Ingress = []uint16{8080}, []model.PublishedPort{{Published: 80, Target: 8080}, {Published: 90, Target: 9090}}
	got := c.onSLOPorts(model.Packets{Ports: []model.PortTimings{answered(80), answered(90), answered(8080), answered(9090)}}).Ports
	if len(got) != 2 || got[0].Port != 80 || got[1].Port != 8080 {
		t.Errorf("behind the routing mesh, these count: %+v", got)
	}
}
