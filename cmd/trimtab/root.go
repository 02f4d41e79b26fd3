package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/internal/config"
	"trimtab/internal/connect"
	"trimtab/internal/daemon"
	"trimtab/internal/term"
)

// The exit statuses besides 0.
const (
	exitFailure = 1
	exitUsage   = 2
)

const (
	systemStateDir = "/var/lib/trimtab"
	defaultKeyFile = "/etc/trimtab/cluster.key"
)

// daemons is the group of the commands that keep running.
const daemons = "Run"

// errReported is a failure that the command's report has already described.
var errReported = errors.New("failed")

// process is what a command may know of the process that runs it.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	lookupEnv      func(string) (string, bool)
	root           bool
}

func (p process) getenv(name string) string {
	value, _ := p.lookupEnv(name)
	return value
}

// app is one run of the command line, with the options that several commands share.
type app struct {
	process
	args []string
	conn connect.Options
	out  cli.Output
	// started is set once the arguments and options are known to be sound. An error before that is one of usage.
	started bool
	// checkOnly makes a daemon's command stop once its options are loaded, and leave them in loaded.
	checkOnly bool
	loaded    *daemon.Options
}

// run returns the exit status.
func run(ctx context.Context, args []string, p process) int {
	c := &app{process: p, args: args}
	command, err := c.execute(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailure
	}
	fmt.Fprint(p.stderr, "trimtab: ")
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(p.stderr, term.Plain(strings.TrimSuffix(line, "\n")))
	}
	if c.started {
		return exitFailure
	}
	if _, inFile := errors.AsType[*config.Error](err); !inFile {
		fmt.Fprintf(p.stderr, "See `%s --help`.\n", command.CommandPath())
	}
	return exitUsage
}

func (c *app) execute(ctx context.Context) (*cobra.Command, error) {
	c.conn.Root, c.conn.DefaultDir, c.out.Writer = c.root, c.defaultStateDir(), c.stdout
	root := c.command()
	args := append([]string{}, c.args...) // cobra would take nil for os.Args
	if optional(args) == "--version" {
		args[0] = "version"
	}
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err != nil {
		return command, redacted{err}
	}
	return command, nil
}

func (c *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "trimtab",
		Short: "Keep containers inside their latency objectives, live",
		Long: `Trimtab fits the CPU, memory and bandwidth limits of running Docker containers to
their needs, with no restart, and gives a reason for each change. It changes only
services that opt in, by ` + "`trimtab manage`" + ` or the label trimtab.enable=true.

Every flag can also be set by a variable (--state-dir is TRIMTAB_STATE_DIR) or by
a key in the config file. Docker is found through DOCKER_HOST.

The exit status is 0 for success, 1 for a failure and 2 for wrong usage.`,
		Example: `  sudo trimtab up
  trimtab status
  sudo trimtab manage web slo=200ms
  trimtab explain web`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: c.configure,
	}
	root.SetFlagErrorFunc(hintAtFlag)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	root.PersistentFlags().String(config.FileFlag, config.DefaultFile, "YAML `file` whose keys are the flags' names; \"\" reads none")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID, command.SuggestFor = title, otherNames[command.Name()]
			command.Flags().SortFlags = false
			root.AddCommand(command)
		}
	}
	group(daemons, c.upCommand(), c.agentCommand(), c.coordinatorCommand(), c.gatewayCommand())
	group("Ask the daemon", c.statusCommand(), c.topCommand(), c.explainCommand(), c.incidentsCommand(), c.historyCommand(), c.recommendCommand(), c.graphCommand(), c.profileCommand())
	group("Opt in and out", c.manageCommand(), c.unmanageCommand())
	group("Place Swarm tasks", c.planCommand(), c.rollbackCommand())
	group("Pause and undo", c.pauseCommand(), c.resumeCommand(), c.pinCommand(), c.unpinCommand(), c.restoreCommand())
	group("Set up and check", c.doctorCommand(), c.healthCommand(), c.configCommand(), c.checkCommand(), c.notifyCommand(), c.keygenCommand(), c.versionCommand())
	group("Work offline", c.analyzeCommand(), c.simulateCommand(), c.modelCommand())
	return root
}

// misuse marks an error as wrong usage, which has its own exit status.
func (c *app) misuse(err error) error {
	c.started = false
	return err
}

// verdict turns a report that shows a failure into the exit status 1.
func verdict(ok bool, err error) error {
	if err == nil && !ok {
		return errReported
	}
	return err
}

// ask makes one call to the daemon, and prints the answer.
func ask[Answer any](c *app, call func(api.Client) (Answer, error), write func(*term.Page, Answer)) error {
	answer, err := connect.Call(&c.conn, call)
	if err != nil {
		return err
	}
	return cli.Print(c.out, answer, write)
}

// show prints the result of a call, unless it is nil, and passes the call's error on. A call that partly failed has both.
func show[Result any](c *app, result *Result, err error, write func(*term.Page, Result)) error {
	if result == nil {
		return err
	}
	return errors.Join(err, cli.Print(c.out, *result, write))
}

// configure fills in the options that the command line left alone.
func (c *app) configure(command *cobra.Command, _ []string) (err error) {
	if command.GroupID == "" {
		return nil // help and completion work whatever the config file holds
	}
	if c.conn.Sources, err = config.Apply(command.Flags(), keysOf(command.Root()), c.getenv); err != nil {
		return err
	}
	c.started = true
	return nil
}

// keysOf lists the keys that the config file may hold. No section may set state-dir or notify, since
// `restore`, a local pause and `trimtab notify` must find the same value as the daemon.
func keysOf(root *cobra.Command) config.Keys {
	keys := config.Keys{Options: []string{config.FileFlag}, Sections: map[string][]string{}}
	for _, command := range root.Commands() {
		command.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if command.GroupID == "" || f.Name == "help" {
				return
			}
			if keys.Options = append(keys.Options, f.Name); command.GroupID == daemons && f.Name != "state-dir" && f.Name != notifyFlagName {
				keys.Sections[command.Name()] = append(keys.Sections[command.Name()], f.Name)
			}
		})
	}
	return keys
}

// takes accepts one named argument, which is optional if written in brackets,
// or none if name is empty.
func takes(name string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case name == "" && len(args) > 0:
			return fmt.Errorf("%s takes no argument, and got %q", command.Name(), args[0])
		case len(args) > 1:
			return fmt.Errorf("%s takes one %s, and got %d", command.Name(), strings.Trim(name, "[]"), len(args))
		case len(args) == 0 && name != "" && name[0] != '[':
			return fmt.Errorf("%s needs a %s", command.Name(), name)
		case len(args) == 1 && args[0] == "":
			// A script's unset variable must not come to mean every service.
			return fmt.Errorf("the %s is empty", strings.Trim(name, "[]"))
		}
		return nil
	}
}

func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func (p process) defaultStateDir() string {
	switch xdg, home := p.getenv("XDG_STATE_HOME"), p.getenv("HOME"); {
	case !p.root && filepath.IsAbs(xdg):
		return filepath.Join(xdg, "trimtab")
	case !p.root && home != "":
		return filepath.Join(home, ".local", "state", "trimtab")
	}
	return systemStateDir
}
