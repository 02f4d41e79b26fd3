package learn

import (
	"errors"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/heal"
	"trimtab/model/profile"
	"trimtab/model/slo"
	"trimtab/tracing"
)

const (
	// The profile is analysed every 3 s. A large one is analysed less often, down to
	// every 20 s, so that analyses take one part in analysisDuty of a core.
	analyzeEvery, analyzeAtLeastEvery = 3 * time.Second, 20 * time.Second
	analysisDuty                      = 50
	// idleAfter is how long after the last span every trace has closed and every finding has expired.
	idleAfter = 2 * time.Minute
	// A request type is forgotten after one to two weeks without a trace.
	forgetEvery = 7 * 24 * time.Hour
	// ageEvery is the half-life of the counts that decide which request types stay in a full table.
	ageEvery = 10 * time.Minute
)

// ProfilerConfig bounds what a Profiler holds.
type ProfilerConfig struct {
	Traces   tracing.Limits
	Profiles profile.Limits
	Log      *slog.Logger
}

// Profiler turns spans into profiles, and finds the late stages in them. It is safe for
// concurrent use. Readers take no lock: they get the snapshot that was last published.
type Profiler struct {
	config ProfilerConfig
	latest atomic.Pointer[ProfileSnapshot]

	// mu is taken before the lock of package state.
	mu         sync.Mutex
	assembler  *tracing.Assembler
	learner    *profile.Learner
	watcher    heal.Watcher
	conditions conditionLog
	store      profileStore
	seed       maphash.Seed
	// draft is the next snapshot to be published.
	draft ProfileSnapshot
	// now and names belong to the report that is being observed.
	now   time.Time
	names slo.Names
	// active is set until idleAfter has passed with no span. changed is set while the
	// learner has traces that the draft's profile lacks.
	active, changed, closing                bool
	lastSpan, nextAnalysis, forgotten, aged time.Time
	// lastNewService is when a span last came from a service that the profile lacks.
	lastNewService time.Time
}

// NewProfiler starts from the profiles in the store.
func NewProfiler(config ProfilerConfig, s *store.Store) *Profiler {
	now := time.Now()
	p := &Profiler{config: config, learner: profile.NewLearner(config.Profiles), conditions: conditionLog{}, seed: maphash.MakeSeed(), forgotten: now, aged: now}
	p.assembler = tracing.NewAssembler(config.Traces, p.learn)
	p.store = openProfileStore(s, p.learner)
	p.refresh()
	// Restored profiles are analysed once even if no span comes, for the services' sensitivities.
	p.active = len(p.draft.Profile.Requests) > 0
	p.store.assumeSaved(now, p.draft.Profile)
	p.publish()
	return p
}

// Snapshot returns what has been learned so far.
func (p *Profiler) Snapshot() *ProfileSnapshot { return p.latest.Load() }

// Share returns a callee's latency against its share of an entry service's SLO.
func (p *Profiler) Share(service string) model.Optional[model.Latency] {
	return lookUp(p.Snapshot().Shares, service)
}

// Callees returns the services that traces show a service to wait for.
func (p *Profiler) Callees(service string) []string { return p.Snapshot().callees[service] }

// Inner reports whether whole traces have shown that spans of this name lie inside a stage.
// That settles, the moment that it arrives, whether a span with no kind begins a request.
func (p *Profiler) Inner(span model.Span) bool {
	entrances := p.Snapshot().entrances[span.Service]
	return entrances != nil && !entrances[tracing.Operation(span)]
}

// Observe learns from a report's spans. It calls latencies only when an analysis is due.
func (p *Profiler) Observe(now time.Time, report *model.Report, observed state.Observed, latencies func() map[string]model.Latency) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(report.Spans) > 0 {
		p.lastSpan, p.active = now, true
	} else if !p.active {
		return
	}
	p.now, p.names = now, observed.Names
	spans := p.prepare(report.Spans, observed.Spans)
	p.conditions.noteReport(now, report)

	before := p.assembler.Counts()
	p.assembler.Add(now, spans...)
	if after := p.assembler.Counts(); after.Early > before.Early && after.Late > before.Late {
		p.draft.lastLate = now
	}
	if !now.Before(p.nextAnalysis) {
		p.analyze(cluster{p.names, latencies()})
	}
	p.publish()
}

