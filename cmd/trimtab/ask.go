package main

import (
	"errors"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/cli/diagram"
	"trimtab/internal/command/recommend"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/internal/connect"
	"trimtab/internal/term"
)

func (c *app) topCommand() *cobra.Command {
	var every time.Duration
	command := &cobra.Command{
		Use:   "top",
		Short: "Watch use, limits and changes, live",
		Long: `Show the containers and the latest changes, until Ctrl-C. Those that have stopped, fail
requests or miss their SLO come first, then those with another problem, then the busiest.
Into a pipe, or as JSON, it prints once.`,
		Example: `  trimtab top --interval 5s`,
		Args:    takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			look := func(client api.Client) (cli.Overview, error) {
				status, err := client.Status(ctx)
				if err != nil {
					return cli.Overview{}, err
				}
				history, err := client.History(ctx, api.HistoryQuery{Limit: cli.TopChanges})
				return cli.Overview{Status: status, Actions: history.Actions}, err
			}
			return cli.Top(ctx, c.out, every, func() (cli.Overview, error) { return connect.Call(&c.conn, look) })
		},
	}
	command.Flags().Var(durationIn(&every, "1s", 100*time.Millisecond, time.Hour), "interval", "time between screens")
	c.clientFlags(command, forToken)
	return command
}

func (c *app) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain SERVICE",
		Short: "Say what a service is short of, and what was done about it",
		Long: `Name the cause of a service's present trouble, or else describe its state. An OOM
kill is blamed for an hour, even once its container is gone.
Then come the scaler's latest step and its outcome, the kernel's evidence,
and the SHAP values of a trusted model.

SERVICE is a full name (shop_web), a short one (web) or a container's name.`,
		Example: `  trimtab explain web
  trimtab explain shop_web --format json | jq -r .cause`,
		Args: takes("SERVICE"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Explanation, error) { return client.Explain(command.Context(), args[0]) }, cli.Explanation)
		},
	}
	c.clientFlags(command, forToken)
	return command
}

func (c *app) historyCommand() *cobra.Command {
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
				func(p *term.Page, h api.History) { cli.History(p, h, query) })
		},
	}
	command.Flags().Var(duration(&query.Since, ""), "since", "go back only this far, such as 10m or 2d")
	command.Flags().Var(count(&query.Limit, api.DefaultHistoryLimit), "limit", "most changes to list")
	c.clientFlags(command, forToken)
	return command
}

func (c *app) graphCommand() *cobra.Command {
	var language diagram.Language
	command := &cobra.Command{
		Use:   "graph [SERVICE]",
		Short: "Show which service calls which, how often, and how long it waits",
		Long: `Show the service map: the TCP calls of the last 30 s, from packets, with no spans and
no labels. A callee that is no container is shown by its address. WAIT is the part of
the caller's latency that goes on those calls, so it is 0% for a background call.
With spans, ` + "`trimtab profile`" + ` adds the routes and stages of each request.`,
		Example: `  trimtab graph
  trimtab graph web
  trimtab graph --graph dot | dot -Tsvg >services.svg`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Graph, error) { return client.Graph(command.Context(), optional(args)) },
				func(p *term.Page, g api.Graph) { cli.ServiceMap(p, g, language) })
		},
	}
	command.Flags().Var(choice(&language, "", "mermaid", "dot"), "graph", "print a graph in place of the table")
	c.clientFlags(command, forToken)
	return command
}

func (c *app) recommendCommand() *cobra.Command {
	var files composeFiles
	var project string
	command := &cobra.Command{
		Use:   "recommend [SERVICE]",
		Short: "Say what would free hardware, and which limits to declare",
		Long: `Advise on every running service, managed or not, from its use over the last 14
days. Nothing is changed. Advice starts after a minute, and no memory cut is
advised on less than a day's data.

First comes what frees hardware: spare nodes, reservations far above use, and idle
replicas. Then come missing memory limits and SLOs, and work that could be batch,
each with its command. Last are the limits and reservations to declare.

--format compose prints an override for a Compose project or a stack. Its files are
found and merged as Compose does it, and the override's first line names them.`,
		Example: `  trimtab recommend
  trimtab recommend --format compose > sized.yml
  docker compose -f compose.yaml -f sized.yml up -d

  trimtab recommend --format compose --file stack.yml --project shop > sized.yml
  docker stack deploy -c stack.yml -c sized.yml shop`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			advise := func(client api.Client) (api.Recommendation, error) {
				return client.Recommend(command.Context(), optional(args))
			}
			switch {
			case c.out.Format == cli.Compose:
				return c.printOverride(c.composeInput(files, nil), project, advise)
			case c.conn.Sources["file"] == config.FromFlag || c.conn.Sources["project"] == config.FromFlag:
				return c.misuse(errors.New("--file and --project go with --format compose"))
			}
			return ask(c, func(client api.Client) (recommend.Result, error) {
				return recommend.Ask(command.Context(), client, optional(args))
			}, cli.Recommendation)
		},
	}
	flags := command.Flags()
	flags.Var(choice(&c.out.Format, "text", "text", "json", "compose"), "format", "form of the report")
	flags.StringVar(&project, "project", "", "`name` of the running project or stack (default as in Compose)")
	c.wideFlag(command)
	files.addFlags(command)
	c.connectionFlags(command, forToken)
	return command
}

func (c *app) printOverride(in compose.Input, project string, advise func(api.Client) (api.Recommendation, error)) error {
	base, err := compose.ReadBase(in)
	if err != nil {
		return err
	}
	answer, err := connect.Call(&c.conn, advise)
	if err != nil {
		return err
	}
	text, err := base.Override(project, answer.Services)
	if err == nil {
		_, err = c.stdout.Write(text)
	}
	return err
}
