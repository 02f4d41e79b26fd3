package tracing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/agent"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/jaeger"

	"trimtab/model"
)

const (
	// socketBytes is asked of the kernel, to hold the bursts in which clients flush.
	socketBytes = 4 << 20
	// datagramBytes bounds the datagrams that wait to be decoded.
	datagramBytes = 8 * model.MiB
)

// ServeJaeger takes Jaeger's compact Thrift from conn, and returns nil once
// conn is closed.
func (r *Receiver) ServeJaeger(conn net.PacketConn) error {
	if udp, ok := conn.(*net.UDPConn); ok {
		_ = udp.SetReadBuffer(socketBytes) // a smaller one works too
	}
	// The kernel drops from a full socket whoever sent, so the socket is emptied
	// quickly into a queue that is shared out by sender.
	waiting := newQueue(datagramBytes)
	var decoder sync.WaitGroup
	defer decoder.Wait()
	defer waiting.close()
	decoder.Go(func() {
		for p := range waiting.all() {
			if b := r.backends.Load().jaeger; b != nil && !b.queue.offer(p) {
				b.note(r.log, resultDropped, errQueueFull)
			}
			_, _ = r.ingest(p.body, decodeJaegerThrift, p.from) // counted and logged; UDP has no reply
		}
	})

	overflow := refuse(busy, "this sender's datagrams come faster than they can be read: sample fewer traces")
	buffer := make([]byte, math.MaxUint16)
	for {
		n, address, err := conn.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("receive Jaeger spans on %v: %w", conn.LocalAddr(), err)
		}
		from := address.String()
		if own := r.backends.Load().jaegerSource.Load(); own != nil && *own == from {
			r.reject(refuseLoop(), 1, from)
		} else if refused := checkSize(int64(n), r.limits.RequestBytes); refused != nil {
			r.reject(refused, 1, from)
		} else if !waiting.offer(parcel{body: buffer[:n], from: from, sender: SenderAt(from)}) {
			r.reject(overflow, 1, from)
		}
	}
}

func decodeJaegerThrift(packet []byte, emit emitter) error {
	ctx := context.Background()
	// The size keeps a false length from being allocated.
	in := thrift.NewTCompactProtocolConf(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(packet)},
		&thrift.TConfiguration{MaxMessageSize: int32(max(len(packet), 1))})
	method, _, _, err := in.ReadMessageBegin(ctx)
	if err != nil {
		return fmt.Errorf("not Jaeger's compact Thrift: %w", err)
	}
	if method != "emitBatch" {
		return fmt.Errorf("the Thrift method is %.40q, not emitBatch", method)
	}
	var args agent.AgentEmitBatchArgs
	if err := args.Read(ctx, in); err != nil {
		return fmt.Errorf("not a Jaeger batch: %w", err)
	}
	if args.Batch == nil {
		return errors.New("the emitBatch has no batch")
	}
	for _, span := range args.Batch.Spans {
		emit(jaegerThriftSpan(args.Batch.Process.ServiceName, span))
	}
	return nil
}

func jaegerThriftSpan(service string, j *jaeger.Span) (model.Span, error) {
	if j.StartTime < 0 || j.Duration < 0 {
		return model.Span{}, errors.New("its start or duration is negative")
	}
	s := model.Span{
		Trace: model.TraceID{High: uint64(j.TraceIdHigh), Low: uint64(j.TraceIdLow)},
		ID:    model.SpanID(j.SpanId), Parent: model.SpanID(j.ParentSpanId), Service: service, Name: j.OperationName,
	}
	for _, ref := range j.References {
		trace := model.TraceID{High: uint64(ref.TraceIdHigh), Low: uint64(ref.TraceIdLow)}
		refer(&s, trace, model.SpanID(ref.SpanId), ref.RefType == jaeger.SpanRefType_FOLLOWS_FROM)
	}
	var t tags
	for _, tag := range j.Tags {
		switch key := keyOf(tag.Key); tag.VType {
		case jaeger.TagType_BOOL:
			t[key] = strconv.FormatBool(tag.GetVBool())
		case jaeger.TagType_LONG:
			t[key] = strconv.FormatInt(tag.GetVLong(), 10)
		case jaeger.TagType_DOUBLE:
			t[key] = strconv.FormatFloat(tag.GetVDouble(), 'g', -1, 64)
		default:
			t[key] = tag.GetVStr()
		}
	}
	messages := 0
	for _, log := range j.Logs {
		for _, f := range log.Fields {
			if f.Key == "event" {
				messages += messageEvent(f.GetVStr())
			}
		}
	}
	return finishJaeger(s, micros(j.StartTime), model.Some(micros(j.Duration)), &t, messages)
}
