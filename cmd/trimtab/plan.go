package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/model/placement"
)

const (
	// outageLimit is how long --apply follows its moves through a failover.
	outageLimit = 2 * time.Minute
	recentMoves = 5
)

type planOptions struct {
	apply   bool
	moves   int
	project string
	files   composeFiles
}

func (c *cli) planCommand() *cobra.Command {
	var o planOptions
	command := &cobra.Command{
		Use:   "plan [FILE...]",
		Short: "Show which Swarm tasks should move, and move them",
		Long: `Show the moves that would even the cluster out, each with its reason and predicted gain.

--apply carries them out one at a time, starting each new task before the old one stops,
and needs the admin token. The exit status is 1 unless all succeed. Interrupting the
command does not stop them; ` + "`trimtab pause`" + ` does, after the one under way.

Given a stack's files, it merges them in order, and prints an override with the
stack's first placement instead.`,
		Example: `  trimtab plan
  sudo trimtab plan --apply

  trimtab plan stack.yml --project shop > placed.yml
  docker stack deploy -c stack.yml -c placed.yml shop`,
		Args: takesFiles,
		RunE: func(command *cobra.Command, args []string) error {
			// A file in the environment or the config file is meant for other commands.
			ctx, hasFiles := command.Context(), len(args) > 0 || c.sources["file"] == config.FromFlag
			switch {
			case hasFiles && o.apply:
				c.started = false
				return errors.New("--apply takes no file; deploy the override with `docker stack deploy`")
			case o.moves > api.MaxMoves:
				c.started = false
				return fmt.Errorf("the limit is %d for --max-moves", api.MaxMoves)
			case hasFiles:
				return c.firstPlacement(ctx, cmp.Or(o.project, "unnamed"), c.composeInput(o.files, args))
			case o.apply:
				return c.applyPlan(ctx, o.moves)
			}
			return ask(c, func(client api.Client) (api.Plan, error) { return client.Plan(ctx, o.moves) }, writePlan)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&o.apply, "apply", false, "carry the moves out, and wait for them")
	flags.Var(count(&o.moves, api.DefaultMoves), "max-moves", "most moves to plan")
	flags.StringVar(&o.project, "project", "", "`name` that the stack has or will have, by which its services' history is found")
	o.files.addFlags(command)
	c.clientFlags(command, forToken)
	return command
}

func (c *cli) firstPlacement(ctx context.Context, stack string, in compose.Input) error {
	var request api.FirstRequest
	base, err := compose.ReadStack(in)
	if err == nil {
		request.Services, err = base.Specs(stack)
	}
	if err != nil {
		return withRemedy(err)
	}
	first, err := fetch(c, func(client api.Client) (placement.First, error) { return client.First(ctx, request) })
	if err != nil {
		return err
	}
	if c.format == "json" {
		return report(c, first, nil)
	}
	text, err := base.Placed(stack, first)
	if err == nil {
		_, err = c.stdout.Write(text)
	}
	return err
}

// applyPlan prints each outcome as it comes or, as JSON, the plan with them all at the end.
func (c *cli) applyPlan(ctx context.Context, limit int) error {
	plan, err := fetch(c, func(client api.Client) (api.Plan, error) { return client.Apply(ctx, api.ApplyRequest{Limit: limit}) })
	if err != nil {
		return err
	}
	tell := func(write func(*page)) {
		if c.format != "json" {
			_ = report(c, plan, func(p *page, _ api.Plan) { write(p) }) // the moves go on regardless
		}
	}
	tell(func(p *page) { writeMoves(p, plan.Plan) })

	var failure error
	for i, ordered := range plan.Log.Waiting {
		var ended placement.Record
		if plan.Log, ended, err = c.awaitMove(ctx, ordered.Number); err != nil {
			return fmt.Errorf("follow the moves: %w; they go on without this command, and `trimtab plan` shows how far", err)
		}
		if tell(func(p *page) { p.line("Move %d, %s", i+1, describeRecord(ended)) }); ended.Outcome != placement.Moved {
			failure = errReported
		}
	}
	if c.format == "json" {
		return cmp.Or(report(c, plan, nil), failure)
	}
	return failure
}

func (c *cli) awaitMove(ctx context.Context, number uint64) (api.Moves, placement.Record, error) {
	ours := func(r placement.Record) bool { return r.Number == number }
	for heard := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		moves, err := fetch(c, func(client api.Client) (api.Moves, error) { return client.Moves(ctx) })
		if at := slices.IndexFunc(moves.Done, ours); at >= 0 {
			return moves, moves.Done[at], nil
		}
		if slices.ContainsFunc(moves.Waiting, ours) || moves.Flight != nil && ours(moves.Flight.Record) {
			heard = time.Now()
		} else if time.Since(heard) > outageLimit {
			return moves, placement.Record{}, cmp.Or(err, errors.New("the coordinator no longer knows of them"))
		}
	}
}

