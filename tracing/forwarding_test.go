package tracing

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/test/testenv"
	"trimtab/tracing/internal/queue"
)

// postGRPC sends a message of under 256 bytes.
func postGRPC(r *rig, message []byte) *httptest.ResponseRecorder {
	req := httptest.NewRequest(http.MethodPost, grpcPath, bytes.NewReader(append([]byte{0, 0, 0, 0, byte(len(message))}, message...)))
	req.ProtoMajor, req.Header = 2, http.Header{"Content-Type": {grpcType}}
	reply := httptest.NewRecorder()
	r.OTLPGRPC().ServeHTTP(reply, req)
	return reply
}

func TestBatchesAreForwardedAsTheyCame(t *testing.T) {
	arrived := make(chan string, 1)
	url := listen(t, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		arrived <- strings.Join([]string{req.URL.Path, req.Header.Get("Content-Type"), req.Header.Get("Content-Encoding"), string(must(io.ReadAll(req.Body)))}, " ")
	}))
	r, in, out := newRig(Limits{}), listenUDP(t), listenUDP(t)
	defer must(r.Forward(Backends{Zipkin: url, OTLP: url + "/own/path", Jaeger: out.LocalAddr().String()}))()
	r.serveJaeger(t, in)

	body := zipped(spantest.ZipkinTrace)
	post(r.Zipkin(), zipkinPath, strings.NewReader(body), "Content-Encoding", "gzip")
	if got := <-arrived; got != "/api/v2/spans application/json gzip "+body {
		t.Errorf("Zipkin: got %q", got)
	}

	s := spantest.Span(1, 0, "a", server, 0, 9)
	message := spantest.OTLPProto(s)
	postGRPC(r, message)
	if got := <-arrived; got != "/own/path application/x-protobuf  "+string(message) {
		t.Errorf("gRPC: got %q", got)
	}

	packet, buffer := spantest.JaegerThrift(s), make([]byte, 1000)
	sendUDP(in, packet)
	if n, _, err := out.ReadFrom(buffer); err != nil || !bytes.Equal(buffer[:n], packet) {
		t.Errorf("Jaeger: got %q, %v", buffer[:n], err)
	}
	r.await(t, model.SpanCounts{Accepted: 4})
	if got := testutil.CollectAndCount(r, "trimtab_span_batches_forwarded_total"); got != 3*5 {
		t.Errorf("got %d series", got)
	}
}

// flakyBackend answers with a status until that is zero, and then keeps what it is sent.
type flakyBackend struct {
	status atomic.Int64
	bodies sync.Map
}

func (b *flakyBackend) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body := string(must(io.ReadAll(req.Body)))
	if status := b.status.Load(); status != 0 {
		w.WriteHeader(int(status))
	} else {
		b.bodies.Store(body, true)
	}
}

// forwarded reads the metric that counts a backend's batches.
func (r *rig) forwarded(protocol, result string) int {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(r.forwarder.Load())
	for _, m := range must(registry.Gather())[0].GetMetric() {
		if labels := m.GetLabel(); labels[0].GetValue() == protocol && labels[1].GetValue() == result {
			return int(m.GetCounter().GetValue())
		}
	}
	return 0
}

func (r *rig) awaitForwarded(t *testing.T, protocol, result string, least int) {
	t.Helper()
	testenv.Eventually(t, "batches are "+result, func() error {
		if got := r.forwarded(protocol, result); got < least {
			return fmt.Errorf("%d of %d", got, least)
		}
		return nil
	})
}

func TestAFullQueueMakesSendersRetryAndCountsEachSpanOnce(t *testing.T) {
	var flaky flakyBackend
	flaky.status.Store(http.StatusServiceUnavailable)
	r := newRig(Limits{})
	r.forwardBytes = 4 * model.KiB
	defer must(r.Forward(Backends{OTLP: listen(t, &flaky)}))()
	const sent = 10
	var batches [sent][]byte
	for i := range batches {
		batches[i] = spantest.OTLPProto(spantest.Span(model.SpanID(i+1), 0, "a", server, 0, 9))
	}
	overHTTP := func(i int) bool {
		reply := post(r.OTLP(), otlpPath, bytes.NewReader(batches[i]), "Content-Type", protobufType)
		if reply.Code != http.StatusOK && (reply.Code != http.StatusServiceUnavailable || reply.Header().Get("Retry-After") == "") {
			t.Fatalf("got %d %v", reply.Code, reply.Header())
		}
		return reply.Code == http.StatusOK
	}

	var refused []int
	for i := range sent {
		if !overHTTP(i) {
			refused = append(refused, i)
		}
	}
	if len(refused) == 0 || len(refused) == sent || len(r.ForwardErrors()) != 1 {
		t.Fatalf("refused %v, and reports %v", refused, r.ForwardErrors())
	}
	if reply := postGRPC(r, batches[refused[0]]); reply.Header().Get("Grpc-Status") != strconv.Itoa(grpcUnavailable) {
		t.Errorf("gRPC gets %v", reply.Header())
	}
	if !r.forwarder.Load().OTLP.Offer(queue.Batch{Body: []byte("another's"), Sender: SenderAt("192.0.2.9:1")}) {
		t.Error("one sender has filled the queue for another")
	}
	if r.Counts().Accepted != sent {
		t.Errorf("while the backend is down, %d of %d spans are measured", r.Counts().Accepted, sent)
	}

	r.awaitForwarded(t, "otlp", "retried", 1)
	flaky.status.Store(0)
	testenv.Eventually(t, "every retry is taken", func() error {
		if refused = slices.DeleteFunc(refused, overHTTP); len(refused) > 0 {
			return fmt.Errorf("%v are refused", refused)
		}
		return nil
	})
	r.awaitForwarded(t, "otlp", "sent", sent+1)
	for i := range sent {
		if _, arrived := flaky.bodies.Load(string(batches[i])); !arrived {
			t.Errorf("batch %d is lost", i)
		}
	}
	if r.Counts() != (model.SpanCounts{Accepted: sent}) || len(r.got()) != sent {
		t.Errorf("counted %+v, and measured %d", r.Counts(), len(r.got()))
	}
}

