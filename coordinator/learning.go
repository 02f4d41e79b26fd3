package coordinator

import (
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/model/heal"
	"trimtab/model/latency"
	"trimtab/model/profile"
	"trimtab/tracing"
)

const (
	// lookEvery is the least time between looks at the profile. A large one is
	// looked at less often, so that looks take one part in lookThrift of a core.
	lookEvery, lookAtLeastEvery = 3 * time.Second, 20 * time.Second
	lookThrift                  = 50
	// restAfter is how long after the last span all that it began has run out.
	restAfter = 2 * time.Minute
	// A request type is forgotten after one to two such spells without a trace.
	forgetEvery = 7 * 24 * time.Hour
	// ageEvery is the half-life of a request type's claim to a place in a full table.
	ageEvery = 10 * time.Minute
	// refusalShownFor keeps a limit that was passed in the status.
	refusalShownFor = 5 * time.Minute
)

// DefaultPendingBytes is the usual memory for traces that may yet get more spans.
// It holds some 25,000 spans, and keeps a busy daemon near 60 MiB.
const DefaultPendingBytes = 8 * model.MiB

const problemTraceLimit model.ProblemCode = "trace-limit"

// The limits that can cost traces, by their flags.
const (
	limitSpans    = "max-trace-spans"
	limitDepth    = "max-trace-depth"
	limitServices = "max-services"
	limitStages   = "max-stages"
)

var traceLimits = [...]string{limitSpans, limitDepth, limitServices, limitStages}

// learning turns spans into profiles and findings. It works in the reporting
// agent's call, so a flood fills that agent's bounded outbox and no queue here.
// The API reads only what it publishes.
type learning struct {
	log    *slog.Logger
	limits profile.Limits
	latest atomic.Pointer[lessons]

	// mu is taken before the coordinator's, and never by the API.
	mu        sync.Mutex
	assembler *tracing.Assembler
	learner   *profile.Learner
	watcher   heal.Watcher
	usage     usageLog
	archive   archive
	// now and names are those of the report at hand.
	now   time.Time
	names latency.Names
	// lessons are the next to be published.
	lessons                             lessons
	busy, changed, closing              bool
	lastSpan, nextLook, forgotten, aged time.Time
	seed                                maphash.Seed
	// lastNewcomer is when a span last came from a service that the profile lacks.
	lastNewcomer time.Time
}

// lessons are what has been learned so far. Once published they never change.
type lessons struct {
	profile profile.Profile
	heal.Findings
	// entrances holds the operations that begin a visit, by the name in spans.
	entrances map[string]map[string]bool
	// callees holds, by service, those that it waits for.
	callees  map[string][]string
	counts   tracing.AssemblyCounts
	refusals map[string]refusal
	// lastLate is when a span last came too late because memory was short.
	lastLate time.Time
	// evicted counts the request types that were dropped for busier ones.
	evicted      int64
	lastEviction time.Time
}

// refusal counts the traces past one limit, and words the latest.
type refusal struct {
	traces  int64
	message string
	at      time.Time
}

func newLearning(config Config, store *store) *learning {
	l := &learning{log: config.Log, limits: config.Learning, learner: profile.NewLearner(config.Learning), usage: usageLog{}, seed: maphash.MakeSeed()}
	l.forgotten, l.aged = time.Now(), time.Now()
	l.assembler = tracing.NewAssembler(config.Traces, l.learn)
	l.archive = openArchive(store, l.learner)
	l.refresh()
	// What was restored gets one look, for the services' sensitivities.
	l.busy = len(l.lessons.profile.Requests) > 0
	l.archive.assumeSaved(time.Now(), l.lessons.profile)
	l.publish()
	return l
}

// take learns from a report.
func (l *learning) take(now time.Time, report *model.Report, credited []latency.Credited, names latency.Names, latencies func() latencies) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(report.Spans) > 0 {
		l.lastSpan, l.busy = now, true
	} else if !l.busy {
		return
	}
	l.now, l.names = now, names
	spans := slices.Clone(report.Spans)
	ignored := map[*model.Span]bool{}
	for _, c := range credited {
		if c.Ignored {
			ignored[c.Span] = true
		}
	}
	for i := range spans {
		if service, known := names.Service(spans[i].Service); known {
			l.usage.noteSpan(now, service, &spans[i])
			if l.lessons.entrances[spans[i].Service] == nil {
				l.lastNewcomer = now
			}
			// A stream or an excluded request stays in the call graph, but with no duration it has no SLO to share out.
			if ignored[&report.Spans[i]] {
				spans[i].Duration = model.Optional[time.Duration]{}
			}
			// Services behind one address, such as a collector's, each get a share. Made-up names get one between them.
			spans[i].Sender ^= model.Sender(maphash.String(l.seed, service))
		}
	}
	l.usage.noteReport(now, report)

	before := l.assembler.Counts()
	l.assembler.Add(now, spans...)
	if after := l.assembler.Counts(); after.Early > before.Early && after.Late > before.Late {
		l.lessons.lastLate = now
	}
	if !now.Before(l.nextLook) {
		l.look(cluster{names, latencies()})
	}
	l.publish()
}

