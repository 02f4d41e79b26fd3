package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
)

// ANSI escape sequences: enter and leave the alternate screen with the cursor hidden, move to the
// top left, and erase to the end of the line or of the screen.
const (
	enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
	home, endLine, endScreen = "\x1b[H", "\x1b[K", "\x1b[J"
)

// TopChanges is how many of the latest changes top shows.
const TopChanges = 5

// Overview is one screen of top.
type Overview struct {
	api.Status
	Actions []api.Action `json:"actions"`
}

// Top redraws the terminal with what look returns, until ctx ends. Into a pipe, or as JSON, it prints once.
func Top(ctx context.Context, out Output, every time.Duration, look func() (Overview, error)) error {
	g, err := look()
	if err != nil {
		return err
	}
	if out.screenSize() == nil || out.Format == JSON {
		return Print(out, g, func(p *term.Page, g Overview) { writeOverview(p, g, len(g.Containers)) })
	}

	fmt.Fprint(out, enterScreen)
	defer fmt.Fprint(out, leaveScreen)
	for tick := time.Tick(every); ; g, err = look() {
		size := cmp.Or(out.screenSize(), &unix.Winsize{Row: 1, Col: 1})
		p := &term.Page{Wide: out.Wide}
		if err != nil { // the daemon may be restarting
			p.Line("%v", err)
		} else {
			p = fitOverview(g, int(size.Row), out.Wide)
		}
		fmt.Fprint(out, home, clip(p.String(), size), endScreen)
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

// screenSize returns nil unless the output is a terminal.
func (o Output) screenSize() *unix.Winsize {
	if file, ok := o.Writer.(*os.File); ok {
		if size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ); err == nil && size.Row > 0 && size.Col > 0 {
			return size
		}
	}
	return nil
}

func clip(text string, size *unix.Winsize) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	lines = append(lines[:min(len(lines), int(size.Row)-1)], "") // the cursor rests on an empty line
	for i, line := range lines {
		// After a full line the cursor stays on the last character, which erasing would remove.
		if lines[i] = term.Clip(line, int(size.Col)); term.Width(lines[i]) < int(size.Col) {
			lines[i] += endLine
		}
	}
	return strings.Join(lines, "\n")
}

// fitOverview shows as many containers as leave room for the latest changes, but gives them at least half of the screen.
func fitOverview(g Overview, height int, wide bool) *term.Page {
	const headings = 4
	for most := min(len(g.Containers), height); ; most-- {
		p := &term.Page{Wide: wide}
		writeOverview(p, g, most)
		if most <= max(height/2-headings, 1) || p.Lines() < height {
			return p
		}
	}
}

func writeOverview(p *term.Page, g Overview, most int) {
	trouble := func(c api.Container) int {
		if l, _ := c.Latency.Get(); l.Slack.Or(0) < 0 || stopped(c) || c.Has(model.ProblemErrors) {
			return 2
		}
		return min(len(c.Problems), 1)
	}
	all := slices.SortedStableFunc(slices.Values(g.Containers), func(a, b api.Container) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), cmp.Compare(b.CPU.Used.Or(0), a.CPU.Used.Or(0)))
	})
	problems := len(allProblems(g.Status))
	for _, n := range g.Nodes {
		if n.State == api.NodeGone {
			problems++
		}
	}
	p.Line("%s  %s, %s, %s, %s", term.Clock(time.Now()), term.Count(len(g.Nodes), "node"), term.Count(len(all), "container"), term.Count(len(g.Pauses), "pause"), term.Count(problems, "problem"))
	p.Gap()
	writeContainers(p, all[:min(most, len(all))], len(g.Nodes) > 1)
	if len(all) > most {
		p.Line("and %d more, which `trimtab status` lists", len(all)-most)
	}
	writeLatestChanges(p, g.Actions)
}
