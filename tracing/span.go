package tracing

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"trimtab/model"
)

const (
	maxNameBytes = 200
	maxMicros    = math.MaxInt64 / 1000
	minSampling  = 1e-9
	// maxDuration is far above any real span, and keeps sums from overflowing.
	maxDuration = 30 * 24 * time.Hour
)

// A decoder calls emit for each span of a batch, with an error for a bad one.
// It returns an error if the batch as a whole is unreadable, and has then
// emitted nothing.
type decoder func(batch []byte, emit emitter) error

type emitter func(model.Span, error)

// finish applies the rules that every format shares to a decoded span, which had so many message events.
func finish(s model.Span, t *tags, messages int) (model.Span, error) {
	switch d := s.Duration.Or(0); {
	case s.Trace == model.TraceID{}:
		return model.Span{}, errors.New("the trace id is missing or zero")
	case s.ID == 0:
		return model.Span{}, errors.New("the span id is missing or zero")
	case d < 0 || d > maxDuration:
		return model.Span{}, fmt.Errorf("the duration %v is not between 0 and 30 days", d)
	}
	if s.Parent == s.ID { // how some tracers mark a root
		s.Parent = 0
	}
	s.Service, s.Name = plain(s.Service), plain(s.Name)
	s.Method = plain(t.first("http.request.method", "http.method"))
	_, path := splitURL(t.first("http.route", "url.path", "http.path", "http.target", "url.full", "http.url"))
	s.Path = plain(path)
	if _, raw := splitURL(t.first("url.path", "http.path", "http.target", "url.full", "http.url")); raw != path {
		s.RawPath = plain(raw)
	}
	s.Stream = isStream(&s, t, messages)
	s.Kind = messagingKind(&s, t)
	s.Peer, s.Failed = plain(peerOf(s.Kind, t)), failed(s.Failed, t)
	if t.first("sampler.type") == "probabilistic" {
		if share, _ := strconv.ParseFloat(t.first("sampler.param"), 64); share >= minSampling && share <= 1 {
			s.Sampling = model.Some(share)
		}
	}
	return s, nil
}

// setMicros sets a span's times from microseconds, where zero means unknown.
func setMicros(s *model.Span, start, duration uint64) error {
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

// micros is a time in JSON. Scripts that export traces often quote it, or give
// it a fraction.
type micros uint64

func (m *micros) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	// A float64 holds every microsecond until the year 2255.
	n, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if inRange := n >= 0 && n <= maxMicros; err != nil || !inRange {
		return fmt.Errorf("the time %.40s is negative, or no number of microseconds", data)
	}
	*m = micros(math.Round(n))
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

// plain returns a short copy of untrusted text that is valid UTF-8 and holds
// nothing that a terminal would act on.
func plain(text string) string { return plainUpTo(text, maxNameBytes) }

func plainUpTo(text string, limit int) string {
	var b strings.Builder
	b.Grow(min(len(text), limit))
	for _, r := range strings.TrimSpace(text) {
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
