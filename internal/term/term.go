// Package term lays out plain text for a terminal: lines, tables and sections, in 80 columns.
// It strips control characters, so a container's name cannot move the cursor.
package term

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// Columns is the width of a page.
const Columns = 80

// Page is text for a terminal. Its lines pass through Plain, since names come from labels and spans.
type Page struct {
	// Wide lifts the limit of Columns: no line is wrapped, and no column is left out.
	Wide bool

	text  strings.Builder
	space bool
}

func (p *Page) String() string { return p.text.String() }

// Lines returns how many lines the page has so far.
func (p *Page) Lines() int { return strings.Count(p.text.String(), "\n") }

// Verbatim adds text that the caller has already made safe.
func (p *Page) Verbatim(text string) { p.text.WriteString(text) }

// Gap asks for one empty line, if there is text both before and after it.
func (p *Page) Gap() { p.space = p.text.Len() > 0 }

// Line adds a paragraph, formatted as by fmt.Sprintf. If it is too long for one line, it continues
// on further ones, which are indented by two columns more.
func (p *Page) Line(format string, args ...any) {
	text := Plain(fmt.Sprintf(format, args...))
	words := strings.TrimLeft(text, " ")
	indent := text[:len(text)-len(words)]
	p.hang(indent, indent+"  ", words)
}

// Item adds a paragraph after a label. Its further lines begin under its first word.
func (p *Page) Item(label, text string) { p.hang(label, spaces(Width(label)), Plain(text)) }

// Command adds a shell command for the reader to copy. A long one continues after a backslash, and
// is never broken inside a word.
func (p *Page) Command(prefix, command string) {
	words := shellWord.FindAllString(Plain(command), -1)
	line := prefix
	for i, word := range words {
		switch {
		case i == 0:
			line += word
		case p.Wide || Width(line+" "+word+` \`) <= Columns:
			line += " " + word
		default:
			p.write(line + ` \`)
			line = spaces(min(Width(prefix)+2, Columns-Width(word+` \`))) + word
		}
	}
	p.write(line)
}

// shellWord matches one word of a command, with any spaces that it holds in single quotes.
var shellWord = regexp.MustCompile(`(?:\\.|'[^']*'|[^ ])+`)

// hang writes text after first, and whatever does not fit on that line after rest.
func (p *Page) hang(first, rest, text string) {
	if p.Wide {
		p.write(first + text)
		return
	}
	for prefix := first; ; prefix = rest {
		var line string
		line, text = breakLine(text, Columns-Width(prefix), Columns-Width(rest))
		p.write(prefix + line)
		if text == "" {
			return
		}
	}
}

func (p *Page) write(line string) {
	if p.space {
		p.text.WriteByte('\n')
		p.space = false
	}
	p.text.WriteString(strings.TrimRight(line, " ") + "\n")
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
