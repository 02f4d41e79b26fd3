package compose

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"trimtab/internal/config"
	"trimtab/model"
)

// Level says whether a finding fails the check.
type Level string

// The levels.
const (
	LevelError   Level = "error"
	LevelWarning Level = "warning"
)

// Finding is one thing to fix or to know.
type Finding struct {
	Level Level  `json:"level"`
	File  string `json:"file"`
	// Line is zero for a finding about the whole file.
	Line    int    `json:"line"`
	Service string `json:"service"`
	Label   string `json:"label"`
	Message string `json:"message"`
}

// Service is what Trimtab would make of one service.
type Service struct {
	Name string `json:"name"`
	// Managed is set if it opts in and has no error.
	Managed  bool           `json:"managed"`
	Labels   model.Labels   `json:"labels"`
	Declared model.Declared `json:"declared"`
}

// Result is the outcome of a check.
type Result struct {
	// File is the first of Files, which are in the order that they were merged.
	File  string   `json:"file"`
	Files []string `json:"files"`
	// Valid is set if no finding is an error.
	Valid    bool      `json:"valid"`
	Services []Service `json:"services"`
	Findings []Finding `json:"findings"`
}

// Check checks every service of a project, whatever its profiles. What is wrong with
// a file's text is a finding; the error is for a file that cannot be read.
func Check(in Input) (Result, error) {
	p, merged, err := load[struct {
		Services map[string]checked `yaml:"services"`
	}](in)
	result := Result{Services: []Service{}, Findings: []Finding{}}
	if fault, ok := errors.AsType[*config.Error](err); ok {
		result.Findings = []Finding{{Level: LevelError, File: fault.File, Line: fault.Line, Message: fault.Cause}}
	} else if err != nil {
		return Result{}, err
	} else {
		result.check(p, merged.Services)
	}
	slices.SortStableFunc(result.Findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	result.File, result.Files, result.Valid = p.files[0], p.files, !slices.ContainsFunc(result.Findings, isError)
	return result, nil
}

func isError(f Finding) bool { return f.Level == LevelError }

func (r *Result) check(p *project, services map[string]checked) {
	joined, labelFiles := map[string]bool{}, map[string]labelFile{}
	for _, c := range services {
		if target, joins := strings.CutPrefix(c.NetworkMode, "service:"); joins {
			joined[target] = true
		}
	}
	r.Findings = append(r.Findings, p.warnings...)
	for _, name := range inOrder(p, services) {
		s := p.service(name, services[name].Base)
		r.Services = append(r.Services, s.check(services[name], labelFiles, joined[name]))
		r.Findings = append(r.Findings, s.findings...)
	}
}
