package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/connect"
)

func (c *app) healthCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "health",
		Short: "Check that the daemon itself works",
		Long: `Ask the daemon's /healthz. This is the health check for Trimtab's own container, which
has no other program. It says nothing of your services: ` + "`trimtab status`" + ` does.

The exit status is 1 if the daemon is starting, stuck or gone.`,
		Example: `  trimtab health
  trimtab health --addr 127.0.0.1:7381`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := connect.Call(&c.conn, func(client api.Client) (struct{}, error) { return struct{}{}, client.Health(command.Context()) })
			if err == nil {
				_, err = fmt.Fprintln(c.stdout, "The daemon is healthy.")
			}
			return err
		},
	}
	c.connectionFlags(command, forToken)
	return command
}
