package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/command/plan"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/model"
	"trimtab/model/placement"
)

type planOptions struct {
	apply   bool
	moves   int
	project string
	files   composeFiles

	consolidate, force bool
	tolerate           int
}

func (c *app) planCommand() *cobra.Command {
	o := planOptions{tolerate: placement.DefaultTolerate}
	command := &cobra.Command{
		Use:   "plan [FILE...]",
		Short: "Show which Swarm tasks should move, or which nodes can go",
		Long: `Show the moves that would even the cluster out, each with its reason and predicted gain.

--apply makes them one at a time, starting each new task before the old one stops,
and needs the admin token. The exit status is 1 unless all succeed. Ctrl-C
does not stop them; ` + "`trimtab pause`" + ` does, after the one under way.

--consolidate shows the nodes that can be given up, and what holds the others.
With --apply it empties them while it watches the SLOs, and then drains them. It
moves the tasks back if an SLO suffers. It removes no node, and leaves managers
alone. On less than a day's measurements it also needs --force.

Given a stack's files, merged in order, it instead prints an override with the
stack's first placement.`,
		Example: `  trimtab plan
  sudo trimtab plan --apply

  trimtab plan --consolidate --tolerate 2
  sudo trimtab plan --consolidate --apply

  trimtab plan stack.yml --project shop > placed.yml
  docker stack deploy -c stack.yml -c placed.yml shop`,
		Args: takesFiles,
		RunE: func(command *cobra.Command, args []string) error {
			// A file in the environment or the config file is meant for other commands.
			ctx, hasFiles := command.Context(), len(args) > 0 || c.conn.Sources["file"] == config.FromFlag
			given := func(flag string) bool { return c.conn.Sources[flag] == config.FromFlag }
			switch {
			case o.consolidate && (hasFiles || given("max-moves")):
				return c.misuse(errors.New("--consolidate takes no file, and no --max-moves"))
			case !o.consolidate && given("tolerate"):
				return c.misuse(errors.New("--tolerate goes with --consolidate"))
			case (!o.consolidate || !o.apply) && given("force"):
				return c.misuse(errors.New("--force goes with --consolidate --apply"))
			case o.consolidate:
				return c.consolidate(ctx, o)
			case hasFiles && o.apply:
				return c.misuse(errors.New("--apply takes no file; deploy the override with `docker stack deploy`"))
			case o.moves > api.MaxMoves:
				return c.misuse(fmt.Errorf("the limit is %d for --max-moves", api.MaxMoves))
			case hasFiles:
				return c.printFirstPlacement(ctx, cmp.Or(o.project, "unnamed"), c.composeInput(o.files, args))
			case o.apply:
				applied, succeeded, err := plan.Apply(ctx, &c.conn, o.moves, cli.MoveProgress{Output: c.out})
				if err == nil && c.out.Format == cli.JSON {
					err = cli.PrintJSON(c.out, applied)
				}
				return verdict(succeeded, err)
			}
			return ask(c, func(client api.Client) (api.Plan, error) { return client.Plan(ctx, o.moves) }, cli.Plan)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&o.apply, "apply", false, "carry the moves out, and wait for them")
	flags.BoolVar(&o.consolidate, "consolidate", false, "plan for as few nodes as the tasks need")
	flags.Var(between(&o.tolerate, 0, api.MaxTolerate), "tolerate", "how many of the remaining nodes may be lost")
	flags.BoolVar(&o.force, "force", false, "consolidate on less than a day's measurements")
	flags.Var(count(&o.moves, api.DefaultMoves), "max-moves", "most moves to plan")
	flags.StringVar(&o.project, "project", "", "`name` of the stack, now or to come, which finds its services' history")
	o.files.addFlags(command)
	c.clientFlags(command, forToken)
	return command
}

func (c *app) consolidate(ctx context.Context, o planOptions) error {
	if !o.apply {
		return ask(c, func(client api.Client) (api.ConsolidationPlan, error) {
			return client.PlanConsolidation(ctx, o.tolerate)
		}, cli.ConsolidationPlan)
	}
	request := api.ConsolidateRequest{Tolerate: model.Some(o.tolerate), Force: o.force}
	applied, succeeded, err := plan.Consolidate(ctx, &c.conn, request, cli.MoveProgress{Output: c.out})
	if err == nil && c.out.Format == cli.JSON {
		err = cli.PrintJSON(c.out, applied)
	}
	return verdict(succeeded, err)
}

func (c *app) printFirstPlacement(ctx context.Context, name string, in compose.Input) error {
	stack, err := compose.ReadStack(in)
	if err != nil {
		return err
	}
	first, err := plan.First(ctx, &c.conn, stack, name)
	if err != nil {
		return err
	}
	if c.out.Format == cli.JSON {
		return cli.PrintJSON(c.out, first)
	}
	text, err := stack.Placed(name, first)
	if err == nil {
		_, err = c.stdout.Write(text)
	}
	return err
}

func (c *app) rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollback SERVICE",
		Short: "Roll a service back past a move",
		Long: `Update a service to the spec that it had before its last deploy, which Trimtab saves before a
move. ` + "`docker service rollback`" + ` does the same while a coordinator acts. It needs the admin token,
and is refused if the service has been changed since the move.`,
		Example: `  sudo trimtab rollback shop_web`,
		Args:    takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			request := api.Rollback{Service: args[0]}
			return ask(c, func(client api.Client) (api.Rollback, error) { return client.RollBack(command.Context(), request) }, cli.RolledBack)
		},
	}
	c.clientFlags(command, forToken)
	return command
}
