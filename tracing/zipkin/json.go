// Package zipkin decodes Zipkin v2 spans, in JSON and in protobuf.
package zipkin

import (
	"bytes"
	"encoding/json"
	"errors"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// DecodeJSON decodes a JSON array of spans. It is a decode.Func.
func DecodeJSON(batch []byte, emit decode.Emit) error {
	if err := decode.CheckJSON(batch); err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(batch))
	if open, _ := dec.Token(); open != json.Delim('[') {
		return errors.New("the body must be a JSON array of Zipkin v2 spans")
	}
	for dec.More() {
		var z JSONSpan
		if err := dec.Decode(&z); err != nil {
			emit(model.Span{}, decode.FieldError(err))
			continue
		}
		emit(z.Span())
	}
	return nil
}

// JSONSpan is one span in JSON. It replaces zipkin-go's SpanModel, which takes a number for a hex id, lets times
// overflow, and fails a span over a tag, annotation, address or port that Trimtab does not read.
type JSONSpan struct {
	TraceID        string                            `json:"traceId"`
	ID             string                            `json:"id"`
	ParentID       string                            `json:"parentId"`
	Name           string                            `json:"name"`
	Kind           string                            `json:"kind"`
	Timestamp      decode.Micros                     `json:"timestamp"`
	Duration       decode.Micros                     `json:"duration"`
	Shared         bool                              `json:"shared"`
	LocalEndpoint  localEndpoint                     `json:"localEndpoint"`
	RemoteEndpoint remoteEndpoint                    `json:"remoteEndpoint"`
	Tags           map[decode.TagKey]decode.TagValue `json:"tags"`
	Annotations    decode.MessageEvents              `json:"annotations"`
	Version1       decode.TagValue                   `json:"binaryAnnotations"`
}

type localEndpoint struct {
	ServiceName string `json:"serviceName"`
}

// remoteEndpoint is the other end of a call.
type remoteEndpoint struct {
	ServiceName string          `json:"serviceName"`
	IPv4        decode.TagValue `json:"ipv4"`
	IPv6        decode.TagValue `json:"ipv6"`
	Port        decode.TagValue `json:"port"`
}

// Span converts z, or says why it is a bad span.
func (z *JSONSpan) Span() (s model.Span, err error) {
	if z.Version1 != "" {
		return s, errors.New("it is a Zipkin v1 span: send v2")
	}
	if err := decode.SetHexIDs(&s, z.TraceID, z.ID, z.ParentID); err != nil {
		return model.Span{}, err
	}
	return z.complete(s)
}

// complete adds all but the ids to s. JSON and protobuf spell only the ids differently.
func (z *JSONSpan) complete(s model.Span) (model.Span, error) {
	s.Service, s.Name, s.Kind, s.Shared = z.LocalEndpoint.ServiceName, z.Name, decode.ParseKind(z.Kind), z.Shared
	if err := decode.SetMicros(&s, z.Timestamp, z.Duration); err != nil {
		return model.Span{}, err
	}
	var t decode.Tags
	for key, value := range z.Tags {
		t.Set(key, string(value))
	}
	// The other formats give the remote endpoint as these tags.
	t.Fill("peer.service", z.RemoteEndpoint.ServiceName)
	t.Fill("peer.ipv4", string(z.RemoteEndpoint.IPv4))
	t.Fill("peer.ipv6", string(z.RemoteEndpoint.IPv6))
	if port := z.RemoteEndpoint.Port; port != "0" {
		t.Fill("peer.port", string(port))
	}
	failure, marked := z.Tags[decode.KeyOf("error")]
	s.Failed = marked && failure == "" // Zipkin marks a failure even with an empty value
	return decode.Finish(s, &t, int(z.Annotations))
}
