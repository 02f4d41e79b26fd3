package jaeger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/agent"
	jaegerthrift "github.com/jaegertracing/jaeger-idl/thrift-gen/jaeger"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// DecodeThrift decodes a datagram that holds one emitBatch call. It is a decode.Func.
func DecodeThrift(packet []byte, emit decode.Emit) error {
	ctx := context.Background()
	// MaxMessageSize keeps a false length in the packet from being allocated.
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
		emit(thriftSpan(args.Batch.Process.ServiceName, span))
	}
	return nil
}

func thriftSpan(service string, j *jaegerthrift.Span) (model.Span, error) {
	if j.StartTime < 0 || j.Duration < 0 {
		return model.Span{}, errors.New("its start or duration is negative")
	}
	s := model.Span{
		Trace: model.TraceID{High: uint64(j.TraceIdHigh), Low: uint64(j.TraceIdLow)},
		ID:    model.SpanID(j.SpanId), Parent: model.SpanID(j.ParentSpanId), Service: service, Name: j.OperationName,
	}
	for _, ref := range j.References {
		trace := model.TraceID{High: uint64(ref.TraceIdHigh), Low: uint64(ref.TraceIdLow)}
		addReference(&s, trace, model.SpanID(ref.SpanId), ref.RefType == jaegerthrift.SpanRefType_FOLLOWS_FROM)
	}
	var t decode.Tags
	for _, tag := range j.Tags {
		switch key := decode.KeyOf(tag.Key); tag.VType {
		case jaegerthrift.TagType_BOOL:
			t.Set(key, strconv.FormatBool(tag.GetVBool()))
		case jaegerthrift.TagType_LONG:
			t.Set(key, strconv.FormatInt(tag.GetVLong(), 10))
		case jaegerthrift.TagType_DOUBLE:
			t.Set(key, strconv.FormatFloat(tag.GetVDouble(), 'g', -1, 64))
		default:
			t.Set(key, tag.GetVStr())
		}
	}
	messages := 0
	for _, log := range j.Logs {
		for _, f := range log.Fields {
			if f.Key == "event" {
				messages += decode.MessageEvent(f.GetVStr())
			}
		}
	}
	return complete(s, decode.Micros(j.StartTime), model.Some(decode.Micros(j.Duration)), &t, messages)
}
