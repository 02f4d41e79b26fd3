package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"trimtab/internal/cli"
	"trimtab/internal/compose"
	"trimtab/internal/config"
	"trimtab/internal/daemon"
	"trimtab/internal/doctor"
	"trimtab/internal/gossip"
	"trimtab/internal/term"
)

func (c *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host and its cluster lack, and the remedy",
		Long: `Check Docker, this user's privileges, each kernel control, packet timing
and the state directory. If a daemon answers, also check that every SLO is
measured, that spans have an open port, and that their names match services. In a
cluster, check the key, the gossip ports, that a coordinator acts and, on a manager, that
every node has its agent. It changes nothing.

The exit status is 1 if a check fails; warnings leave it 0.`,
		Example: `  sudo trimtab doctor
  sudo trimtab doctor --format json | jq '.findings[] | select(.level != "ok")'`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			report := doctor.Run(command.Context(), &c.conn)
			return verdict(report.OK, cli.Print(c.out, report, cli.Doctor))
		},
	}
	c.clientFlags(command, "`directory` to check")
	return command
}

func (c *app) configCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "config [COMMAND]",
		Short: "Check the config file, and list what it sets",
		Long: `Read the config file and the variables as the named daemon would, or as all four.
A fault is given with its file and line, and exit status 2.`,
		Example: `  trimtab config
  trimtab config agent --config new.yaml`,
		Args: takes("[COMMAND]"),
		RunE: func(command *cobra.Command, args []string) error {
			summary, err := c.checkConfig(command, args)
			if err != nil {
				return c.misuse(err)
			}
			return cli.Print(c.out, summary, cli.Config)
		},
	}
	c.formatFlag(command)
	return command
}

// checkConfig loads the options of the named daemon, or of each if none is named.
func (c *app) checkConfig(command *cobra.Command, names []string) (config.Summary, error) {
	summary := config.Summary{Settings: []config.Override{}}
	all := slices.Sorted(maps.Keys(keysOf(command.Root()).Sections))
	if len(names) == 0 {
		names = all
	} else if err := choice(&names[0], "", all...).Set(names[0]); err != nil {
		return summary, err
	}
	var file []string
	if c.conn.Sources[config.FileFlag] == config.FromFlag {
		file = []string{"--config", command.Flag(config.FileFlag).Value.String()}
	}
	for _, name := range names {
		_, sources, err := c.loadDaemon(command.Context(), append([]string{name}, file...))
		if _, inFile := errors.AsType[*config.Error](err); inFile {
			return summary, err
		} else if err != nil && !errors.Is(err, daemon.ErrGatewayOff) { // a shared file may turn the gateway off for `up`
			return summary, fmt.Errorf("for %s: %w", name, err)
		}
		summary.Add(name, sources)
	}
	return summary, nil
}

func (c *app) checkCommand() *cobra.Command {
	var files composeFiles
	command := &cobra.Command{
		Use:   "check [FILE...]",
		Short: "Check the labels in a Compose project or a stack",
		Long: `Check the trimtab.* labels in Compose or stack files against each other and the
declared limits, and show the ranges that they allow. It needs neither Docker nor
the daemon, and downloads nothing.

Files are found and merged as Compose does it. With no FILE, they are those of
COMPOSE_FILE, or compose.yaml and its override file. A FILE of - is standard input.
Variables come from the environment and from the .env beside the first file.
Every service is checked, whatever its profiles.

The exit status is 1 if there is an error; warnings leave it 0.`,
		Example: `  trimtab check
  trimtab check -f base.yml -f prod.yml`,
		Args: takesFiles,
		RunE: func(_ *cobra.Command, args []string) error {
			result, err := compose.Check(c.composeInput(files, args))
			if err != nil {
				return err
			}
			return verdict(result.Valid, cli.Print(c.out, result, cli.Check))
		},
	}
	c.formatFlag(command)
	files.addFlags(command)
	return command
}

func (c *app) keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen",
		Short: "Print a new cluster key",
		Long: `Print a random key for --key-file. Every agent and coordinator of a cluster needs
the same one. It encrypts their gossip, and the API's tokens follow from it.`,
		Example: `  (umask 077; trimtab keygen > cluster.key)
  sudo install -D -m 600 cluster.key /etc/trimtab/cluster.key`,
		Args: takes(""),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(c.stdout, gossip.NewKey())
			return err
		},
	}
}

// packaged is set by the linker, to the version of the package.
var packaged string

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Protocol int    `json:"gossip_protocol"`
}

func (c *app) versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Long: `Print the version of the package or of the commit, and that of the gossip
protocol, which all members of a cluster must share.`,
		Example: `  trimtab version --format json`,
		Args:    takes(""),
		RunE: func(*cobra.Command, []string) error {
			info, _ := debug.ReadBuildInfo()
			b := build{cmp.Or(packaged, cmp.Or(info, new(debug.BuildInfo)).Main.Version), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, gossip.Protocol}
			return cli.Print(c.out, b, func(p *term.Page, b build) {
				p.Line("trimtab %s, built with %s for %s; gossip protocol %d", b.Version, b.Go, b.Platform, b.Protocol)
			})
		},
	}
	c.formatFlag(command)
	return command
}
