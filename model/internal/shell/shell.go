// Package shell writes the commands that advice offers for a user to copy.
package shell

import (
	"regexp"
	"strings"
)

// bareWord matches what a POSIX shell takes literally with no quotes.
var bareWord = regexp.MustCompile(`^[\w./:@-]+$`)

// Command appends a name to a command, so that neither a shell nor the command reads anything into it.
func Command(start, name string) string {
	if strings.HasPrefix(name, "-") {
		start += " --"
	}
	if !bareWord.MatchString(name) {
		name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return start + " " + name
}
