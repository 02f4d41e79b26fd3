package model

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// MaxPathPrefix is the longest prefix in trimtab.slo.exclude, in bytes.
	MaxPathPrefix = 120
	maxPrefixes   = 16
	maxSLOPorts   = 64
)

// listItems splits a list at commas, semicolons and spaces. It also takes one that is written as in JSON.
func listItems(s string) []string {
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	return strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r) })
}

const wantPorts = "want ports from 1 to 65535, such as 8080,8443"

// parsePorts returns the ports in order, each once.
func parsePorts(s string) (ports []uint16, err error) {
	for _, item := range listItems(strings.ToLower(s)) {
		first, last, err := parsePortRange(item)
		if err != nil {
			return nil, fmt.Errorf("%.40q: %w", item, err)
		}
		for port := first; port <= last; port++ {
			if !slices.Contains(ports, uint16(port)) {
				ports = append(ports, uint16(port))
			}
			if len(ports) > maxSLOPorts {
				return nil, fmt.Errorf("want at most %d ports; without this label, every port counts", maxSLOPorts)
			}
		}
	}
	if len(ports) == 0 {
		return nil, errors.New(wantPorts)
	}
	slices.Sort(ports)
	return ports, nil
}

func parsePortRange(item string) (first, last int, err error) {
	item = strings.TrimSuffix(strings.TrimPrefix(item, ":"), "/tcp")
	switch {
	case strings.HasSuffix(item, "/udp"):
		return 0, 0, errors.New("only TCP is timed")
	case strings.Contains(item, ":"):
		return 0, 0, errors.New("want only the port inside the container, with no address or published port")
	}
	from, to, isRange := strings.Cut(item, "-")
	if !isRange {
		to = from
	}
	low, errLow := parsePort(from)
	high, errHigh := parsePort(to)
	if cmp.Or(errLow, errHigh) != nil || low.Or(0) > high.Or(0) {
		return 0, 0, errors.New(wantPorts)
	}
	return low.Or(0), high.Or(0), nil
}

// parsePrefixes returns the path prefixes in order, each once.
func parsePrefixes(s string) (prefixes []string, err error) {
	for _, item := range listItems(s) {
		prefix, err := parsePrefix(item)
		if err != nil {
			return nil, fmt.Errorf("%.40q: %w", item, err)
		}
		prefixes = append(prefixes, prefix)
	}
	slices.Sort(prefixes)
	switch prefixes = slices.Compact(prefixes); {
	case len(prefixes) == 0:
		return nil, errors.New("want path prefixes, such as /healthz,/poll")
	case len(prefixes) > maxPrefixes:
		return nil, fmt.Errorf("want at most %d prefixes", maxPrefixes)
	}
	return prefixes, nil
}

var (
	httpMethod = regexp.MustCompile(`^(?i:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)$`)
	// hostFirst matches what may start with a scheme or a host's name.
	hostFirst = regexp.MustCompile(`^[^/]*(:|\.[^/]*/)`)
)

func parsePrefix(item string) (string, error) {
	path := "/" + strings.TrimPrefix(strings.TrimRight(item, "*"), "/")
	switch {
	case path == "/":
		return "", errors.New("this would exclude every request")
	case strings.ContainsAny(path, `*^|\{}`) || strings.HasSuffix(item, ".*") || strings.HasSuffix(item, "$"):
		return "", errors.New("want the start of a path, not a pattern")
	case httpMethod.MatchString(item):
		return "", errors.New("want a path, with no method before it")
	case hostFirst.MatchString(item):
		return "", errors.New("want a path with no scheme or host; start with a slash")
	case strings.ContainsAny(path, "?#"):
		return "", errors.New("want a path, with no query")
	case strings.ContainsFunc(path, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", errors.New("want it percent-encoded, as clients send it: /café is /caf%C3%A9")
	case len(path) > MaxPathPrefix:
		return "", fmt.Errorf("a prefix has at most %d bytes", MaxPathPrefix)
	}
	return path, nil
}
