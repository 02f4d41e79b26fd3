package compose

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"trimtab/internal/config"
	"trimtab/model"
)

// defaultPeriod is Docker's cpu_period, in microseconds.
const defaultPeriod = 100_000

// shortLimits are the limits that a service may declare outside of deploy.
type shortLimits struct {
	CPUs      ref `yaml:"cpus"`
	CPUQuota  ref `yaml:"cpu_quota"`
	CPUPeriod ref `yaml:"cpu_period"`
	MemLimit  ref `yaml:"mem_limit"`
}

// resources is deploy.resources. A nil field is an absent key.
type resources struct {
	Limits       *resource `yaml:"limits"`
	Reservations *resource `yaml:"reservations"`
}

type resource struct {
	CPUs    ref   `yaml:"cpus"`
	Memory  ref   `yaml:"memory"`
	Generic given `yaml:"generic_resources"`
}

// service reads the values of one merged service, and notes those that it cannot use.
type service struct {
	*project
	name     string
	findings []Finding
	// partial is set once part of the service could not be read. The check then
	// gives no warning that a label or a limit is missing.
	partial bool
}

func (p *project) service(name string, base inherited) *service {
	s := &service{project: p, name: name}
	s.value(ref(base))
	return s
}

func (s *service) note(level Level, at position, label, message string) {
	s.findings = append(s.findings, Finding{level, at.file, at.line, s.name, label, message})
}

// noteError gives a warning for a value that is only unknown, and otherwise an error.
func (s *service) noteError(at position, label string, err error) {
	level := LevelError
	if isUnknown(err) {
		level, s.partial = LevelWarning, true
	}
	s.note(level, at, label, err.Error())
}

// firstFault is for a caller that cannot go on without every value that it read.
func (s *service) firstFault(why string) error {
	if len(s.findings) == 0 {
		return nil
	}
	f := s.findings[0]
	return &config.Error{File: f.File, Line: f.Line, Cause: f.Message + "; " + why}
}

// value reports false for a value that is absent, empty or unusable.
func (s *service) value(r ref) (scalar, bool) {
	v := s.resolve(r)
	if v.err != nil {
		s.noteError(v.at, "", fmt.Errorf("%s: %w", v.key, v.err))
	}
	return v, v.err == nil && v.text != ""
}

// declared reads the limits that labels are checked against. To Docker, a limit
// of zero or less is none.
func (s *service) declared(short shortLimits, long resources) model.Declared {
	limits := cmp.Or(long.Limits, &resource{})
	var d model.Declared
	quota := s.amount(short.CPUQuota, number, wantMicros) / s.period(short)
	if n := cmp.Or(s.amount(limits.CPUs, number, wantCores), s.amount(short.CPUs, number, wantCores), quota); n > 0 {
		d.CPU = model.LimitOf(model.Cores(n))
	}
	if n := cmp.Or(s.amount(limits.Memory, size, wantSize), s.amount(short.MemLimit, size, wantSize)); n > 0 {
		d.Memory = model.LimitOf(model.Bytes(n))
	}
	return d
}

func (s *service) period(short shortLimits) float64 {
	return cmp.Or(s.amount(short.CPUPeriod, number, wantMicros), defaultPeriod)
}

// The forms that amount's error messages ask for.
const (
	wantCores  = "a number of cores, such as 0.5"
	wantSize   = "a size such as 256m"
	wantMicros = "microseconds, such as 50000"
	wantWhole  = "a whole number, such as 2"
)

func number(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

func size(text string) (float64, error) {
	if text == "-1" {
		return 0, nil
	}
	n, err := units.RAMInBytes(text)
	return float64(n), err
}

// amount returns zero for a value that is absent, unusable or negative.
func (s *service) amount(r ref, parse func(string) (float64, error), want string) float64 {
	v, ok := s.value(r)
	if !ok {
		return 0
	}
	n, err := parse(strings.TrimSpace(v.text))
	if finite := n > -1e18 && n < 1e18; err != nil || !finite {
		s.note(LevelError, v.at, "", fmt.Sprintf("%s: %.80q: want %s", v.key, v.text, want))
		return 0
	}
	return max(n, 0)
}
