package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/model"
	"trimtab/model/advice"
)

func (c *cli) recommendCommand() *cobra.Command {
	var files composeFiles
	var project string
	command := &cobra.Command{
		Use:   "recommend [SERVICE]",
		Short: "Say which limits and reservations each service should declare",
		Long: `Advise limits and reservations for every running service, managed or not, from its
use over the last 14 days. Nothing is changed. Advice starts after a minute, and
no memory cut is advised on less than a day's data. A service that has no SLO
gets a suggestion for one, from the latency that it has shown.

--format compose prints an override for a Compose project or a stack. Its files are
found and merged as Compose does it, and the override's first line names them.`,
		Example: `  trimtab recommend
  trimtab recommend --format compose > sized.yml
  docker compose -f compose.yaml -f sized.yml up -d

  trimtab recommend --format compose --file stack.yml --project shop > sized.yml
  docker stack deploy -c stack.yml -c sized.yml shop`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case c.format == "compose":
				return c.override(command.Context(), optional(args), project, c.composeInput(files, nil))
			case c.sources["file"] == config.FromFlag || c.sources["project"] == config.FromFlag:
				c.started = false
				return errors.New("--file and --project go with --format compose")
			}
			return ask(c, func(client api.Client) (api.Recommendation, error) {
				return client.Recommend(command.Context(), optional(args))
			}, writeRecommendation)
		},
	}
	flags := command.Flags()
	flags.Var(choice(&c.format, "text", "text", "json", "compose"), "format", "form of the report")
	flags.StringVar(&project, "project", "", "`name` of the running project or stack (default as in Compose)")
	files.addFlags(command)
	c.daemonFlags(command, forToken)
	return command
}

func (c *cli) override(ctx context.Context, service, project string, in compose.Input) error {
	base, err := compose.ReadBase(in)
	if err != nil {
		return withRemedy(err)
	}
	answer, err := fetch(c, func(client api.Client) (api.Recommendation, error) { return client.Recommend(ctx, service) })
	if err != nil {
		return err
	}
	text, err := base.Override(project, answer.Services)
	if err == nil {
		_, err = c.stdout.Write(text)
	}
	return err
}

func writeRecommendation(p *page, r api.Recommendation) {
	if len(r.Services) == 0 {
		p.line("No containers are running, so there is nothing to advise on.")
		return
	}
	rows := [][]string{{"SERVICE", "REPLICAS", "CPU LIMIT", "RESERVE", "MEMORY LIMIT", "RESERVE", "SUGGESTED SLO", "CONFIDENCE", "WATCHED"}}
	var reasons [][]string
	for _, s := range r.Services {
		rows = append(rows, []string{s.Service, strconv.Itoa(s.Replicas),
			changeCell(s.CPU.Declared, s.CPU.Limit), amountCell(s.CPU.Reservation),
			changeCell(s.Memory.Declared, s.Memory.Limit), amountCell(s.Memory.Reservation),
			s.SLO.Label.Or(unknown), string(s.Confidence), roughly(time.Duration(s.WatchedSeconds) * time.Second)})
		if s.Confidence != advice.None {
			reasons = append(reasons, []string{s.Service, "cpu", s.CPU.Reason}, []string{"", "memory", s.Memory.Reason})
		}
		if label, suggested := s.SLO.Label.Get(); suggested {
			reasons = append(reasons, []string{"", "slo", s.SLO.Reason + "; consider the label trimtab.slo=" + label})
		}
	}
	p.table("", rows)
	if p.gap(); len(reasons) == 0 {
		p.line("Advice starts once a service has been watched for a minute.")
		return
	}
	p.table("", reasons)
	p.gap()
	p.line("In all, the declared limits of CPU %s, and those of memory %s.", savedWords(r.Saved.CPU), savedWords(r.Saved.Memory))
	p.line("`trimtab recommend --format compose` writes this as an override file.")
}

func changeCell[T model.Quantity](from, to model.Limit[T]) string {
	if to == from {
		return limitCell(from)
	}
	return limitCell(from) + " → " + limitCell(to)
}

func savedWords[T model.Quantity](saved T) string {
	switch {
	case float64(saved) >= 0.005:
		return "fall by " + saved.String()
	case float64(saved) <= -0.005:
		return "rise by " + (-saved).String()
	}
	return "stay the same"
}

// roughly rounds down, so that it never claims a day that is not whole.
func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%d days", int(d.Hours()/24))
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d h", int(d.Hours()))
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", int(d.Minutes()))
	}
	return fmt.Sprintf("%d s", int(d.Seconds()))
}
