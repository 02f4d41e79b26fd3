package daemon

import (
	"log/slog"
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model/route"
	"trimtab/test/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A reload that fails goes back to the old options, whatever has become of their files.
func TestCertificatesAreReadOnceForEachConfig(t *testing.T) {
	cert := testenv.Certificate(t)
	o := Options{Role: Gateway, TLSListen: "127.0.0.1:0", TLSCert: cert, Gateway: GatewayOptions{Listen: "127.0.0.1:0", Cert: cert}}
	var err error
	o.Gateway.Classes, err = route.ParseClasses("gold=1")
	must(t, err)
	must(t, o.Load())
	must(t, os.Remove(cert))
	d := &instance{Options: o, log: slog.New(slog.DiscardHandler), metrics: prometheus.NewRegistry()}
	secure, err := d.tlsListener()
	must(t, err)
	must(t, secure.Close())
	_, front, err := d.openGateway("")
	must(t, err)
	must(t, front.Close())
}
