package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/command/csvmodel"
	"trimtab/internal/sheet"
	"trimtab/internal/term"
	"trimtab/model/trees"
)

// Training writes what a model was trained on.
func Training(p *term.Page, t csvmodel.Training) {
	p.Line("Wrote %s: %s from %s, with %s true in %d.", t.Model, term.Count(t.Trees, "tree"), term.Count(t.Rows, "row"), t.Label, t.Positive)
	p.Line("Features: %s", strings.Join(t.Features, ", "))
}

// rowsPerHeading is how often the heading is repeated. It also bounds the text that is held before it is printed.
const rowsPerHeading = 50

// Prediction is one row in the report of `trimtab model explain`.
type Prediction struct {
	Line          int                `json:"line"`
	Probability   float64            `json:"probability"`
	Margin        float64            `json:"margin"`
	Base          float64            `json:"base"`
	Contributions map[string]float64 `json:"contributions"`
}

// PrintPredictions prints each row's prediction and SHAP values, as it computes them.
func PrintPredictions(out Output, m *trees.Model, table sheet.Table) error {
	write := writePredictions
	if out.Format == JSON {
		write = encodePredictions
	}
	if err := write(out, m, table); err != nil {
		return fmt.Errorf("print the report: %w", err)
	}
	return nil
}

// encodePredictions goes row by row, since the whole is many times the size of the data.
func encodePredictions(w Output, m *trees.Model, table sheet.Table) error {
	out, features, separator := bufio.NewWriter(w), m.Features(), ""
	fmt.Fprint(out, "[")
	for i, row := range table.Rows {
		e := m.Explain(row)
		p := Prediction{table.Lines[i], trees.Probability(e.Margin), e.Margin, e.Base, map[string]float64{}}
		for f, name := range features {
			p.Contributions[name] = e.Contributions[f]
		}
		text, err := json.MarshalIndent(p, "  ", "  ")
		if err == nil {
			_, err = fmt.Fprintf(out, "%s\n  %s", separator, text)
		}
		if err != nil {
			return err
		}
		separator = ","
	}
	fmt.Fprint(out, "\n]\n")
	return out.Flush()
}

func writePredictions(w Output, m *trees.Model, table sheet.Table) error {
	if len(table.Rows) == 0 {
		_, err := fmt.Fprintln(w, "There are no rows under the header.")
		return err
	}
	signed := func(v float64) string { return fmt.Sprintf("%+.3f", v) }
	features := m.Features()
	rows := [][]string{append([]string{"LINE", "PROBABILITY", "MARGIN", "BASE"}, features...)}
	weight := map[string]float64{}
	for i, row := range table.Rows {
		e := m.Explain(row)
		cells := []string{strconv.Itoa(table.Lines[i]), fmt.Sprintf("%.3f", trees.Probability(e.Margin)), signed(e.Margin), signed(e.Base)}
		for f, v := range e.Contributions {
			cells = append(cells, signed(v))
			weight[features[f]] += math.Abs(v)
		}
		last := i == len(table.Rows)-1
		if rows = append(rows, cells); len(rows) <= rowsPerHeading && !last {
			continue
		}
		// The features that have moved the predictions least are the first to be left out.
		p := term.Page{Wide: w.Wide}
		p.Table("", rows, slices.SortedStableFunc(slices.Values(features), func(a, b string) int { return cmp.Compare(weight[a], weight[b]) })...)
		if rows = rows[:1]; !last {
			p.Line("")
		}
		if _, err := io.WriteString(w, p.String()); err != nil {
			return err
		}
	}
	return nil
}

// PrintWindows prints labelled windows as JSON, or as CSV that `trimtab model train` reads.
func PrintWindows(out Output, windows api.Windows) error {
	if out.Format == JSON {
		return PrintJSON(out, windows)
	}
	rows := [][]string{slices.Concat([]string{"time", "service"}, windows.Features, []string{"violation"})}
	for _, e := range windows.Windows {
		row := []string{e.Time.UTC().Format(time.RFC3339), textCell(e.Service)}
		for i := range windows.Features {
			cell := ""
			if v, known := e.Values.At(i).Get(); known {
				cell = strconv.FormatFloat(float64(v), 'f', -1, 32)
			}
			row = append(row, cell)
		}
		label := "0"
		if e.Violation {
			label = "1"
		}
		rows = append(rows, append(row, label))
	}
	if err := csv.NewWriter(out).WriteAll(rows); err != nil {
		return fmt.Errorf("print the windows: %w", err)
	}
	return nil
}

// textCell keeps a spreadsheet from running a name as a formula.
func textCell(name string) string {
	if name = strings.TrimSpace(term.Plain(name)); strings.IndexAny(name, "=+-@") == 0 {
		return "'" + name
	}
	return name
}
