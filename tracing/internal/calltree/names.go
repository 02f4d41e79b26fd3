package calltree

import (
	"cmp"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing/internal/decode"
)

// Operation names what a span did, in the same way for all requests of its type: "GET /users/42?full=1" becomes "GET
// /users/{id}".
func Operation(s *model.Span) string {
	name := s.Name
	// Proxies name their spans after the host that was asked for.
	if s.Path != "" && (isGeneric(name) || strings.Contains(name, ":") && !strings.Contains(name, "/")) {
		name = strings.TrimSpace(s.Method + " " + s.Path)
	}
	if query := strings.Index(name, "?"); query > 0 && strings.Contains(name[:query], "/") {
		name = name[:query]
	}
	return cmp.Or(decode.Plain(foldIDs(name)), unknownName)
}

// isGeneric reports whether a name, such as "HTTP GET" or "/*", says no more than that there was a request.
func isGeneric(name string) bool {
	verb := strings.TrimPrefix(strings.ToLower(name), "http ")
	return strings.HasSuffix(name, "/*") || strings.HasSuffix(name, "/**") || slices.Contains([]string{
		"", "*", unknownName, "http", "entrypoint", "ingress", "get", "head", "post", "put", "patch", "delete", "options",
	}, verb)
}

// routeOf names a request. An entry with a generic name, as a proxy has, takes the first specific route beneath it.
func routeOf(root *node, entry *profile.Visit) string {
	if !isGeneric(entry.Operation) {
		return entry.Operation
	}
	for _, n := range root.descendants() {
		begins := n.serves() || n.Service != n.parent.Service
		if name := Operation(&n.Span); !isGeneric(name) && (begins || !n.sends() && strings.Contains(name, "/")) {
			return name
		}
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
	if decode.IsAddress(peer) {
		return "{ip}"
	}
	return peer
}

// isID reports whether a word is a number, date, hex id or email address. Names with a few digits, such as v2, oauth2
// and sha256, are not ids.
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
