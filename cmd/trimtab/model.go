package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"trimtab/internal/sheet"
	"trimtab/model"
)

// dataOptions say how `model` reads its files.
type dataOptions struct {
	path     string
	decimal  sheet.Decimal
	maxBytes model.Bytes
}

func (c *cli) modelCommand() *cobra.Command {
	train, explain, export := c.trainCommand(), c.modelExplainCommand(), c.exportCommand()
	command := &cobra.Command{
		Use:     "model train|explain|export",
		Short:   "Train boosted trees on a CSV file, explain them, or export the live windows",
		Long:    "model train: " + train.Long + "\n\nmodel explain: " + explain.Long + "\n\nmodel export: " + export.Long,
		Example: train.Example + "\n\n" + explain.Example + "\n\n" + export.Example,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("model needs train, explain or export, and got %q", args[0])
			}
			return errors.New("model needs train, explain or export")
		},
		Run: func(*cobra.Command, []string) {}, // cobra checks the arguments only of what can run
	}
	group := &cobra.Group{ID: "model", Title: "Commands:"}
	command.AddGroup(group)
	command.Flags().SortFlags = false
	for _, sub := range []*cobra.Command{train, explain, export} {
		sub.GroupID, sub.Flags().SortFlags = group.ID, false
		command.AddCommand(sub)
		// Variables, config keys and the reference come from the top commands' flags.
		command.Flags().AddFlagSet(sub.Flags())
	}
	return command
}

func (c *cli) dataFlags(command *cobra.Command, o *dataOptions) {
	flags := command.Flags()
	flags.StringVar(&o.path, "data", "", "CSV `file` whose header names the columns; - is standard input")
	flags.Var(choice(&o.decimal, "", string(sheet.Point), string(sheet.Comma)), "decimal", "decimal mark in the CSV file, if its numbers do not show it")
	flags.Var(size(&o.maxBytes, 64*model.MiB), "max-input-bytes", "largest CSV file or model")
	c.formatFlag(command)
}

// needs checks for options once variables and the config file have had their say.
func (c *cli) needs(names ...string) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		for _, name := range names {
			if command.Flag(name).Value.String() == "" {
				c.started = false
				return fmt.Errorf("model %s needs --%s", command.Name(), name)
			}
		}
		return nil
	}
}

func inputName(path string) string {
	if path == "-" {
		return "<stdin>"
	}
	return path
}

func (c *cli) readInput(path string, limit model.Bytes) ([]byte, error) {
	input := c.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	data, err := io.ReadAll(io.LimitReader(input, int64(limit)+1))
	if model.Bytes(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %v; raise --max-input-bytes", inputName(path), limit)
	}
	return data, err
}

func (c *cli) readTable(o dataOptions, want sheet.Request) (sheet.Table, error) {
	data, err := c.readInput(o.path, o.maxBytes)
	if err != nil {
		return sheet.Table{}, err
	}
	want.Decimal = o.decimal
	table, err := sheet.Parse(data, want)
	switch {
	case err == nil:
		return table, nil
	case errors.Is(err, sheet.ErrAmbiguous):
		err = fmt.Errorf("%w; give --decimal point or --decimal comma", err)
	case errors.Is(err, sheet.ErrNotNumber) && want.Others:
		err = fmt.Errorf("%w; write it with no unit, empty the cell, or leave the column out with --ignore", err)
	case errors.Is(err, sheet.ErrNotNumber):
		err = fmt.Errorf("%w; write it with no unit, or empty the cell", err)
	}
	return table, fmt.Errorf("%s: %w", inputName(o.path), err)
}
