package decode_test

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/otlp"
)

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
		for format, got := range spantest.DecodeAll(t, spantest.Span(2, 1, "a", model.KindClient, 0, 9), tags) {
			if got.Peer != want {
				t.Errorf("%s in %s: got %q, want %q", tags, format, got.Peer, want)
			}
		}
	}
	for format, got := range spantest.DecodeAll(t, spantest.Span(2, 1, "a", model.KindUnspecified, 0, 9), "db.type=redis peer.hostname=cache") {
		if got.Peer != "cache" {
			t.Errorf("with no kind, in %s: got %q", format, got.Peer)
		}
	}
	for format, got := range spantest.DecodeAll(t, spantest.Span(2, 1, "a", model.KindServer, 0, 9), "server.address=itself") {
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
		for format, got := range spantest.DecodeAll(t, spantest.Span(1, 0, "a", model.KindServer, 0, 9), tags) {
			if got.Failed != want {
				t.Errorf("%s in %s: failed is %v", tags, format, got.Failed)
			}
		}
	}
	got, _ := spantest.Decode(t, otlp.JSONDecoder(decode.Limits{ValueBytes: model.MiB}), []byte(strings.Replace(spantest.OTLPExport,
		`"db.system","value":{"stringValue":"redis"}`, `"http.status_code","value":{"intValue":"502"}`, 1)))
	if got[0].Failed || !got[1].Failed {
		t.Errorf("in OTLP's JSON: got %+v", got)
	}
}

func TestStreamsAreKnownByTheirTags(t *testing.T) {
	for tags, want := range map[string]bool{
		"http.response.status_code=200":                                 false,
		"http.response.status_code=101":                                 true,
		"http.scheme=ws http.status_code=200":                           true,
		"http.url=wss://shop/feed":                                      true,
		`http.request.header.upgrade=["WebSocket"]`:                     true,
		"http.request.header.upgrade=websocket http.status_code=503":    false,
		"http.response.header.content-type=text/event-stream;charset=x": true,
		`http.request.header.accept=["text/event-stream"]`:              true,
		"http.request.header.accept=application/json,text/event-stream": false,
		"grpc.method_type=SERVER_STREAMING":                             true,
		"rpc.grpc.kind=unary":                                           false,
		"rpc.system=grpc":                                               false,
	} {
		for format, got := range spantest.DecodeAll(t, spantest.Span(1, 0, "a", model.KindServer, 0, 9000), tags) {
			if got.Stream != want {
				t.Errorf("%s in %s: stream is %v", tags, format, got.Stream)
			}
		}
	}
	for took, want := range map[time.Duration]bool{time.Second: false, 9 * time.Second: true} {
		watch := spantest.Span(1, 0, "a", model.KindServer, 0, 9, func(s *model.Span) { s.Name, s.Duration = "grpc.health.v1.Health/Watch", model.Some(took) })
		for format, got := range spantest.DecodeAll(t, watch, "rpc.system=grpc") {
			if got.Stream != want {
				t.Errorf("a watch of %v in %s: stream is %v", took, format, got.Stream)
			}
		}
	}
}
