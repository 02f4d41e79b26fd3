package doctor

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/agent"
	"trimtab/internal/address"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/internal/gossip"
	"trimtab/internal/term"
	"trimtab/model/placement"
)

const (
	swarmTimeout = 10 * time.Second
	dialTimeout  = 2 * time.Second
	dialsAtOnce  = 128
)

// swarmView is what Docker says of the Swarm. Only a manager can list its nodes.
type swarmView struct {
	docker.Membership
	nodes []placement.Node
	err   error
}

// askSwarm returns an empty view if Docker is out of reach, which the host's own checks report.
func askSwarm(ctx context.Context) (s swarmView) {
	ctx, cancel := context.WithTimeout(ctx, swarmTimeout)
	defer cancel()
	engine, err := docker.Connect(ctx)
	if err != nil {
		return s
	}
	defer engine.Close()
	info, _ := engine.Info(ctx)
	if s.Membership = info.Swarm; s.Manager {
		s.nodes, s.err = engine.Nodes(ctx)
	}
	return s
}

func (f *findings) key(path string) {
	keys, err := gossip.ReadKeys(path)
	info, statErr := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f.add(agent.LevelWarn, "key", "make one with `trimtab keygen`, and put the same file on every host", "a cluster needs %s", path)
	case err != nil || statErr != nil:
		f.add(agent.LevelFail, "key", "", "%v", errors.Join(err, statErr))
	case info.Mode().Perm()&0o044 != 0:
		f.add(agent.LevelWarn, "key", "chmod 600 it", "other users can read %s, and with it change any managed limit", path)
	default:
		f.ok("key", "%s has key %s, as every host's must", path, keys[0].ID())
	}
}

// ports dials each member's gossip port. While no member is known, it dials the coordinator's port on each manager.
func (f *findings) ports(ctx context.Context, cluster *api.Cluster, swarm swarmView) {
	var addrs []string
	if cluster != nil {
		for _, m := range cluster.Members {
			addrs = append(addrs, m.Address)
		}
	} else {
		for _, host := range swarm.Managers {
			addrs = append(addrs, address.WithPort(host, gossip.CoordinatorPort))
		}
	}
	closed := slices.Clone(addrs)
	var dials errgroup.Group
	dials.SetLimit(dialsAtOnce)
	for i, addr := range addrs {
		dials.Go(func() error {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
			if err == nil {
				closed[i] = ""
				conn.Close()
			}
			return err
		})
	}
	if dials.Wait() == nil {
		f.ok("ports", "this host reaches %s over TCP; UDP is not checked", term.Count(len(addrs), "gossip port"))
		return
	}
	closed = slices.DeleteFunc(closed, func(addr string) bool { return addr == "" })
	f.add(agent.LevelWarn, "ports", "start Trimtab there, and open its gossip ports between all hosts, over TCP and UDP", "this host cannot reach %s", api.Abridge(closed))
}

// members checks that a coordinator acts, that each node runs its daemons, and that all have the same keys.
func (f *findings) members(s api.Status, swarm swarmView) {
	if swarm.err != nil {
		f.add(agent.LevelWarn, "swarm", "", "%v", swarm.err)
	}
	if s.Cluster == nil {
		if len(s.Nodes) > 0 {
			f.add(agent.LevelWarn, "cluster", "run trimtab-agent on each node and trimtab-coordinator on each manager instead", "`trimtab up` sees only this host of the Swarm")
		}
		return
	}
	if s.Cluster.Acting == "" {
		f.add(agent.LevelFail, "coordinators", "a majority of the Swarm's managers must be up", "none acts")
	} else {
		f.ok("coordinators", "the one on %s acts", s.Cluster.Acting)
	}

	var agentless, withoutStandby, rings []string
	for _, n := range s.Nodes {
		if n.State == api.NodeGone {
			agentless = append(agentless, n.Name)
		}
	}
	for _, m := range s.Cluster.Members {
		rings = append(rings, strings.Join(m.Keys, " then "))
	}
	for _, n := range swarm.nodes {
		runs := func(role gossip.Role) bool {
			return slices.ContainsFunc(s.Cluster.Members, func(m api.Member) bool {
				host, _, _ := net.SplitHostPort(m.Address)
				return m.Role == string(role) && (m.Node == n.Hostname || host == n.Addr)
			})
		}
		if n.Active && !runs(gossip.Agent) {
			agentless = append(agentless, n.Hostname)
		}
		if n.Role == "manager" && !runs(gossip.Coordinator) {
			withoutStandby = append(withoutStandby, n.Hostname)
		}
	}
	if len(agentless) > 0 {
		f.add(agent.LevelWarn, "agents", "start trimtab-agent there; if it runs, run `sudo trimtab doctor` there and compare the key", "none reports from %s", api.Abridge(agentless))
	} else {
		f.ok("agents", "%s reporting", term.Count(len(s.Nodes), "host"))
	}
	if len(withoutStandby) > 0 {
		f.add(agent.LevelWarn, "coordinators", "start trimtab-coordinator there, so that it can take over", "none is on the manager %s", api.Abridge(withoutStandby))
	}
	if slices.ContainsFunc(rings, func(ring string) bool { return ring != rings[0] }) {
		f.add(agent.LevelWarn, "key", "finish the rotation on every host", "members have different keys: %s", api.Abridge(rings))
	}
}