func writePlan(p *page, plan api.Plan) {
	writeMoves(p, plan.Plan)
	if len(plan.Moves) > 0 {
		p.gap()
		p.line("`trimtab plan --apply` carries them out.")
	}
	var advice, held, log []string
	for _, m := range plan.Advice {
		advice = append(advice, fmt.Sprintf("%s: %s. Needs %s.", describeMove(m), m.Reason, m.Needs))
	}
	for _, h := range plan.Held {
		held = append(held, h.Service+": "+h.Reason)
	}
	for _, r := range plan.Log.Done[max(len(plan.Log.Done)-recentMoves, 0):] {
		log = append(log, clock(r.Ended)+" "+describeRecord(r))
	}
	if f := plan.Log.Flight; f != nil {
		log = append(log, fmt.Sprintf("Now: %s: %s, with %s waiting", describeMove(f.Move), f.Phase, counted(len(plan.Log.Waiting), "move")))
	}
	p.section("Advice for services that have not opted in", advice)
	p.section("Staying where they are", held)
	p.section("Latest moves", log)
}

func writeMoves(p *page, plan placement.Plan) {
	change := func(before, after string) string {
		if before == after {
			return before
		}
		return before + " → " + after
	}
	percent := func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
	rows := [][]string{{"NODE", "TASKS", "PEAK CPU", "MEMORY"}}
	for _, n := range plan.Nodes {
		row := []string{n.Name, change(strconv.Itoa(n.Before.Tasks), strconv.Itoa(n.After.Tasks)),
			change(percent(n.Before.CPU), percent(n.After.CPU)), change(percent(n.Before.Memory), percent(n.After.Memory))}
		if n.Closed != "" {
			row = append(row, "takes no task: "+n.Closed)
		}
		rows = append(rows, row)
	}
	p.table("", rows)
	if p.gap(); len(plan.Moves) == 0 {
		p.line("No move is due.")
	}
	for i, m := range plan.Moves {
		p.line("%d. %s, for a gain of %.0f points of peak CPU", i+1, describeMove(m), max(100*m.Gain, 0))
		p.line("   %s", m.Reason)
	}
	if plan.More {
		p.line("More are due than --max-moves allows.")
	}
}

func describeMove(m placement.Move) string { return m.Service + " from " + m.From + " to " + m.To }

func describeRecord(r placement.Record) string {
	return fmt.Sprintf("%s: %s; %s", describeMove(r.Move), r.Outcome, r.Result)
}

func (c *cli) rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollback SERVICE",
		Short: "Roll a service back past a move",
		Long: `Update a service to the spec that it had before its last deploy, which Trimtab saves before a
move. ` + "`docker service rollback`" + ` does the same while a coordinator acts. It needs the admin token,
and is refused if the service has been changed since the move.`,
		Example: `  sudo trimtab rollback shop_web`,
		Args:    takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Rollback, error) {
				return client.RollBack(command.Context(), api.Rollback{Service: args[0]})
			}, func(p *page, r api.Rollback) {
				p.line("Swarm is rolling %s back. Follow it with `docker service ps %[1]s`.", r.Service)
			})
		},
	}
	c.clientFlags(command, forToken)
	return command
}
