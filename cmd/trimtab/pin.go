package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
that the labels allow. Pinned memory no longer grows ahead of an OOM kill.

To hold every limit where it is, use pause. This needs the admin token.`,
		Example: `  sudo trimtab pin web --cpus 0.5
  sudo trimtab pin web --cpus 2 --memory 512m`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			if request.Service = args[0]; len(request.Knobs()) == 0 {
				c.started = false
				return errors.New("pin needs --cpus, --memory or both")
			}
			return ask(c, func(client api.Client) (api.Pinned, error) {
				answer, err := client.Pin(command.Context(), request)
				if err == nil {
					answer.Warnings = append(answer.Warnings, c.awaitPin(command.Context(), answer.Pin)...)
				}
				return answer, err
			}, writePinned)
		},
	}
	command.Flags().Var(newOption(&request.CPU, "cores", "", model.ParseCores), "cpus", "CPU limit of each container, such as 0.5")
	command.Flags().Var(newOption(&request.Memory, "size", "", model.ParseMemory), "memory", "memory limit of each container, such as 256m")
	c.clientFlags(command, forToken)
	return command
}

// awaitPin gives the agents time to act, and says where the pin is still not in force.
func (c *cli) awaitPin(ctx context.Context, pin api.Pin) (warnings []string) {
	c.await(ctx, func(s api.Status) bool {
		warnings = nil
		settled := true
		for _, container := range s.Containers {
			if container.Service != pin.Service || !container.Managed || holds(container, pin.Pin) {
				continue
			}
			why := "; `trimtab explain " + pin.Service + "` says why"
			switch {
			case container.Paused:
				why = ", since it is paused"
			case slices.ContainsFunc(s.Nodes, func(n api.Node) bool { return n.Name == container.Node && n.Mode == model.ModeDryRun }):
				why = ", since this is a dry run"
			default:
				settled = false
			}
			warnings = append(warnings, fmt.Sprintf("%s still has cpu %v and memory %v%s", container.Name, container.CPU.Limit, container.Memory.Limit, why))
		}
		return settled
	})
	return warnings
}

// holds allows for the kernel's rounding.
func holds(c api.Container, pin model.Pin) bool {
	cpu, memory := c.CPU.Limit.Or(0), c.Memory.Limit.Or(0)
	cpuOff, memoryOff := pin.CPU.Or(cpu)-cpu, pin.Memory.Or(memory)-memory
	return max(cpuOff, -cpuOff) < 0.005 && max(memoryOff, -memoryOff) < model.MiB
}

func writePinned(p *page, r api.Pinned) {
	p.line("Pinned %s", describePin(r.Pin))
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
an update, its value stays the declared one. A service that no longer runs is
found by its full name. This needs the admin token.`,
		Example: `  sudo trimtab unpin web
  sudo trimtab unpin web --only memory`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			request := api.UnpinRequest{Service: args[0]}
			if only != "" {
				request.Knobs = []model.Knob{only}
			}
			return ask(c, func(client api.Client) (api.Unpinned, error) {
				answer, err := client.Unpin(command.Context(), request)
				if len(answer.Lifted) > 0 && !c.await(command.Context(), func(s api.Status) bool { return unpinned(s, answer) }) {
					answer.Warnings = append(answer.Warnings, "an agent has not confirmed it yet; `trimtab status` shows what is still pinned")
				}
				return answer, err
			}, writeUnpinned)
		},
	}
	command.Flags().Var(choice(&only, "", "cpu", "memory", "weight", "cpuset"), "only", "lift this pin alone")
	c.clientFlags(command, forToken)
	return command
}

func unpinned(s api.Status, r api.Unpinned) bool {
	return !slices.ContainsFunc(s.Containers, func(c api.Container) bool {
		return c.Service == r.Service && slices.ContainsFunc(c.Pinned, func(k model.Knob) bool { return slices.Contains(r.Lifted, k) })
	})
}

func writeUnpinned(p *page, r api.Unpinned) {
	if len(r.Lifted) == 0 {
		p.line("%s had no such pin.", r.Service)
	} else {
		p.line("Unpinned %s of %s.", explain.JoinKnobs(r.Lifted, " and "), r.Service)
	}
	writeWarnings(p, r.Warnings)
}
