package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/command/pause"
	"trimtab/internal/command/restore"
	"trimtab/internal/term"
	"trimtab/model"
)

func (c *app) pauseCommand() *cobra.Command {
	var request api.PauseRequest
	var lasts time.Duration
	command := &cobra.Command{
		Use:   "pause [SERVICE]",
		Short: "Freeze limits where they are, or put them back",
		Long: `Stop changing the limits of one service, or of all. A pause survives restarts.

Paused memory cannot grow, so this names containers that are near their limit, or
lately were. It waits up to 5 s for the agents, and names those that have not
confirmed. They still pause when the order reaches them.

As root, or with --state-dir, this sets a local pause: a file in the state
directory, which needs no daemon. Otherwise, or with --addr, it
asks the daemon, and needs the admin token. In a cluster, root too asks the acting
coordinator first, since a local pause holds on one host only.`,
		Example: `  sudo trimtab pause

  # Put one service back at its declared limits for two hours
  sudo trimtab pause web --restore --for 2h

  trimtab pause --addr 10.0.0.5:7380 --token-file admin.token`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			request.Service, request.Seconds = optional(args), lasts.Seconds()
			result, err := pause.Set(command.Context(), &c.conn, request)
			return show(c, result, err, cli.Paused)
		},
	}
	command.Flags().BoolVar(&request.Restore, "restore", false, "put the original limits back instead of freezing them")
	command.Flags().Var(duration(&lasts, ""), "for", "resume after this long, such as 30m or 2h (default never)")
	c.clientFlags(command, forLocalPause)
	return command
}

func (c *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume [SERVICE]",
		Short: "Lift a pause",
		Long: `Lift one service's pause, or every pause, whether local or kept by the daemon.

It waits up to 5 s for the agents, and names those that have not confirmed. The
exit status is 1 if a pause still holds what was to be resumed.`,
		Example: `  sudo trimtab resume
  sudo trimtab resume web`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			result, err := pause.Lift(command.Context(), &c.conn, optional(args))
			err = show(c, result, err, func(p *term.Page, r api.Resumed) { cli.Resumed(p, r, optional(args)) })
			return verdict(result != nil && len(result.Remaining) == 0, err)
		},
	}
	c.clientFlags(command, forLocalPause)
	return command
}

func (c *app) pinCommand() *cobra.Command {
	var request api.Pin
	command := &cobra.Command{
		Use:   "pin SERVICE",
		Short: "Hold a service's CPU or memory limit at a value",
		Long: `Hold a limit of a managed service's containers at one value, until it is unpinned.
A pin survives restarts and redeploys, and must lie inside the labels' range.
Pinned memory cannot grow, so this names containers that are near the pin, or
lately were. It waits up to 5 s for the agents, and names
those that have not confirmed.

To hold every limit where it is, use pause. This needs the admin token.`,
		Example: `  sudo trimtab pin web --cpus 2 --memory 512m`,
		Args:    takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			if request.Service = args[0]; len(request.Knobs()) == 0 {
				return c.misuse(errors.New("pin needs --cpus, --memory or both"))
			}
			return ask(c, func(client api.Client) (api.Pinned, error) { return client.Pin(command.Context(), request) }, cli.Pinned)
		},
	}
	command.Flags().Var(newOption(&request.CPU, "cores", "", model.ParseCores), "cpus", "CPU limit of each container, such as 0.5")
	command.Flags().Var(newOption(&request.Memory, "size", "", model.ParseMemory), "memory", "memory limit of each container, such as 256m")
	c.clientFlags(command, forToken)
	return command
}

func (c *app) unpinCommand() *cobra.Command {
	var only model.Knob
	command := &cobra.Command{
		Use:   "unpin SERVICE",
		Short: "Let a service's pinned limits follow its needs again",
		Long: `Lift a service's pins, whether ` + "`trimtab pin` or `docker update`" + ` made them. After
an update, its value stays the declared one, and a later update pins it again. It
also hands back a count of replicas that ` + "`docker service scale`" + ` has set. A
service that no longer runs is found by its full name. This needs the admin token.`,
		Example: `  sudo trimtab unpin web
  sudo trimtab unpin web --only memory`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			request := api.UnpinRequest{Service: args[0]}
			if only != "" {
				request.Knobs = []model.Knob{only}
			}
			return ask(c, func(client api.Client) (api.Unpinned, error) { return client.Unpin(command.Context(), request) }, cli.Unpinned)
		},
	}
	command.Flags().Var(choice(&only, "", "cpu", "memory", "weight", "cpuset", "replicas"), "only", "lift this pin alone")
	c.clientFlags(command, forToken)
	return command
}

func (c *app) restoreCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "restore",
		Short: "Put every limit back from the journal, with no daemon",
		Long: `Put back every limit that Trimtab changed, as after a daemon was killed. While
a daemon runs, use ` + "`trimtab pause --restore`" + ` instead.

An outgrown memory limit stays, since lowering it would kill the container. While
Docker is down, a grown limit stays in its record. Both are listed, with exit status 0.
The status is 1 if a write failed, or a journal entry could be neither read nor rebuilt.`,
		Example: `  sudo trimtab restore
  sudo trimtab restore --dry-run --state-dir /srv/trimtab`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			result, err := restore.Run(command.Context(), &c.conn, dryRun)
			return show(c, result, err, cli.Restored)
		},
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "list what would happen, and change nothing")
	c.formatFlag(command)
	c.stateDirFlag(command, "`directory` that holds the journal")
	return command
}
