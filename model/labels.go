package model

import (
	"cmp"
	"errors"
	"fmt"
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

// OwnLabels picks Trimtab's labels out of all those on a container or service. The result is
// bounded: a value is cut just past the length that ParseLabels refuses.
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

// ForOneOff returns r less the labels that speak of a service's requests, which a one-off container does not serve.
func (r RawLabels) ForOneOff() RawLabels {
	rest := maps.Clone(r)
	maps.DeleteFunc(rest, func(key, _ string) bool {
		return slices.Contains([]string{"slo", "slo.ports", "slo.exclude", "trace-name", "http.port", "http.host"}, strings.TrimPrefix(foldKey(key), labelPrefix))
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

// Class is a service's rank when CPU is contended.
type Class string

// The classes.
const (
	Gold   Class = "gold"
	Silver Class = "silver"
	Bronze Class = "bronze"
	Batch  Class = "batch"
)

// Labels is a parsed set of trimtab.* labels.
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
	// SLOPorts is empty where requests count on every port. SLOExclude holds the path prefixes of those that do not.
	SLOPorts   []uint16 `json:"slo_ports,omitempty"`
	SLOExclude []string `json:"slo_exclude,omitempty"`
	// The opt-ins for moving a service with one replica, with writable mounts, and with no health check.
	MoveSingleton     bool `json:"move_singleton,omitzero"`
	MoveMounts        bool `json:"move_mounts,omitzero"`
	MoveNoHealthCheck bool `json:"move_no_healthcheck,omitzero"`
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

// labelParsers reads each label's value into its field.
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
	"http.port":       func(l *Labels, v string) (err error) { l.HTTPPort, err = parsePort(v); return },
	"http.host":       func(l *Labels, v string) error { l.HTTPHost = strings.ToLower(v); return nil },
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
	if top, ok := labels.MemoryMax.Get(); ok {
		switch {
		case labels.MemoryMin.Or(0) > top:
			reject(typed["memory.min"], fmt.Errorf("above trimtab.memory.max, which is %v", top))
		case !labels.Admit(declared):
			reject(typed["memory.max"], fmt.Errorf("below the declared limit of %v; only trimtab.memory.min lets memory go under that", declared.Memory))
		}
	}
	return labels, errs
}

// Admit reports whether the labels are valid beside a declared memory limit.
func (l Labels) Admit(d Declared) bool {
	top, capped := l.MemoryMax.Get()
	return !capped || l.MemoryMin.Known() || d.Memory.Or(0) <= top
}

// unknownLabel suggests the label that differs from name only in punctuation,
// or else the one that shares most of its start.
func unknownLabel(name string) error {
	letters := strings.NewReplacer(".", "", "-", "", "_", "").Replace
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

// Range bounds a limit, and says where it starts.
type Range[T Cores | Bytes] struct{ Min, Start, Max T }

// Clamp returns the value in the range nearest to v.
func (r Range[T]) Clamp(v T) T { return min(max(v, r.Min), r.Max) }

// CPURange returns the range of the CPU limit, or false if there is to be none.
func (l Labels) CPURange(d Declared) (Range[Cores], bool) {
	start, limited := d.CPU.Get()
	if !limited {
		start, limited = l.CPUMax.Get()
	}
	r := Range[Cores]{Min: l.CPUMin.Or(min(start, l.CPUMax.Or(start)))}
	r.Max = l.CPUMax.Or(max(4*start, r.Min))
	r.Start = r.Clamp(start)
	return r, limited
}

// CPUPinRange widens the range r of the CPU limit for a pin. An operator needs no label to go under the declared limit.
func (l Labels) CPUPinRange(r Range[Cores]) Range[Cores] {
	r.Min = l.CPUMin.Or(minCores)
	return r
}

// MemoryRange returns the range of the memory limit, or false if there is to be none.
func (l Labels) MemoryRange(d Declared) (Range[Bytes], bool) {
	start, limited := d.Memory.Get()
	if !limited {
		start, limited = l.MemoryMax.Get()
	}
	r := Range[Bytes]{Min: l.MemoryMin.Or(start)}
	r.Max = max(l.MemoryMax.Or(2*start), r.Min)
	r.Start = r.Clamp(start)
	return r, limited
}
