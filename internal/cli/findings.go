package cli

import (
	"fmt"
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/triage"
)

// firstScreen is how many lines of a 24-line terminal the leading findings may take. The others are left for the command
// that was typed, and for the count of further findings.
const firstScreen = 20

// CriticalFindings writes only what fails `trimtab status --check`, so it writes nothing while all is well.
func CriticalFindings(p *term.Page, s api.Status) {
	writeFindings(p, slices.DeleteFunc(slices.Clone(s.Findings), func(f triage.Finding) bool { return f.Severity != triage.Critical }))
}

// writeFirstScreen writes the first finding and as many more as fit on one screen. It counts the rest, and returns them.
func writeFirstScreen(p *term.Page, findings []triage.Finding) (later []triage.Finding) {
	var trial term.Page
	for i, f := range findings {
		if writeFinding(&trial, f); i > 0 && trial.Lines() > firstScreen && !p.Wide {
			findings, later = findings[:i], findings[i:]
			break
		}
	}
	writeFindings(p, findings)
	if len(later) > 0 {
		critical := slices.DeleteFunc(slices.Clone(later), func(f triage.Finding) bool { return f.Severity != triage.Critical })
		p.Gap()
		p.Line("Under the table: %s, %d critical.", term.Count(len(later), "more finding"), len(critical))
	}
	return later
}

func writeFindings(p *term.Page, findings []triage.Finding) {
	for _, f := range findings {
		writeFinding(p, f)
	}
}

func writeFinding(p *term.Page, f triage.Finding) {
	label := func(word string) string { return fmt.Sprintf("%-8s  ", term.Plain(word)) }
	p.Gap()
	if severity := label(strings.ToUpper(string(f.Severity))); f.Severity == triage.OK {
		p.Item(severity, f.What+"; "+f.Why)
	} else {
		p.Item(severity, f.What)
		p.Item(label("  Why"), f.Why)
	}
	p.Item(label("  Next"), f.Advice+":")
	p.Command(label(""), f.Command)
}

// withoutFindings returns a copy of a status without the problems whose messages its findings already give.
func withoutFindings(s api.Status) api.Status {
	told := map[[2]string]string{}
	for _, f := range s.Findings {
		if f.Service != "" {
			f.Node = ""
		}
		told[[2]string{f.Service, f.Node}] += f.Why + "\n"
	}
	untold := func(service, node string, problems []model.Problem) []model.Problem {
		return slices.DeleteFunc(slices.Clone(problems), func(p model.Problem) bool { return strings.Contains(told[[2]string{service, node}], p.Message) })
	}
	s.Problems, s.Gateways, s.Nodes, s.Containers = untold("", "", s.Problems), slices.Clone(s.Gateways), slices.Clone(s.Nodes), slices.Clone(s.Containers)
	for i, g := range s.Gateways {
		s.Gateways[i].Problems = untold("", "", g.Problems)
	}
	for i, n := range s.Nodes {
		s.Nodes[i].Problems = untold("", n.Name, n.Problems)
	}
	for i, c := range s.Containers {
		s.Containers[i].Problems = untold(c.Service, "", c.Problems)
	}
	return s
}
