// Package calltree builds the call tree of one trace. It links spans to their parents, and reduces them to visits: one
// for each call that a service handled. Spans may come in any order, twice, in parts, with no parent or in a cycle, and
// the result is still one tree.
package calltree

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing/internal/consumer"
)

// node is a span in its trace's tree.
type node struct {
	model.Span
	parent   *node
	children []*node
	// walk numbers the search for cycles that first reached this node. It is zero until one has.
	walk int
}

func (n *node) serves() bool {
	return n.Shared || n.Kind == model.KindServer || consumer.Consumes(n.Span)
}

func (n *node) sends() bool { return n.Kind == model.KindClient || n.Kind == model.KindProducer }

// Build reduces the spans of one trace to requests, and counts the distinct spans. It may change the spans. A trace is
// one request, unless it begins with a poll: then each message that was handled is one, and an empty poll is none.
func Build(spans []model.Span, maxDepth int) (requests []profile.Trace, count int, err error) {
	if slices.ContainsFunc(spans, consumer.Consumes) {
		consumer.NewClassifier().Classify(spans)
	}
	nodes := distinct(spans)
	link(nodes)
	root, partial := joinUnderRoot(nodes)
	for depth := range root.descendants() {
		if depth >= maxDepth {
			return nil, 0, &profile.LimitError{Flag: "max-trace-depth", Reason: fmt.Sprintf("its spans nest deeper than the limit of %d", maxDepth)}
		}
	}
	entries := []*node{root}
	if root.Kind == model.KindReceive {
		entries = root.handlers(nil)
	}
	for _, n := range entries {
		entry := visitAt(n)
		requests = append(requests, profile.Trace{
			Entry: entry, Route: routeOf(n, entry), Partial: partial, Sampling: root.Sampling, Sender: n.Sender,
		})
	}
	if len(requests) > 0 {
		requests[0].Spans = len(nodes)
	}
	return requests, len(nodes), nil
}

// descendants yields the spans beneath n, breadth first, each with its depth. A child has depth 1.
func (n *node) descendants() iter.Seq2[int, *node] {
	return func(yield func(int, *node) bool) {
		for depth, level := 1, n.children; len(level) > 0; depth++ {
			var next []*node
			for _, d := range level {
				if !yield(depth, d) {
					return
				}
				next = append(next, d.children...)
			}
			level = next
		}
	}
}

// handlers appends the outermost spans beneath a poll that handle its messages.
func (n *node) handlers(found []*node) []*node {
	for _, child := range n.children {
		if child.Kind == model.KindConsumer {
			found = append(found, child)
		} else {
			found = child.handlers(found)
		}
	}
	return found
}

// firstIf is a sort key that puts true before false.
func firstIf(first bool) int {
	if first {
		return 0
	}
	return 1
}

// distinct joins the parts of spans that were reported piecemeal, and returns
// the spans by start, in an order that does not depend on how they arrived.
func distinct(spans []model.Span) []*node {
	nodes := make([]*node, len(spans))
	for i, s := range spans {
		nodes[i] = &node{Span: s}
	}
	slices.SortFunc(nodes, func(a, b *node) int {
		if a.ID != b.ID {
			return cmp.Compare(a.ID, b.ID)
		}
		return cmp.Or(cmp.Compare(a.Service, b.Service), firstIf(!a.Shared)-firstIf(!b.Shared), byStart(a, b),
			cmp.Compare(b.Kind, a.Kind), cmp.Compare(b.Duration.Or(-1), a.Duration.Or(-1)),
			cmp.Compare(b.Name, a.Name), cmp.Compare(b.Parent, a.Parent))
	})
	kept := nodes[:1]
	for _, n := range nodes[1:] {
		if !kept[len(kept)-1].merge(n) {
			kept = append(kept, n)
		}
	}
	slices.SortStableFunc(kept, byStart)
	return kept
}

// byStart puts spans with no start last.
func byStart(a, b *node) int {
	return cmp.Or(firstIf(!a.Start.IsZero())-firstIf(!b.Start.IsZero()), a.Start.Compare(b.Start))
}

// merge fills n's empty fields from part, if both report the same span. An equal id is not enough: both ends of a call,
// and all readers of a message, may share one.
func (n *node) merge(part *node) bool {
	if n.ID != part.ID || n.Service != part.Service || n.Shared != part.Shared ||
		n.Kind != part.Kind && n.Kind != model.KindUnspecified && part.Kind != model.KindUnspecified ||
		!part.Start.IsZero() && part.Start.Sub(n.Start).Abs() >= time.Microsecond {
		return false
	}
	n.Parent, n.Kind, n.Name = cmp.Or(n.Parent, part.Parent), cmp.Or(n.Kind, part.Kind), cmp.Or(n.Name, part.Name)
	n.Method, n.Path, n.Peer = cmp.Or(n.Method, part.Method), cmp.Or(n.Path, part.Path), cmp.Or(n.Peer, part.Peer)
	n.Duration, n.Sampling = cmp.Or(n.Duration, part.Duration), cmp.Or(n.Sampling, part.Sampling)
	n.Failed, n.Detached = n.Failed || part.Failed, n.Detached || part.Detached
	return true
}

// link finds each span's parent. Where spans share an id, the server's half
// goes beneath the client's, and children go to the half in their own service.
func link(nodes []*node) {
	type half struct {
		id      model.SpanID
		service string
	}
	var (
		outer = make(map[model.SpanID]*node, len(nodes))
		inner = make(map[model.SpanID]*node, len(nodes))
		local = make(map[half]*node, len(nodes))
	)
	for _, n := range nodes {
		if o := outer[n.ID]; o == nil || o.serves() && !n.serves() || n.sends() && !o.sends() {
			outer[n.ID] = n
		}
		if i := inner[n.ID]; i == nil || n.serves() && !i.serves() {
			inner[n.ID] = n
		}
		if l := local[half{n.ID, n.Service}]; l == nil || n.serves() && !l.serves() {
			local[half{n.ID, n.Service}] = n
		}
	}
	for _, n := range nodes {
		if o := outer[n.ID]; o != n && !n.sends() && (o.sends() || n.serves() && !o.serves()) {
			n.parent = o
		} else if n.Parent != 0 {
			n.parent = cmp.Or(local[half{n.Parent, n.Service}], inner[n.Parent])
		}
	}
}

// joinUnderRoot makes one tree of linked nodes. A span whose parent is missing, or that closes a cycle, becomes a child
// of the root, and makes the trace partial.
func joinUnderRoot(nodes []*node) (root *node, partial bool) {
	for i, n := range nodes {
		for ; n != nil && n.walk == 0; n = n.parent {
			n.walk = i + 1
		}
		if n != nil && n.walk == i+1 {
			n.parent = nil
		}
	}
	for _, n := range nodes {
		if n.parent == nil && (root == nil || root.Parent != 0 && n.Parent == 0) {
			root = n
		}
	}
	partial = root.Parent != 0
	for _, n := range nodes {
		if n == root {
			continue
		}
		if n.parent == nil {
			n.parent, partial = root, true
		}
		n.parent.children = append(n.parent.children, n)
	}
	return root, partial
}