func TestAStopSendsWhatItCanAndCountsTheRest(t *testing.T) {
	t.Parallel()
	var recovers, staysDown flakyBackend
	recovers.status.Store(http.StatusBadGateway)
	staysDown.status.Store(http.StatusBadGateway)
	r := newRig(Limits{})
	stop := must(r.Forward(Backends{Zipkin: listen(t, &recovers), OTLP: listen(t, &staysDown)}))
	const sent = 6
	for range sent {
		post(r.Zipkin(), zipkinPath, strings.NewReader(spantest.ZipkinTrace))
		post(r.OTLP(), otlpPath, strings.NewReader(spantest.OTLPExport))
	}
	r.awaitForwarded(t, "zipkin", "retried", 1)
	recovers.status.Store(0)
	stop()
	if got := r.forwarded("zipkin", "sent"); got != sent {
		t.Errorf("%d were sent", got)
	}
	if got := r.forwarded("otlp", "dropped"); got != sent || !strings.Contains(r.log.String(), "dropped_batches=6") {
		t.Errorf("%d were dropped, and the log says %q", got, &r.log)
	}
}

func TestDatagramsWaitForAJaegerAgentThatIsDown(t *testing.T) {
	// A socket that is connected elsewhere holds the port, and the kernel refuses what comes for it.
	holder := must(net.Dial("udp", listenUDP(t).LocalAddr().String()))
	r, in := newRig(Limits{}), listenUDP(t)
	defer must(r.Forward(Backends{Jaeger: holder.LocalAddr().String()}))()
	r.serveJaeger(t, in)
	packets := [][]byte{spantest.JaegerThrift(spantest.Span(1, 0, "a", server, 0, 9)), spantest.JaegerThrift(spantest.Span(2, 0, "a", server, 0, 9))}
	for _, packet := range packets {
		sendUDP(in, packet)
	}
	r.awaitForwarded(t, "jaeger", "retried", 1)

	holder.Close()
	out, buffer := must(net.ListenPacket("udp", holder.LocalAddr().String())), make([]byte, 1000)
	defer out.Close()
	_ = out.SetReadDeadline(time.Now().Add(time.Minute))
	for _, packet := range packets {
		if n, _, err := out.ReadFrom(buffer); err != nil || !bytes.Equal(buffer[:n], packet) {
			t.Fatalf("got %q, %v", buffer[:n], err)
		}
	}
}

func TestForwardingToItselfDoesNotLoop(t *testing.T) {
	r, udp := newRig(Limits{}), listenUDP(t)
	self := httptest.NewUnstartedServer(r.Zipkin())
	defer self.Close()
	defer must(r.Forward(Backends{Zipkin: "http://" + self.Listener.Addr().String(), Jaeger: udp.LocalAddr().String()}))()
	self.Start()
	r.serveJaeger(t, udp)
	post(r.Zipkin(), zipkinPath, strings.NewReader(spantest.ZipkinTrace))
	sendUDP(udp, spantest.JaegerThrift(spantest.Span(1, 0, "a", server, 0, 9)))
	r.await(t, model.SpanCounts{Accepted: 3, Rejected: 2})
	testenv.Eventually(t, "the refusal counts as a failure", func() error {
		if failed := r.forwarded("zipkin", "failed"); failed != 1 {
			return fmt.Errorf("%d failed", failed)
		}
		return nil
	})
}

func TestBadBackendsNameTheirFlag(t *testing.T) {
	for flag, to := range map[string]Backends{
		"--zipkin-forward": {Zipkin: "127.0.0.1:9411"}, "--otlp-forward": {OTLP: "grpc://127.0.0.1"}, "--jaeger-forward": {Jaeger: "127.0.0.1"},
	} {
		if _, err := newRig(Limits{}).Forward(to); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%+v: got %v", to, err)
		}
	}
}
