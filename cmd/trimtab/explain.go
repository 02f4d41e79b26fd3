package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/model"
)

func (c *cli) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain SERVICE",
		Short: "Say what a service is short of, and what was done about it",
		Long: `Name the cause of a service's present trouble. If there is none, say how the
service stands. An OOM kill is blamed for an hour, also once its container is gone.
Below that come the scaler's latest step and its outcome, the kernel's evidence,
and the SHAP values of a model that is trusted.

SERVICE is a full name (shop_web), a short one (web) or a container's name.`,
		Example: `  trimtab explain web
  trimtab explain shop_web --format json | jq -r .cause`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Explanation, error) { return client.Explain(command.Context(), args[0]) }, writeExplanation)
		},
	}
	c.clientFlags(command, forToken)
	return command
}

func writeExplanation(p *page, e api.Explanation) {
	rows := [][]string{{"Service", e.Service}, {"Cause", string(e.Cause)}}
	if e.Culprit != "" {
		rows = append(rows, []string{"Culprit", e.Culprit})
	}
	p.table("", slices.Concat(rows, [][]string{{"Reason", e.Reason}}, scalerRows(e.Scaler)))
	if e.DryRun {
		p.gap()
		p.line("This is a dry run, so no limit is changed.")
	}
	writeScaling(p, e.Scaler)
	p.gap()
	writeContainers(p, e.Containers, false)
	p.section("Not measured", slices.DeleteFunc(notMeasured(e.Containers), func(string) bool { return strings.Contains(e.Reason, "not measured") }))
	p.section("Problems", slices.DeleteFunc(containerProblems(e.Containers), func(problem string) bool {
		return len(e.Containers) == 1 && strings.Contains(e.Reason, strings.TrimPrefix(problem, e.Containers[0].Name+": "))
	}))
	if len(e.Actions) > 0 {
		p.gap()
		p.line("Latest changes")
		p.table("  ", actionRows(e.Actions))
	}
}

func (c *cli) historyCommand() *cobra.Command {
	var query api.HistoryQuery
	command := &cobra.Command{
		Use:   "history [SERVICE]",
		Short: "List changes to limits, with their reasons",
		Long: `List the latest changes to limits, the oldest first. The daemon keeps the last
10,000, across restarts. A service that no longer runs is found by its full name.`,
		Example: `  trimtab history
  trimtab history web --since 2h --limit 500`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			query.Service = optional(args)
			return ask(c, func(client api.Client) (api.History, error) { return client.History(command.Context(), query) },
				func(p *page, h api.History) { writeHistory(p, h, query) })
		},
	}
	command.Flags().Var(duration(&query.Since, ""), "since", "go back only this far, such as 10m or 2d")
	command.Flags().Var(count(&query.Limit, api.DefaultHistoryLimit), "limit", "most changes to list")
	c.clientFlags(command, forToken)
	return command
}

func writeHistory(p *page, h api.History, query api.HistoryQuery) {
	switch {
	case len(h.Actions) > 0:
		p.table("", append([][]string{{"TIME", "CONTAINER", "CHANGE"}}, actionRows(h.Actions)...))
	case query.Since > 0:
		p.line("No limit was changed in that time. A longer --since goes further back.")
	case query.Service != "":
		p.line("No limit of %s has been changed. `trimtab explain %[1]s` says how it stands.", query.Service)
	default:
		p.line("No limit has been changed yet. `trimtab status` shows which containers are managed.")
	}
	if h.More {
		p.gap()
		p.line("These are the last %d. A higher --limit shows earlier ones.", len(h.Actions))
	}
	if h.Skipped > 0 {
		p.gap()
		p.line("Skipped %s that could not be read or stored; `trimtab status` says more.", counted(int(h.Skipped), "record"))
	}
}

func actionRows(actions []api.Action) [][]string {
	var rows [][]string
	for _, a := range actions {
		change := a.Summary
		switch a.Outcome {
		case model.OutcomeDryRun:
			change = "(dry run) " + change
		case model.OutcomeFailed:
			change = "(failed) " + change + "; " + a.Error
		}
		rows = append(rows, []string{clock(a.Time), a.Name, change})
	}
	return rows
}
