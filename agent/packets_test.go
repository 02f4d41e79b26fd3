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

	"trimtab/internal/testbed"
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
