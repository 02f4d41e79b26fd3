package tracing

import (
	"encoding/json"
	"fmt"

	"trimtab/model"
)

// jaegerTrace gathers one trace of Jaeger's query API, whose spans usually
// come before the processes that name their services.
type jaegerTrace struct {
	stream    *stream
	spans     []model.Span // with the process's id for a service
	processes map[string]serviceJSON
}

// serviceJSON is all that is read of Jaeger's process or Zipkin's endpoint.
type serviceJSON struct {
	ServiceName string `json:"serviceName"`
}

func (t *jaegerTrace) member(key string) error {
	s := t.stream
	switch key {
	case "spans":
		return s.array("spans", t.readSpan)
	case "processes":
		_, err := s.decode(&t.processes)
		return err
	}
	return s.skip()
}

func (t *jaegerTrace) readSpan() error {
	var j jaegerJSON
	if fits, err := t.stream.decode(&j); !fits {
		return err
	}
	// A trace past the limit is passed on as it is, for the assembler to refuse.
	span, err := j.span()
	if err != nil || span.Service != "" || len(t.spans) > t.stream.limits.TraceSpans {
		t.stream.emit(span, err)
		return nil
	}
	span.Service = plain(j.ProcessID)
	t.spans = append(t.spans, span)
	return nil
}

func (t *jaegerTrace) flush() {
	for _, span := range t.spans {
		process, listed := t.processes[span.Service]
		if !listed {
			t.stream.bad(fmt.Errorf("its process %q is not among the trace's processes", span.Service))
			continue
		}
		span.Service = plain(process.ServiceName)
		t.stream.emit(span, nil)
	}
}

// jaegerErrors reports the errors that a query's answer lists beside its data.
func (s *stream) jaegerErrors(list json.RawMessage) {
	type failure struct{ Msg string }
	_ = eachElement(list, func(f failure) { s.bad(fmt.Errorf("the query failed: %s", f.Msg)) }) // any other shape is not Jaeger's
}

type jaegerJSON struct {
	TraceID    string `json:"traceID"`
	ID         string `json:"spanID"`
	ParentID   string `json:"parentSpanID"`
	Name       string `json:"operationName"`
	References []struct {
		Type    string `json:"refType"`
		TraceID string `json:"traceID"`
		ID      string `json:"spanID"`
	} `json:"references"`
	Start     micros                 `json:"startTime"`
	Duration  model.Optional[micros] `json:"duration"`
	Tags      jaegerTags             `json:"tags"`
	Logs      messageEvents          `json:"logs"`
	ProcessID string                 `json:"processID"`
	Process   serviceJSON            `json:"process"`
}

func (j *jaegerJSON) span() (model.Span, error) {
	s := model.Span{Service: j.Process.ServiceName, Name: j.Name}
	if err := setHexIDs(&s, j.TraceID, j.ID, j.ParentID); err != nil {
		return model.Span{}, err
	}
	for _, ref := range j.References {
		var to model.Span
		if err := setHexIDs(&to, ref.TraceID, ref.ID, ""); err != nil {
			return model.Span{}, fmt.Errorf("in a reference: %w", err)
		}
		refer(&s, to.Trace, to.ID, ref.Type == "FOLLOWS_FROM")
	}
	return finishJaeger(s, j.Start, j.Duration, (*tags)(&j.Tags), int(j.Logs))
}

// refer takes the first reference within the trace for the parent, and prefers
// one that waits.
func refer(s *model.Span, trace model.TraceID, id model.SpanID, follows bool) {
	if trace == s.Trace && (s.Parent == 0 || s.Parent == id || s.Detached && !follows) {
		s.Parent, s.Detached = id, follows
	}
}

func finishJaeger(s model.Span, start micros, duration model.Optional[micros], t *tags, messages int) (model.Span, error) {
	if err := setMicros(&s, uint64(start), uint64(duration.Or(0))); err != nil {
		return model.Span{}, err
	}
	if duration.Known() { // unlike Zipkin, Jaeger means zero by zero
		s.Duration = model.Some(s.Duration.Or(0))
	}
	s.Kind = kindNamed(t.first("span.kind"))
	return finish(s, t, messages)
}

type jaegerTags tags

func (t *jaegerTags) UnmarshalJSON(data []byte) error {
	type tag struct {
		Key   tagKey
		Value tagValue
	}
	return eachElement(data, func(tag tag) { t[tag.Key] = string(tag.Value) })
}