// prepare returns a copy of a report's spans that is ready for the assembler.
func (p *Profiler) prepare(reported []model.Span, credited []slo.Credited) []model.Span {
	ignored := map[*model.Span]bool{}
	for _, c := range credited {
		if c.Ignored {
			ignored[c.Span] = true
		}
	}
	spans := slices.Clone(reported)
	for i := range spans {
		span := &spans[i]
		service, known := p.names.Service(span.Service)
		if !known {
			continue
		}
		p.conditions.noteSpan(p.now, service, span)
		if p.draft.entrances[span.Service] == nil {
			p.lastNewService = p.now
		}
		// A stream or an excluded request stays in the call graph, but with no duration it has no SLO to share out.
		if ignored[&reported[i]] {
			span.Duration = model.Optional[time.Duration]{}
		}
		// The assembler shares its memory out by sender. Each real service behind one address,
		// such as a collector's, counts as a sender, while made-up names count as one between them.
		span.Sender ^= model.Sender(maphash.String(p.seed, service))
	}
	return spans
}

// learn takes each trace that the assembler closes or rejects.
func (p *Profiler) learn(trace profile.Trace, err error) {
	switch {
	case err != nil:
		p.reject(err)
	case p.closing && trace.Partial: // cut short by the stop, and not the application's doing
	default:
		if err = p.learner.Observe(trace, p.conditionsOf); err == nil {
			p.watcher.Observe(trace)
			p.changed = true
			return
		}
		p.assembler.CountRejected(trace)
		p.reject(err)
	}
}

func (p *Profiler) conditionsOf(name string, at time.Time) profile.Conditions {
	service, _ := p.names.Service(name)
	return p.conditions.during(service, at)
}

func (p *Profiler) reject(err error) {
	limit, message := limitSpans, err.Error()
	if past, typed := errors.AsType[*profile.LimitError](err); typed {
		limit = past.Flag
	}
	last := p.draft.Rejections[limit]
	if p.now.Sub(last.at) >= limitShownFor {
		p.config.Log.Warn("rejected a trace", "error", message)
	}
	if p.draft.Rejections == nil {
		p.draft.Rejections = map[string]Rejection{}
	}
	p.draft.Rejections[limit] = Rejection{last.Traces + 1, message, p.now}
}

// analyze finds the late stages and each callee's share of an SLO, and saves the profiles that are due.
func (p *Profiler) analyze(cluster cluster) {
	began := time.Now()
	p.conditions.expire(p.now)
	if p.now.Sub(p.forgotten) >= forgetEvery {
		p.learner.Forget()
		p.forgotten, p.changed = p.now, true
	}
	if p.now.Sub(p.aged) >= ageEvery {
		p.learner.Age()
		p.aged = p.now
	}
	if p.changed {
		p.refresh()
	}
	p.draft.Findings = p.watcher.Evaluate(p.now, p.draft.Profile, cluster)
	p.previewShares(cluster)
	p.draft.callees = p.draft.Profile.Callees(cluster.Service)
	p.nextAnalysis = p.now.Add(min(max(analyzeEvery, analysisDuty*time.Since(began)), analyzeAtLeastEvery))

	p.active = p.now.Sub(p.lastSpan) < idleAfter
	p.store.save(p.now, p.draft.Profile, !p.active)
}

// refresh brings the draft's profile up to date with the learner.
func (p *Profiler) refresh() {
	p.draft.Profile, p.draft.entrances, p.changed = p.learner.Profile(), map[string]map[string]bool{}, false
	for _, r := range p.draft.Profile.Requests {
		// In a partial trace a span may seem to begin a stage only because its parent never came.
		if 2*r.Partial > r.Count {
			continue
		}
		for i := range r.Stages {
			if s := &r.Stages[i]; !s.Untraced {
				if p.draft.entrances[s.Service] == nil {
					p.draft.entrances[s.Service] = map[string]bool{}
				}
				p.draft.entrances[s.Service][s.Operation] = true
			}
		}
	}
}

func (p *Profiler) publish() {
	if evicted := p.learner.Evicted(); evicted > p.draft.evicted {
		p.draft.evicted, p.draft.lastEviction = evicted, time.Now()
	}
	published := p.draft
	published.Rejections = maps.Clone(published.Rejections)
	published.Counts = p.assembler.Counts()
	p.latest.Store(&published)
}

// Close learns from the traces that are still pending, and saves everything.
func (p *Profiler) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closing = true
	p.assembler.Flush()
	if p.changed {
		p.refresh()
	}
	p.store.save(time.Now(), p.draft.Profile, true)
}

// cluster tells package heal of the services' names and latencies.
type cluster struct {
	slo.Names
	latencies map[string]model.Latency
}

func (c cluster) Latency(service string) model.Optional[model.Latency] {
	return lookUp(c.latencies, service)
}

func lookUp(latencies map[string]model.Latency, service string) model.Optional[model.Latency] {
	if l, measured := latencies[service]; measured {
		return model.Some(l)
	}
	return model.Optional[model.Latency]{}
}
