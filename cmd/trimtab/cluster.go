package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"trimtab/coordinator"
	"trimtab/coordinator/dashboard"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/internal/gossip"
)

func (c *cli) keygenCommand() *cobra.Command {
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

func (c *cli) agentCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Manage the containers on one host of a cluster",
		Long: `Run the agent, in the foreground and as root, on each host of a cluster. It finds the
coordinators through Swarm. While it reaches none, it keeps the last policy that it had.

It takes signals as ` + "`trimtab up`" + ` does. Its API passes calls on to the acting coordinator.`,
		Example: `  sudo trimtab agent

  # On a Compose host, outside any Swarm
  sudo trimtab agent --join 10.0.0.5`,
		Args: takes(""),
	}
	o := c.daemonOptions(command, api.DefaultAgentAddr, changeNoLimit)
	o.clusterFlags(command.Flags(), gossip.AgentPort)
	o.agentFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		return c.runDaemon(command.Context(), o, func(ctx context.Context, d *daemon) error { return d.withJournal(d.runAgent(ctx)) })
	}
	return command
}

func (d *daemon) runAgent(ctx context.Context) error {
	if err := d.checkKey(); err != nil {
		return err
	}
	host, err := d.newAgent(ctx, docker.NeedIdentity)
	if host == nil {
		return err
	}
	defer host.Close()
	engine, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	defer engine.Close()
	config := gossip.Config{Role: gossip.Agent, Node: d.agent.Node, KeyFile: d.keys, Log: d.log}
	if err := config.Locate(ctx, engine, d.gossipListen, d.join); err != nil {
		return err
	}
	mesh, err := gossip.Open(config)
	if err != nil {
		return err
	}
	defer mesh.Close()
	site := api.Site{Guard: new(api.Guard), API: mesh.Relay(nil), Pages: dashboard.Handler(), Metrics: d.metrics, Healthy: host.Healthy, Log: d.log}
	site.Guard.Accept(mesh.Tokens)
	return d.serve(site.Server(), host.Healthy, func() error { return host.Run(ctx, gossip.NewUplink(mesh)) })
}

func (c *cli) coordinatorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "coordinator",
		Short: "Decide for a cluster, or stand by to",
		Long: `Run a coordinator, in the foreground, on each Swarm manager. The one on Swarm's leader
acts, and the others stay ready to. Any of them answers the command line. It needs the
Docker socket, and writes to no cgroup. It waits while Docker is down, or its Swarm is
locked or starting.

Outside a Swarm, run exactly one, and give each agent its address with --join.`,
		Example: `  sudo trimtab coordinator

  # For Compose hosts
  sudo trimtab coordinator --gossip-listen 10.0.0.5:7383`,
		Args: takes(""),
	}
	flags := command.Flags()
	o := c.daemonOptions(command, api.DefaultAddr, "plan, but move no task; limits are for each agent's --dry-run")
	o.clusterFlags(flags, gossip.CoordinatorPort)
	var config coordinator.MemberConfig
	flags.Var(count(&config.MovesPerHour, coordinator.DefaultMovesPerHour), "moves-per-hour", "moves in the last hour at which automatic placement waits")
	flags.Var(duration(&config.Settle, "24h"), "placement-settle", "how long automatic placement leaves a service alone after a deploy")
	flags.Var(count(&config.SpanRate, coordinator.DefaultSpanRate), "max-span-rate", "spans a second beyond which agents send only a share of the traces")
	o.coordinatorFlags(flags)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return c.runDaemon(command.Context(), o, func(ctx context.Context, d *daemon) error { return d.runCoordinator(ctx, config) })
	}
	return command
}

func (d *daemon) runCoordinator(ctx context.Context, config coordinator.MemberConfig) error {
	if err := d.checkKey(); err != nil {
		return err
	}
	back, err := d.awaitDocker(ctx, "this coordinator takes no part", func(waiting func(error)) error {
		return docker.Await(ctx, docker.NeedRole, func(reason error) error { waiting(reason); return nil })
	})
	if !back {
		return err
	}
	config.Config, config.Node, config.DryRun = d.coordinatorConfig(), d.agent.Node, d.agent.DryRun
	config.KeyFile, config.Listen, config.Join = d.keys, d.gossipListen, d.join
	member, err := coordinator.Join(ctx, config)
	if err != nil {
		return err
	}
	err = d.serve(member.Server(d.metrics), member.Alive, func() error { member.Run(ctx); return nil })
	return errors.Join(err, member.Close())
}

// checkKey comes before all else, since a missing key is the first thing that a new user meets.
func (o *daemonOptions) checkKey() error {
	_, err := gossip.ReadKeys(o.keys)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; make one with `trimtab keygen`, put the same file on every host, and name it with --key-file", err)
	}
	return err
}
