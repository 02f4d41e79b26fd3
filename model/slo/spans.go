package slo

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// Credited is a span that has a duration, and the service that it belongs to.
type Credited struct {
	Service string
	Span    *model.Span
	// Enters is set if a request enters the service by this span, and spans decide its latency.
	Enters bool
	// Ignored is set for a stream, and for a path that the service excludes. Its duration is no latency.
	Ignored bool
}

// Credit takes in a batch of spans that arrived at now. It returns those that it could match to a service.
func (t *Tracker) Credit(now time.Time, spans []model.Span) []Credited {
	t.forget(now)
	t.strays = slices.DeleteFunc(t.strays, func(s Stray) bool { return now.Sub(s.seen) >= strayMemory })
	t.admitBusiest(now)

	batch, strays := batch{spans: spans, inner: t.inner}, map[string]int64{}
	credited := make([]Credited, 0, len(spans))
	for i, span := range spans {
		switch services := t.index.fits(span.Service); len(services) {
		case 0:
			t.counts.Unmatched++
			strays[span.Service]++
		case 1:
			if !span.Duration.Known() {
				continue
			}
			ignored := t.services[services[0]].ignores(&spans[i])
			enters := !ignored && batch.enters(span)
			credited = append(credited, Credited{services[0], &spans[i], enters, ignored})
			if enters {
				if pane := t.pane(now, services[0], 1); pane != nil {
					pane.Add(&spans[i])
					pane.noteKind(span.Kind, 1)
				}
			}
		default:
			t.counts.Ambiguous++
			strays[span.Service]++
		}
	}
	t.noteStrays(now, strays)
	sources := map[string]Source{}
	for i, c := range credited {
		if _, known := sources[c.Service]; !known {
			sources[c.Service] = t.source(now, c.Service)
		}
		credited[i].Enters = c.Enters && sources[c.Service] == Spans
	}
	return credited
}

// pane returns where a service's new spans go, or nil if there are too many services.
func (t *Tracker) pane(now time.Time, service string, spans int) *pane {
	w := t.windows[service]
	if w == nil {
		if len(t.windows) >= t.maxServices {
			t.counts.OverLimit += int64(spans)
			t.refused[service] += spans
			return nil
		}
		w = &window{}
		t.windows[service] = w
	}
	return w.newest(now)
}

// admitBusiest gives the quietest service's window to a refused one that is twice as busy.
// The margin keeps two services from taking turns.
func (t *Tracker) admitBusiest(now time.Time) {
	if len(t.refused) > 0 && len(t.windows) >= max(t.maxServices, 1) {
		busiest := slices.MaxFunc(slices.Sorted(maps.Keys(t.refused)), func(a, b string) int { return cmp.Compare(t.refused[a], t.refused[b]) })
		quietest := slices.MinFunc(slices.Sorted(maps.Keys(t.windows)), func(a, b string) int {
			return cmp.Compare(t.windows[a].count(now), t.windows[b].count(now))
		})
		if t.refused[busiest] > 2*t.windows[quietest].count(now) {
			delete(t.windows, quietest)
			delete(t.refused, busiest)
			t.windows[busiest] = &window{last: now}
		}
	}
	if now.Sub(t.refusedSince) >= Window {
		clear(t.refused)
		t.refusedSince = now
	}
}

// batch picks out the spans by which a request enters a service.
type batch struct {
	spans []model.Span
	inner func(model.Span) bool
	// ids is built on demand: spans that have kinds never need it.
	ids map[spanKey]struct{}
}

type spanKey struct {
	trace   model.TraceID
	id      model.SpanID
	service string
}

func (b *batch) enters(span model.Span) bool {
	if span.Kind != model.KindUnspecified {
		return span.Kind == model.KindServer || span.Kind == model.KindConsumer
	}
	if span.Parent == 0 {
		return true
	}
	if b.inner != nil && b.inner(span) {
		return false
	}
	if b.ids == nil {
		b.ids = make(map[spanKey]struct{}, len(b.spans))
		for _, s := range b.spans {
			b.ids[spanKey{s.Trace, s.ID, s.Service}] = struct{}{}
		}
	}
	_, inner := b.ids[spanKey{span.Trace, span.Parent, span.Service}]
	return !inner
}
