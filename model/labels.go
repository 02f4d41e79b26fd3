package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Labels is a parsed set of trimtab.* labels. It reaches every decision, on agents and in reports.
//
// To add a label:
//  1. Add a field here, with a JSON name, since agents' reports carry it.
//  2. Add a line to labelParsers below. Parsers of single values are in labels_values.go, and of lists in labels_lists.go.
//  3. If it must agree with another label, check that at the end of ParseLabels.
//  4. If it describes a service's requests, list it in RawLabels.ForOneOff.
//  5. Add a row to the table in docs/labels.md. The test in manual_test.go fails until you do.
//  6. Add cases to labels_test.go, and a line to CHANGELOG.md.
type Labels struct {
	Enable    bool            `json:"enable"`
	Class     Class           `json:"class"`
	SLO       Optional[SLO]   `json:"slo"`
	CPUMin    Optional[Cores] `json:"cpu_min"`
	CPUMax    Optional[Cores] `json:"cpu_max"`
	MemoryMin Optional[Bytes] `json:"memory_min"`
	MemoryMax Optional[Bytes] `json:"memory_max"`
	// CPUSet is empty where the label is absent or auto.
	CPUSet        CPUSet         `json:"cpuset"`
	AutoCPUSet    bool           `json:"auto_cpuset"`
	Egress        Limit[Bitrate] `json:"egress"`
	Ingress       Limit[Bitrate] `json:"ingress"`
	TraceName     string         `json:"trace_name"`
	AutoPlacement bool           `json:"auto_placement"`
	HTTPPort      Optional[int]  `json:"http_port"`
	HTTPHost      string         `json:"http_host"`
	// SLOPorts lists the ports whose requests count for the SLO, and is empty if all do. SLOExclude lists path prefixes that do not
	// count.
	SLOPorts   []uint16 `json:"slo_ports,omitempty"`
	SLOExclude []string `json:"slo_exclude,omitempty"`
	// The opt-ins for moving a service with one replica, with writable mounts, and with no health check.
	MoveSingleton     bool `json:"move_singleton,omitzero"`
	MoveMounts        bool `json:"move_mounts,omitzero"`
	MoveNoHealthCheck bool `json:"move_no_healthcheck,omitzero"`
	// Without ReplicasMax the count of replicas is never changed.
	ReplicasMin Optional[int] `json:"replicas_min,omitzero"`
	ReplicasMax Optional[int] `json:"replicas_max,omitzero"`
}

// labelParsers lists every label, without the "trimtab." prefix, and parses its value into its field of Labels.
var labelParsers = map[string]func(l *Labels, value string) error{
	"enable":     func(l *Labels, v string) (err error) { l.Enable, err = parseSwitch(v); return },
	"class":      func(l *Labels, v string) (err error) { l.Class, err = parseClass(v); return },
	"slo":        func(l *Labels, v string) (err error) { l.SLO, err = parseSLO(v); return },
	"cpu.min":    func(l *Labels, v string) (err error) { l.CPUMin, err = ParseCores(v); return },
	"cpu.max":    func(l *Labels, v string) (err error) { l.CPUMax, err = ParseCores(v); return },
	"memory.min": func(l *Labels, v string) (err error) { l.MemoryMin, err = ParseMemory(v); return },
	"memory.max": func(l *Labels, v string) (err error) { l.MemoryMax, err = ParseMemory(v); return },
	"cpuset": func(l *Labels, v string) (err error) {
		if l.AutoCPUSet = strings.EqualFold(v, "auto"); !l.AutoCPUSet {
			l.CPUSet, err = ParseCPUSet(v)
		}
		return
	},
	"slo.ports":       func(l *Labels, v string) (err error) { l.SLOPorts, err = parsePorts(v); return },
	"slo.exclude":     func(l *Labels, v string) (err error) { l.SLOExclude, err = parsePrefixes(v); return },
	"net.egress":      func(l *Labels, v string) (err error) { l.Egress, err = parseBitrate(v); return },
	"net.ingress":     func(l *Labels, v string) (err error) { l.Ingress, err = parseBitrate(v); return },
	"trace-name":      func(l *Labels, v string) error { l.TraceName = v; return nil },
	"placement":       func(l *Labels, v string) (err error) { l.AutoPlacement, err = parsePlacement(v); return },
	"placement.allow": parseAllowed,
	"replicas.min":    func(l *Labels, v string) (err error) { l.ReplicasMin, err = parseReplicas(v); return },
	"replicas.max":    func(l *Labels, v string) (err error) { l.ReplicasMax, err = parseReplicas(v); return },
	"http.port":       func(l *Labels, v string) (err error) { l.HTTPPort, err = parsePort(v); return },
	"http.host":       func(l *Labels, v string) error { l.HTTPHost = strings.ToLower(v); return nil },
}

