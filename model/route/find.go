package route

import (
	"slices"
	"strings"

	"trimtab/model/vmlp"
)

// anyHost is the host label of a service that takes the requests for hosts that no other service has.
const anyHost = "*"

// maxClashes bounds Directory.Clashes, to keep a report small.
const maxClashes = 32

// HostOf returns the name in a Host header.
func HostOf(header string) string {
	if colon := strings.LastIndexByte(header, ':'); colon > strings.LastIndexByte(header, ']') {
		header = header[:colon]
	}
	return strings.ToLower(strings.TrimSuffix(header, "."))
}

// Directory finds a backend by the host that a request asks for.
type Directory struct {
	hosts map[string]*Backend
	names map[string][]*Backend
	only  *Backend
	// Clashes has a message for each host that two services claim. The first service keeps the host.
	Clashes []string
}

// NewDirectory keeps the pointers that it is given. An Unconfirmed backend never takes a host from another.
func NewDirectory(backends []*Backend) *Directory {
	d := &Directory{hosts: map[string]*Backend{}, names: map[string][]*Backend{}}
	confirmed := slices.DeleteFunc(slices.Clone(backends), func(b *Backend) bool { return b.Unconfirmed })
	unconfirmed := slices.DeleteFunc(slices.Clone(backends), func(b *Backend) bool { return !b.Unconfirmed })
	for _, b := range slices.Concat(confirmed, unconfirmed) {
		for _, host := range b.Hosts {
			if first := d.hosts[host]; first == nil {
				d.hosts[host] = b
			} else if len(b.Replicas) > 0 && !b.Unconfirmed && len(d.Clashes) < maxClashes {
				d.Clashes = append(d.Clashes, first.Service+" and "+b.Service+" both have trimtab.http.host="+host+"; the first gets its requests")
			}
		}
		for _, name := range slices.Compact([]string{strings.ToLower(b.Service), strings.ToLower(b.ShortName)}) {
			d.names[name] = append(d.names[name], b)
		}
	}
	if len(confirmed) > 0 {
		backends = confirmed
	}
	if len(backends) == 1 && len(backends[0].Hosts) == 0 {
		d.only = backends[0]
	}
	return d
}

// Find returns the backend for a host, or nil. An insider, such as a trusted client or a replica, may also ask for a
// service by name. If several stacks have that name, it gets the one in the stack of from, the calling service.
func (d *Directory) Find(host string, insider bool, from *Backend) *Backend {
	if b := d.hosts[host]; b != nil {
		return b
	}
	if named := d.names[host]; insider && len(named) > 0 {
		for _, b := range named {
			if len(named) == 1 || from != nil && b.stack() == from.stack() {
				return b
			}
		}
		return nil
	}
	// A service's call to some other name must not come back in as a new request.
	switch {
	case from != nil && insider:
		return nil
	case insider && d.only != nil:
		return d.only
	}
	return d.hosts[anyHost]
}

// IsServiceName reports whether a host is a service's name, and no host label.
func (d *Directory) IsServiceName(host string) bool {
	return d.hosts[host] == nil && len(d.names[host]) > 0
}

func (b *Backend) stack() string { return strings.TrimSuffix(b.Service, b.ShortName) }

// KindFor returns the type of a request, or nil. The route with the fewest wildcards wins.
func (b *Backend) KindFor(method, path string) (kind *vmlp.Kind) {
	least := 0
	for i := range b.Kinds {
		if wild, ok := Match(b.Kinds[i].Route, method, path); ok && (kind == nil || wild < least) {
			kind, least = &b.Kinds[i], wild
		}
	}
	// Spans that name no path cannot tell types apart, so a service's only such type matches every request.
	if len(b.Kinds) == 1 && !strings.Contains(b.Kinds[0].Route, "/") {
		return &b.Kinds[0]
	}
	return kind
}

// Match reports whether a route in spans, such as "GET /users/{id}", matches a request, and with how many wildcards.
func Match(route, method, path string) (wild int, ok bool) {
	if verb, rest, two := strings.Cut(route, " "); two {
		route = rest
		if !strings.EqualFold(verb, method) {
			return 0, false
		}
	}
	route, path = strings.Trim(route, "/"), strings.Trim(path, "/")
	for route != "" && path != "" {
		var want, got string
		want, route, _ = strings.Cut(route, "/")
		got, path, _ = strings.Cut(path, "/")
		switch {
		case strings.EqualFold(want, got):
		case strings.HasPrefix(want, "*") && route == "":
			return wild + 2 + strings.Count(path, "/"), true
		case want != "" && strings.ContainsRune("{:<*", rune(want[0])):
			wild++
		default:
			return 0, false
		}
	}
	return wild, route == "" && path == ""
}
