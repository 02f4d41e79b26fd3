package compose

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"trimtab/model"
)

// checked is what a check reads of a service. Each label's value is a ref.
type checked struct {
	shortLimits
	Base        inherited    `yaml:"x-inherited"`
	Labels      types.Labels `yaml:"labels"`
	LabelFiles  []pathRef    `yaml:"label_file"`
	NetworkMode string       `yaml:"network_mode"`
	Deploy      struct {
		Labels    types.Labels `yaml:"labels"`
		Resources resources    `yaml:"resources"`
		swarmOnly
	} `yaml:"deploy"`
}

// swarmOnly are the keys under deploy that mean nothing to Compose, and so mark a stack file.
type swarmOnly struct {
	Placement      given `yaml:"placement"`
	UpdateConfig   given `yaml:"update_config"`
	RollbackConfig given `yaml:"rollback_config"`
	EndpointMode   given `yaml:"endpoint_mode"`
	Mode           given `yaml:"mode"`
}

// labelSet holds labels by the key as it was typed.
type labelSet map[string]scalar

// check applies the agent's rules to a service. joined is set if another service shares its network namespace.
func (s *service) check(c checked, files map[string]labelFile, joined bool) Service {
	declared := s.declared(c.shortLimits, c.Deploy.Resources)
	written := s.fileLabels(c.LabelFiles, files)
	maps.Copy(written, s.resolveLabels(c.Labels))
	onService := s.resolveLabels(c.Deploy.Labels)
	own, deployed := s.usable(written), s.usable(onService)
	raw := own.Overlay(deployed)
	maps.Copy(written, onService)

	labels, errs := model.ParseLabels(raw, declared)
	for _, err := range errs {
		s.note(LevelError, written[err.Label].at, err.Label, fmt.Sprintf("%.80q: %s", err.Value, err.Reason))
	}
	if len(deployed) > 0 && c.Deploy.swarmOnly == (swarmOnly{}) {
		s.note(LevelWarning, onService.first(), "",
			"deploy.labels go on the Swarm service, so they count only under `docker stack deploy`; for Compose, put them under labels")
	}
	sound := !slices.ContainsFunc(s.findings, isError)
	if sound && !s.partial {
		s.advise(written, raw, labels, declared)
	}
	if mode := c.NetworkMode; joined || mode == "host" || strings.HasPrefix(mode, "service:") || strings.HasPrefix(mode, "container:") {
		for _, name := range []string{"trimtab.net.egress", "trimtab.net.ingress"} {
			if key, given := typedAs(raw, name); given {
				s.note(LevelWarning, written[key].at, key, "has no effect: a network namespace that is shared with the host or another container is never shaped")
			}
		}
	}
	return Service{Name: s.name, Managed: sound && labels.Enable, Labels: labels, Declared: declared}
}

// advise warns of labels that are valid and will do less than they seem to.
func (s *service) advise(written labelSet, raw model.RawLabels, labels model.Labels, declared model.Declared) {
	enable, given := typedAs(raw, "trimtab.enable")
	_, sizesCPU := labels.CPURange(declared)
	_, sizesMemory := labels.MemoryRange(declared)
	switch {
	case len(raw) > 0 && !given:
		s.note(LevelWarning, written.first(), "", "it has trimtab labels but no trimtab.enable=true, so it is only watched")
	case labels.Enable && !sizesCPU && !sizesMemory && len(raw) == 1: // another label, such as a class, may be all that it wants
		s.note(LevelWarning, written[enable].at, enable,
			"there is no limit to size, so it gains CPU only while a caller with an SLO waits on it; declare cpus or mem_limit, or add trimtab.cpu.max or trimtab.memory.max")
	}
}

// typedAs finds a label in whatever letter case it was typed.
func typedAs(raw model.RawLabels, name string) (string, bool) {
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		if strings.EqualFold(strings.TrimSpace(key), name) {
			return key, true
		}
	}
	return "", false
}

// first returns the position of the earliest label, of which there must be one.
func (l labelSet) first() position {
	return slices.MinFunc(slices.Collect(maps.Values(l)), func(a, b scalar) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), cmp.Compare(a.at.line, b.at.line))
	}).at
}

func (s *service) resolveLabels(merged types.Labels) labelSet {
	labels := labelSet{}
	for _, r := range merged {
		v := s.resolve(ref(r))
		labels[v.key] = v
	}
	return labels
}

// usable returns the labels that the agent would read, and notes the rest.
func (s *service) usable(labels labelSet) model.RawLabels {
	raw := model.RawLabels{}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch v := labels[key]; {
		case key != "" && len(model.OwnLabels(map[string]string{key: v.text})) == 0:
			s.note(LevelWarning, v.at, key, `is ignored: Trimtab's labels start with "trimtab.", as in trimtab.enable`)
		case v.err != nil:
			s.noteError(v.at, key, v.err)
		default:
			raw[key] = v.text
		}
	}
	return raw
}

// labelFile is the outcome of reading a label_file.
type labelFile struct {
	labels labelSet
	err    error
}

// fileLabels merges a service's label files. Many services may name one file, so read keeps each outcome.
func (s *service) fileLabels(paths []pathRef, read map[string]labelFile) labelSet {
	labels := labelSet{}
	for _, r := range paths {
		path, ok := s.value(ref(r))
		if !ok {
			continue
		}
		file, done := read[path.text]
		if !done {
			file = readLabelFile(path.text, s.limit)
			read[path.text] = file
		}
		if file.err != nil {
			s.noteError(path.at, "", fmt.Errorf("label_file: %w", file.err))
		}
		maps.Copy(labels, file.labels)
	}
	return labels
}

func readLabelFile(path string, limit model.Bytes) labelFile {
	pairs := map[string]string{}
	text, err := readPairs(path, limit, pairs, func(string) (string, bool) { return "", false })
	lines, n := map[string]int{}, 0
	for line := range bytes.Lines(text) {
		n++
		if end := bytes.IndexAny(line, "=:"); end > 0 {
			lines[strings.Trim(string(line[:end]), " \t\uFEFF")] = n
		}
	}
	labels := labelSet{}
	for key, value := range pairs {
		if meantForTrimtab(key) {
			labels[key] = scalar{key: key, text: value, at: position{path, lines[key]}}
		}
	}
	return labelFile{labels, err}
}
