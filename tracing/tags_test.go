package tracing

import (
	"strings"
	"testing"

	"trimtab/model"
)

type wireFormat struct {
	encode func(model.Span, ...string) []byte
	decode decoder
}

var wireFormats = map[string]wireFormat{
	"Zipkin": {zipkinProtoOf, decodeZipkinProto}, "OTLP": {otlpProtoOf, decodeOTLPProto}, "Jaeger": {jaegerThriftOf, decodeJaegerThrift},
}

// decodeAll returns a span as each format decodes it, with tags such as "a=1 b=2".
func decodeAll(t *testing.T, s model.Span, tags string) map[string]model.Span {
	var extra []string
	for tag := range strings.FieldsSeq(tags) {
		name, value, _ := strings.Cut(tag, "=")
		extra = append(extra, name, value)
	}
	decoded := map[string]model.Span{}
	for name, f := range wireFormats {
		if err := f.decode(f.encode(s, extra...), func(s model.Span, err error) { decoded[name] = must(s, err) }); err != nil {
			t.Fatal(err)
		}
	}
	return decoded
}

func TestACalleeIsNamedByItsPeer(t *testing.T) {
	for tags, want := range map[string]string{
		"db.system.name=redis server.address=cache server.port=6379":                 "cache",
		"db.system=redis net.peer.name=sessions":                                     "sessions",
		"db.type=sql peer.hostname=db":                                               "db",
		"db.type=sql peer.address=db:5432":                                           "db",
		"db.system=redis peer.service=redis server.address=cache":                    "cache",
		"peer.service=mysql net.peer.name=orders-db":                                 "orders-db",
		"db.system=redis peer.service=sessions server.address=cache":                 "sessions",
		"db.system=redis server.address=10.0.0.5 net.sock.peer.name=cache":           "cache",
		"db.system=postgresql db.connection_string=postgresql://ann:secret@db/x?a=b": "db",
		"db.system=mssql db.connection_string=Password=p@ss;Server=tcp:db,1433":      "db",
		"db.system=mssql db.connection_string=Password=p@ss":                         "mssql",
		"db.system=redis network.peer.address=10.0.0.5":                              "redis@10.0.0.5",
		"db.type=redis peer.ipv4=167772166 peer.port=6379":                           "redis@10.0.0.6:6379",
		"db.system=redis server.address=localhost server.port=6380":                  "redis@localhost:6380",
		"db.system=postgresql db.name=orders":                                        "postgresql/orders",
		"db.system=redis db.namespace=0":                                             "redis",
		"messaging.system=kafka peer.service=kafka server.address=events":            "events",
		"peer.service=kafka net.peer.ip=10.0.0.7":                                    "kafka",
		"http.host=pay:80 net.peer.ip=10.0.0.7":                                      "pay",
	} {
		for format, got := range decodeAll(t, span(2, 1, "a", client, 0, 9), tags) {
			if got.Peer != want {
				t.Errorf("%s in %s: got %q, want %q", tags, format, got.Peer, want)
			}
		}
	}
	for format, got := range decodeAll(t, span(2, 1, "a", none, 0, 9), "db.type=redis peer.hostname=cache") {
		if got.Peer != "cache" {
			t.Errorf("with no kind, in %s: got %q", format, got.Peer)
		}
	}
	for format, got := range decodeAll(t, span(2, 1, "a", server, 0, 9), "server.address=itself") {
		if got.Peer != "" {
			t.Errorf("a server in %s has the peer %q", format, got.Peer)
		}
	}
}

func TestOnlyTheServersFaultsAreFailures(t *testing.T) {
	for tags, want := range map[string]bool{
		"http.response.status_code=503":               true,
		"http.status_code=500":                        true,
		"http.status_code=200":                        false,
		"http.status_code=200 error=true":             true,
		"http.status_code=404 error=true":             false,
		"http.status_code=429 otel.status_code=ERROR": false,
		"error=404":                                       false,
		"error= error.type=java.io.IOException":           true,
		"rpc.grpc.status_code=14 http.status_code=200":    true,
		"rpc.grpc.status_code=0":                          false,
		"rpc.grpc.status_code=5 error=true":               false,
		"rpc.response.status_code=DEADLINE_EXCEEDED":      true,
		"grpc.status_code=INVALID_ARGUMENT error=invalid": false,
		"grpc.code=Canceled error=true":                   false,
	} {
		for format, got := range decodeAll(t, span(1, 0, "a", server, 0, 9), tags) {
			if got.Failed != want {
				t.Errorf("%s in %s: failed is %v", tags, format, got.Failed)
			}
		}
	}
	r := newRig(Limits{})
	post(r.OTLP(), otlpPath, strings.NewReader(strings.Replace(otlpExport,
		`"db.system","value":{"stringValue":"redis"}`, `"http.status_code","value":{"intValue":"502"}`, 1)))
	if got := r.got(); got[0].Failed || !got[1].Failed {
		t.Errorf("in OTLP's JSON: got %+v", got)
	}
}

func TestAnOperationsNameIsBounded(t *testing.T) {
	long := strings.Repeat("/1", maxNameBytes/2)
	if got := Operation(model.Span{Method: long, Path: long}); len(got) > maxNameBytes {
		t.Errorf("it has %d bytes", len(got))
	}
}
