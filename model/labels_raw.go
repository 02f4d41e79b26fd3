package model

import (
	"maps"
	"slices"
	"strings"
)

const (
	labelPrefix = "trimtab."
	// maxLabelBytes bounds a label's value, and maxUnknownLabels how many misspelled labels are reported.
	maxLabelBytes    = 4096
	maxUnknownLabels = 16
)

// RawLabels are labels as the user typed them.
type RawLabels map[string]string

// OwnLabels picks Trimtab's labels out of all those on a container or service. To bound the result it truncates a value to one byte
// over maxLabelBytes, so that ParseLabels still refuses it.
func OwnLabels(all map[string]string) RawLabels {
	own, unknown := RawLabels{}, 0
	for _, key := range slices.Sorted(maps.Keys(all)) {
		name, ours := strings.CutPrefix(foldKey(key), labelPrefix)
		if ours && labelParsers[name] == nil {
			unknown++
			ours = unknown <= maxUnknownLabels
		}
		if value := all[key]; ours {
			own[BoundName(key)] = strings.Clone(value[:min(len(value), maxLabelBytes+1)])
		}
	}
	return own
}

// ForOneOff returns r without the labels that describe a service's requests, since a one-off container serves none.
func (r RawLabels) ForOneOff() RawLabels {
	rest := maps.Clone(r)
	maps.DeleteFunc(rest, func(key, _ string) bool {
		return slices.Contains([]string{"slo", "slo.ports", "slo.exclude", "trace-name", "http.port", "http.host", "replicas.min", "replicas.max"}, strings.TrimPrefix(foldKey(key), labelPrefix))
	})
	return rest
}

// Overlay returns r with the labels of top in place of its own.
func (r RawLabels) Overlay(top RawLabels) RawLabels {
	merged := RawLabels{}
	maps.Copy(merged, r)
	for winner := range top {
		maps.DeleteFunc(merged, func(key, _ string) bool { return foldKey(key) == foldKey(winner) })
	}
	maps.Copy(merged, top)
	return merged
}

func foldKey(key string) string { return strings.ToLower(strings.TrimSpace(key)) }
