package zipkin

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/openzipkin/zipkin-go/proto/zipkin_proto3"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// DecodeProto decodes a ListOfSpans. It is a decode.Func.
func DecodeProto(batch []byte, emit decode.Emit) error {
	const spansField = 1
	if err := decode.EachField(batch, func(f decode.Field) error {
		if f.Number != spansField || f.Content == nil {
			return fmt.Errorf("not a Zipkin ListOfSpans: unexpected field %d", f.Number)
		}
		return nil
	}); err != nil {
		return err
	}
	return decode.EachMessage(batch, spansField, func(message []byte) error {
		emit(protoSpan(message))
		return nil
	})
}

// protoSpan replaces zipkin_proto3.ParseSpans, which refuses 64-bit trace ids and stops at the first bad span.
func protoSpan(message []byte) (model.Span, error) {
	var z zipkin_proto3.Span
	messages := 0
	// Fields are decoded one by one, to skip annotations and unread tags, which take far more memory once decoded.
	err := decode.EachField(message, func(f decode.Field) error {
		const annotationsField, tagsField, keyField = 10, 11, 1
		switch f.Number {
		case annotationsField:
			messages += decode.ProtoMessageEvent(f.Content)
			return nil
		case tagsField:
			if key, err := decode.ProtoKey(f.Content, keyField); err != nil || key == decode.IgnoredTag {
				return err
			}
		}
		return f.MergeInto(&z)
	})
	if err != nil {
		return model.Span{}, err
	}
	var s model.Span
	if err := decode.SetBinaryIDs(&s, z.TraceId, z.Id, z.ParentId); err != nil {
		return model.Span{}, err
	}
	remote := z.GetRemoteEndpoint()
	j := JSONSpan{
		Name: z.Name, Kind: z.Kind.String(), Timestamp: decode.Micros(z.Timestamp), Duration: decode.Micros(z.Duration), Shared: z.Shared,
		LocalEndpoint:  localEndpoint{z.GetLocalEndpoint().GetServiceName()},
		RemoteEndpoint: remoteEndpoint{remote.GetServiceName(), ipText(remote.GetIpv4()), ipText(remote.GetIpv6()), decode.TagValue(strconv.Itoa(int(remote.GetPort())))},
		Tags:           map[decode.TagKey]decode.TagValue{}, Annotations: decode.MessageEvents(messages),
	}
	for name, value := range z.Tags {
		j.Tags[decode.KeyOf(name)] = decode.TagValue(value)
	}
	return j.complete(s)
}

func ipText(raw []byte) decode.TagValue {
	if ip, valid := netip.AddrFromSlice(raw); valid {
		return decode.TagValue(ip.String())
	}
	return ""
}
