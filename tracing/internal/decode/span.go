// Package decode holds what the decoders of all span formats share. A decoder reads a span's ids, times and Tags, and
// calls Finish, which validates the span and interprets its tags by OpenTelemetry's and OpenTracing's semantic
// conventions. Walker and EachField read JSON and protobuf a span at a time, so that one bad span does not spoil its
// batch.
package decode

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	zipkinmodel "github.com/openzipkin/zipkin-go/model"

	"trimtab/model"
)

const (
	// MaxNameBytes is the length to which every name in a span is cut.
	MaxNameBytes = 200
	maxMicros    = math.MaxInt64 / 1000
	minSampling  = 1e-9
	// MaxDuration is far above any real span, and keeps sums from overflowing.
	MaxDuration = 30 * 24 * time.Hour
)

// A Func decodes one format. It calls emit for each span of a batch. It returns an error if the batch as a
// whole is unreadable, and has then emitted nothing.
type Func = func(batch []byte, emit Emit) error

// Emit takes a decoded span, or the reason why one span is bad.
type Emit = func(model.Span, error)

// Finish validates a decoded span, and fills in the fields that come from its tags. Messages is the number of its
// events that record an RPC message.
func Finish(s model.Span, t *Tags, messages int) (model.Span, error) {
	switch d := s.Duration.Or(0); {
	case s.Trace == model.TraceID{}:
		return model.Span{}, errors.New("the trace id is missing or zero")
	case s.ID == 0:
		return model.Span{}, errors.New("the span id is missing or zero")
	case d < 0 || d > MaxDuration:
		return model.Span{}, fmt.Errorf("the duration %v is not between 0 and 30 days", d)
	}
	if s.Parent == s.ID { // how some tracers mark a root
		s.Parent = 0
	}
	s.Service, s.Name = Plain(s.Service), Plain(s.Name)
	s.Method = Plain(t.First("http.request.method", "http.method"))
	_, path := splitURL(t.First("http.route", "url.path", "http.path", "http.target", "url.full", "http.url"))
	s.Path = Plain(path)
	if _, raw := splitURL(t.First("url.path", "http.path", "http.target", "url.full", "http.url")); raw != path {
		s.RawPath = Plain(raw)
	}
	s.Stream = isStream(&s, t, messages)
	s.Kind = messagingKind(&s, t)
	s.Peer, s.Failed = Plain(peerOf(s.Kind, t)), failed(s.Failed, t)
	if t.First("sampler.type") == "probabilistic" {
		if share, _ := strconv.ParseFloat(t.First("sampler.param"), 64); share >= minSampling && share <= 1 {
			s.Sampling = model.Some(share)
		}
	}
	return s, nil
}

// SetMicros sets a span's times from microseconds, where zero means unknown.
func SetMicros(s *model.Span, start, duration Micros) error {
	if start > maxMicros || duration > maxMicros {
		return fmt.Errorf("start %d or duration %d is out of range: both must be in microseconds", start, duration)
	}
	if start > 0 {
		s.Start = time.UnixMicro(int64(start)).UTC()
	}
	if duration > 0 {
		s.Duration = model.Some(time.Duration(duration) * time.Microsecond)
	}
	return nil
}

// Micros is a time in microseconds. In JSON it may be quoted or have a fraction, as from scripts that export traces.
type Micros uint64

// UnmarshalJSON implements json.Unmarshaler.
func (m *Micros) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	// A float64 holds every microsecond until the year 2255.
	n, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if inRange := n >= 0 && n <= maxMicros; err != nil || !inRange {
		return fmt.Errorf("the time %.40s is negative, or no number of microseconds", data)
	}
	*m = Micros(math.Round(n))
	return nil
}

// splitURL drops a URL's user and query, which may hold secrets. Unlike
// url.Parse, it takes templates and anything else that tracers send.
func splitURL(url string) (host, path string) {
	if end := strings.IndexAny(url, "?#"); end >= 0 {
		url = url[:end]
	}
	_, rest, absolute := strings.Cut(url, "://")
	if !absolute || url[0] == '/' {
		return "", url
	}
	host, path, _ = strings.Cut(rest, "/")
	return host[strings.LastIndex(host, "@")+1:], "/" + path
}

// Plain returns a short copy of untrusted text that is valid UTF-8 and holds
// nothing that a terminal would act on.
func Plain(text string) string { return PlainUpTo(text, MaxNameBytes) }

// PlainUpTo is Plain with another limit, in bytes.
func PlainUpTo(text string, limit int) string {
	text = strings.TrimSpace(text)
	// Nearly every name is printable ASCII, which needs only a copy.
	if len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return strings.Clone(text)
	}
	var b strings.Builder
	b.Grow(min(len(text), limit))
	for _, r := range text {
		const nonJoiner, joiner = '\u200c', '\u200d' // part of Persian words and of emoji
		if unicode.IsSpace(r) {
			r = ' '
		} else if !unicode.IsGraphic(r) && r != nonJoiner && r != joiner {
			r = utf8.RuneError
		}
		if b.Len()+utf8.RuneLen(r) > limit {
			break
		}
		b.WriteRune(r)
	}
	return b.String()
}

// ParseKind reads a kind such as "SERVER" or "client". It returns KindUnspecified for any other name.
func ParseKind(name string) model.SpanKind {
	switch zipkinmodel.Kind(strings.ToUpper(name)) {
	case "INTERNAL":
		return model.KindInternal
	case zipkinmodel.Server:
		return model.KindServer
	case zipkinmodel.Client:
		return model.KindClient
	case zipkinmodel.Producer:
		return model.KindProducer
	case zipkinmodel.Consumer:
		return model.KindConsumer
	}
	return model.KindUnspecified
}
