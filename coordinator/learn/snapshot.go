package learn

import (
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/heal"
	"trimtab/model/profile"
	"trimtab/tracing"
)

const problemTraceLimit model.ProblemCode = "trace-limit"

// limitShownFor is how long a limit that was passed stays in the status.
const limitShownFor = 5 * time.Minute

// limitSpans is the limit of a rejection that names no other.
const limitSpans = "max-trace-spans"

// TraceLimits names, by their flags, the limits past which a trace is rejected.
var TraceLimits = [...]string{limitSpans, "max-trace-depth", "max-services", "max-stages"}

// ProfileSnapshot is what a Profiler had learned at one instant. It never changes.
type ProfileSnapshot struct {
	Profile profile.Profile
	heal.Findings
	Counts tracing.AssemblyCounts
	// Rejections is keyed by TraceLimits.
	Rejections map[string]Rejection

	// entrances holds the operations that begin a stage, by the service's name in spans.
	entrances map[string]map[string]bool
	// callees holds, by service, the services that it waits for.
	callees map[string][]string
	// lastLate is when a span last found its trace closed early for lack of memory.
	lastLate time.Time
	// evicted counts the request types that were dropped for busier ones.
	evicted      int64
	lastEviction time.Time
}

// Rejection counts the traces that were past one limit, and describes the latest.
type Rejection struct {
	Traces  int64
	message string
	at      time.Time
}

// Problems names the limits that have lately cost traces or request types.
func (s *ProfileSnapshot) Problems(now time.Time) (problems []model.Problem) {
	add := func(at time.Time, message string) {
		if now.Sub(at) < limitShownFor {
			problems = append(problems, model.Problem{Code: problemTraceLimit, Message: message})
		}
	}
	for _, limit := range TraceLimits {
		add(s.Rejections[limit].at, s.Rejections[limit].message)
	}
	add(s.lastLate, "traces are closed before all their spans have come; sample fewer, or raise --max-pending-bytes")
	add(s.lastEviction, "request types are dropped to make room for others; raise --max-services or --max-stages")
	for i := range s.Profile.Requests {
		if r := &s.Profile.Requests[i]; r.Route == profile.Pooled {
			add(now, fmt.Sprintf("%q has too many request types, so the least busy are pooled; raise --max-request-types", r.Service))
			break
		}
	}
	return problems
}
