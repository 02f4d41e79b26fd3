package decode

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// tagNames lists the only tags that are read. Any other tag gets the first index, IgnoredTag.
var tagNames = [...]string{
	"", "service.name", "error", "otel.status_code", "span.kind", "sampler.type", "sampler.param",
	"http.request.method", "http.method",
	"http.route", "url.path", "http.path", "http.target", "url.full", "http.url",
	"service.peer.name", "peer.service", "db.system.name", "db.system", "db.type", "db.namespace", "db.name", "db.instance",
	"server.address", "net.peer.name", "peer.hostname", "net.sock.peer.name", "peer.address", "db.connection_string", "db.url", "http.host",
	"network.peer.address", "net.sock.peer.addr", "net.peer.ip", "peer.ipv4", "peer.ipv6",
	"server.port", "net.peer.port", "peer.port", "network.peer.port", "net.sock.peer.port",
	"error.type", "http.response.status_code", "http.status_code",
	"rpc.grpc.status_code", "rpc.response.status_code", "grpc.status_code", "grpc.status", "grpc.code",
	"messaging.system", "messaging.operation.type", "messaging.operation", "messaging.operation.name",
	"url.scheme", "http.scheme", "network.protocol.name", "http.request.header.upgrade", "http.request.header.accept",
	"http.response.header.content-type", "http.response.header.content_type", "http.response.content_type",
	"rpc.system", "rpc.system.name", "rpc.grpc.kind", "grpc.method_type", "grpc.method.kind", "grpc.type", "event",
	"spring.kafka.listener.id", "spring.rabbit.listener.id",
}

var tagKeys = func() map[string]TagKey {
	keys := make(map[string]TagKey, len(tagNames))
	for i, name := range tagNames {
		keys[name] = TagKey(i)
	}
	return keys
}()

// TagKey is an index into tagNames. A map with such keys stays small, however many tags a span has.
type TagKey int

// IgnoredTag is the key of every tag that Trimtab does not read.
const IgnoredTag TagKey = 0

// IsHeader reports whether the tag records an HTTP header, whose value is a list.
func (k TagKey) IsHeader() bool { return strings.Contains(tagNames[k], ".header.") }

// KeyOf returns the key of a tag's name, or IgnoredTag.
func KeyOf(name string) TagKey { return tagKeys[name] }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *TagKey) UnmarshalText(name []byte) error {
	*k = tagKeys[string(name)]
	return nil
}

// Tags holds those of a span's tags that are read. A tag that the span lacks is empty.
// It is a list, since a span has few of these tags and is asked for all of them.
type Tags []tag

type tag struct{ name, value string }

// Set replaces the value of a tag.
func (t *Tags) Set(key TagKey, value string) {
	name := tagNames[key]
	if i := slices.IndexFunc(*t, func(had tag) bool { return had.name == name }); i >= 0 {
		(*t)[i].value = value
	} else if key != IgnoredTag && value != "" {
		*t = append(*t, tag{name, value})
	}
}

// First returns the value of the first of these tags that the span has.
func (t *Tags) First(names ...string) string {
	for _, name := range names {
		for _, had := range *t {
			if had.name == name && had.value != "" {
				return had.value
			}
		}
	}
	return ""
}

// Fill sets a tag, unless the span has it already.
func (t *Tags) Fill(name, value string) {
	if value != "" && t.First(name) == "" {
		t.Set(KeyOf(name), value)
	}
}

// wholeNumber reads a tag that may have come as an integer, a double or a string.
func wholeNumber(value string) (int64, bool) {
	if value == "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(value, 64)
	return int64(n), err == nil
}

// TagValue is any JSON value as text, since tracers send numbers and booleans
// even where the format asks for strings.
type TagValue string

// UnmarshalJSON implements json.Unmarshaler.
func (v *TagValue) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = TagValue(data)
	return nil
}

// TagList is Tags as a JSON list of keys and values, which is how Jaeger writes tags and the fields of logs.
type TagList Tags

// UnmarshalJSON implements json.Unmarshaler.
func (t *TagList) UnmarshalJSON(data []byte) error {
	type field struct {
		Key   TagKey
		Value TagValue
	}
	return EachElement(data, func(f field) { (*Tags)(t).Set(f.Key, string(f.Value)) })
}