// LabelError says what is wrong with one label.
type LabelError struct {
	// Label is the key as it was typed.
	Label  string `json:"label"`
	Value  string `json:"value"`
	Reason string `json:"reason"`
}

func (e LabelError) Error() string {
	return fmt.Sprintf("label %.80q=%.80q: %s", e.Label, e.Value, e.Reason)
}

// ParseLabels reads Trimtab's labels, and checks them against each other and
// against the declared limits. It returns every error, and beside them the
// labels that were good.
func ParseLabels(raw RawLabels, declared Declared) (Labels, []LabelError) {
	labels := Labels{Class: Silver}
	var errs []LabelError
	typed := map[string]string{} // folded name → key as typed
	reject := func(key string, err error) { errs = append(errs, LabelError{key, raw[key], err.Error()}) }

	for _, key := range slices.Sorted(maps.Keys(raw)) {
		name := strings.TrimPrefix(foldKey(key), labelPrefix)
		parse, known := labelParsers[name]
		// Compose keeps the quotes of `- trimtab.slo="200ms"` in the value.
		value := strings.TrimSpace(strings.Trim(strings.TrimSpace(raw[key]), `"'`))
		twin, repeated := typed[name]
		typed[name] = key
		switch {
		case !known:
			reject(key, unknownLabel(name))
		case repeated && raw[twin] != raw[key]:
			reject(key, fmt.Errorf("also given as %q, with another value", twin))
		case len(raw[key]) > maxLabelBytes:
			reject(key, cmp.Or(parse(new(Labels), value), fmt.Errorf("the value is longer than %d bytes", maxLabelBytes)))
		case value == "":
			reject(key, errors.New("the value is empty"))
		default:
			if err := parse(&labels, value); err != nil {
				reject(key, err)
			}
		}
	}

	if top, ok := labels.CPUMax.Get(); ok && labels.CPUMin.Or(0) > top {
		reject(typed["cpu.min"], fmt.Errorf("above trimtab.cpu.max, which is %v", top))
	}
	if top, ok := labels.ReplicasMax.Get(); ok && labels.ReplicasMin.Or(0) > top {
		reject(typed["replicas.min"], fmt.Errorf("above trimtab.replicas.max, which is %d", top))
	}
	if top, ok := labels.MemoryMax.Get(); ok {
		switch {
		case labels.MemoryMin.Or(0) > top:
			reject(typed["memory.min"], fmt.Errorf("above trimtab.memory.max, which is %v", top))
		case !labels.ValidFor(declared):
			reject(typed["memory.max"], fmt.Errorf("below the declared limit of %v; only trimtab.memory.min lets memory go under that", declared.Memory))
		}
	}
	return labels, errs
}

// ValidFor reports whether the labels agree with the declared limits: memory.max may be below the declared limit only if memory.min
// is set.
func (l Labels) ValidFor(d Declared) bool {
	top, capped := l.MemoryMax.Get()
	return !capped || l.MemoryMin.Known() || d.Memory.Or(0) <= top
}

// unknownLabel suggests the label that differs from name only in punctuation,
// or else the one that shares most of its start. Docker's name for a limit counts as that of the label for its top.
func unknownLabel(name string) error {
	letters := strings.NewReplacer(".", "", "-", "", "_", "").Replace
	switch letters(name) {
	case "cpus":
		name = "cpu.max"
	case "memlimit":
		name = "memory.max"
	}
	best, bestShared := "", 2
	for _, known := range slices.Sorted(maps.Keys(labelParsers)) {
		a, b, shared := letters(name), letters(known), 0
		for shared < min(len(a), len(b)) && a[shared] == b[shared] {
			shared++
		}
		if shared > bestShared {
			best, bestShared = known, shared
		}
	}
	if best == "" {
		return errors.New("no such label")
	}
	return fmt.Errorf("no such label; did you mean %s%s?", labelPrefix, best)
}
