package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"trimtab/internal/config"
)

type configured struct {
	Settings []configSetting `json:"settings"`
}

type configSetting struct {
	Option string `json:"option"`
	// Source is file or variable. Values are left out, since one may be a secret.
	Source   string   `json:"source"`
	Commands []string `json:"commands"`
}

func (c *cli) configCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "config [COMMAND]",
		Short: "Check the config file, and list what it sets",
		Long: `Read the config file and the variables as up, agent, coordinator and gateway would, or
as the one that is named. A fault is given with its file and line, and exit status 2.`,
		Example: `  trimtab config
  trimtab config agent --config new.yaml`,
		Args: takes("[COMMAND]"),
		RunE: func(command *cobra.Command, args []string) error {
			c.started = false // every failure here is one of usage
			all := slices.Sorted(maps.Keys(keysOf(command.Root()).Sections))
			if len(args) == 0 {
				args = all
			} else if err := choice(&args[0], "", all...).Set(args[0]); err != nil {
				return err
			}
			var file []string
			if c.sources[config.FileFlag] == config.FromFlag {
				file = []string{"--config", command.Flag(config.FileFlag).Value.String()}
			}
			found := configured{Settings: []configSetting{}}
			for _, name := range args {
				l, err := c.prepare(command.Context(), append([]string{name}, file...))
				if _, inFile := errors.AsType[*config.Error](err); inFile {
					return err
				} else if err != nil && !errors.Is(err, errGatewayOff) { // one file may turn it off for `up`
					return fmt.Errorf("for %s: %w", name, err)
				}
				found.add(name, l.sources)
			}
			c.started = true
			return report(c, found, writeConfigured)
		},
	}
	c.formatFlag(command)
	return command
}

func (c *configured) add(command string, sources config.Sources) {
	for _, option := range slices.Sorted(maps.Keys(sources)) {
		at := slices.IndexFunc(c.Settings, func(s configSetting) bool { return s.Option == option })
		if at >= 0 {
			c.Settings[at].Commands = append(c.Settings[at].Commands, command)
		} else if option != config.FileFlag {
			c.Settings = append(c.Settings, configSetting{option, sources[option].String(), []string{command}})
		}
	}
}

func writeConfigured(p *page, c configured) {
	if len(c.Settings) == 0 {
		p.line("The config is sound, and leaves every option at its default.")
		return
	}
	rows := [][]string{{"OPTION", "SET BY", "FOR"}}
	for _, s := range c.Settings {
		rows = append(rows, []string{s.Option, s.Source, strings.Join(s.Commands, ", ")})
	}
	p.table("", rows)
	p.gap()
	p.line("The config is sound.")
}
