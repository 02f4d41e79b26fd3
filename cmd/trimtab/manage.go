package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/model"
)

func (c *app) manageCommand() *cobra.Command {
	var request api.ManageRequest
	command := &cobra.Command{
		Use:   "manage SERVICE [KEY=VALUE...]",
		Short: "Opt a running service in and set its labels, with no restart",
		Long: `Set labels on a running container, Compose service or Swarm service. A key needs
no "trimtab." prefix, and enable=true is implied, unless labels are only unset.

The labels add to those set earlier, and win over the service's own. They outlive
redeploys, restarts and failover. This prints them as your file would have them.

It waits up to 5 s for the agents, and names those that have not confirmed. This
needs the admin token.`,
		Example: `  sudo trimtab manage api slo=150ms
  sudo trimtab manage backup class=batch memory.max=2g
  sudo trimtab manage api --unset slo`,
		Args: func(command *cobra.Command, args []string) (err error) {
			if len(args) > 0 && strings.Contains(args[0], "=") {
				return fmt.Errorf("manage needs a SERVICE before %.80q", args[0])
			}
			if err = takes("SERVICE")(command, args[:min(len(args), 1)]); err == nil {
				request.Service = args[0]
				request.Set, err = parseAssignments(args[1:])
			}
			return err
		},
		RunE: func(command *cobra.Command, _ []string) error {
			return ask(c, func(client api.Client) (api.Managed, error) { return client.Manage(command.Context(), request) }, cli.Managed)
		},
	}
	command.Flags().StringArrayVar(&request.Unset, "unset", nil, "drop a `key` that manage has set; may be repeated")
	c.clientFlags(command, forToken)
	return command
}

// joinedAssignments matches the value in slo=150ms,class=gold, and no list of ports, paths or hosts.
var joinedAssignments = regexp.MustCompile(`^[^/]*,[a-z][a-z.-]*=`)

// parseAssignments splits each argument at its first "=", since a value may hold another, as in slo=p95=80ms.
func parseAssignments(args []string) (model.RawLabels, error) {
	labels := model.RawLabels{}
	for _, arg := range args {
		key, value, found := strings.Cut(arg, "=")
		if !found {
			return nil, fmt.Errorf("manage takes one SERVICE and then KEY=VALUE, as in slo=150ms, and got %.80q", arg)
		}
		if joinedAssignments.MatchString(value) {
			return nil, fmt.Errorf("put a space and not a comma between the labels in %.80q", arg)
		}
		if earlier, twice := labels[key]; twice && earlier != value {
			return nil, fmt.Errorf("%.80q is given twice, with different values", key)
		}
		labels[key] = value
	}
	return labels, nil
}

func (c *app) unmanageCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "unmanage SERVICE",
		Short: "Stop managing a service, and put its limits back",
		Long: `Drop every label that manage has set on a service, and put its original limits
back. An outgrown memory limit stays, since lowering it would kill the container.

If the service's own labels opt it in, this sets enable=false to override them,
until ` + "`trimtab manage SERVICE --unset enable`" + `. A service that no longer runs
is found by its full name. This needs the admin token.`,
		Example: `  sudo trimtab unmanage api`,
		Args:    takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			request := api.UnmanageRequest{Service: args[0]}
			return ask(c, func(client api.Client) (api.Managed, error) { return client.Unmanage(command.Context(), request) }, cli.Unmanaged)
		},
	}
	c.clientFlags(command, forToken)
	return command
}
