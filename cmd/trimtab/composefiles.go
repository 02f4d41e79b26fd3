package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/model"
)

// composeFiles are the options of a command that reads a Compose project or a stack.
type composeFiles struct {
	files, envFiles []string
	limit           model.Bytes
}

func (o *composeFiles) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringArrayVarP(&o.files, "file", "f", nil, "Compose or stack `file`; may be repeated, and - is standard input")
	flags.StringArrayVar(&o.envFiles, "env-file", nil, "`file` of variables to read in place of .env; may be repeated")
	flags.Var(size(&o.limit, config.MaxBytes), "max-file-bytes", "largest file to read")
}

// takesFiles refuses an empty name, which a script's unset variable would give.
func takesFiles(_ *cobra.Command, args []string) error {
	if slices.Contains(args, "") {
		return errors.New("the FILE is empty")
	}
	return nil
}

// composeInput puts the arguments after the files of --file. They replace a file from the environment or the config file.
func (c *cli) composeInput(o composeFiles, args []string) compose.Input {
	if len(args) > 0 && c.sources["file"] != config.FromFlag {
		o.files = nil
	}
	return compose.Input{Files: slices.Concat(o.files, args), EnvFiles: o.envFiles, Stdin: c.stdin, Lookup: c.lookupEnv, Limit: o.limit}
}

// withRemedy adds the flag that answers an error in reading a project.
func withRemedy(err error) error {
	switch {
	case errors.Is(err, config.ErrTooLarge):
		return fmt.Errorf("%w; raise --max-file-bytes", err)
	case errors.Is(err, compose.ErrNoFile):
		return fmt.Errorf("%w; name the file with --file", err)
	}
	return err
}
