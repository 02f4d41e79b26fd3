package jaeger

import (
	"encoding/json"
	"fmt"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// JSONTrace gathers one trace of Jaeger's query API. Its spans usually come before the processes that name their
// services, so they are held until Flush.
type JSONTrace struct {
	Walker    *decode.Walker
	spans     []model.Span // with the process's id for a service
	processes map[string]process
}

// process is all that is read of Jaeger's process.
type process struct {
	ServiceName string `json:"serviceName"`
}

// ReadSpans reads the value of the trace's "spans".
func (t *JSONTrace) ReadSpans() error { return t.Walker.Array("spans", t.readSpan) }

// ReadProcesses reads the value of the trace's "processes".
func (t *JSONTrace) ReadProcesses() error {
	_, err := t.Walker.Decode(&t.processes)
	return err
}

func (t *JSONTrace) readSpan() error {
	var j jsonSpan
	if fits, err := t.Walker.Decode(&j); !fits {
		return err
	}
	// A trace past the limit is passed on as it is, for the assembler to refuse.
	span, err := j.span()
	if err != nil || span.Service != "" || len(t.spans) > t.Walker.Limits.HeldSpans {
		t.Walker.Emit(span, err)
		return nil
	}
	span.Service = decode.Plain(j.ProcessID)
	t.spans = append(t.spans, span)
	return nil
}

// Flush emits the spans that were held, with their services' names.
func (t *JSONTrace) Flush() {
	for _, span := range t.spans {
		process, listed := t.processes[span.Service]
		if !listed {
			t.Walker.Reject(fmt.Errorf("its process %q is not among the trace's processes", span.Service))
			continue
		}
		span.Service = decode.Plain(process.ServiceName)
		t.Walker.Emit(span, nil)
	}
}

// RejectErrors emits, as bad spans, the errors that a query's answer lists beside its data.
func RejectErrors(w *decode.Walker, list json.RawMessage) {
	type failure struct{ Msg string }
	_ = decode.EachElement(list, func(f failure) { w.Reject(fmt.Errorf("the query failed: %s", f.Msg)) }) // any other shape is not Jaeger's
}

type jsonSpan struct {
	TraceID    string `json:"traceID"`
	ID         string `json:"spanID"`
	ParentID   string `json:"parentSpanID"`
	Name       string `json:"operationName"`
	References []struct {
		Type    string `json:"refType"`
		TraceID string `json:"traceID"`
		ID      string `json:"spanID"`
	} `json:"references"`
	Start     decode.Micros                 `json:"startTime"`
	Duration  model.Optional[decode.Micros] `json:"duration"`
	Tags      decode.TagList                `json:"tags"`
	Logs      decode.MessageEvents          `json:"logs"`
	ProcessID string                        `json:"processID"`
	Process   process                       `json:"process"`
}

func (j *jsonSpan) span() (model.Span, error) {
	s := model.Span{Service: j.Process.ServiceName, Name: j.Name}
	if err := decode.SetHexIDs(&s, j.TraceID, j.ID, j.ParentID); err != nil {
		return model.Span{}, err
	}
	for _, ref := range j.References {
		var to model.Span
		if err := decode.SetHexIDs(&to, ref.TraceID, ref.ID, ""); err != nil {
			return model.Span{}, fmt.Errorf("in a reference: %w", err)
		}
		addReference(&s, to.Trace, to.ID, ref.Type == "FOLLOWS_FROM")
	}
	return complete(s, j.Start, j.Duration, (*decode.Tags)(&j.Tags), int(j.Logs))
}
