package main

import (
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/term"
)

func (c *app) incidentsCommand() *cobra.Command {
	var since time.Duration
	command := &cobra.Command{
		Use:   "incidents [SERVICE]",
		Short: "List what went wrong, when and why",
		Long: `List SLO misses, errors, OOM kills, restart loops, services that were down, leaks,
lost nodes and shedding, the oldest first. Each says how bad it was, its cause,
any deploy just before it, and what Trimtab did. No label is needed.

The daemon keeps incidents for 90 days, across restarts and failover. SERVICE may
also be a node. A service that no longer runs is found by its full name.`,
		Example: `  trimtab incidents
  trimtab incidents web --since 30d
  trimtab incidents --format json | jq '.incidents[] | select(.ended == null)'`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Incidents, error) {
				return client.Incidents(command.Context(), optional(args), since)
			}, func(p *term.Page, answer api.Incidents) { cli.Incidents(p, answer, since) })
		},
	}
	command.Flags().Var(duration(&since, "24h"), "since", "go back this far, such as 90m or 30d")
	c.clientFlags(command, forToken)
	return command
}
