package tracing

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/opentracing/opentracing-go"
	jaegerclient "github.com/uber/jaeger-client-go"

	"trimtab/model"
	"trimtab/test/spantest"
	"trimtab/test/testenv"
)

func listenUDP(t *testing.T) net.PacketConn {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (r *rig) serveJaeger(t *testing.T, conn net.PacketConn) {
	done := make(chan error)
	go func() { done <- r.ServeJaeger(conn) }()
	t.Cleanup(func() {
		conn.Close()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func sendUDP(to net.PacketConn, packet []byte) {
	conn := must(net.Dial("udp", to.LocalAddr().String()))
	defer conn.Close()
	must(conn.Write(packet))
}

func (r *rig) await(t *testing.T, want model.SpanCounts) {
	t.Helper()
	testenv.Eventually(t, "the spans are counted", func() error {
		if got := r.Counts(); got != want {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
}

func TestJaegerClient(t *testing.T) {
	r, conn := newRig(Limits{}), listenUDP(t)
	r.serveJaeger(t, conn)
	sendUDP(conn, []byte("not Thrift"))

	transport := must(jaegerclient.NewUDPTransport(conn.LocalAddr().String(), 0))
	tracer, closer := jaegerclient.NewTracer("shop", must(jaegerclient.NewProbabilisticSampler(1)),
		jaegerclient.NewRemoteReporter(transport), jaegerclient.TracerOptions.Gen128Bit(true))
	root := tracer.StartSpan("/cart", opentracing.StartTime(spantest.Epoch), opentracing.Tags{"span.kind": "server", "error": true})
	later := tracer.StartSpan("mail", opentracing.StartTime(spantest.Epoch), opentracing.FollowsFrom(root.Context()))
	backwards := tracer.StartSpan("bad", opentracing.StartTime(spantest.Epoch), opentracing.ChildOf(root.Context()))
	root.FinishWithOptions(opentracing.FinishOptions{FinishTime: spantest.Epoch.Add(time.Second)})
	backwards.FinishWithOptions(opentracing.FinishOptions{FinishTime: spantest.Epoch.Add(-time.Second)})
	later.FinishWithOptions(opentracing.FinishOptions{FinishTime: spantest.Epoch})
	closer.Close()
	r.await(t, model.SpanCounts{Accepted: 2, Rejected: 2})

	first, second := root.Context().(jaegerclient.SpanContext), later.Context().(jaegerclient.SpanContext)
	id := model.TraceID(first.TraceID())
	want := []model.Span{
		{
			Trace: id, ID: model.SpanID(first.SpanID()), Service: "shop", Name: "/cart", Kind: server,
			Start: spantest.Epoch, Duration: model.Some(time.Second), Failed: true, Sampling: model.Some(1.0),
		},
		{
			Trace: id, ID: model.SpanID(second.SpanID()), Parent: model.SpanID(first.SpanID()), Service: "shop", Name: "mail",
			Start: spantest.Epoch, Duration: model.Some[time.Duration](0), Detached: true,
		},
	}
	if got := r.got(); !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
