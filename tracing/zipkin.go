package tracing

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	zipkin "github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"

	"trimtab/model"
)

const zipkinPath = "/api/v2/spans"

// Zipkin serves POST /api/v2/spans: Zipkin v2 in JSON or proto3, gzipped or not.
func (r *Receiver) Zipkin() http.Handler {
	return onlyPost(zipkinPath, func(w http.ResponseWriter, req *http.Request) {
		f := format{mediaType: jsonType, decode: decodeZipkinJSON, backend: r.backends.Load().zipkin}
		if isProtobuf(req) {
			f.mediaType, f.decode = protobufType, decodeZipkinProto
		}
		// Reporters drop or resend a whole batch on any reply but 2xx, so a
		// batch with any good span in it is a success.
		if _, refused := r.receive(w, req, f); refused != nil {
			refused.reply(w)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	})
}

func decodeZipkinJSON(batch []byte, emit emitter) error {
	if err := checkJSON(batch); err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(batch))
	if open, _ := dec.Token(); open != json.Delim('[') {
		return errors.New("the body must be a JSON array of Zipkin v2 spans")
	}
	for dec.More() {
		var z zipkinJSON
		if err := dec.Decode(&z); err != nil {
			emit(model.Span{}, fieldError(err))
			continue
		}
		emit(z.span())
	}
	return nil
}

// zipkinJSON is zipkin.SpanModel, less what it reads badly: it takes a number
// for a hex id, lets times overflow, and fails a span for a tag, annotation,
// address or port that nobody here would look at.
type zipkinJSON struct {
	TraceID        string              `json:"traceId"`
	ID             string              `json:"id"`
	ParentID       string              `json:"parentId"`
	Name           string              `json:"name"`
	Kind           zipkin.Kind         `json:"kind"`
	Timestamp      micros              `json:"timestamp"`
	Duration       micros              `json:"duration"`
	Shared         bool                `json:"shared"`
	LocalEndpoint  serviceJSON         `json:"localEndpoint"`
	RemoteEndpoint endpointJSON        `json:"remoteEndpoint"`
	Tags           map[tagKey]tagValue `json:"tags"`
	Annotations    messageEvents       `json:"annotations"`
	Version1       tagValue            `json:"binaryAnnotations"`
}

// endpointJSON is the other end of a call.
type endpointJSON struct {
	ServiceName string   `json:"serviceName"`
	IPv4        tagValue `json:"ipv4"`
	IPv6        tagValue `json:"ipv6"`
	Port        tagValue `json:"port"`
}

// addTo spells the endpoint as the tags that other formats have for it.
func (e endpointJSON) addTo(t *tags) {
	t.fill("peer.service", e.ServiceName)
	t.fill("peer.ipv4", string(e.IPv4))
	t.fill("peer.ipv6", string(e.IPv6))
	if e.Port != "0" {
		t.fill("peer.port", string(e.Port))
	}
}

func ipText(raw []byte) tagValue {
	if ip, valid := netip.AddrFromSlice(raw); valid {
		return tagValue(ip.String())
	}
	return ""
}

func (z *zipkinJSON) span() (model.Span, error) {
	if z.Version1 != "" {
		return model.Span{}, errors.New("it is a Zipkin v1 span: send v2")
	}
	s := model.Span{
		Service: z.LocalEndpoint.ServiceName,
		Name:    z.Name, Kind: kindNamed(string(z.Kind)), Shared: z.Shared,
	}
	if err := setHexIDs(&s, z.TraceID, z.ID, z.ParentID); err != nil {
		return model.Span{}, err
	}
	if err := setMicros(&s, uint64(z.Timestamp), uint64(z.Duration)); err != nil {
		return model.Span{}, err
	}
	var t tags
	for key, value := range z.Tags {
		t[key] = string(value)
	}
	z.RemoteEndpoint.addTo(&t)
	_, s.Failed = z.Tags[keyOf("error")] // Zipkin marks a failure even with an empty value
	s.Failed = s.Failed && t.first("error") == ""
	return finish(s, &t, int(z.Annotations))
}

