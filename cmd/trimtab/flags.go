package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/model"
)

// What --state-dir is for, in the commands that ask the daemon.
const (
	forToken      = "`directory` to take a token from, for a daemon on loopback"
	forLocalPause = "`directory` with the local pauses and the admin token"
)

func (c *app) formatFlag(command *cobra.Command) {
	command.Flags().Var(choice(&c.out.Format, "text", "text", "json"), "format", "form of the report")
	c.wideFlag(command)
}

func (c *app) wideFlag(command *cobra.Command) {
	command.Flags().BoolVar(&c.out.Wide, "wide", false, "show every column and wrap no line, even past 80 columns")
}

// clientFlags adds the flags of a command that asks the daemon.
func (c *app) clientFlags(command *cobra.Command, stateDirUse string) {
	c.formatFlag(command)
	c.connectionFlags(command, stateDirUse)
}

// connectionFlags say where the daemon is, and which token to show it.
func (c *app) connectionFlags(command *cobra.Command, stateDirUse string) {
	flags := command.Flags()
	flags.Var(newOption(&c.conn.Addr, "address", api.DefaultAddr, address.Daemon), "addr", "the daemon's HOST:PORT, or https://HOST:PORT")
	c.tokenFlags(flags)
	c.stateDirFlag(command, stateDirUse)
}

func (c *app) tokenFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.conn.Token, "token", "", "API `token`; other users can see a flag, so prefer TRIMTAB_TOKEN or --token-file")
	flags.StringVar(&c.conn.TokenFile, "token-file", "", "`file` that holds the API token")
	flags.StringVar(&c.conn.KeyFile, "key-file", defaultKeyFile, "cluster key `file`, from which tokens follow")
	flags.StringVar(&c.conn.Authority, "tls-ca", "", "PEM `file` with the certificates to trust for an https address (default the system's)")
}

func (c *app) stateDirFlag(command *cobra.Command, use string) {
	command.Flags().StringVar(&c.conn.Dir, "state-dir", "", use+" (default "+systemStateDir+"; without root, ~/.local/state/trimtab)")
}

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
func (c *app) composeInput(o composeFiles, args []string) compose.Input {
	if len(args) > 0 && c.conn.Sources["file"] != config.FromFlag {
		o.files = nil
	}
	return compose.Input{Files: slices.Concat(o.files, args), EnvFiles: o.envFiles, Stdin: c.stdin, Lookup: c.lookupEnv, Limit: o.limit}
}
