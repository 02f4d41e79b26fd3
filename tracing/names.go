package tracing

import (
	"cmp"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/profile"
)

// Operation returns the name that a visit has if it begins with this span.
func Operation(s model.Span) string { return operationOf(&node{Span: s}) }

// operationOf names what a span did, alike for all requests of its type.
func operationOf(n *node) string {
	name := n.Name
	// Proxies name their spans after the host that was asked for.
	if n.Path != "" && (vague(name) || strings.Contains(name, ":") && !strings.Contains(name, "/")) {
		name = strings.TrimSpace(n.Method + " " + n.Path)
	}
	if query := strings.Index(name, "?"); query > 0 && strings.Contains(name[:query], "/") {
		name = name[:query]
	}
	return cmp.Or(plain(foldIDs(name)), unknownName)
}

// vague reports whether a name says no more than that there was a request.
func vague(name string) bool {
	verb := strings.TrimPrefix(strings.ToLower(name), "http ")
	return strings.HasSuffix(name, "/*") || strings.HasSuffix(name, "/**") || slices.Contains([]string{
		"", "*", unknownName, "http", "entrypoint", "ingress", "get", "head", "post", "put", "patch", "delete", "options",
	}, verb)
}

// routeOf names a request. An entry that is only a catch-all takes its name
// from the first route beneath it.
func routeOf(root *node, entry *profile.Visit) string {
	if !vague(entry.Operation) {
		return entry.Operation
	}
	for level := root.children; len(level) > 0; {
		var next []*node
		for _, n := range level {
			begins := n.serves() || n.Service != n.parent.Service
			if name := operationOf(n); !vague(name) && (begins || !n.sends() && strings.Contains(name, "/")) {
				return name
			}
			next = append(next, n.children...)
		}
		level = next
	}
	return entry.Operation
}

// foldIDs replaces the words and path segments that are ids with {id}.
func foldIDs(name string) string {
	if !strings.ContainsAny(name, "0123456789@") {
		return name
	}
	words := strings.Split(name, " ")
	for i, word := range words {
		segments := strings.Split(word, "/")
		for j, segment := range segments {
			if isID(segment) {
				segments[j] = "{id}"
			}
		}
		words[i] = strings.Join(segments, "/")
	}
	return strings.Join(words, " ")
}

// foldAddress gives one name to all peers that are known only by an IP address,
// which differs between replicas and changes when they restart.
func foldAddress(peer string) string {
	if isAddress(peer) {
		return "{ip}"
	}
	return peer
}

// isID spares names with a few digits, such as v2, oauth2 and sha256.
func isID(word string) bool {
	digits := 0
	for _, r := range word {
		if r >= '0' && r <= '9' {
			digits++
		}
	}
	madeOf := func(set string) bool { return digits > 0 && strings.Trim(word, set) == "" }
	return digits >= 4 && !strings.Contains(word, ":") || madeOf("0123456789-.,:") ||
		len(word) >= 8 && madeOf("0123456789abcdefABCDEF-") || strings.Index(word, "@") > 0
}
