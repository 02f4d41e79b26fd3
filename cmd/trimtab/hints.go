package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// otherNames holds, for some commands, what Docker and similar programs call them.
var otherNames = map[string][]string{
	"up": {"start", "run"}, "status": {"ps", "ls", "list"}, "explain": {"inspect", "describe"}, "history": {"logs", "log", "events"},
	"manage": {"enable", "set", "update"}, "unmanage": {"disable"},
}

// hintAtFlag adds the right spelling to the error for a flag that users often guess.
func hintAtFlag(command *cobra.Command, err error) error {
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	switch {
	case !isUnknown:
		return err
	case slices.Contains([]string{"json", "output", "o"}, unknown.GetSpecifiedName()) && command.Flags().Lookup("format") != nil:
		return fmt.Errorf("%w; for JSON, give --format json", err)
	case command.Name() == "manage":
		return fmt.Errorf("%w; a label is KEY=VALUE, as in slo=150ms", err)
	}
	return err
}
