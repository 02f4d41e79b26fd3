package tracing

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"

	"trimtab/model"
)

const otlpPath = "/v1/traces"

// OTLP serves POST /v1/traces: OTLP in protobuf or JSON, gzipped or not.
func (r *Receiver) OTLP() http.Handler {
	return onlyPost(otlpPath, func(w http.ResponseWriter, req *http.Request) {
		binary := isProtobuf(req)
		f := format{mediaType: jsonType, decode: r.decodeOTLPJSON, backend: r.backends.Load().otlp}
		if binary {
			f.mediaType, f.decode = protobufType, decodeOTLPProto
		}
		lost, refused := r.receive(w, req, f)
		w.Header().Set("Content-Type", f.mediaType)
		if refused != nil {
			w.WriteHeader(refused.status())
		}
		// A sender that has gone away needs no answer.
		if binary {
			_, _ = w.Write(otlpProtoReply(lost, refused))
		} else {
			_ = json.NewEncoder(w).Encode(otlpJSONReply(lost, refused))
		}
	})
}

// otlpReply is an ExportTraceServiceResponse, or with a Message a Status.
type otlpReply struct {
	Message        string `json:"message,omitempty"`
	PartialSuccess struct {
		RejectedSpans int64  `json:"rejectedSpans,string"`
		ErrorMessage  string `json:"errorMessage"`
	} `json:"partialSuccess,omitzero"`
}

func otlpJSONReply(lost losses, refused *refusal) (reply otlpReply) {
	if refused != nil {
		reply.Message = refused.message
	} else if lost.count > 0 {
		reply.PartialSuccess.RejectedSpans, reply.PartialSuccess.ErrorMessage = lost.count, lost.first.message
	}
	return reply
}

// otlpProtoReply encodes by hand, since the generated types link in all of gRPC.
func otlpProtoReply(lost losses, refused *refusal) []byte {
	const partialSuccessField, rejectedSpansField, messageField = 1, 1, 2
	with := func(message []byte, number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
	}
	switch {
	case refused != nil:
		return with(nil, messageField, []byte(refused.message))
	case lost.count > 0:
		count := protowire.AppendVarint(protowire.AppendTag(nil, rejectedSpansField, protowire.VarintType), uint64(lost.count))
		return with(nil, partialSuccessField, with(count, messageField, []byte(lost.first.message)))
	}
	return nil
}

func (r *Receiver) decodeOTLPJSON(batch []byte, emit emitter) error {
	if err := checkJSON(batch); err != nil {
		return err
	}
	s := newStream(bytes.NewReader(batch), r.limits, emit)
	if open, _ := s.token(); open != json.Delim('{') {
		return errors.New("the body must be a JSON object with resourceSpans")
	}
	return s.members(func(key string) error {
		switch key {
		case "resourceSpans":
			return s.resourceSpans()
		case "resource_spans":
			s.bad(errors.New("OTLP's JSON spells its keys as in resourceSpans, not resource_spans"))
		}
		return s.skip()
	})
}

func decodeOTLPProto(batch []byte, emit emitter) error {
	// The framing is checked first, so that a malformed batch yields nothing.
	if err := eachOTLPSpan(batch, func(string, []byte) {}); err != nil {
		return err
	}
	return eachOTLPSpan(batch, func(service string, span []byte) { emit(otlpProtoSpan(service, span)) })
}

func eachOTLPSpan(batch []byte, visit func(service string, span []byte)) error {
	const resourceSpansField, resourceField, attributesField, scopeSpansField, spansField = 1, 1, 1, 2, 2
	return eachMessage(batch, resourceSpansField, func(entry []byte) error {
		var t tags
		if err := eachMessage(entry, resourceField, func(resource []byte) error {
			return eachMessage(resource, attributesField, t.setOTLP)
		}); err != nil {
			return err
		}
		service := t.first("service.name")
		return eachMessage(entry, scopeSpansField, func(scope []byte) error {
			return eachMessage(scope, spansField, func(span []byte) error {
				visit(service, span)
				return nil
			})
		})
	})
}

func otlpProtoSpan(service string, message []byte) (model.Span, error) {
	var (
		o        tracepb.Span
		t        tags
		messages int
	)
	// Field by field, to leave out those that grow manyfold when decoded.
	err := eachField(message, func(f field) error {
		const attributesField, eventsField, linksField = 9, 11, 13
		switch f.number {
		case attributesField:
			return t.setOTLP(f.content)
		case eventsField:
			messages += protoMessageEvent(f.content)
			return nil
		case linksField:
			return nil
		}
		return mergeProto.Unmarshal(f.whole, &o)
	})
	if err != nil {
		return model.Span{}, err
	}
	s := model.Span{Service: service, Name: o.Name, Kind: otlpKind(int(o.Kind)), Failed: o.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR}
	if err := setBinaryIDs(&s, o.TraceId, o.SpanId, o.ParentSpanId); err != nil {
		return model.Span{}, err
	}
	if err := setNanos(&s, o.StartTimeUnixNano, o.EndTimeUnixNano); err != nil {
		return model.Span{}, err
	}
	return finish(s, &t, messages)
}

// setOTLP reads a KeyValue, if its key is wanted and its value is a scalar. Of a header's values it reads the first.
func (t *tags) setOTLP(attribute []byte) error {
	const keyField, valueField, lastScalarField, arrayField, elementField = 1, 2, 4, 5, 1
	key, err := protoKey(attribute, keyField)
	if err != nil || key == ignoredTag {
		return err
	}
	var value commonpb.AnyValue
	scalar := func(f field) error {
		if f.number > lastScalarField || value.Value != nil {
			return nil
		}
		return mergeProto.Unmarshal(f.whole, &value)
	}
	err = eachMessage(attribute, valueField, func(message []byte) error {
		return eachField(message, func(f field) error {
			if f.number != arrayField || !key.isHeader() {
				return scalar(f)
			}
			return eachMessage(f.content, elementField, func(element []byte) error { return eachField(element, scalar) })
		})
	})
	switch v := value.Value.(type) {
	case *commonpb.AnyValue_StringValue:
		t[key] = v.StringValue
	case *commonpb.AnyValue_BoolValue:
		t[key] = strconv.FormatBool(v.BoolValue)
	case *commonpb.AnyValue_IntValue:
		t[key] = strconv.FormatInt(v.IntValue, 10)
	case *commonpb.AnyValue_DoubleValue:
		t[key] = strconv.FormatFloat(v.DoubleValue, 'g', -1, 64)
	}
	return err
}
