package docker

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

var (
	spanTarget = regexp.MustCompile(`([\w.-]+):(?:9411|4317|4318|6831)\b|\bJAEGER_AGENT_HOST=([\w.-]+)`)
	tracerName = regexp.MustCompile(`(?i)jaeger|zipkin|otel|otlp`)
)

// sendsSpansToHost reports whether a container's settings point a tracer at its host, and not at
// another container. ExtraHosts holds Docker's NAME:ADDRESS pairs.
func sendsSpansToHost(text string, extraHosts []string) bool {
	var names []string
	for _, pair := range extraHosts {
		name, address, _ := strings.Cut(strings.Replace(pair, "=", ":", 1), ":")
		if address == "host-gateway" && tracerName.MatchString(name) {
			return true
		}
		names = append(names, name)
	}
	return slices.ContainsFunc(spanTarget.FindAllStringSubmatch(text, -1), func(match []string) bool {
		host := match[1] + match[2]
		// 0.0.0.0 is where a collector listens.
		address, err := netip.ParseAddr(host)
		return err == nil && !address.IsUnspecified() || host == "localhost" || host == "host.docker.internal" || slices.Contains(names, host)
	})
}
