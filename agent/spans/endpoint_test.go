package spans

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// ports stands in for the host's network, and keeps who listens where.
type ports map[string]string

func (p ports) endpoint(setting string) *endpoint {
	return &endpoint{flag: "--zipkin-listen", setting: setting, port: 9411, serve: func(address string) (io.Closer, error) {
		if p[address] != "" {
			return nil, errors.New(address + " is in use")
		}
		p[address] = "trimtab"
		return closerFunc(func() error { delete(p, address); return nil }), nil
	}}
}

func (p ports) String() string { return strings.Join(slices.Sorted(maps.Keys(p)), " ") }

var bridge1, bridge2 = netip.MustParseAddr("172.17.0.1"), netip.MustParseAddr("172.18.0.1")

func TestWhereAnEndpointListens(t *testing.T) {
	for setting, want := range map[string]string{
		"":           "127.0.0.1:9411 172.18.0.1:9411",
		"9412":       "127.0.0.1:9412 172.18.0.1:9412",
		"[::1]:9000": "[::1]:9000",
		"Off":        "",
	} {
		p := ports{}
		e := p.endpoint(setting)
		must(t, e.open())
		e.follow([]netip.Addr{bridge1})
		e.follow([]netip.Addr{bridge2})
		if p.String() != want {
			t.Errorf("%q listens on %q, want %q", setting, p, want)
		}
		if e.close(); len(p) > 0 {
			t.Errorf("%q leaves %q open", setting, p)
		}
	}
}

func TestATakenPortIsNeverSnatched(t *testing.T) {
	p := ports{"127.0.0.1:9411": "zipkin"}
	if err := p.endpoint("9411").open(); err == nil {
		t.Error("a port that was asked for by name must be an error")
	}
	e := p.endpoint("")
	must(t, e.open())
	delete(p, "127.0.0.1:9411") // its owner restarts
	e.follow([]netip.Addr{bridge1})
	if err := e.err(); p.String() != "172.17.0.1:9411" || err == nil || !strings.Contains(err.Error(), "--zipkin-listen") {
		t.Errorf("listens on %q, and says %v", p, err)
	}
}

func TestABridgeWithNoAddressIsNoProblem(t *testing.T) {
	nowhere := netip.MustParseAddr("192.0.2.1")
	serve := func(address string) (io.Closer, error) { return net.Listen("tcp", address) }
	e := &endpoint{setting: "0", serve: serve}
	must(t, e.open())
	defer e.close()
	e.follow([]netip.Addr{nowhere})
	must(t, e.err())
	if (&endpoint{setting: nowhere.String() + ":0", serve: serve}).open() == nil {
		t.Error("an address that was asked for by name must be an error")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
