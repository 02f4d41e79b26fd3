package otlp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// JSONDecoder returns the decoder of an export request in JSON.
func JSONDecoder(limits decode.Limits) decode.Func {
	return func(batch []byte, emit decode.Emit) error {
		if err := decode.CheckJSON(batch); err != nil {
			return err
		}
		w := decode.NewWalker(bytes.NewReader(batch), limits, emit)
		if open, _ := w.Token(); open != json.Delim('{') {
			return errors.New("the body must be a JSON object with resourceSpans")
		}
		return w.Members(func(key string) error {
			switch key {
			case "resourceSpans":
				return ReadResourceSpans(w)
			case "resource_spans":
				w.Reject(errors.New("OTLP's JSON spells its keys as in resourceSpans, not resource_spans"))
			}
			return w.Skip()
		})
	}
}

// ReadResourceSpans emits the spans in the next value, which is OTLP's list of resources, each with its spans.
func ReadResourceSpans(w *decode.Walker) error {
	return w.Array("resourceSpans", func() error {
		var (
			service model.Optional[string]
			early   []model.Span // those that came before their resource
		)
		readSpan := func() error {
			var o jsonSpan
			if fits, err := w.Decode(&o); !fits {
				return err
			}
			span, err := o.span()
			switch span.Service = service.Or(""); {
			case err != nil || service.Known():
				w.Emit(span, err)
			case len(early) < w.Limits.HeldSpans:
				early = append(early, span)
			default:
				w.Reject(fmt.Errorf("more than %d spans come before their resource", len(early)))
			}
			return nil
		}
		err := w.Object("a resource's entry", func(key string) error {
			switch key {
			case "resource":
				var resource struct{ Attributes jsonAttributes }
				_, err := w.Decode(&resource)
				service = model.Some(decode.Plain((*decode.Tags)(&resource.Attributes).First("service.name")))
				return err
			case "scopeSpans", "instrumentationLibrarySpans":
				return readScopeSpans(w, readSpan)
			}
			return w.Skip()
		})
		for _, span := range early {
			span.Service = service.Or("")
			w.Emit(span, nil)
		}
		return err
	})
}

func readScopeSpans(w *decode.Walker, readSpan func() error) error {
	return w.Array("scopeSpans", func() error {
		return w.Object("a scope's entry", func(key string) error {
			if key == "spans" {
				return w.Array("spans", readSpan)
			}
			return w.Skip()
		})
	})
}

// jsonSpan is a span in OTLP's JSON, which protojson would misread: its ids
// are hex, not base64.
type jsonSpan struct {
	TraceID    string               `json:"traceId"`
	ID         string               `json:"spanId"`
	ParentID   string               `json:"parentSpanId"`
	Name       string               `json:"name"`
	Kind       decode.TagValue      `json:"kind"`
	Start      json.Number          `json:"startTimeUnixNano"`
	End        json.Number          `json:"endTimeUnixNano"`
	Attributes jsonAttributes       `json:"attributes"`
	Events     decode.MessageEvents `json:"events"`
	Status     struct {
		Code decode.TagValue `json:"code"`
	} `json:"status"`
}

func (o *jsonSpan) span() (model.Span, error) {
	s := model.Span{Name: o.Name, Failed: o.Status.Code == "2" || o.Status.Code == "STATUS_CODE_ERROR"}
	number, _ := strconv.Atoi(string(o.Kind))
	s.Kind = cmp.Or(kindOf(number), decode.ParseKind(strings.TrimPrefix(string(o.Kind), "SPAN_KIND_")))
	if err := decode.SetHexIDs(&s, hexID(o.TraceID), hexID(o.ID), hexID(o.ParentID)); err != nil {
		return model.Span{}, err
	}
	start, startErr := strconv.ParseUint(cmp.Or(string(o.Start), "0"), 10, 64)
	end, endErr := strconv.ParseUint(cmp.Or(string(o.End), "0"), 10, 64)
	if startErr != nil || endErr != nil {
		return model.Span{}, errors.New("its start and end must be whole nanoseconds since 1970")
	}
	if err := setNanos(&s, start, end); err != nil {
		return model.Span{}, err
	}
	return decode.Finish(s, (*decode.Tags)(&o.Attributes), int(o.Events))
}

// hexID converts an id to hex if it is in base64, as Tempo and protobuf's own JSON write it. Ids of 8 and 16 bytes end
// in padding, so they cannot be mistaken for hex.
func hexID(id string) string {
	if strings.HasSuffix(id, "=") {
		if raw, err := base64.StdEncoding.DecodeString(id); err == nil {
			return hex.EncodeToString(raw)
		}
	}
	return id
}

type jsonAttributes decode.Tags

func (t *jsonAttributes) UnmarshalJSON(data []byte) error {
	type attribute struct {
		Key   decode.TagKey
		Value struct {
			StringValue, BoolValue, IntValue, DoubleValue decode.TagValue
			ArrayValue                                    struct {
				Values [1]struct{ StringValue decode.TagValue }
			}
		}
	}
	return decode.EachElement(data, func(a attribute) {
		value := cmp.Or(a.Value.StringValue, a.Value.BoolValue, a.Value.IntValue, a.Value.DoubleValue)
		if a.Key.IsHeader() && value == "" {
			value = a.Value.ArrayValue.Values[0].StringValue
		}
		(*decode.Tags)(t).Set(a.Key, string(value))
	})
}
