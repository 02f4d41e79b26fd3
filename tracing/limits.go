// Package tracing receives distributed traces and assembles them into requests. Anyone who can reach a listener can
// send anything, so all input is bounded, and one bad span costs that span alone.
//
// A Receiver runs in the agent. It takes batches from the network, has package zipkin, otlp or jaeger decode them, and
// may forward them to a backend. An Assembler runs in the coordinator, and groups spans into traces. An Analyzer does
// both for recorded traces. Package wire times requests from packets, with no spans.
package tracing

import (
	"cmp"

	"trimtab/model"
	"trimtab/tracing/internal/decode"
)

// Limits bound what senders can make Trimtab hold. A field that is not
// positive takes its default.
type Limits struct {
	// RequestBytes is the most that one request may hold, after decompression.
	// In a file, which may be of any size, it bounds one span.
	RequestBytes model.Bytes
	// TraceSpans is the most spans in one trace, and Depth their deepest nesting.
	TraceSpans, Depth int
	// PendingBytes is the memory for traces that may yet get more spans.
	PendingBytes model.Bytes
}

// DefaultLimits returns the documented defaults.
func DefaultLimits() Limits {
	return Limits{RequestBytes: 16 * model.MiB, TraceSpans: 20_000, Depth: 2000, PendingBytes: 16 * model.MiB}
}

func (l Limits) orDefaults() Limits {
	d := DefaultLimits()
	return Limits{
		RequestBytes: cmp.Or(max(l.RequestBytes, 0), d.RequestBytes),
		TraceSpans:   cmp.Or(max(l.TraceSpans, 0), d.TraceSpans),
		Depth:        cmp.Or(max(l.Depth, 0), d.Depth),
		PendingBytes: cmp.Or(max(l.PendingBytes, 0), d.PendingBytes),
	}
}

func (l Limits) forJSON() decode.Limits {
	return decode.Limits{ValueBytes: l.RequestBytes, HeldSpans: l.TraceSpans}
}
