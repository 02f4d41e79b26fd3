package term

import (
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Width returns how many columns a terminal gives to text. It may overstate that of emoji that are joined into one.
func Width(text string) (columns int) {
	for _, r := range text {
		columns += runeWidth(r)
	}
	return columns
}

// emojiStyle makes the character before it two columns wide.
const emojiStyle = '\ufe0f'

func runeWidth(r rune) int {
	if r <= unicode.MaxASCII || r == emojiStyle {
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// Clip returns as much of the start of text as fits in a number of columns.
func Clip(text string, columns int) string {
	for at, r := range text {
		if columns -= runeWidth(r); columns < 0 {
			return text[:at]
		}
	}
	return text
}

// breakLine splits text into a line of at most room columns, and the rest. It breaks at a space if there is one.
// A command in backquotes goes whole to the following line, whose room is nextRoom, if it fits there.
func breakLine(text string, room, nextRoom int) (line, rest string) {
	line = Clip(text, max(room, 2)) // any character fits in two columns
	if len(line) == len(text) {
		return text, ""
	}
	at := strings.LastIndexByte(text[:len(line)+1], ' ')
	if at <= 0 || strings.TrimLeft(text[:at], " ") == "" {
		return line, strings.TrimLeft(text[len(line):], " ")
	}
	if strings.Count(text[:at], "`")%2 == 1 {
		opening := strings.LastIndexByte(text[:at], '`')
		command, _, closed := strings.Cut(text[opening+1:], "`")
		if before := strings.LastIndexByte(text[:opening], ' '); closed && before > 0 && Width("`"+command+"`.") <= nextRoom {
			at = before
		}
	}
	return text[:at], strings.TrimLeft(text[at:], " ")
}

func spaces(n int) string { return strings.Repeat(" ", max(n, 0)) }
