package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/connect"
	"trimtab/model/triage"
)

func (c *app) statusCommand() *cobra.Command {
	var check bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Say what is slow or dying, why, and what to do next",
		Long: `Say whether anything is slow or dying, why, and which command to run next. Then
show each container's use against its limits, its requests in the last 30 s, and
its service's latency against the SLO.

A container is managed, watched (never changed), paused, or has a limit pinned
by ` + "`trimtab pin` or `docker update`" + `. One that is restarting, or that failed or
had an OOM kill in the last hour, is listed too.

--check prints only what is critical, and then exits with 1. That is a service
that is down, keeps restarting, fails or sheds requests, keeps missing its SLO
or had an OOM kill in the last hour. It is also a node that is lost, and a
daemon, coordinator or Docker that does not answer. As JSON, it prints the whole
status, with the same exit status.`,
		Example: `  trimtab status
  trimtab status --check
  trimtab status --format json | jq -r '.findings[] | .what, .next'
  trimtab status --addr 10.0.0.5:7380 --token-file read.token`,
		Args: func(command *cobra.Command, args []string) error {
			if err := takes("")(command, args); err != nil {
				return fmt.Errorf("%w; `trimtab explain SERVICE` shows one service", err)
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := connect.Call(&c.conn, func(client api.Client) (api.Status, error) { return client.Status(command.Context()) })
			switch {
			case err != nil:
				return err
			case !check:
				return cli.Print(c.out, status, cli.Status)
			case len(status.Findings) == 0:
				return errors.New("the daemon's status has no findings to check; restart the daemon, so that it runs this version of Trimtab")
			}
			return verdict(status.Findings[0].Severity != triage.Critical, cli.Print(c.out, status, cli.CriticalFindings))
		},
	}
	command.Flags().BoolVar(&check, "check", false, "print only critical findings, and exit with 1 if there are any")
	c.clientFlags(command, forToken)
	return command
}
