package term

import (
	"slices"
	"strings"
)

const (
	// gutter is the space between two columns.
	gutter = 2
	// leastWrapped is the least width in which a table's last column is wrapped.
	leastWrapped = 26
	// leastColumn is the width below which no other column is narrowed.
	leastColumn = 4
	// maxNamedColumns is how many left-out columns are named under a table. More are only counted.
	maxNamedColumns = 8
)

// Table aligns rows in columns. It never cuts a cell short. A table that is too wide for the page is fitted in three steps:
//
//  1. The columns with the optional headings are left out, in the order given, until the rest fit. A line under the table says so.
//  2. The last column is wrapped, so that is the place for sentences.
//  3. The widest other columns are narrowed. A cell that overruns its column ends the line, and its row continues on the next, as in df.
func (p *Page) Table(indent string, rows [][]string, optional ...string) {
	t := newTable(rows)
	var omitted []string
	if room := Columns - Width(indent); !p.Wide && len(t.widths) > 0 {
		omitted = t.omit(optional, room)
		t.narrow(room)
	}
	for _, row := range t.rows {
		p.row(indent, row, t.widths)
	}
	switch {
	case len(omitted) > maxNamedColumns:
		p.Line("%s(--wide adds %d columns)", indent, len(omitted))
	case len(omitted) > 0:
		p.Line("%s(--wide adds %s)", indent, strings.Join(slices.Compact(omitted), ", "))
	}
}

func (p *Page) row(indent string, cells []string, widths []int) {
	line, start := indent, Width(indent)
	for i, cell := range cells {
		if cell != "" {
			if strings.TrimSpace(line) != "" && Width(line)+gutter > start {
				p.write(line)
				line = ""
			}
			line += spaces(start - Width(line))
			if !p.Wide && start+Width(cell) > Columns {
				p.wrapCell(line, indent+spaces(2*gutter), cell)
				line = ""
			} else {
				line += cell
			}
		}
		start += widths[i] + gutter
	}
	if line != "" {
		p.write(line)
	}
}

// wrapCell writes a cell that would pass the edge of the page, after the start of its line. If a word of the cell
// is too long for its column, the cell goes on lines of its own, after margin.
func (p *Page) wrapCell(line, margin, cell string) {
	start, cell := Width(line), strings.TrimLeft(cell, " ")
	cramped := start > Columns-2 || slices.ContainsFunc(strings.Fields(cell), func(word string) bool { return start+Width(word) > Columns })
	if !cramped || start <= Width(margin) {
		p.hang(line, spaces(start), cell)
		return
	}
	if strings.TrimSpace(line) != "" {
		p.write(line)
	}
	p.hang(margin, margin, cell)
}

// table holds plain cells, in rows of equal length, and the width of each column.
type table struct {
	rows   [][]string
	widths []int
}

func newTable(rows [][]string) *table {
	t, columns := &table{}, 0
	for _, row := range rows {
		columns = max(columns, len(row))
	}
	t.widths = make([]int, columns)
	for _, row := range rows {
		cells := make([]string, columns)
		for i, cell := range row {
			cells[i] = Plain(cell)
			t.widths[i] = max(t.widths[i], Width(cells[i]))
		}
		t.rows = append(t.rows, cells)
	}
	return t
}

// least returns the width of the table with its last column wrapped.
func (t *table) least() int {
	last := len(t.widths) - 1
	total := min(t.widths[last], leastWrapped)
	for _, width := range t.widths[:last] {
		total += width + gutter
	}
	return total
}

// omit removes optional columns until the table fits in room, and returns their headings from left to right.
func (t *table) omit(optional []string, room int) []string {
	headings := slices.Clone(t.rows[0])
	for _, heading := range optional {
		if t.least() <= room {
			break
		}
		for i := len(t.widths) - 1; i > 0; i-- {
			if t.rows[0][i] == Plain(heading) {
				t.widths = slices.Delete(t.widths, i, i+1)
				for r, row := range t.rows {
					t.rows[r] = slices.Delete(row, i, i+1)
				}
			}
		}
	}
	return slices.DeleteFunc(headings, func(heading string) bool { return slices.Contains(t.rows[0], heading) })
}

// narrow shrinks the column whose longest cell stands out most from its first, which is usually its heading, until the table fits in room.
func (t *table) narrow(room int) {
	for t.least() > room {
		chosen, most := -1, 0
		for i, width := range t.widths[:len(t.widths)-1] {
			if spare := 2*width - Width(t.rows[0][i]); width > leastColumn && spare > most {
				chosen, most = i, spare
			}
		}
		if chosen < 0 {
			return
		}
		t.widths[chosen] = t.widestBelow(chosen, t.widths[chosen])
	}
}

// widestBelow returns the width of the column's widest cell that is narrower than limit.
func (t *table) widestBelow(column, limit int) int {
	widest := leastColumn
	for _, row := range t.rows {
		if width := Width(row[column]); width < limit {
			widest = max(widest, width)
		}
	}
	return widest
}
