package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
)

func (c *cli) exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export [SERVICE]",
		Short: "Print the daemon's labelled windows as CSV",
		Long: `Print the windows that the daemon learns from as CSV, the oldest first:
time, service, each feature, and whether the SLO was missed. A service has such
windows while it has an SLO, or a share of one, and its latency is measured.`,
		Example: `  trimtab model export > windows.csv
  trimtab model train --data windows.csv --label violation --ignore time,service --out model.json`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			windows, err := fetch(c, func(client api.Client) (api.Windows, error) { return client.Windows(command.Context(), optional(args)) })
			switch {
			case err != nil:
				return err
			case c.format == "json":
				return report(c, windows, nil)
			case len(windows.Windows) == 0:
				fmt.Fprintln(c.stderr, "There are no labelled windows yet. They take a trimtab.slo label and spans.")
			}
			if err := writeWindows(c.stdout, windows); err != nil {
				return fmt.Errorf("print the windows: %w", err)
			}
			return nil
		},
	}
	c.clientFlags(command, forToken)
	return command
}

func writeWindows(w io.Writer, windows api.Windows) error {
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
	return csv.NewWriter(w).WriteAll(rows)
}

// textCell keeps a spreadsheet from running a name as a formula.
func textCell(name string) string {
	if name = strings.TrimSpace(plain(name)); strings.IndexAny(name, "=+-@") == 0 {
		return "'" + name
	}
	return name
}
