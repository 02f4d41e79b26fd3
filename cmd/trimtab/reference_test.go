package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/agent"
	"trimtab/agent/spans"
	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/daemon"
	"trimtab/internal/gossip"
	"trimtab/model/profile"
	"trimtab/tracing"
)

var update = flag.Bool("update", false, "rewrite docs/cli.md")

// flagGroup is a set of flags that several commands have, and that the reference lists once.
type flagGroup struct {
	name  string
	flags *pflag.FlagSet
}

func flagGroups() (groups []flagGroup) {
	c, o := new(app), &daemon.Options{Agent: agent.Config{Spans: spans.Config{Limits: tracing.DefaultLimits()}}, Learning: profile.DefaultLimits()}
	add := func(name string, declare func(*cobra.Command)) {
		command := new(cobra.Command)
		command.Flags().SortFlags = false
		declare(command)
		groups = append(groups, flagGroup{name, command.Flags()})
	}
	add("Output", c.formatFlag)
	add("Connection", func(command *cobra.Command) { c.connectionFlags(command, forToken) })
	add("Daemon", func(command *cobra.Command) { c.daemonFlags(command, daemon.Up, api.DefaultAddr, changeNoLimit) })
	add("Cluster", func(command *cobra.Command) { clusterFlags(command.Flags(), o, gossip.AgentPort) })
	add("Agent", func(command *cobra.Command) { agentFlags(command.Flags(), o) })
	add("Coordinator", func(command *cobra.Command) { coordinatorFlags(command.Flags(), o) })
	add("Gateway", func(command *cobra.Command) { gatewayFlags(command.Flags(), &o.Gateway, address.Off) })
	add("Compose", new(composeFiles).addFlags)
	add("Analysis", func(command *cobra.Command) { new(analyzeOptions).reportFlags(command.Flags()) })
	return groups
}

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/cli.md"
	root, groups := new(app).command(), flagGroups()
	var commands []*cobra.Command
	for _, group := range root.Groups() {
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				commands = append(commands, command)
			}
		}
	}

	var page strings.Builder
	fmt.Fprint(&page, "# Command line\n\n<!-- Generated: go test ./cmd/trimtab -run Reference -update -->\n")
	describeCommand(t, &page, root, nil)
	fmt.Fprint(&page, "\n| Command | Does |\n|---|---|\n")
	for _, command := range commands {
		fmt.Fprintf(&page, "| [`%s`](#%[1]s) | %s |\n", command.Name(), command.Short)
	}
	for _, command := range commands {
		fmt.Fprintf(&page, "\n## %s\n\n`trimtab %s`\n", command.Name(), command.Use)
		describeCommand(t, &page, command, groups)
	}
	fmt.Fprint(&page, "\n## Shared flags\n\nA command's own table wins where it lists the same flag.\n")
	for _, group := range groups {
		fmt.Fprintf(&page, "\n### %s flags\n", group.name)
		writeFlags(&page, flagRows(group.flags))
	}

	if *update {
		must(t, os.WriteFile(path, []byte(page.String()), 0o644))
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != page.String() {
		t.Errorf("docs/cli.md is stale; run: go test ./cmd/trimtab -run Reference -update (%v)", err)
	}
}

func describeCommand(t *testing.T, page *strings.Builder, command *cobra.Command, groups []flagGroup) {
	if command.Long == "" || command.Example == "" {
		t.Errorf("%s lacks a description or an example", command.Name())
	}
	examples := strings.TrimSpace(strings.ReplaceAll(command.Example, "\n  ", "\n"))
	fmt.Fprintf(page, "\n%s\n\n```sh\n%s\n```\n", command.Long, examples)

	own := flagRows(command.LocalFlags())
	var links []string
	for _, group := range groups {
		hasAll := true
		group.flags.VisitAll(func(f *pflag.Flag) { hasAll = hasAll && command.LocalFlags().Lookup(f.Name) != nil })
		shared := flagRows(group.flags)
		rest := slices.DeleteFunc(slices.Clone(own), func(row string) bool { return slices.Contains(shared, row) })
		if hasAll && len(rest) < len(own) {
			own, links = rest, append(links, fmt.Sprintf("[%s](#%[1]s-flags)", strings.ToLower(group.name)))
		}
	}
	if len(links) > 0 {
		fmt.Fprintf(page, "\nShared flags: %s.\n", strings.Join(links, ", "))
	}
	writeFlags(page, own)
}

func writeFlags(page *strings.Builder, rows []string) {
	if len(rows) > 0 {
		fmt.Fprint(page, "\n| Flag | Default | Meaning |\n|---|---|---|\n", strings.Join(rows, ""))
	}
}

func flagRows(flags *pflag.FlagSet) (rows []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		kind, usage := pflag.UnquoteUsage(f)
		usage, initial, worded := strings.Cut(usage, " (default ")
		if initial = strings.TrimSuffix(initial, ")"); !worded && f.DefValue != "false" && f.DefValue != "[]" {
			initial = f.DefValue
		}
		name := strings.ReplaceAll(strings.TrimSpace(f.Name+" "+kind), "|", `\|`)
		rows = append(rows, fmt.Sprintf("| `--%s` | %s | %s |\n", name, strings.ReplaceAll(initial, "~", `\~`), usage))
	})
	return rows
}
