package notice

import (
	"strings"
	"unicode"
)

// markup holds the characters that start a tag, an entity, a link, a mention or an emphasis in some service.
const markup = "<>&@#*~|[]\\"

// toFullwidth is the distance from a printable ASCII character to its fullwidth form, which looks alike and has no meaning in any markup.
const toFullwidth = '！' - '!'

// plain makes one line of text that no service takes for markup. Each service has its own escapes, or
// none, so the characters are replaced instead. A usual name, such as shop_api-2.1, is left as it is.
func plain(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case r == '`':
			return '\'' // summaries quote commands with it
		case !unicode.IsPrint(r):
			return ' '
		}
		return r
	}, text)
	runes := []rune(strings.Join(strings.Fields(text), " "))
	isWord := func(i int) bool {
		return i >= 0 && i < len(runes) && (unicode.IsLetter(runes[i]) || unicode.IsDigit(runes[i]))
	}
	for i, r := range runes {
		switch {
		case strings.ContainsRune(markup, r),
			r == '_' && (!isWord(i-1) || !isWord(i+1)),        // inside a word it emphasizes nothing
			r == ':' && i+1 < len(runes) && runes[i+1] == '/', // a URL would become a link
			i == 0 && r <= '~' && !isWord(0):                  // a list's bullet, or a command such as /poll
			runes[i] += toFullwidth
		}
	}
	return string(runes)
}

// shorten cuts text to at most limit bytes, and marks the cut.
func shorten(text string, limit int) string {
	const mark = "…"
	if len(text) <= limit {
		return text
	}
	return strings.TrimRight(strings.ToValidUTF8(text[:limit-len(mark)], ""), "_") + mark
}
