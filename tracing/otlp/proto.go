package otlp

import (
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// DecodeProto decodes an ExportTraceServiceRequest. It is a decode.Func.
func DecodeProto(batch []byte, emit decode.Emit) error {
	// The framing is checked first, so that a malformed batch yields nothing.
	if err := eachSpan(batch, func(string, []byte) {}); err != nil {
		return err
	}
	return eachSpan(batch, func(service string, span []byte) { emit(protoSpan(service, span)) })
}

func eachSpan(batch []byte, visit func(service string, span []byte)) error {
	const resourceSpansField, resourceField, attributesField, scopeSpansField, spansField = 1, 1, 1, 2, 2
	return decode.EachMessage(batch, resourceSpansField, func(entry []byte) error {
		var t decode.Tags
		if err := decode.EachMessage(entry, resourceField, func(resource []byte) error {
			return decode.EachMessage(resource, attributesField, func(attribute []byte) error { return setTag(&t, attribute) })
		}); err != nil {
			return err
		}
		service := t.First("service.name")
		return decode.EachMessage(entry, scopeSpansField, func(scope []byte) error {
			return decode.EachMessage(scope, spansField, func(span []byte) error {
				visit(service, span)
				return nil
			})
		})
	})
}

func protoSpan(service string, message []byte) (model.Span, error) {
	var (
		o        tracepb.Span
		t        decode.Tags
		messages int
	)
	// Fields are decoded one by one, to skip events, links and unread attributes, which take far more memory once
	// decoded.
	err := decode.EachField(message, func(f decode.Field) error {
		const attributesField, eventsField, linksField = 9, 11, 13
		switch f.Number {
		case attributesField:
			return setTag(&t, f.Content)
		case eventsField:
			messages += decode.ProtoMessageEvent(f.Content)
			return nil
		case linksField:
			return nil
		}
		return f.MergeInto(&o)
	})
	if err != nil {
		return model.Span{}, err
	}
	s := model.Span{Service: service, Name: o.Name, Kind: kindOf(int(o.Kind)), Failed: o.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR}
	if err := decode.SetBinaryIDs(&s, o.TraceId, o.SpanId, o.ParentSpanId); err != nil {
		return model.Span{}, err
	}
	if err := setNanos(&s, o.StartTimeUnixNano, o.EndTimeUnixNano); err != nil {
		return model.Span{}, err
	}
	return decode.Finish(s, &t, messages)
}

// setTag reads a KeyValue into t, if its key is wanted and its value is a scalar. Of a header's list of values it reads
// the first.
func setTag(t *decode.Tags, attribute []byte) error {
	const keyField, valueField, lastScalarField, arrayField, elementField = 1, 2, 4, 5, 1
	key, err := decode.ProtoKey(attribute, keyField)
	if err != nil || key == decode.IgnoredTag {
		return err
	}
	var value commonpb.AnyValue
	scalar := func(f decode.Field) error {
		if f.Number > lastScalarField || value.Value != nil {
			return nil
		}
		return f.MergeInto(&value)
	}
	err = decode.EachMessage(attribute, valueField, func(message []byte) error {
		return decode.EachField(message, func(f decode.Field) error {
			if f.Number != arrayField || !key.IsHeader() {
				return scalar(f)
			}
			return decode.EachMessage(f.Content, elementField, func(element []byte) error { return decode.EachField(element, scalar) })
		})
	})
	switch v := value.Value.(type) {
	case *commonpb.AnyValue_StringValue:
		t.Set(key, v.StringValue)
	case *commonpb.AnyValue_BoolValue:
		t.Set(key, strconv.FormatBool(v.BoolValue))
	case *commonpb.AnyValue_IntValue:
		t.Set(key, strconv.FormatInt(v.IntValue, 10))
	case *commonpb.AnyValue_DoubleValue:
		t.Set(key, strconv.FormatFloat(v.DoubleValue, 'g', -1, 64))
	}
	return err
}
