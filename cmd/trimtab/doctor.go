package main

import (
	"slices"

	"github.com/spf13/cobra"

	"trimtab/agent"
)

type diagnosis struct {
	// OK is set if no check failed.
	OK       bool            `json:"ok"`
	Findings []agent.Finding `json:"findings"`
}

func (c *cli) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host and its cluster lack, and the remedy",
		Long: `Check the Docker engine, this user's privileges, each kernel control, the timing of
packets and the state directory. If a daemon answers, also check that every SLO is
measured, that spans have a port to arrive on, and that their names match services. In a
cluster, check the key, the gossip ports, that a coordinator acts and, on a manager, that
every node has its agent. It changes nothing.

The exit status is 1 if a check fails; warnings leave it 0.`,
		Example: `  sudo trimtab doctor
  sudo trimtab doctor --format json | jq '.findings[] | select(.level != "ok")'`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			local, spanSenders := agent.Diagnose(command.Context(), c.stateDir())
			d := diagnosis{Findings: append(local, c.diagnoseDeployment(command.Context(), spanSenders)...)}
			d.OK = !slices.ContainsFunc(d.Findings, func(f agent.Finding) bool { return f.Level == agent.LevelFail })
			if err := report(c, d, writeDiagnosis); err != nil || d.OK {
				return err
			}
			return errReported
		},
	}
	c.clientFlags(command, "`directory` to check")
	return command
}

func writeDiagnosis(p *page, d diagnosis) {
	var rows [][]string
	found := map[agent.Level]int{}
	for _, f := range d.Findings {
		found[f.Level]++
		rows = append(rows, []string{string(f.Level), f.Check, f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []string{"", "", "→ " + f.Remedy})
		}
	}
	p.table("", rows)
	p.gap()
	switch {
	case !d.OK:
		p.line("%s failed. Fix that first.", counted(found[agent.LevelFail], "check"))
	case found[agent.LevelWarn] > 0:
		p.line("Trimtab can run here, with %s.", counted(found[agent.LevelWarn], "warning"))
	default:
		p.line("Trimtab can run here, with every control.")
	}
}
