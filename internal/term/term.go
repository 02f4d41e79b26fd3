// Package term lays out plain text for a terminal: lines, tables and sections.
// It strips control characters, so a container's name cannot move the cursor.
package term

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// Page is text for a terminal. Its lines pass through Plain, since names come from labels and spans.
type Page struct {
	text  strings.Builder
	space bool
}

func (p *Page) String() string { return p.text.String() }

// Verbatim adds text that the caller has already made safe.
func (p *Page) Verbatim(text string) { p.text.WriteString(text) }

// Gap asks for one empty line, if there is text both before and after it.
func (p *Page) Gap() { p.space = p.text.Len() > 0 }

// Line adds one line, formatted as by fmt.Sprintf.
func (p *Page) Line(format string, args ...any) {
	if p.space {
		p.text.WriteByte('\n')
		p.space = false
	}
	p.text.WriteString(strings.TrimRight(Plain(fmt.Sprintf(format, args...)), " ") + "\n")
}

// Table aligns rows in columns.
func (p *Page) Table(indent string, rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, Plain(cell), "\t")
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // a strings.Builder cannot fail
	for line := range strings.Lines(aligned.String()) {
		p.Line("%s%s", indent, strings.TrimSuffix(line, "\n"))
	}
}

// Section lists items under a title, unless there are none.
func (p *Page) Section(title string, items []string) {
	if len(items) == 0 {
		return
	}
	p.Gap()
	p.Line("%s", title)
	for _, item := range items {
		p.Line("  %s", item)
	}
}

// Plain drops what a terminal would act on rather than show: control characters,
// and the marks that reverse the direction of text.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, text)
}

// Count gives a number with its noun, as in "1 host" and "3 hosts".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Clock formats an instant in local time, with the date unless it is today.
func Clock(t time.Time) string {
	if t = t.Local(); t.Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format(time.DateTime)
}
