package sheet

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// headerRows is how far down the header may be.
const headerRows = 100

type header struct {
	names     []string
	separator rune
	// end is the offset of the first row.
	line, end int
}

// findHeader picks the row and the separator that give the most of the wanted names.
// A tie goes to the row with more names of any kind, since a title line has fewer.
func findHeader(text string, wanted []string) (header, error) {
	keys := map[string]bool{}
	for _, name := range wanted {
		keys[key(name)] = true
	}
	var best header
	var bestScore []int
	// The comma is last, so that in a file of one column it is a decimal mark.
	for _, separator := range ";\t|," {
		records := newReader(text, separator)
		for range headerRows {
			record, err := records.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			if record = trim(record); err != nil || len(record) == 0 {
				continue
			}
			found, words := 0, 0
			for _, name := range record {
				if keys[key(name)] {
					found = min(found+1, len(keys))
				}
				if strings.ContainsFunc(name, unicode.IsLetter) {
					words++
				}
			}
			if score := []int{found, words}; slices.Compare(score, bestScore) > 0 {
				line, _ := records.FieldPos(0)
				best, bestScore = header{slices.Clone(record), separator, line, int(records.InputOffset())}, score
			}
		}
	}
	switch {
	case best.names == nil:
		return best, errors.New("it has no header; the first row must name the columns")
	case len(best.names) > maxColumns:
		return best, fmt.Errorf("line %d is past the limit of %d columns", best.line, maxColumns)
	}
	return best, nil
}

// key is the same for names that differ only in how they were typed.
func key(name string) string {
	words := strings.FieldsFunc(norm.NFC.String(name), func(r rune) bool { return unicode.IsSpace(r) || r == '_' || r == '-' })
	return strings.ToLower(strings.Join(words, " "))
}

// Find returns which of names is meant by name: the one spelled just so, or
// else the one that differs only in letter case, spaces, hyphens and underscores.
func Find(names []string, name string) (int, error) {
	at, wanted := slices.Index(names, name), key(name)
	same := func(other string) bool { return other == name }
	if at < 0 {
		same = func(other string) bool { return other != "" && key(other) == wanted }
		at = slices.IndexFunc(names, same)
	}
	switch {
	case at < 0:
		return 0, fmt.Errorf("no column is called %.80q; there are %.300s", name, strings.Join(names, ", "))
	case slices.ContainsFunc(names[at+1:], same):
		return 0, fmt.Errorf("two columns are called %.80q; rename one", name)
	}
	return at, nil
}

// choose returns the positions of the columns to read.
func (h header) choose(want Request) ([]int, error) {
	var columns []int
	for _, name := range slices.Concat(want.Columns, want.Ignore) {
		at, err := Find(h.names, name)
		if err != nil {
			return nil, errors.Join(err, checkEncoding(h.names...))
		}
		if slices.Contains(columns, at) {
			return nil, fmt.Errorf("the column %.80q is asked for twice, the second time as %.80q", h.names[at], name)
		}
		columns = append(columns, at)
	}
	chosen := slices.Clone(columns[:len(want.Columns)])
	for at, name := range h.names {
		if want.Others && name != "" && !slices.Contains(columns, at) {
			if _, err := Find(h.names, name); err != nil {
				return nil, err
			}
			if err := checkEncoding(name); err != nil {
				return nil, err
			}
			chosen = append(chosen, at)
		}
	}
	return chosen, nil
}

func checkEncoding(names ...string) error {
	for _, name := range names {
		if strings.ContainsRune(name, unicode.ReplacementChar) {
			return fmt.Errorf("the name %.80q is not in UTF-8; save the file as CSV UTF-8", name)
		}
	}
	return nil
}

// check refuses a row whose cells may have slipped out of their columns, or,
// if all are wanted, that has a value under no name.
func (h header) check(record []string, all bool) error {
	if len(record) < len(h.names) {
		return fmt.Errorf("has %d of the header's %d cells; complete it or remove it", len(record), len(h.names))
	}
	for at, text := range record {
		switch {
		case text == "":
		case at >= len(h.names):
			return fmt.Errorf("has more cells than the header's %d; name each column, and put quotes around a value that holds %q", len(h.names), h.separator)
		case all && h.names[at] == "":
			return fmt.Errorf("has a value in column %d, which has no name; name the column or remove it", at+1)
		}
	}
	return nil
}