func (l *learning) learn(trace profile.Trace, err error) {
	switch {
	case err != nil:
		l.refuse(err)
	case l.closing && trace.Partial: // cut short by the stop, and not the application's doing
	default:
		if err = l.learner.Observe(trace, l.conditions); err == nil {
			l.watcher.Observe(trace)
			l.changed = true
			return
		}
		l.assembler.CountRejected(trace)
		l.refuse(err)
	}
}

func (l *learning) conditions(name string, at time.Time) profile.Conditions {
	service, _ := l.names.Service(name)
	return l.usage.during(service, at)
}

func (l *learning) refuse(err error) {
	limit, message := limitSpans, err.Error()
	if past, typed := errors.AsType[*profile.LimitError](err); typed {
		limit = past.Flag
	}
	last := l.lessons.refusals[limit]
	if l.now.Sub(last.at) >= refusalShownFor {
		l.log.Warn("rejected a trace", "error", message)
	}
	if l.lessons.refusals == nil {
		l.lessons.refusals = map[string]refusal{}
	}
	l.lessons.refusals[limit] = refusal{last.traces + 1, message, l.now}
}

func (l *learning) look(cluster cluster) {
	began := time.Now()
	if l.now.Sub(l.forgotten) >= forgetEvery {
		l.learner.Forget()
		l.forgotten, l.changed = l.now, true
	}
	if l.now.Sub(l.aged) >= ageEvery {
		l.learner.Age()
		l.aged = l.now
	}
	if l.changed {
		l.refresh()
	}
	l.lessons.Findings = l.watcher.Look(l.now, l.lessons.profile, cluster)
	l.previewShares(cluster)
	l.lessons.callees = l.lessons.profile.Callees(cluster.Service)
	l.nextLook = l.now.Add(min(max(lookEvery, lookThrift*time.Since(began)), lookAtLeastEvery))

	l.busy = l.now.Sub(l.lastSpan) < restAfter
	l.archive.save(l.now, l.lessons.profile, !l.busy)
}

func (l *learning) refresh() {
	l.lessons.profile, l.lessons.entrances, l.changed = l.learner.Profile(), map[string]map[string]bool{}, false
	for _, r := range l.lessons.profile.Requests {
		// A span whose parent never came begins a visit only by default.
		if 2*r.Partial > r.Count {
			continue
		}
		for i := range r.Stages {
			if s := &r.Stages[i]; !s.Untraced {
				if l.lessons.entrances[s.Service] == nil {
					l.lessons.entrances[s.Service] = map[string]bool{}
				}
				l.lessons.entrances[s.Service][s.Operation] = true
			}
		}
	}
}

func (l *learning) publish() {
	if evicted := l.learner.Evicted(); evicted > l.lessons.evicted {
		l.lessons.evicted, l.lessons.lastEviction = evicted, time.Now()
	}
	published := l.lessons
	published.refusals = maps.Clone(published.refusals)
	published.counts = l.assembler.Counts()
	l.latest.Store(&published)
}

// close learns from the traces that are still pending, and saves everything.
func (l *learning) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closing = true
	if l.assembler.Flush(); l.changed {
		l.refresh()
	}
	l.archive.save(time.Now(), l.lessons.profile, true)
}

// inner reports whether whole traces have shown that a span of this name lies
// inside a visit. That settles a span with no kind the moment it arrives.
func (l *lessons) inner(span model.Span) bool {
	entrances := l.entrances[span.Service]
	return entrances != nil && !entrances[tracing.Operation(span)]
}

func (l *lessons) problems(now time.Time) (problems []model.Problem) {
	add := func(message string) {
		problems = append(problems, model.Problem{Code: problemTraceLimit, Message: message})
	}
	for _, limit := range traceLimits {
		if r := l.refusals[limit]; now.Sub(r.at) < refusalShownFor {
			add(r.message)
		}
	}
	if now.Sub(l.lastLate) < refusalShownFor {
		add("traces are closed before all their spans have come; sample fewer, or raise --max-pending-bytes")
	}
	if now.Sub(l.lastEviction) < refusalShownFor {
		add("request types are dropped to make room for others; raise --max-services or --max-stages")
	}
	for i := range l.profile.Requests {
		if r := &l.profile.Requests[i]; r.Route == profile.Pooled {
			add(fmt.Sprintf("%q has too many request types, so the least busy are pooled; raise --max-request-types", r.Service))
			break
		}
	}
	return problems
}
