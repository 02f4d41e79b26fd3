package tracing

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"trimtab/model"
)

// otlpKinds are by their number in OTLP.
var otlpKinds = [...]model.SpanKind{
	model.KindUnspecified, model.KindInternal, model.KindServer, model.KindClient, model.KindProducer, model.KindConsumer,
}

func otlpKind(number int) model.SpanKind {
	if number < 0 || number >= len(otlpKinds) {
		return model.KindUnspecified
	}
	return otlpKinds[number]
}

// setNanos sets a span's times from OTLP's, where zero means unknown.
func setNanos(s *model.Span, start, end uint64) error {
	switch {
	case start > math.MaxInt64 || end > math.MaxInt64:
		return errors.New("its start or end is out of range")
	case start == 0:
		return nil
	case end != 0:
		s.Duration = model.Some(time.Duration(end) - time.Duration(start))
	}
	s.Start = time.Unix(0, int64(start)).UTC()
	return nil
}

// resourceSpans reads OTLP's list of resources, each with its spans.
func (s *stream) resourceSpans() error {
	return s.array("resourceSpans", func() error {
		var (
			service model.Optional[string]
			early   []model.Span // those that came before their resource
		)
		readSpan := func() error {
			var o otlpJSON
			if fits, err := s.decode(&o); !fits {
				return err
			}
			span, err := o.span()
			switch span.Service = service.Or(""); {
			case err != nil || service.Known():
				s.emit(span, err)
			case len(early) < s.limits.TraceSpans:
				early = append(early, span)
			default:
				s.bad(fmt.Errorf("more than %d spans come before their resource", len(early)))
			}
			return nil
		}
		err := s.object("a resource's entry", func(key string) error {
			switch key {
			case "resource":
				var resource struct{ Attributes otlpAttributes }
				_, err := s.decode(&resource)
				service = model.Some(plain((*tags)(&resource.Attributes).first("service.name")))
				return err
			case "scopeSpans", "instrumentationLibrarySpans":
				return s.scopeSpans(readSpan)
			}
			return s.skip()
		})
		for _, span := range early {
			span.Service = service.Or("")
			s.emit(span, nil)
		}
		return err
	})
}

func (s *stream) scopeSpans(readSpan func() error) error {
	return s.array("scopeSpans", func() error {
		return s.object("a scope's entry", func(key string) error {
			if key == "spans" {
				return s.array("spans", readSpan)
			}
			return s.skip()
		})
	})
}

// otlpJSON is a span in OTLP's JSON, which protojson would misread: its ids
// are hex, not base64.
type otlpJSON struct {
	TraceID    string         `json:"traceId"`
	ID         string         `json:"spanId"`
	ParentID   string         `json:"parentSpanId"`
	Name       string         `json:"name"`
	Kind       tagValue       `json:"kind"`
	Start      json.Number    `json:"startTimeUnixNano"`
	End        json.Number    `json:"endTimeUnixNano"`
	Attributes otlpAttributes `json:"attributes"`
	Events     messageEvents  `json:"events"`
	Status     struct {
		Code tagValue `json:"code"`
	} `json:"status"`
}

func (o *otlpJSON) span() (model.Span, error) {
	s := model.Span{Name: o.Name, Failed: o.Status.Code == "2" || o.Status.Code == "STATUS_CODE_ERROR"}
	number, _ := strconv.Atoi(string(o.Kind))
	s.Kind = cmp.Or(otlpKind(number), kindNamed(strings.TrimPrefix(string(o.Kind), "SPAN_KIND_")))
	if err := setHexIDs(&s, hexID(o.TraceID), hexID(o.ID), hexID(o.ParentID)); err != nil {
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
	return finish(s, (*tags)(&o.Attributes), int(o.Events))
}

// hexID respells an id in base64, as Tempo and protobuf's own JSON write them.
// Ids of 8 and 16 bytes are padded, so they cannot be mistaken for hex.
func hexID(id string) string {
	if strings.HasSuffix(id, "=") {
		if raw, err := base64.StdEncoding.DecodeString(id); err == nil {
			return hex.EncodeToString(raw)
		}
	}
	return id
}

type otlpAttributes tags

func (t *otlpAttributes) UnmarshalJSON(data []byte) error {
	type attribute struct {
		Key   tagKey
		Value struct {
			StringValue, BoolValue, IntValue, DoubleValue tagValue
			ArrayValue                                    struct {
				Values [1]struct{ StringValue tagValue }
			}
		}
	}
	return eachElement(data, func(a attribute) {
		t[a.Key] = string(cmp.Or(a.Value.StringValue, a.Value.BoolValue, a.Value.IntValue, a.Value.DoubleValue))
		if a.Key.isHeader() && t[a.Key] == "" {
			t[a.Key] = string(a.Value.ArrayValue.Values[0].StringValue)
		}
	})
}
