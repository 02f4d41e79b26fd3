package compose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"go.yaml.in/yaml/v4"

	"trimtab/model"
)

// defaultPeriod is Docker's cpu_period, in microseconds.
const defaultPeriod = 100_000

// swarmOnly are keys under deploy that mean nothing to Compose, and so mark a stack file.
var swarmOnly = []string{"placement", "update_config", "rollback_config", "endpoint_mode", "mode"}

// service checks one service.
type service struct {
	*document
	entry
	keys mapping
	// lines holds the line of each label in force.
	lines    map[string]int
	findings []Finding
	// partial is set once part of the service is out of sight, so that nothing
	// is said to be missing from it.
	partial bool
}

func (s *service) note(level Level, line int, label, message string) {
	s.findings = append(s.findings, Finding{level, line, s.key, label, message})
}

func (s *service) check(joined bool) Service {
	s.lines = map[string]int{}
	for _, key := range []string{"extends", "label_file"} {
		if e := s.keys.get(key); e.present() {
			s.partial = true
			s.note(LevelWarning, e.line, "", key+" is not followed; "+checkMerged)
		}
	}
	deploy := s.mapping(s.keys.get("deploy"))
	declared := s.declared(deploy)
	own := s.labels(s.keys.get("labels"))
	onService := s.labels(deploy.get("labels"))
	raw := own.Overlay(onService)

	labels, errs := model.ParseLabels(raw, declared)
	for _, err := range errs {
		s.note(LevelError, s.lines[err.Label], err.Label, fmt.Sprintf("%.80q: %s", err.Value, err.Reason))
	}
	if len(onService) > 0 && !slices.ContainsFunc(swarmOnly, func(key string) bool { return deploy.get(key).present() }) {
		s.note(LevelWarning, deploy.get("labels").line, "",
			"deploy.labels go on the Swarm service, so they count only under `docker stack deploy`; for Compose, put them under labels")
	}
	sound := !slices.ContainsFunc(s.findings, isError)
	if sound && !s.partial {
		s.advise(raw, labels, declared)
	}
	if mode := s.networkMode(); joined || mode == "host" || strings.HasPrefix(mode, "service:") || strings.HasPrefix(mode, "container:") {
		for _, name := range []string{"trimtab.net.egress", "trimtab.net.ingress"} {
			if key, given := typedAs(raw, name); given {
				s.note(LevelWarning, s.lines[key], key, "has no effect: a network namespace that is shared with the host or another container is never shaped")
			}
		}
	}
	return Service{Name: s.key, Managed: sound && labels.Enable, Labels: labels, Declared: declared}
}

// advise warns of labels that are valid and will do less than they seem to.
func (s *service) advise(raw model.RawLabels, labels model.Labels, declared model.Declared) {
	enable, given := typedAs(raw, "trimtab.enable")
	_, sizesCPU := labels.CPURange(declared)
	_, sizesMemory := labels.MemoryRange(declared)
	switch {
	case len(raw) > 0 && !given:
		s.note(LevelWarning, slices.Min(slices.Collect(maps.Values(s.lines))), "",
			"it has trimtab labels but no trimtab.enable=true, so it is only watched")
	case labels.Enable && !sizesCPU && !sizesMemory && len(raw) == 1: // another label, such as a class, may be all that it wants
		s.note(LevelWarning, s.lines[enable], enable,
			"there is no limit to size; declare cpus or mem_limit, or add trimtab.cpu.max or trimtab.memory.max")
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

func (s *service) networkMode() string { return s.setting(s.keys, "network_mode") }

// labels reads Trimtab's labels from a mapping, or from a list of KEY=VALUE.
func (s *service) labels(e entry) model.RawLabels {
	raw := model.RawLabels{}
	add := func(key, value string, line int, err error) {
		if !strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), "trimtab") {
			return
		}
		if len(model.OwnLabels(map[string]string{key: value})) == 0 {
			s.note(LevelWarning, line, key, `is ignored: Trimtab's labels start with "trimtab.", as in trimtab.enable`)
		} else if s.usable(line, key, err) {
			raw[key], s.lines[key] = value, line
		}
	}
	if !e.present() || e.value.Kind != yaml.SequenceNode {
		for _, label := range s.mapping(e) {
			value, err := s.text(label.value)
			add(label.key, value, label.line, err)
		}
		return raw
	}
	for _, item := range e.value.Content {
		item = s.visit(item)
		if item.Kind != yaml.ScalarNode {
			s.note(LevelError, item.Line, "", `in a list of labels, write "- key=value", not "- key: value"`)
			continue
		}
		text, err := s.text(item)
		if err != nil {
			text = item.Value
		}
		key, value, _ := strings.Cut(text, "=")
		add(key, value, item.Line, err)
	}
	return raw
}

// usable reports whether a value was read, and notes why if not.
func (s *service) usable(line int, name string, err error) bool {
	if _, unset := errors.AsType[unsetError](err); unset {
		s.partial = true
		s.note(LevelWarning, line, name, err.Error())
	} else if err != nil {
		s.note(LevelError, line, name, err.Error())
	}
	return err == nil
}

// declared reads the limits that labels are checked against. To Docker, a limit
// of zero or less is none.
func (s *service) declared(deploy mapping) model.Declared {
	limits := s.mapping(s.mapping(deploy.get("resources")).get("limits"))
	var d model.Declared
	quota := s.amount(s.keys.get("cpu_quota"), number, micros) / cmp.Or(s.amount(s.keys.get("cpu_period"), number, micros), defaultPeriod)
	if n := cmp.Or(s.amount(limits.get("cpus"), number, cores), s.amount(s.keys.get("cpus"), number, cores), quota); n > 0 {
		d.CPU = model.LimitOf(model.Cores(n))
	}
	if n := cmp.Or(s.amount(limits.get("memory"), size, bytes), s.amount(s.keys.get("mem_limit"), size, bytes)); n > 0 {
		d.Memory = model.LimitOf(model.Bytes(n))
	}
	return d
}

// What amount wants of a value.
const cores, bytes, micros = "a number of cores, such as 0.5", "a size such as 256m", "microseconds, such as 50000"

func number(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

func size(text string) (float64, error) {
	if text == "-1" {
		return 0, nil
	}
	n, err := units.RAMInBytes(text)
	return float64(n), err
}

// amount returns zero for a value that is absent, unusable or negative.
func (s *service) amount(e entry, parse func(string) (float64, error), want string) float64 {
	if !e.present() {
		return 0
	}
	var n float64
	text, err := s.text(e.value)
	if err == nil {
		n, err = parse(strings.TrimSpace(text))
		if finite := n > -1e18 && n < 1e18; err != nil || !finite {
			err = fmt.Errorf("%.80q: want %s", text, want)
		}
	}
	if err != nil {
		s.usable(e.line, "", fmt.Errorf("%s: %w", e.key, err))
		return 0
	}
	return max(n, 0)
}
