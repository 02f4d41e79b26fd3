package calltree

import (
	"cmp"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing/internal/decode"
)

const (
	unknownName = "unknown"
	// clientSuffix is how tracers that set no kinds often mark a call.
	clientSuffix = "_client"
)

// visitor gathers the calls of one visit from the spans inside it.
type visitor struct {
	entry *node
	visit *profile.Visit
	// origin is the entry's start or, for lack of one, its first child's.
	origin time.Time
}

// visitAt returns the visit that begins with a span.
func visitAt(entry *node) *profile.Visit {
	v := visitor{entry, &profile.Visit{
		Service: cmp.Or(entry.Service, unknownName), Operation: Operation(&entry.Span),
		Start: entry.Start, Duration: entry.Duration, Failed: entry.Failed,
	}, entry.Start}
	if v.origin.IsZero() && len(entry.children) > 0 {
		v.origin = entry.children[0].Start
	}
	v.gather(entry, false)
	v.visit.SortCalls()
	return v.visit
}

// beginsVisit reports whether a child span begins another visit, which may be to the same service.
func (v visitor) beginsVisit(child *node) bool {
	return child.Service != "" && child.Service != v.entry.Service ||
		child.Kind == model.KindConsumer || child.serves() && child.parent.sends()
}

// gather adds the calls that are made beneath n. If detached is set, the visit does not wait for them.
func (v visitor) gather(n *node, detached bool) {
	before := len(v.visit.Calls)
	for _, child := range n.children {
		switch {
		case child.Kind == model.KindReceive:
			v.gatherPoll(child, detached)
		case v.beginsVisit(child):
			v.add(v.callTo(child), detached || child.Detached || n.Kind == model.KindProducer || child.Kind == model.KindConsumer)
		default:
			v.gather(child, detached || child.Detached)
		}
	}
	unanswered := n != v.entry && len(v.visit.Calls) == before
	unmarkedClient := !n.serves() && len(n.children) == 0 && (n.Peer != "" || strings.HasSuffix(n.Name, clientSuffix))
	if unanswered && (n.sends() || unmarkedClient) {
		v.addUntraced(n, detached)
	}
}

// gatherPoll puts the handling of messages in the place of the poll that fetched them.
func (v visitor) gatherPoll(poll *node, detached bool) {
	handlers := poll.handlers(nil)
	for _, handler := range handlers {
		v.add(v.callTo(handler), true)
	}
	switch {
	case len(handlers) > 0:
	case poll.parent == v.entry && poll.Service == v.entry.Service && !poll.End().After(v.entry.Start): // the poll ended before the visit began
	case poll.Service == v.entry.Service && poll.parent.Kind != model.KindProducer: // the visit waits for a reply
		v.addUntraced(poll, detached)
	default: // the message arrived, and how long it took to handle is unknown
		arrival := *poll
		arrival.Duration = model.Optional[time.Duration]{}
		v.add(v.callTo(&arrival), true)
	}
}

// addUntraced adds a call whose callee sent no span.
func (v visitor) addUntraced(n *node, detached bool) {
	callee := &profile.Visit{
		Service: cmp.Or(foldAddress(n.Peer), strings.TrimSuffix(Operation(&n.Span), clientSuffix)), Operation: Operation(&n.Span),
		Untraced: true, Start: n.Start, Duration: n.Duration, Failed: n.Failed,
	}
	v.add(profile.Call{Callee: callee, Offset: v.offset(n), Duration: n.Duration.Or(0)}, detached)
}

// add appends a call to the visit. A call is also asynchronous if over half of it comes after the visit's end. A
// smaller overhang is common, from coarse clocks and from spans that are closed late.
func (v visitor) add(c profile.Call, detached bool) {
	whole, known := v.entry.Duration.Get()
	c.Async = detached || known && c.Offset+c.Duration/2 > whole
	v.visit.Calls = append(v.visit.Calls, c)
}

// offset returns the time from the visit's start to that of a span of the same service. A span with no start of its own
// takes its parent's.
func (v visitor) offset(n *node) time.Duration {
	for n != v.entry && n.Start.IsZero() {
		n = n.parent
	}
	if v.origin.IsZero() {
		return 0
	}
	return min(max(0, n.Start.Sub(v.origin)), decode.MaxDuration)
}

// callTo times a call by the caller's client span if there is one, since the
// callee's clock may be skewed.
func (v visitor) callTo(server *node) profile.Call {
	c := profile.Call{Callee: visitAt(server)}
	above := server.parent
	outer, outerKnown := above.Duration.Get()
	inner, innerKnown := server.Duration.Get()
	isClient := above.Kind == model.KindClient || above != v.entry && !above.sends() && !above.serves() && (server.Shared || !server.serves())
	if isClient && outerKnown && len(above.children) == 1 && server.Kind != model.KindConsumer {
		c.Offset, c.Duration = v.offset(above), outer
		if innerKnown {
			c.Gap = model.Some(max(0, outer-inner))
		}
		return c
	}
	// A callee cannot start before its caller's span, nor end after its client's span. If the two clocks say that it
	// did, assume that the request and the answer were delayed equally.
	var lead time.Duration
	if !server.Start.IsZero() && !v.origin.IsZero() {
		lead = min(server.Start.Sub(v.origin.Add(v.offset(above))), decode.MaxDuration)
	}
	if lead < 0 || above.Kind == model.KindClient && inner <= outer && lead+inner > outer {
		lead = max(0, (outer-inner)/2)
	}
	c.Offset, c.Duration = v.offset(above)+lead, inner
	return c
}
