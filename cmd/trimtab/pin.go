package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/explain"
)

func (c *cli) pinCommand() *cobra.Command {
	var request api.Pin
	command := &cobra.Command{
		Use:   "pin SERVICE",
		Short: "Hold a service's CPU or memory limit at a value",
		Long: `Hold a limit of every container of a managed service at one value, until it is
unpinned. A pin survives restarts and redeploys, and must lie inside the range
that the labels allow. Pinned memory no longer grows, so this names the containers
that are near the pin, or lately were. It waits up to 5 s for the agents, and names
those that have not confirmed.

To hold every limit where it is, use pause. This needs the admin token.`,
		Example: `  sudo trimtab pin web --cpus 0.5
  sudo trimtab pin web --cpus 2 --memory 512m`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			if request.Service = args[0]; len(request.Knobs()) == 0 {
				c.started = false
				return errors.New("pin needs --cpus, --memory or both")
			}
			return ask(c, func(client api.Client) (api.Pinned, error) { return client.Pin(command.Context(), request) }, writePinned)
		},
	}
	command.Flags().Var(newOption(&request.CPU, "cores", "", model.ParseCores), "cpus", "CPU limit of each container, such as 0.5")
	command.Flags().Var(newOption(&request.Memory, "size", "", model.ParseMemory), "memory", "memory limit of each container, such as 256m")
	c.clientFlags(command, forToken)
	return command
}

func writePinned(p *page, r api.Pinned) {
	verb := "Pinned"
	if !r.Applied {
		verb = "Ordered a pin of"
	}
	p.line("%s %s", verb, describePin(r.Pin))
	writeUnconfirmed(p, r.Receipt)
	writeWarnings(p, r.Warnings)
}

func describePin(pin api.Pin) string {
	return fmt.Sprintf("%s at %v. Lift it with `trimtab unpin %[1]s`.", pin.Service, pin.Pin)
}

func (c *cli) unpinCommand() *cobra.Command {
	var only model.Knob
	command := &cobra.Command{
		Use:   "unpin SERVICE",
		Short: "Let a service's pinned limits follow its needs again",
		Long: `Lift a service's pins, whether ` + "`trimtab pin` or `docker update`" + ` made them. After
an update, its value stays the declared one, and a later update pins it again. A
service that no longer runs is found by its full name. This needs the admin token.`,
		Example: `  sudo trimtab unpin web
  sudo trimtab unpin web --only memory`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			request := api.UnpinRequest{Service: args[0]}
			if only != "" {
				request.Knobs = []model.Knob{only}
			}
			return ask(c, func(client api.Client) (api.Unpinned, error) { return client.Unpin(command.Context(), request) }, writeUnpinned)
		},
	}
	command.Flags().Var(choice(&only, "", "cpu", "memory", "weight", "cpuset"), "only", "lift this pin alone")
	c.clientFlags(command, forToken)
	return command
}

func writeUnpinned(p *page, r api.Unpinned) {
	switch knobs := explain.JoinKnobs(r.Lifted, " and "); {
	case len(r.Lifted) == 0:
		p.line("%s had no such pin.", r.Service)
	case r.Applied:
		p.line("Unpinned %s of %s.", knobs, r.Service)
	default:
		p.line("Ordered %s of %s unpinned.", knobs, r.Service)
	}
	writeUnconfirmed(p, r.Receipt)
	writeWarnings(p, r.Warnings)
}
