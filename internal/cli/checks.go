package cli

import (
	"fmt"
	"strings"

	"trimtab/agent"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/internal/doctor"
	"trimtab/internal/term"
	"trimtab/model"
)

// Doctor writes each finding with its remedy.
func Doctor(p *term.Page, d doctor.Report) {
	var rows [][]string
	found := map[agent.Level]int{}
	for _, f := range d.Findings {
		found[f.Level]++
		rows = append(rows, []string{string(f.Level), f.Check, f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []string{"", "", "→ " + f.Remedy})
		}
	}
	p.Table("", rows)
	p.Gap()
	switch {
	case !d.OK:
		p.Line("%s failed. Fix that first.", term.Count(found[agent.LevelFail], "check"))
	case found[agent.LevelWarn] > 0:
		p.Line("Trimtab can run here, with %s.", term.Count(found[agent.LevelWarn], "warning"))
	default:
		p.Line("Trimtab can run here, with every control.")
	}
}

// Config writes which options the config file and the variables set.
func Config(p *term.Page, c config.Summary) {
	if len(c.Settings) == 0 {
		p.Line("The config is sound, and leaves every option at its default.")
		return
	}
	rows := [][]string{{"OPTION", "SET BY", "FOR"}}
	for _, s := range c.Settings {
		rows = append(rows, []string{s.Option, s.Source, strings.Join(s.Commands, ", ")})
	}
	p.Table("", rows)
	p.Gap()
	p.Line("The config is sound.")
}

// Check writes the findings on a Compose project, and the ranges that its labels allow.
func Check(p *term.Page, r compose.Result) {
	found := map[compose.Level]int{}
	for _, f := range r.Findings {
		found[f.Level]++
		parts := []string{f.File, string(f.Level)}
		if f.Line > 0 {
			parts[0] = fmt.Sprintf("%s:%d", f.File, f.Line)
		}
		if f.Service != "" {
			parts = append(parts, "service "+f.Service)
		}
		if f.Label != "" {
			parts = append(parts, f.Label)
		}
		p.Line("%s: %s", strings.Join(parts, ": "), f.Message)
	}

	rows := [][]string{{"SERVICE", "CLASS", "CPU", "MEMORY", "SLO"}}
	for _, s := range r.Services {
		if !s.Managed {
			continue
		}
		objective := "none"
		if slo, set := s.Labels.SLO.Get(); set {
			objective = slo.Percentile() + " " + model.Milliseconds(slo.Target)
		}
		rows = append(rows, []string{s.Name, string(s.Labels.Class),
			rangeCell(s.Labels.CPURange(s.Declared)), rangeCell(s.Labels.MemoryRange(s.Declared)), objective})
	}
	managed := len(rows) - 1
	if p.Gap(); managed > 0 {
		p.Table("", rows)
	}
	if len(r.Services) == 0 {
		if r.Valid {
			p.Line("Valid, with no service to manage.")
		}
		return
	}
	p.Gap()
	p.Line("%d of %s would be managed; %s, %s.", managed, term.Count(len(r.Services), "service"),
		term.Count(found[compose.LevelError], "error"), term.Count(found[compose.LevelWarning], "warning"))
	if managed == 0 && len(r.Findings) == 0 {
		p.Line("To opt a service in, give it the label trimtab.enable=true.")
	}
}

func rangeCell[T interface {
	model.Cores | model.Bytes
	fmt.Stringer
}](r model.Range[T], limited bool) string {
	if !limited {
		return "unlimited"
	}
	return fmt.Sprintf("%v (%v to %v)", r.Start, r.Min, r.Max)
}