func decodeZipkinProto(batch []byte, emit emitter) error {
	const spansField = 1
	if err := eachField(batch, func(f field) error {
		if f.number != spansField || f.content == nil {
			return fmt.Errorf("not a Zipkin ListOfSpans: unexpected field %d", f.number)
		}
		return nil
	}); err != nil {
		return err
	}
	return eachMessage(batch, spansField, func(message []byte) error {
		emit(zipkinProtoSpan(message))
		return nil
	})
}

// zipkinProtoSpan stands in for zipkin_proto3.ParseSpans, which refuses 64-bit
// trace ids and stops at the first bad span.
func zipkinProtoSpan(message []byte) (model.Span, error) {
	var z zipkin_proto3.Span
	messages := 0
	// Field by field, to leave out those that grow manyfold when decoded.
	err := eachField(message, func(f field) error {
		const annotationsField, tagsField, keyField = 10, 11, 1
		switch f.number {
		case annotationsField:
			messages += protoMessageEvent(f.content)
			return nil
		case tagsField:
			if key, err := protoKey(f.content, keyField); err != nil || key == ignoredTag {
				return err
			}
		}
		return mergeProto.Unmarshal(f.whole, &z)
	})
	if err != nil {
		return model.Span{}, err
	}
	s := model.Span{
		Service: z.GetLocalEndpoint().GetServiceName(),
		Name:    z.Name, Kind: kindNamed(z.Kind.String()), Shared: z.Shared,
	}
	if err := setBinaryIDs(&s, z.TraceId, z.Id, z.ParentId); err != nil {
		return model.Span{}, err
	}
	if err := setMicros(&s, z.Timestamp, z.Duration); err != nil {
		return model.Span{}, err
	}
	var t tags
	for name, value := range z.Tags {
		t[keyOf(name)] = value
	}
	remote := z.GetRemoteEndpoint()
	endpointJSON{remote.GetServiceName(), ipText(remote.GetIpv4()), ipText(remote.GetIpv6()), tagValue(strconv.Itoa(int(remote.GetPort())))}.addTo(&t)
	failure, marked := z.Tags["error"]
	s.Failed = marked && failure == ""
	return finish(s, &t, messages)
}

func kindNamed(name string) model.SpanKind {
	switch zipkin.Kind(strings.ToUpper(name)) {
	case "INTERNAL":
		return model.KindInternal
	case zipkin.Server:
		return model.KindServer
	case zipkin.Client:
		return model.KindClient
	case zipkin.Producer:
		return model.KindProducer
	case zipkin.Consumer:
		return model.KindConsumer
	}
	return model.KindUnspecified
}

// setHexIDs leaves an empty id zero: no parent, or a fault that finish names.
func setHexIDs(s *model.Span, trace, id, parent string) error {
	var ids [3]zipkin.TraceID
	for i, f := range [...]struct {
		name, hex string
		digits    int
	}{{"trace", trace, 32}, {"span", id, 16}, {"parent", parent, 16}} {
		if f.hex == "" {
			continue
		}
		var err error
		if ids[i], err = zipkin.TraceIDFromHex(f.hex); err != nil || len(f.hex) > f.digits {
			return fmt.Errorf("the %s id %.40q is not a hex number of up to %d digits", f.name, f.hex, f.digits)
		}
	}
	s.Trace, s.ID, s.Parent = model.TraceID(ids[0]), model.SpanID(ids[1].Low), model.SpanID(ids[2].Low)
	return nil
}

func setBinaryIDs(s *model.Span, trace, id, parent []byte) error {
	if len(trace) == 16 {
		s.Trace.High, trace = binary.BigEndian.Uint64(trace), trace[8:]
	}
	if len(trace) != 8 || len(id) != 8 || len(parent) != 8 && len(parent) != 0 {
		return errors.New("a trace id must have 8 or 16 bytes, and a span or parent id 8")
	}
	s.Trace.Low, s.ID = binary.BigEndian.Uint64(trace), model.SpanID(binary.BigEndian.Uint64(id))
	if len(parent) > 0 {
		s.Parent = model.SpanID(binary.BigEndian.Uint64(parent))
	}
	return nil
}
