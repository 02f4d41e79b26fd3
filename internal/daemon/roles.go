package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/coordinator/dashboard"
	"trimtab/coordinator/gateway"
	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/internal/gossip"
)

// run runs the role until ctx ends.
func (d *instance) run(ctx context.Context) (err error) {
	if d.Agent.Node == "" {
		if d.Agent.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("read the host name: %w; give --node-name", err)
		}
	}
	switch d.Role {
	case Agent:
		return d.withJournal(d.runAgent(ctx))
	case Coordinator:
		return d.runCoordinator(ctx)
	case Gateway:
		return d.runGateway(ctx)
	}
	return d.withJournal(d.runUp(ctx))
}

// runUp runs an agent, a coordinator and perhaps a gateway in one process, with no gossip.
func (d *instance) runUp(ctx context.Context) (err error) {
	// The agent comes first: its locks give a second daemon the clearest refusal.
	host, err := d.newAgent(ctx, docker.NeedEngine)
	if host == nil {
		return err
	}
	defer host.Close()
	cluster, err := coordinator.Open(d.coordinatorConfig())
	if err != nil {
		return err
	}
	// The coordinator closes after the agent stops, since the agent's last report lists the limits that it put back.
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := cluster.FollowLabels(ctx); err != nil {
		return err
	}
	defer cluster.Start(ctx)()
	server := cluster.Server(d.metrics, host.Healthy)
	if d.Gateway.Listen == address.Off {
		return d.serve(server, host.Healthy, func() error { return host.Run(ctx, cluster) })
	}
	g, listener, err := d.openGateway(cluster.GatewayToken())
	if err != nil {
		return err
	}
	defer listener.Close()
	cluster.HurryWith(host.ReportNow)
	return d.serve(server, host.Healthy, func() error {
		// At a stop, limits go back while the gateway drains. At a handover the next
		// agent cannot start before the drain ends, so this one runs until then.
		agentCtx, stopAgent := context.WithCancelCause(context.WithoutCancel(ctx))
		defer stopAgent(nil)
		context.AfterFunc(ctx, func() {
			if !errors.Is(context.Cause(ctx), agent.ErrHandover) {
				stopAgent(nil)
			}
		})
		served := make(chan error, 1)
		go func() {
			served <- g.Serve(ctx, listener, cluster.Routes)
			d.stop(nil)
			stopAgent(context.Cause(ctx))
		}()
		return errors.Join(host.Run(agentCtx, cluster), <-served)
	})
}

func (d *instance) runAgent(ctx context.Context) error {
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
	config := gossip.Config{Role: gossip.Agent, Node: d.Agent.Node, KeyFile: d.KeyFile, Log: d.log}
	if err := config.Locate(ctx, engine, d.GossipListen, d.Join); err != nil {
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

func (d *instance) runCoordinator(ctx context.Context) error {
	if err := d.checkKey(); err != nil {
		return err
	}
	back, err := d.awaitDocker(ctx, "this coordinator takes no part", func(waiting func(error)) error {
		return docker.Await(ctx, docker.NeedRole, func(reason error) error { waiting(reason); return nil })
	})
	if !back {
		return err
	}
	config := d.Member
	config.Config, config.Node, config.DryRun = d.coordinatorConfig(), d.Agent.Node, d.Agent.DryRun
	config.KeyFile, config.Listen, config.Join = d.KeyFile, d.GossipListen, d.Join
	member, err := coordinator.Join(ctx, config)
	if err != nil {
		return err
	}
	err = d.serve(member.Server(d.metrics), member.Alive, func() error { member.Run(ctx); return nil })
	return errors.Join(err, member.Close())
}

func (d *instance) runGateway(ctx context.Context) error {
	addrs := d.Gateway.Coordinators
	if len(addrs) == 0 {
		addrs = []string{api.DefaultAddr}
	}
	var sources []gateway.Source
	var secret string
	conn := *d.Conn
	for _, conn.Addr = range addrs {
		client, err := conn.Client()
		if err != nil {
			return err
		}
		sources, secret = append(sources, client.Routes), cmp.Or(secret, client.TokenFor(http.MethodPost, api.PathGateway))
	}
	g, listener, err := d.openGateway(secret)
	if err != nil {
		return err
	}
	defer listener.Close()
	site := api.Site{Guard: new(api.Guard), Metrics: d.metrics, Healthy: g.Healthy, Log: d.log}
	site.API = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		api.Refuse(w, &api.Error{Status: http.StatusNotFound, Message: "a gateway has only /metrics and /healthz; ask the coordinator"})
	})
	if secret != "" {
		site.Guard.Accept(func() []api.Tokens { return []api.Tokens{{Gateway: secret}} })
	}
	return d.serve(site.Server(), g.Healthy, func() error { return g.Serve(ctx, listener, gateway.OrDocker(ctx, gateway.FirstOf(sources...), d.log)) })
}

// openGateway also listens, so that a port that is taken is refused before anything runs.
func (d *instance) openGateway(secret string) (*gateway.Gateway, net.Listener, error) {
	config := d.Gateway.Config
	config.Node, config.DryRun, config.ByCost = d.Agent.Node, d.Agent.DryRun, d.Gateway.Turns == "cost"
	config.Secret, config.Verifiers, config.Log, config.Metrics = secret, gateway.HostVerifiers(), d.log, d.metrics
	g, err := gateway.New(config)
	if err != nil {
		return nil, nil, err
	}
	listener, err := net.Listen("tcp", d.Gateway.Listen)
	if err != nil {
		return nil, nil, fmt.Errorf("open the gateway: %w; give another address with --gateway-listen", err)
	}
	return g, listener, nil
}
