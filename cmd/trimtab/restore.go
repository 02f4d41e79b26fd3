package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/agent/journal"
	"trimtab/internal/api"
	"trimtab/model"
)

type restoration struct {
	Name    string       `json:"name"`
	Service string       `json:"service"`
	Actions []api.Action `json:"actions"`
	// Problems say what remains, and why.
	Problems []model.Problem `json:"problems"`
}

type restored struct {
	StateDir   string        `json:"state_dir"`
	DryRun     bool          `json:"dry_run"`
	Containers []restoration `json:"containers"`
}

func (c *cli) restoreCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "restore",
		Short: "Put every limit back from the journal, with no daemon",
		Long: `Put back every limit that Trimtab changed, as after a daemon that was killed. While
a daemon runs, use ` + "`trimtab pause --restore`" + ` instead.

A memory limit that its container has outgrown stays, since lowering it would kill
the container; it is listed, and the exit status is still 0. So is a grown limit that
stays in Docker's record because Docker is down. The status is 1 if a
write failed, or if a journal entry could be neither read nor rebuilt.`,
		Example: `  sudo trimtab restore

  # List what would go back and what would remain
  sudo trimtab restore --dry-run --state-dir /srv/trimtab`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			results, err := agent.Restore(command.Context(), agent.RestoreOptions{StateDir: c.stateDir(), DryRun: dryRun})
			if errors.Is(err, agent.ErrRunning) {
				return fmt.Errorf("%w, or have it put the limits back with `trimtab pause --restore`", err)
			} else if err != nil && len(results) == 0 {
				return c.withSudo(err)
			}
			r := restored{c.stateDir(), dryRun, describeRestorations(results)}
			if err := errors.Join(err, report(c, r, writeRestored)); err != nil {
				return err
			}
			return incomplete(r.Containers)
		},
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "list what would happen, and change nothing")
	c.formatFlag(command)
	c.stateDirFlag(command, "`directory` that holds the journal")
	return command
}

func describeRestorations(results []journal.Restoration) []restoration {
	described := []restoration{}
	for _, r := range results {
		d := restoration{r.Name, r.Service, []api.Action{}, api.List(r.Problems)}
		for _, a := range r.Actions {
			d.Actions = append(d.Actions, api.Action{Action: a, Summary: a.String()})
		}
		described = append(described, d)
	}
	return described
}

// incomplete fails if a limit that could safely go back may not have.
func incomplete(containers []restoration) error {
	failed := 0
	for _, r := range containers {
		if slices.ContainsFunc(r.Problems, func(p model.Problem) bool {
			return p.Code == model.ProblemWriteFailed || p.Code == model.ProblemState
		}) {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s could not be restored; run it again, or recreate them", counted(failed, "container"))
	}
	return nil
}

func writeRestored(p *page, r restored) {
	if r.DryRun {
		p.line("This is a dry run, so no limit is changed.")
	}
	if !writeRestorations(p, r.Containers, r.DryRun) {
		p.line("Nothing to restore: by the journal in %s, no running container has a changed limit.", r.StateDir)
	}
}

// writeRestorations reports whether there was anything to write.
func writeRestorations(p *page, containers []restoration, dryRun bool) bool {
	back, remains := "Put back", "Remains"
	if dryRun {
		back, remains = "Would put back", "Would remain"
	}
	var rows [][]string
	var problems, warnings []string
	for _, r := range containers {
		for _, a := range r.Actions {
			if a.Outcome != model.OutcomeFailed {
				rows = append(rows, []string{r.Name, a.Summary})
			}
		}
		for _, problem := range r.Problems {
			if problem.Code == model.ProblemJournalRebuilt {
				warnings = append(warnings, r.Name+": "+problem.Message)
			} else {
				problems = append(problems, r.Name+": "+problem.Message)
			}
		}
	}
	if len(rows) > 0 {
		p.gap()
		p.line("%s", back)
		p.table("  ", rows)
	}
	p.section(remains, problems)
	writeWarnings(p, warnings)
	return len(rows)+len(problems) > 0
}
