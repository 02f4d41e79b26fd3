package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/coordinator/notify"
	"trimtab/internal/cli"
	"trimtab/internal/config"
)

const notifyFlagName = "notify"

// secretURLs is the value of --notify. It shows no URL, and leaves their check to notify.Parse,
// because pflag and the config package quote a value that a flag refuses.
type secretURLs []string

func (*secretURLs) Type() string { return "url" }

func (*secretURLs) String() string { return "" }

// ListSeparator is no comma, since a URL may hold commas.
func (*secretURLs) ListSeparator() string { return "\n" }

func (u *secretURLs) Set(text string) error {
	*u = append(*u, notify.Split(text)...)
	return nil
}

func notifyFlag(flags *pflag.FlagSet, urls *[]string) {
	flags.Var((*secretURLs)(urls), notifyFlagName,
		"where incidents go, as a shoutrrr URL; may be repeated; other users can see a flag, so prefer TRIMTAB_NOTIFY or the config file")
}

// redacted is an error that may quote a URL of --notify which was typed in the wrong place.
type redacted struct{ error }

func (r redacted) Error() string { return notify.Redact(r.error.Error()) }

func (r redacted) Unwrap() error { return r.error }

func (c *app) notifyCommand() *cobra.Command {
	var urls secretURLs
	var host string
	command := &cobra.Command{
		Use:   "notify [URL...]",
		Short: "Send a test message to where incidents go",
		Long: `Send a test message to each URL, or else to each one that --notify, TRIMTAB_NOTIFY or
the config file gives. It needs no daemon. A receiver is shown by its position and its
service, since its URL is a secret.

The exit status is 1 if any receiver fails.`,
		Example: `  sudo trimtab notify
  trimtab notify ntfy://ntfy.example.org/alerts`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && c.conn.Sources[notifyFlagName] != config.FromFlag {
				urls = nil
			}
			for _, arg := range args {
				urls = append(urls, notify.Split(arg)...)
			}
			receivers, err := notify.Parse(urls)
			if err != nil {
				return c.misuse(err)
			}
			if len(receivers) == 0 {
				return c.misuse(errors.New("there is no URL; give one, or set TRIMTAB_NOTIFY or notify in the config file, which may need root to read"))
			}
			name, err := os.Hostname()
			if err != nil && host == "" {
				return fmt.Errorf("read the host name: %w; give --node-name", err)
			}
			report := notify.Test(command.Context(), notify.Config{Receivers: receivers, Host: cmp.Or(host, name)})
			return verdict(report.OK, cli.Print(c.out, report, cli.NotifyTest))
		},
	}
	notifyFlag(command.Flags(), (*[]string)(&urls))
	command.Flags().StringVar(&host, "node-name", "", "this host's `name` in the message (default the host name)")
	c.formatFlag(command)
	return command
}
