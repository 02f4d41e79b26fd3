package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"trimtab/internal/api"
	"trimtab/model"
)

// What a terminal is told: to use a screen of its own with no cursor, to go back, and to draw from the top.
const (
	enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
	home, endLine, endScreen = "\x1b[H", "\x1b[K", "\x1b[J"
)

const topChanges = 5

// glance is one screen of top.
type glance struct {
	api.Status
	Actions []api.Action `json:"actions"`
}

func (c *cli) topCommand() *cobra.Command {
	var every time.Duration
	command := &cobra.Command{
		Use:   "top",
		Short: "Watch use, limits and changes, live",
		Long: `Show the containers and the latest changes, until Ctrl-C. Those that have stopped, fail
requests or miss their SLO come first, then those with another problem, then the busiest.
Into a pipe, or as JSON, it prints once.`,
		Example: `  trimtab top
  trimtab top --interval 5s --addr 10.0.0.5:7380 --token-file read.token`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error { return c.top(command.Context(), every) },
	}
	command.Flags().Var(durationIn(&every, "1s", 100*time.Millisecond, time.Hour), "interval", "time between screens")
	c.clientFlags(command, forToken)
	return command
}

func (c *cli) top(ctx context.Context, every time.Duration) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	look := func(client api.Client) (g glance, err error) {
		if g.Status, err = client.Status(ctx); err != nil {
			return g, err
		}
		history, err := client.History(ctx, api.HistoryQuery{Limit: topChanges})
		g.Actions = history.Actions
		return g, err
	}
	g, err := fetch(c, look)
	if err != nil {
		return err
	}
	if c.screen() == nil || c.format == "json" {
		return report(c, g, func(p *page, g glance) { writeGlance(p, g, len(g.Containers)) })
	}

	fmt.Fprint(c.stdout, enterScreen)
	defer fmt.Fprint(c.stdout, leaveScreen)
	for tick := time.Tick(every); ; g, err = fetch(c, look) {
		var p page
		size := cmp.Or(c.screen(), &unix.Winsize{Row: 1, Col: 1})
		if err != nil { // the daemon may be restarting
			p.line("%v", err)
		} else {
			// The heading, the table's own, a line for the rest, and the changes under a title.
			writeGlance(&p, g, max(int(size.Row)-6-topChanges, 1))
		}
		fmt.Fprint(c.stdout, home, clip(p.text.String(), size), endScreen)
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

// screen is nil unless the output is a terminal.
func (c *cli) screen() *unix.Winsize {
	if file, ok := c.stdout.(*os.File); ok {
		if size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ); err == nil && size.Row > 0 && size.Col > 0 {
			return size
		}
	}
	return nil
}

func clip(text string, size *unix.Winsize) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	lines = lines[:min(len(lines), int(size.Row))]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.*s%s", int(size.Col)-1, line, endLine)
	}
	return strings.Join(lines, "\n")
}

func writeGlance(p *page, g glance, most int) {
	trouble := func(c api.Container) int {
		if l, _ := c.Latency.Get(); l.Slack.Or(0) < 0 || stopped(c) || c.Has(model.ProblemErrors) {
			return 2
		}
		return min(len(c.Problems), 1)
	}
	all := slices.SortedStableFunc(slices.Values(g.Containers), func(a, b api.Container) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), cmp.Compare(b.CPU.Used.Or(0), a.CPU.Used.Or(0)))
	})
	problems := len(g.Problems) + len(containerProblems(all))
	for _, n := range g.Nodes {
		if problems += len(n.Problems); n.State == api.NodeGone {
			problems++
		}
	}
	for _, gateway := range g.Gateways {
		problems += len(gateway.Problems)
	}
	p.line("%s  %s, %s, %s, %s", clock(time.Now()), counted(len(g.Nodes), "node"), counted(len(all), "container"), counted(len(g.Pauses), "pause"), counted(problems, "problem"))
	p.gap()
	if writeContainers(p, all[:min(most, len(all))], len(g.Nodes) > 1); len(all) > most {
		p.line("and %d more, which `trimtab status` lists", len(all)-most)
	}
	if p.gap(); len(g.Actions) > 0 {
		p.line("Latest changes")
		p.table("  ", actionRows(g.Actions))
	}
}
