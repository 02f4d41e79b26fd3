package slo

import (
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// A span that lasts a whole Window, and streamTimesTarget times the SLO's target, is taken for a stream that its tracer did not
// mark.
const streamTimesTarget = 10

// ignores reports whether a span is no request of the service's: it is a stream, or trimtab.slo.exclude lists its path.
// A nil service has no SLO and excludes nothing.
func (s *service) ignores(span *model.Span) bool {
	if s == nil {
		s = &service{}
	}
	if d := streamDuration(span); span.Stream || d > 0 && d/streamTimesTarget >= s.slo.Target {
		return true
	}
	return span.Kind != model.KindClient && longestPrefix(span, s.exclude) != ""
}

// streamDuration returns the duration, rounded down to whole Windows, of a span that could be a stream: a successful GET or RPC. It
// is zero for any other.
func streamDuration(span *model.Span) time.Duration {
	if span.Kind != model.KindServer || span.Failed || span.Method != "" && !strings.EqualFold(span.Method, "get") {
		return 0
	}
	return span.Duration.Or(0).Truncate(Window)
}

// longestPrefix returns the longest of the prefixes that a span's path or route begins with, or nothing.
// A span with neither goes by its name, as in "GET /healthz" or "grpc.health.v1.Health/Check".
func longestPrefix(span *model.Span, prefixes []string) (longest string) {
	if len(prefixes) == 0 {
		return ""
	}
	path := span.Path
	if name := span.Name[strings.LastIndex(span.Name, " ")+1:]; path == "" && strings.Contains(name, "/") {
		path = "/" + strings.TrimPrefix(name, "/")
	}
	for _, prefix := range prefixes {
		if len(prefix) > len(longest) && (strings.HasPrefix(path, prefix) || strings.HasPrefix(span.RawPath, prefix)) {
			longest = prefix
		}
	}
	return longest
}

// Exclusions lists the prefixes in every service's trimtab.slo.exclude, for Sample.
func (t *Tracker) Exclusions() (prefixes []string) {
	for _, s := range t.services {
		prefixes = append(prefixes, s.exclude...)
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes)
}
