package main

import (
	"context"

	"github.com/spf13/cobra"

	"trimtab/coordinator"
	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/internal/daemon"
	"trimtab/internal/gossip"
)

const changeNoLimit = "decide and explain, but change no limit"

func (c *app) upCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "up",
		Short: "Manage the containers on this host",
		Long: `Run the agent and the coordinator for one host, in the foreground. It manages
services that opt in, by manage or by a label, and only watches the rest.
Changing limits needs root.

SIGTERM, SIGINT and SIGHUP put every limit back and exit. SIGUSR1 exits and leaves
the limits for the next ` + "`trimtab up`" + ` to adopt, as in an upgrade. SIGUSR2 reloads
the config file. The dashboard is at http://127.0.0.1:7380.`,
		Example: `  sudo trimtab up
  sudo trimtab up --dry-run
  sudo trimtab up --spans

  # With the gateway, for services labelled trimtab.http.port
  sudo trimtab up --gateway-listen :8080

  # Beside a Zipkin of your own, with /metrics open to holders of the read token
  sudo trimtab up --zipkin-listen 9412 --listen 0.0.0.0:7380`,
		Args: takes(""),
	}
	o := c.daemonFlags(command, daemon.Up, api.DefaultAddr, changeNoLimit)
	agentFlags(command.Flags(), o)
	coordinatorFlags(command.Flags(), o)
	gatewayFlags(command.Flags(), &o.Gateway, address.Off)
	return command
}

func (c *app) agentCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Manage the containers on one host of a cluster",
		Long: `Run the agent, in the foreground and as root, on each host of a cluster. It finds the
coordinators through Swarm. While it reaches none, it keeps its last policy.

It takes signals as ` + "`trimtab up`" + ` does. Its API relays calls to the acting coordinator.`,
		Example: `  sudo trimtab agent

  # On a Compose host, outside any Swarm
  sudo trimtab agent --join 10.0.0.5`,
		Args: takes(""),
	}
	o := c.daemonFlags(command, daemon.Agent, api.DefaultAgentAddr, changeNoLimit)
	clusterFlags(command.Flags(), o, gossip.AgentPort)
	agentFlags(command.Flags(), o)
	return command
}

func (c *app) coordinatorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "coordinator",
		Short: "Decide for a cluster, or stand by",
		Long: `Run a coordinator, in the foreground, on each Swarm manager. The one on Swarm's leader
acts, and the others stand by. Any of them answers the command line. It needs the
Docker socket, and writes to no cgroup. It waits while Docker is down, or its Swarm is
locked or starting.

Outside a Swarm, run exactly one, and give each agent its address with --join.`,
		Example: `  sudo trimtab coordinator

  # For Compose hosts
  sudo trimtab coordinator --gossip-listen 10.0.0.5:7383`,
		Args: takes(""),
	}
	flags := command.Flags()
	o := c.daemonFlags(command, daemon.Coordinator, api.DefaultAddr, "plan, but move no task; limits are for each agent's --dry-run")
	clusterFlags(flags, o, gossip.CoordinatorPort)
	flags.Var(count(&o.Member.MovesPerHour, coordinator.DefaultMovesPerHour), "moves-per-hour", "moves in the last hour at which automatic placement waits")
	flags.Var(duration(&o.Member.Settle, "24h"), "placement-settle", "how long automatic placement leaves a service alone after a deploy")
	flags.Var(count(&o.Member.SpanRate, coordinator.DefaultSpanRate), "max-span-rate", "spans a second beyond which agents send only a share of the traces")
	coordinatorFlags(flags, o)
	return command
}

func (c *app) gatewayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "gateway",
		Short: "Proxy HTTP to labelled services, and queue by class when they are full",
		Long: `Run a reverse proxy for services labelled trimtab.http.port. While a service can
meet its trimtab.slo, nothing is shed. Once it is full, requests queue by class, and those
that can no longer meet the SLO get 503.

Replicas and profiles come from the coordinator at --addr; without one, replicas come from
Docker. ` + "`trimtab up --gateway-listen`" + ` runs the same gateway. It needs no root.`,
		Example: `  trimtab gateway --gateway-listen :8080 --routes 'gold=/checkout, bronze=/search'

  # Behind a proxy that sets X-Trimtab-Class
  trimtab gateway --trusted-clients 172.18.0.2/32

  # As a Swarm service
  trimtab gateway --addr 10.0.0.5,10.0.0.6 --token-file /run/secrets/gateway.token`,
		Args: takes(""),
	}
	flags := command.Flags()
	o := c.daemonFlags(command, daemon.Gateway, api.DefaultGatewayAddr, "proxy, but queue and shed nothing")
	flags.Lookup("state-dir").Usage, flags.Lookup("listen").Usage = forToken, "where to serve /metrics and /healthz, or off"
	flags.Lookup("max-services").Hidden = true
	gatewayFlags(flags, &o.Gateway, ":8080")
	flags.Var(list(&o.Gateway.Coordinators, "addresses", address.Coordinator), "addr", "HOST:PORT of each coordinator's API, with commas (default "+api.DefaultAddr+")")
	c.tokenFlags(flags)
	return command
}

func (c *app) runDaemon(ctx context.Context, o *daemon.Options) error {
	o.Agent.StateDir = c.conn.StateDir()
	if err := o.Load(); err != nil {
		return c.misuse(err)
	}
	if c.checkOnly {
		c.loaded = o
		return nil
	}
	return daemon.Run(ctx, o, c.stderr, func(ctx context.Context) (*daemon.Options, error) {
		next, _, err := c.loadDaemon(ctx, c.args)
		return next, err
	})
}

// loadDaemon reads a daemon's command line, variables and config file as a start would, but runs
// nothing. It returns the options' sources even if the options disagree with each other.
func (p process) loadDaemon(ctx context.Context, args []string) (*daemon.Options, config.Sources, error) {
	c := &app{process: p, args: args, checkOnly: true}
	_, err := c.execute(ctx)
	return c.loaded, c.conn.Sources, err
}
