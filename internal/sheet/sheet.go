// Package sheet reads a table of numbers from CSV, as spreadsheets save it.
// What could be read in two ways is refused, with the line and the remedy.
package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a table.
const (
	maxColumns   = 2000
	maxRows      = 1_000_000
	maxValues    = 20_000_000
	maxLineBytes = 1 << 20
)

// Request says which columns to read. The header is found by these names.
type Request struct {
	Columns []string
	// Others also reads every other column, after those, but for the ones in Ignore.
	Others bool
	Ignore []string
	// Decimal may be left empty. The mark is then inferred from the numbers.
	Decimal Decimal
}

// Table is the columns that were asked for, in that order.
type Table struct {
	// Names are spelled as in the file.
	Names []string
	// Rows have NaN for a missing value, and 1 and 0 for true and false.
	Rows [][]float32
	// Lines is where each row is in the file.
	Lines []int
}

// Parse reads a whole file. Rows with nothing in them are passed over.
func Parse(data []byte, want Request) (Table, error) {
	text, err := decode(data)
	if err != nil {
		return Table{}, err
	}
	h, err := findHeader(text, want.Columns)
	if err != nil {
		return Table{}, err
	}
	columns, err := h.choose(want)
	if err != nil {
		return Table{}, fmt.Errorf("line %d: %w", h.line, err)
	}

	var t Table
	for _, column := range columns {
		t.Names = append(t.Names, h.names[column])
	}
	numbers := numbers{given: want.Decimal, commaSeparated: h.separator == ',' || len(h.names) == 1}
	records := newReader(text[h.end:], h.separator)
	linesAbove := strings.Count(text[:h.end], "\n")
	for {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			return t, numbers.settle()
		} else if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return Table{}, fmt.Errorf("line %d: %w", linesAbove+bad.StartLine, bad.Err)
		}
		line, _ := records.FieldPos(0)
		line += linesAbove
		// Files that were joined end to end repeat their header.
		if filled := trim(record); len(filled) == 0 || slices.Equal(filled, h.names) {
			continue
		}
		if len(t.Rows) == maxRows || (len(t.Rows)+1)*len(columns) > maxValues {
			return Table{}, fmt.Errorf("line %d is past the limit of %d rows or %d values", line, maxRows, maxValues)
		}
		if err := h.check(record, want.Others); err != nil {
			return Table{}, fmt.Errorf("line %d %w", line, err)
		}
		row := make([]float32, len(columns))
		for i, column := range columns {
			if err := numbers.read(&row[i], cell{line, t.Names[i], record[column]}); err != nil {
				return Table{}, err
			}
		}
		t.Rows, t.Lines = append(t.Rows, row), append(t.Lines, line)
	}
}

func decode(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return "", err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if strings.Contains(text, "\x00") {
		return "", errors.New("it is not text; save or unpack it as CSV in UTF-8")
	}
	number := 0
	for line := range strings.Lines(text) {
		if number++; len(line) > maxLineBytes {
			return "", fmt.Errorf("line %d is past the limit of %d bytes", number, maxLineBytes)
		}
	}
	return text, nil
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = separator, -1, true
	r.TrimLeadingSpace = separator != '\t' // it would swallow an empty cell
	return r
}

// trim takes the space from around each cell, in place, and returns them up to the last that is not empty.
func trim(record []string) []string {
	filled := 0
	for i := range record {
		if record[i] = strings.TrimSpace(record[i]); record[i] != "" {
			filled = i + 1
		}
	}
	return record[:filled]
}
