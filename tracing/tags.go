package tracing

import (
	"encoding/json"
	"strconv"
	"strings"
)

// tagNames are the only tags that are read. The first stands for all others.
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

var tagKeys = func() map[string]tagKey {
	keys := make(map[string]tagKey, len(tagNames))
	for i, name := range tagNames {
		keys[name] = tagKey(i)
	}
	return keys
}()

// tagKey is an index into tagNames. As a map's key it keeps the map small,
// however many tags a span has.
type tagKey int

const ignoredTag tagKey = 0

// isHeader reports whether the tag records an HTTP header, whose value is a list.
func (k tagKey) isHeader() bool { return strings.Contains(tagNames[k], ".header.") }

func keyOf(name string) tagKey { return tagKeys[name] }

func (k *tagKey) UnmarshalText(name []byte) error {
	*k = tagKeys[string(name)]
	return nil
}

// tags holds the values of tagNames.
type tags [len(tagNames)]string

func (t *tags) first(names ...string) string {
	for _, name := range names {
		if value := t[keyOf(name)]; value != "" {
			return value
		}
	}
	return ""
}

// fill sets a tag that the span lacks.
func (t *tags) fill(name, value string) {
	if key := keyOf(name); t[key] == "" {
		t[key] = value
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

// tagValue is any JSON value as text, since tracers send numbers and booleans
// even where the format asks for strings.
type tagValue string

func (v *tagValue) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = tagValue(data)
	return nil
}
