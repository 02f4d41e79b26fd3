package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/command/csvmodel"
	"trimtab/internal/connect"
	"trimtab/internal/sheet"
	"trimtab/model"
	"trimtab/model/trees"
)

func (c *app) modelCommand() *cobra.Command {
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

func (c *app) trainCommand() *cobra.Command {
	o := csvmodel.Options{Trees: trees.DefaultOptions()}
	command := &cobra.Command{
		Use:   "train --data CSV --label COLUMN --out MODEL",
		Short: "Learn to predict one column from the others",
		Long: `Learn to predict a column of 0 and 1, or TRUE and FALSE, from the other
columns, and save the model as XGBoost JSON. An empty cell is a missing value. The
same rows always give the same model. If training fails, --out is left as it was.`,
		Example: `  trimtab model train --data windows.csv --label violation --out model.json

  # More CPU must never make a violation likelier
  trimtab model train --data windows.csv --label violation --out model.json --ignore time --decreasing cpu_limit`,
		Args:    takes(""),
		PreRunE: c.needs("data", "label", "out"),
		RunE: func(*cobra.Command, []string) error {
			result, err := csvmodel.Train(o)
			return show(c, result, err, cli.Training)
		},
	}
	c.dataFlags(command, &o.Data)
	flags, t := command.Flags(), &o.Trees
	flags.StringVar(&o.Label, "label", "", "the `column` to learn to predict")
	flags.StringVar(&o.Out, "out", "", "write the trained model to this `file`")
	flags.Var(columns(&o.Ignore), "ignore", "columns not to train on, with commas")
	flags.Var(columns(&o.Increasing), "increasing", "columns whose growth never lowers the prediction")
	flags.Var(columns(&o.Decreasing), "decreasing", "columns whose growth never raises the prediction")
	flags.Var(between(&t.Trees, 1, trees.MaxTrees), "trees", "how many trees to train")
	flags.Var(between(&t.Depth, 1, trees.MaxTrainedDepth), "tree-depth", "most splits from a trained tree's root to a leaf")
	flags.Var(between(&t.Rate, 0.001, 1), "learning-rate", "scale of each trained tree")
	flags.Var(between(&t.L2, 0, 1e6), "l2", "how hard training draws the leaves towards zero")
	flags.Var(between(&t.MinGain, 0, 1e6), "min-gain", "least gain for which training splits a leaf")
	flags.Var(between(&t.MinCover, 0, 1e6), "min-cover", "least weight of rows in a trained leaf; a row weighs up to 0.25")
	return command
}

func (c *app) modelExplainCommand() *cobra.Command {
	var data csvmodel.Input
	var path string
	command := &cobra.Command{
		Use:   "explain --model MODEL --data CSV",
		Short: "Show each row's prediction, and what each feature added to it",
		Long: `Show each row's prediction, and each feature's exact SHAP value: what
it added to the margin, which is the log-odds of a true label. Columns match the
model's features by name, in any order, and other columns are ignored.`,
		Example: `  trimtab model explain --model model.json --data today.csv`,
		Args:    takes(""),
		PreRunE: c.needs("model", "data"),
		RunE: func(*cobra.Command, []string) error {
			m, table, err := csvmodel.Load(path, data)
			if err != nil {
				return err
			}
			return cli.PrintPredictions(c.out, m, table)
		},
	}
	command.Flags().StringVar(&path, "model", "", "the model to explain: a `file` from model train, or XGBoost's JSON")
	c.dataFlags(command, &data)
	return command
}

func (c *app) exportCommand() *cobra.Command {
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
			windows, err := connect.Call(&c.conn, func(client api.Client) (api.Windows, error) { return client.Windows(command.Context(), optional(args)) })
			if err != nil {
				return err
			}
			if len(windows.Windows) == 0 && c.out.Format != cli.JSON {
				fmt.Fprintln(c.stderr, "There are no labelled windows yet. They take a trimtab.slo label and spans.")
			}
			return cli.PrintWindows(c.out, windows)
		},
	}
	c.clientFlags(command, forToken)
	return command
}

func (c *app) dataFlags(command *cobra.Command, o *csvmodel.Input) {
	o.Stdin = c.stdin
	flags := command.Flags()
	flags.StringVar(&o.Path, "data", "", "CSV `file` whose header names the columns; - is standard input")
	flags.Var(choice(&o.Decimal, "", string(sheet.Point), string(sheet.Comma)), "decimal", "decimal mark in the CSV file, if its numbers do not show it")
	flags.Var(size(&o.MaxBytes, 64*model.MiB), "max-input-bytes", "largest CSV file or model")
	c.formatFlag(command)
}

// needs requires some flags. It runs after the variables and the config file have been applied.
func (c *app) needs(names ...string) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		for _, name := range names {
			if command.Flag(name).Value.String() == "" {
				return c.misuse(fmt.Errorf("model %s needs --%s", command.Name(), name))
			}
		}
		return nil
	}
}
