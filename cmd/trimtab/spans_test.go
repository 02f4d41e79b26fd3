package main

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

// Two daemons share a private network: one on the default ports forwards to another.
func TestUpTakesAndForwardsEveryProtocol(t *testing.T) {
	testenv.NeedProgram(t, "bash")
	front := host{t: t, engine: testbed.New(t), dir: filepath.Join(t.TempDir(), "state")}
	var err error
	front.binary, err = testbed.Build(t.Context(), "trimtab/cmd/trimtab")
	must(t, err)
	back := front
	back.dir = filepath.Join(t.TempDir(), "state")
	start := func(h host, addr string, flags ...string) {
		daemon := h.command(append([]string{"up", "--dry-run", "--listen", addr}, flags...)...)
		must(t, daemon.Start())
		t.Cleanup(func() { _ = daemon.Process.Signal(syscall.SIGTERM); _ = daemon.Wait() })
		testenv.Eventually(t, "the daemon answers", h.says(`"accepted": 0`, "status", "--format=json", "--addr", addr))
	}
	start(back, "7390", "--zipkin-listen=19411", "--otlp-listen=14318", "--jaeger-listen=16831")
	start(front, "7380", "--spans", "--zipkin-forward=http://127.0.0.1:19411", "--otlp-forward=http://127.0.0.1:14318", "--jaeger-forward=16831")

	plainHTTP := front.engine.HTTP()
	h2c := plainHTTP.Transport.(*http.Transport).Clone()
	h2c.Protocols = new(http.Protocols)
	h2c.Protocols.SetUnencryptedHTTP2(true)
	post := func(client *http.Client, url, mediaType, body string) {
		reply, err := client.Post("http://127.0.0.1:"+url, mediaType, strings.NewReader(body))
		must(t, err)
		defer reply.Body.Close()
		if reply.StatusCode/100 != 2 {
			t.Errorf("%s: %s", url, reply.Status)
		}
	}
	// Each holds one span that has only its ids.
	const (
		otlpProto = "\x0a\x20\x12\x1e\x12\x1c\x0a\x100123456789abcdef\x12\x0801234567"
		thrift    = `\x82\x81\x01\x09emitBatch\x1c\x1c\x18\x01a\x00\x19\x1c\x16\x02\x16\x00\x16\x02\x16\x00\x18\x01b\x25\x02\x16\x02\x16\x02\x00\x00\x00`
	)
	post(plainHTTP, "9411/api/v2/spans", "application/json", `[{"traceId":"1","id":"1"}]`)
	post(plainHTTP, "4318/v1/traces", "application/x-protobuf", otlpProto)
	post(&http.Client{Transport: h2c}, "4317/opentelemetry.proto.collector.trace.v1.TraceService/Export", "application/grpc", "\x00\x00\x00\x00\x22"+otlpProto)
	if out, err := front.engine.Command(t.Context(), "bash", "-c", `printf "$0" >/dev/udp/127.0.0.1/6831`, thrift).CombinedOutput(); err != nil {
		t.Fatal(errors.Join(err, fmt.Errorf("send a datagram: %s", out)))
	}
	testenv.Eventually(t, "all are taken", front.says(`"accepted": 4`, "status", "--format=json"))
	testenv.Eventually(t, "all are forwarded", back.says(`"accepted": 4`, "status", "--format=json", "--addr=7390"))

	third := front
	third.dir = t.TempDir()
	must(t, third.says("give --jaeger-listen another port", "up", "--dry-run", "--jaeger-listen=6831")())
}

func TestUpRefusesBadLatencyOptions(t *testing.T) {
	s := newShell(t)
	s.expect("up --latency-source packets", 2, "--latency-source", "want auto or spans")
	s.expect("up --max-connections 4294967297", 2, "--max-connections", "from 1 to 262144")
	s.expect("up --otlp-forward 127.0.0.1:4318", 2, "--otlp-forward", "want a URL")
	s.expect("up --jaeger-forward udp://127.0.0.1:6831", 2, "--jaeger-forward", "want HOST:PORT")
}
