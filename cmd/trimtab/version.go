package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"trimtab/internal/gossip"
)

// packaged is set by the linker, to the version of the package.
var packaged string

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Protocol int    `json:"gossip_protocol"`
}

func (c *cli) versionCommand() *cobra.Command {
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
			return report(c, b, func(p *page, b build) {
				p.line("trimtab %s, built with %s for %s; gossip protocol %d", b.Version, b.Go, b.Platform, b.Protocol)
			})
		},
	}
	c.formatFlag(command)
	return command
}
