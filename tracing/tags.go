package tracing

import (
	"encoding/json"
	"slices"
)

// tagNames are the only tags that are read. The first stands for all others.
var tagNames = [...]string{
	"", "service.name", "error", "otel.status_code", "span.kind", "sampler.type", "sampler.param",
	"http.request.method", "http.method",
	"http.route", "url.path", "http.path", "http.target", "url.full", "http.url",
	"service.peer.name", "peer.service", "db.system.name", "db.system", "server.address", "net.peer.name", "peer.hostname",
}

// tagKey is an index into tagNames. As a map's key it keeps the map small,
// however many tags a span has.
type tagKey int

const ignoredTag tagKey = 0

func keyOf(name string) tagKey { return tagKey(max(0, slices.Index(tagNames[:], name))) }

func (k *tagKey) UnmarshalText(name []byte) error {
	*k = keyOf(string(name))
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
