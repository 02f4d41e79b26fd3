package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A section of the benchmark page has its figures between these two lines. The prose around them is written by hand.
const blockStart, blockEnd = "<!-- bench %s -->\n", "<!-- end -->\n"

// publish puts a report's tables, verdicts and plot in place of those on the page.
func (r report) publish(page, name string) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	start := fmt.Sprintf(blockStart, name)
	before, rest, started := strings.Cut(string(text), start)
	old, after, ended := strings.Cut(rest, blockEnd)
	if !started || !ended || strings.Contains(old, "<!-- bench ") {
		return fmt.Errorf("%s has no block from %q to %q", page, start, blockEnd)
	}
	figures := r.figures()
	if r.plot != nil {
		file := filepath.Join("plots", name+".svg")
		path := filepath.Join(filepath.Dir(page), file)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, r.plot.Bars(), 0o644); err != nil {
			return err
		}
		figures = fmt.Sprintf("\n![%s](%s)\n%s", r.plot.Title, file, figures)
	}
	return os.WriteFile(page, []byte(before+start+figures+"\n"+blockEnd+after), 0o644)
}
