package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"trimtab/internal/compose"
	"trimtab/model"
)

func (c *cli) checkCommand() *cobra.Command {
	var files composeFiles
	command := &cobra.Command{
		Use:   "check [FILE...]",
		Short: "Check the labels in a Compose project or a stack",
		Long: `Check the trimtab.* labels in Compose or stack files against each other and the
declared limits, and show the ranges that they allow. It needs neither Docker nor
the daemon, and downloads nothing.

Files are found and merged as Compose does it. With no FILE, they are those of
COMPOSE_FILE, or compose.yaml and its override file. A FILE of - is standard input.
Variables come from the environment and from the .env beside the first file.
Every service is checked, whatever its profiles.

The exit status is 1 if there is an error; warnings leave it 0.`,
		Example: `  trimtab check
  trimtab check docker-compose.yml
  trimtab check -f base.yml -f prod.yml`,
		Args: takesFiles,
		RunE: func(_ *cobra.Command, args []string) error { return c.check(c.composeInput(files, args)) },
	}
	c.formatFlag(command)
	files.addFlags(command)
	return command
}

func (c *cli) check(in compose.Input) error {
	result, err := compose.Check(in)
	if err != nil {
		return withRemedy(err)
	}
	if err := report(c, result, writeCheck); err != nil || result.Valid {
		return err
	}
	return errReported
}

func writeCheck(p *page, r compose.Result) {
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
		p.line("%s: %s", strings.Join(parts, ": "), f.Message)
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
	if p.gap(); managed > 0 {
		p.table("", rows)
	}
	if len(r.Services) == 0 {
		if r.Valid {
			p.line("Valid, with no service to manage.")
		}
		return
	}
	p.gap()
	p.line("%d of %s would be managed; %s, %s.", managed, counted(len(r.Services), "service"),
		counted(found[compose.LevelError], "error"), counted(found[compose.LevelWarning], "warning"))
	if managed == 0 && len(r.Findings) == 0 {
		p.line("To opt a service in, give it the label trimtab.enable=true.")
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
